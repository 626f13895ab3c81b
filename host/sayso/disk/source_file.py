"""Read an extension's file."""

from pathlib import Path

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import MAX_SOURCE_BYTES, check_id


def read_file(path: Path) -> tuple[str, bytes]:
    """The id and the bytes of an extension's file. One byte over the limit is enough to refuse it."""
    try:
        if path.exists() and not path.is_file():
            raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not a file", "Name one Python file.")
        with path.open("rb") as file:
            return check_id(path.stem), file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot read {path}: {cause}", "Check the path.") from None

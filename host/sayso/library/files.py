"""Read files that others have written, and say what went wrong with one."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sayso.disk.files import open_folder
from sayso_approvals.errors import Code, SaysoError


def read_regular(path: Path, most: int, folder: int | None = None) -> bytes:
    """A regular file's content, cut off one byte past `most`. `folder` is its parent, if that is open."""

    def opener(name: str, flags: int) -> int:
        return os.open(name if folder is None else path.name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)

    with open(path, "rb", opener=opener) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not a regular file", "Name a file or a folder.")
        return file.read(most + 1)


def read_unlinked(path: Path, most: int) -> bytes:
    """The same, and a link anywhere on the way is an OSError."""
    with open_folder(path.parent) as folder:
        return read_regular(path, most, folder)


@contextmanager
def on_disk() -> Iterator[None]:
    """Give an OSError a code and a next step."""
    try:
        yield
    except OSError as error:
        message = f"{error.filename or 'the library'}: {error.strerror or error}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Check the path, its permissions and the free space.") from None

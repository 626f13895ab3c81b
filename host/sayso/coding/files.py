"""Open a file that a model named, and know whether it is still what the model last saw."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from sayso.coding.atomic import MAX_FILE_BYTES
from sayso.coding.near import differences, near_name
from sayso.coding.reach import Reach
from sayso.disk.files import open_folder
from sayso.values.tool import Effect
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import digest

_MOST_LISTED = 20_000


@contextmanager
def existing(reach: Reach, path: Path) -> Iterator[tuple[int, BinaryIO]]:
    """The open folder and file at a checked `path`. If there is none, the error offers a name that is near."""
    try:
        with reach.folder_of(path) as folder, reach.open(folder, path) as file:
            yield folder, file
    except SaysoError as error:
        if isinstance(error.__cause__, FileNotFoundError):
            error.hint = near_path(reach, path, or_similar=True) or error.hint
        raise


def near_path(reach: Reach, path: Path, *, or_similar: bool) -> str | None:
    """A sentence on the file that was probably meant by `path`, which does not exist."""
    with suppress(OSError, SaysoError):
        found = Path("/")
        for typed in path.parts[1:]:
            if os.path.lexists(found / typed):
                found /= typed
                continue
            # Outside the workspace the person allowed one path. A name that looks the same tells nothing more.
            similar = or_similar and found.is_relative_to(reach.workspace)
            if not (name := near_name(typed, _names(found), or_similar=similar)):
                return None
            found /= name
            reach.use(Effect.READ, found)  # Raises for what no tool may see.
        label = reach.label(found)
        return f"There is {label}, which has {differences(reach.label(path), label)}."
    return None


def version(file: BinaryIO) -> str:
    """Tells one content of a file from another. It leaves the file at its start."""
    status = os.fstat(file.fileno())
    if status.st_size > MAX_FILE_BYTES:
        return f"{status.st_size}@{status.st_mtime_ns}"
    content = file.read(MAX_FILE_BYTES)
    file.seek(0)
    return digest(content)


def _names(path: Path) -> list[str]:
    with open_folder(path) as folder:
        listing = os.open(".", os.O_RDONLY, dir_fd=folder)
        try:
            with os.scandir(listing) as entries:
                return [entry.name for entry in islice(entries, _MOST_LISTED)]
        finally:
            os.close(listing)

"""Careful steps on the file system: reach a folder through no link, and make a file appear whole."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sayso.disk.home import private_folder

# O_PATH passes through a folder that may be entered but not listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_folder(path: Path, *, create: bool = False) -> Iterator[int]:
    """The folder at a resolved `path`, opened one name at a time. A link that has appeared on the way is an OSError."""
    folder = os.open("/", _PASS_THROUGH)
    try:
        for name in path.parts[1:]:
            inner = _enter(folder, name, create=create)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def _enter(folder: int, name: str, *, create: bool) -> int:
    try:
        return os.open(name, _PASS_THROUGH, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise OSError(errno.ELOOP, f"{name} is a link that was not there when checked") from None
        raise
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return _enter(folder, name, create=False)


def replace_file(path: Path, content: bytes) -> None:
    """Give `path` this content, whole or not at all, for the owner alone."""
    with tempfile.TemporaryDirectory(dir=private_folder(path.parent), prefix=".") as folder:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)


def publish(path: Path, lines: Iterable[bytes]) -> int:
    """Make a new file appear whole and durable, and return it open and locked."""
    descriptor, name = tempfile.mkstemp(dir=private_folder(path.parent), prefix=".")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with open(descriptor, "wb", closefd=False) as file:
            file.writelines(lines)
        os.fsync(descriptor)
        os.link(name, path)
    except BaseException:
        os.close(descriptor)
        raise
    finally:
        os.unlink(name)
    for folder in (path.parent, path.parent.parent):  # The folder may be as new as the file.
        handle = os.open(folder, os.O_RDONLY)
        os.fsync(handle)
        os.close(handle)
    return descriptor

"""Careful steps on the file system: reach a folder through no link, and make a file appear whole."""

import errno
import fcntl
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sayso.disk.home import private_folder, require_creatable

# O_PATH passes through a folder that may be entered but not listed.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_GET_GENERATION = 0x80087601  # FS_IOC_GETVERSION


@contextmanager
def open_folder(path: Path, *, create: bool = False) -> Iterator[int]:
    """The folder at a resolved `path`, opened one name at a time. A link that has appeared on the way is an OSError."""
    folder = os.open("/", _PASS_THROUGH)
    try:
        for step in (*reversed(path.parents), path)[1:]:
            inner = _enter(folder, step, create=create)
            os.close(folder)
            folder = inner
        yield folder
    finally:
        os.close(folder)


def _enter(folder: int, path: Path, *, create: bool) -> int:
    name = path.name
    try:
        return os.open(name, _PASS_THROUGH, dir_fd=folder)
    except FileNotFoundError:
        if not create:
            raise
    except NotADirectoryError:
        if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
            raise OSError(errno.ELOOP, f"{name} is a link that was not there when checked") from None
        raise
    require_creatable(path)
    with suppress(FileExistsError):
        os.mkdir(name, dir_fd=folder)
    return _enter(folder, path, create=False)


def identity(folder: Path | str) -> str | None:
    """What tells a folder under any name, unless it is gone. Inodes are used again, so their generation counts too."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    except (OSError, ValueError):
        return None
    try:
        generation = bytearray(8)
        with suppress(OSError):  # Not every file system keeps one.
            fcntl.ioctl(descriptor, _GET_GENERATION, generation)
        return f"{os.fstat(descriptor).st_ino}.{generation[:4].hex()}"
    finally:
        os.close(descriptor)


def replace_file(path: Path, content: bytes) -> None:
    """Give `path` this content, whole or not at all, for the owner alone."""
    with tempfile.TemporaryDirectory(dir=private_folder(path.parent), prefix=".") as folder:
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, path)
    with suppress(OSError):  # The change is made, and must not look as if it had failed.
        _sync_folder(path.parent)


@contextmanager
def locked(folder: Path, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
    """Hold a lock on a folder, against other processes and other holders in this one."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, kind)
        yield
    finally:
        os.close(descriptor)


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
        _sync_folder(folder)
    return descriptor


def _sync_folder(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)

"""Mark a folder of the cache as in use, so that no process cleans it up. The mark ends with its process."""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sayso.disk.home import private_folder
from sayso.disk.scratch import go_on, remove_tree

DISCARDED = ".discarded-"
"""How the name of a folder begins while it is being deleted."""


@contextmanager
def held(folder: Path, *, create: bool = True) -> Iterator[Path]:
    """`folder`, which is safe from cleaning during the block. Its time of change says when it was last used."""
    while True:
        with _opened(private_folder(folder) if create else folder) as descriptor:
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if _is_at(descriptor, folder):  # Otherwise it was discarded while this waited.
                _touch(descriptor)
                try:
                    yield folder
                finally:
                    _touch(descriptor)
                return


def discard(folder: Path, check: Callable[[], None] = go_on) -> bool:
    """Delete `folder` unless it is held. It leaves its place in one step, so nobody finds half of it."""
    with _opened(folder) as descriptor:
        if not (_claim(descriptor) and _is_at(descriptor, folder)):
            return False
        os.rename(folder, away := tempfile.mkdtemp(dir=folder.parent, prefix=DISCARDED))
    remove_tree(Path(away), check)
    return True


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _claim(descriptor: int) -> bool:
    with suppress(BlockingIOError):
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


def _is_at(descriptor: int, folder: Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.fstat(descriptor), os.stat(folder))
    return False


def _touch(descriptor: int) -> None:
    with suppress(OSError):  # A cache that is read-only can still be used.
        os.utime(descriptor)

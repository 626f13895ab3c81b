"""Find every folder in which git would see a repository. After the first time, that costs one `lstat` a folder."""

import os
import stat
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from sayso.git.entries import listing, set_mode

MAX_PATH_BYTES = 3500
"""Further down, git could reach by a relative path what the host cannot by an absolute one."""
_SIGNS = frozenset({".git", "head"})  # In lower case, for the file systems that ignore it.
_TICK = 50_000_000
_SECOND = 1_000_000_000


class _Folder(NamedTuple):
    stamp: tuple[int, int] | None
    inner: tuple[str, ...]


class Folders:
    """Remembers each folder's listing for as long as its ctime, which no program can set, stays the same."""

    def __init__(self, skipped: Collection[str]) -> None:
        self.sites: set[str] = set()
        """The folders that hold `.git` or `HEAD`, or that are too deep to look into."""
        self._skipped = frozenset(skipped)
        self._known: dict[str, _Folder] = {}

    @contextmanager
    def refreshed(self, roots: Iterable[str]) -> Iterator[None]:
        """Bring `sites` up to date below these paths. A folder whose mode would hide one is open during the block."""
        with ExitStack() as closing:
            self._walk(roots, closing)
            yield

    def _walk(self, roots: Iterable[str], closing: ExitStack) -> None:
        ahead, known, lstat = list(roots), self._known, os.lstat
        while ahead:
            path = ahead.pop()
            try:
                status = lstat(path)
            except OSError:
                continue
            folder = known.get(path)
            if folder is None or folder.stamp != (status.st_ino, status.st_ctime_ns):
                if stat.S_ISDIR(status.st_mode) and not os.access(path, os.R_OK | os.X_OK):
                    set_mode(path, status.st_mode | stat.S_IRUSR | stat.S_IXUSR)
                    closing.callback(set_mode, path, status.st_mode)
                folder = self._list(path, status)
            ahead += folder.inner

    def _list(self, path: str, status: os.stat_result) -> _Folder:
        # A second change within one tick of the file system's clock would leave the same ctime.
        changed = status.st_ctime_ns
        settled = time.time_ns() - changed > (_TICK if changed % _SECOND else 2 * _SECOND)
        entries = listing(path) if stat.S_ISDIR(status.st_mode) and not too_deep(path) else []
        inner = (each.path for each in entries if each.is_dir(follow_symlinks=False))
        folder = _Folder((status.st_ino, changed) if settled else None, tuple(set(inner) - self._skipped))
        if old := self._known.get(path):
            self._forget(set(old.inner) - set(folder.inner))
        self._known[path] = folder
        if too_deep(path) or not _SIGNS.isdisjoint(each.name.lower() for each in entries):
            self.sites.add(path)
        else:
            self.sites.discard(path)
        return folder

    def _forget(self, paths: Iterable[str]) -> None:
        ahead = list(paths)
        while ahead:
            self.sites.discard(path := ahead.pop())
            if folder := self._known.pop(path, None):
                ahead += folder.inner


def too_deep(path: str) -> bool:
    """Whether a folder lies where nothing is looked for."""
    return len(os.fsencode(path)) > MAX_PATH_BYTES

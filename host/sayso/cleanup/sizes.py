"""Measure folders, whatever confined code has made of them."""

import json
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from sayso.disk.files import identity
from sayso.disk.home import Home

_MANY = 5000
_FRESH_SECONDS = 3600


class Sizes:
    """The room that folders take on the disk. A large one's is remembered for an hour, and for as long as it is unused.

    `check` may raise to give up. What has been measured by then is not lost.
    """

    def __init__(self, home: Home, check: Callable[[], None], *, exact: bool) -> None:
        self._file = home.cache / "sizes.json"
        self._check = check
        self._known: dict[str, tuple[str | None, int, float]] = {}
        if not exact:
            with suppress(OSError, ValueError, TypeError, AttributeError):
                rows = json.loads(self._file.read_bytes()).items()
                self._known = {
                    path: (it, int(size), float(at)) for path, (it, size, at) in rows if it == identity(path)
                }

    def of(self, folder: Path) -> int:
        _, size, measured = self._known.get(str(folder), (None, 0, 0))
        if measured > min(folder.stat().st_mtime, time.time() - _FRESH_SECONDS):
            return size
        began, (size, entries) = time.time(), measure(folder, self._check)
        if entries > _MANY:
            self._known[str(folder)] = identity(folder), size, began
            with suppress(OSError):
                self._file.write_text(json.dumps(self._known))
        return size


def measure(folder: Path, check: Callable[[], None]) -> tuple[int, int]:
    """The bytes and the entries in `folder`. No link is followed, and hard links count once."""
    total, entries, folders, linked = 0, 0, [str(folder)], set()
    while folders:
        check()
        with suppress(OSError), os.scandir(folders.pop()) as listing:
            for entry in listing:
                status, entries = entry.stat(follow_symlinks=False), entries + 1
                if stat.S_ISDIR(status.st_mode):
                    folders.append(entry.path)
                elif status.st_nlink > 1:
                    if status.st_ino in linked:
                        continue
                    linked.add(status.st_ino)
                total += status.st_blocks * 512
    return total, entries

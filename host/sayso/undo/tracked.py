"""What a repository's index lists. That only chooses what a snapshot takes in, and git itself is never run."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from sayso.undo.entries import Entry
from sayso.undo.reading import read

_MOST_BYTES = 256 << 20
_STAT_BYTES = 40
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF
_PATH_MAX = 4096


class Tracked:
    """Answers for the time of one scan. An index is read when it is first needed."""

    def __init__(self) -> None:
        self._rows: dict[str, list[bytes]] = {}

    def holds(self, repository: str | None, path: str) -> bool:
        """Whether `path` is tracked, or if it ends with a slash, anything in it."""
        named = self._has(repository, path.removesuffix("/"), b"\0")  # A submodule is listed by its own name.
        return named or (path.endswith("/") and self._has(repository, path, b""))

    def unchanged(self, repository: str | None, path: str, entry: Entry) -> bool:
        """Whether a file has the time and the size with which git took it in."""
        numbers = (*divmod(entry.mtime, 1_000_000_000), entry.size)
        return self._has(repository, path, b"\0" + b"".join((it % (1 << 32)).to_bytes(4) for it in numbers))

    def _has(self, repository: str | None, path: str, then: bytes) -> bool:
        if repository is None:
            return False
        if repository not in self._rows:
            self._rows[repository] = _listed(repository)
        rows, start = self._rows[repository], os.fsencode(path[len(repository) :]) + then
        return (at := bisect_left(rows, start)) < len(rows) and rows[at].startswith(start)


def _listed(repository: str) -> list[bytes]:
    git = f"{repository}.git"
    with suppress(OSError, ValueError):
        if os.path.isfile(git):
            git = os.path.join(repository, os.fsdecode(read(git, _PATH_MAX).removeprefix(b"gitdir:").strip()))
        if os.path.isfile(index := f"{git}/index"):
            status = os.lstat(index)
            return _parsed(index, (status.st_ino, status.st_size, status.st_ctime_ns))
    return []


@lru_cache(maxsize=8)
def _parsed(index: str, stamp: object) -> list[bytes]:
    data = read(index, _MOST_BYTES)
    for hash_bytes in (20, 32):  # Only the configuration says which, and that is not read.
        with suppress(ValueError, IndexError):
            return sorted(_rows(data, hash_bytes))
    return []


def _rows(data: bytes, hash_bytes: int) -> Iterator[bytes]:
    """Each name, with a NUL, its time and its size. gitformat-index(5) has the layout of versions 2 to 4."""
    compressed, at, name, room = data[7] == 4, 12, b"", _MOST_BYTES
    for _ in range(int.from_bytes(data[8:12])):
        start, at = at, at + _STAT_BYTES + hash_bytes + 2
        flags = data[at - 2] << 8 | data[at - 1]
        at += 2 if flags & _EXTENDED else 0
        dropped = len(name)
        if compressed:
            dropped, at = data[at] & 0x7F, at + 1
            if data[at - 1] & 0x80:  # Two bytes are enough for any path.
                dropped, at = (dropped + 1) << 7 | data[at], at + 1
        end = data.index(0, at)
        name = name[: len(name) - dropped] + data[at:end]
        if (room := room - len(name)) < 0 or min(len(name), _NAME_LENGTH) != flags & _NAME_LENGTH:
            raise ValueError("this is no index")
        at = end + 1 if compressed else start + (end - start + 8) // 8 * 8
        yield b"%b\0%b%b" % (name, data[start + 8 : start + 16], data[start + 36 : start + 40])

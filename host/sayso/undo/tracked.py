"""The paths in a repository's index, which count although a .gitignore matches them. git itself is never run."""

import os
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from sayso.undo.reading import read

_MOST_BYTES = 256 << 20
_STAT_BYTES = 40
_EXTENDED, _NAME_LENGTH = 0x4000, 0xFFF
_PATH_MAX = 4096


class Tracked:
    """Answers for the time of one scan. An index is read when it is first needed."""

    def __init__(self) -> None:
        self._paths: dict[str, list[bytes]] = {}

    def holds(self, repository: str | None, path: str) -> bool:
        """Whether `path` is tracked, or if it ends with a slash, anything in it."""
        if repository is None:
            return False
        if repository not in self._paths:
            self._paths[repository] = _listed(repository)
        paths, wanted = self._paths[repository], os.fsencode(path[len(repository) :])
        first = wanted.removesuffix(b"/")  # A submodule is listed by its own name.
        return _next(paths, first) == first or (first != wanted and _next(paths, wanted).startswith(wanted))


def _next(paths: list[bytes], path: bytes) -> bytes:
    return paths[at] if (at := bisect_left(paths, path)) < len(paths) else b""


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
            return sorted(_names(data, hash_bytes))
    return []


def _names(data: bytes, hash_bytes: int) -> Iterator[bytes]:
    """The names in an index of version 2, 3 or 4, as gitformat-index(5) lays it out."""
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
        yield name

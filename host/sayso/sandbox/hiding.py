"""Which files the person's `hide` names. A mount covers a file and not a pattern, so they have to be found."""

import fnmatch
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from sayso.config import globs
from sayso.sandbox.paths import inside, outermost

Parts = tuple[str, ...]
_SETTLED_NS = 2_000_000_000  # On some file systems a change within this time leaves a folder's time as it was.


class _Listing(NamedTuple):
    version: tuple[int, int]
    names: frozenset[str]
    folders: list[str]


class Hiding:
    """Patterns as in a rule's `path`. One that begins with `**` holds in every grant. `skipped` is not searched."""

    def __init__(self, patterns: Sequence[str], workspace: Path, skipped: Sequence[str]) -> None:
        self._workspace = workspace
        self._skipped = skipped
        self._patterns = [(fixed, _without_spare_stars(wild)) for fixed, wild in map(globs.split, patterns)]
        self._listings: dict[str, _Listing] = {}

    def names(self, path: Path) -> bool:
        """Whether a pattern names this absolute path, or a folder that holds it. Nothing is searched."""
        for fixed, wild in self._patterns:
            if _is_anywhere(fixed, wild):
                bases = {os.path.commonpath([path, self._workspace])}
            else:
                bases = {spell(self._workspace.joinpath(*fixed)) for spell in (os.path.normpath, os.path.realpath)}
            if any(path.is_relative_to(base) and globs.match(wild, path.relative_to(base).parts)[0] for base in bases):
                return True
        return False

    def covers(self, path: Path) -> bool:
        """Whether a resolved path is hidden: by its name, or as the target of a link that is."""
        return self.names(path) or inside(str(path), self.find([self._workspace]))

    def find(self, granted: Sequence[Path]) -> tuple[str, ...]:
        """What there is to hide now from code that has these grants: resolved paths, and links with their targets."""
        starts: dict[str, set[Parts]] = {}
        found = [str(root) for root in granted if self.names(root)]
        for fixed, wild in self._patterns:
            base = os.path.normpath(self._workspace.joinpath(*fixed))
            if not wild:
                found.append(base)
            elif not _is_anywhere(fixed, wild):
                starts.setdefault(base, set()).add(wild)
            elif granted:
                for root in outermost(map(str, (self._workspace, *granted))):
                    starts.setdefault(root, set()).add(wild)
        return outermost(place for path in (*found, *self._search(starts)) for place in self._places(path))

    def _search(self, starts: dict[str, set[Parts]]) -> Iterator[str]:
        ahead = list(starts.items())
        while ahead:
            folder, patterns = ahead.pop()
            try:
                _, names, folders = self._list(folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except OSError:
                if not _closed_for_good(folder):  # A command could close a folder to this search, and open it later.
                    yield folder
                continue
            deep = {pattern for pattern in patterns if pattern[0] == "**"}
            onward = dict.fromkeys(folders if deep else (), deep)
            for pattern in patterns:
                head, *rest = pattern[pattern in deep :]
                for name in names & {head} | {*(fnmatch.filter(names, head) if globs.is_wild(head) else ())}:
                    if rest:
                        onward[name] = onward.get(name, set()) | {tuple(rest)}
                    else:
                        yield os.path.join(folder, name)
            prefix = folder.rstrip("/") + "/"
            ahead += [(prefix + name, left) for name, left in onward.items() if prefix + name not in self._skipped]

    def _list(self, folder: str) -> _Listing:
        status = os.stat(folder + "/.")  # The dot needs the right to enter it.
        version = (status.st_ino, status.st_ctime_ns)
        if (known := self._listings.get(folder)) and known.version == version:
            return known
        settled = time.time_ns() - status.st_ctime_ns > _SETTLED_NS
        entries = list(os.scandir(folder))
        folders = [entry.name for entry in entries if entry.is_dir(follow_symlinks=False)]
        listing = _Listing(version, frozenset(entry.name for entry in entries), folders)
        if settled:
            self._listings[folder] = listing
        return listing

    def _places(self, path: str) -> Iterator[str]:
        folder, name = os.path.split(path)
        yield from _nearest(itself := os.path.join(os.path.realpath(folder), name))
        if (target := os.path.realpath(itself)) != itself and not self._workspace.is_relative_to(target):
            yield from _nearest(target)


def _nearest(path: str) -> Iterable[str]:
    """`path` if it is there. If that cannot be told, the folder that stands in the way."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except OSError:
        return [folder for folder in _nearest(os.path.dirname(path)) if not _closed_for_good(folder)]
    return (path,)


def _closed_for_good(folder: str) -> bool:
    """Whether it is someone else's, and cannot be entered."""
    return os.path.exists(folder) and os.stat(folder).st_uid != os.geteuid() and not os.access(folder, os.X_OK)


def _is_anywhere(fixed: Parts, wild: Parts) -> bool:
    return not fixed and wild[:1] == ("**",)


def _without_spare_stars(wild: Parts) -> Parts:
    """`**` adds nothing before another, or at the end, since a folder is hidden with all that it holds."""
    return tuple(part for part, after in zip(wild, (*wild[1:], "**"), strict=False) if not part == after == "**")

"""Take one snapshot: walk the workspace through no link, and save what differs from the snapshot before.

Paths here are absolute, and a folder's ends with a slash.
"""

import os
import stat
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from operator import attrgetter

from sayso.undo.entries import MAX_FILE_MIB, Entry, Folder, LeftOut, pack
from sayso.undo.ignoring import Ignores
from sayso.undo.notifying import Notifier
from sayso.undo.objects import Objects, hashed
from sayso.undo.reading import read
from sayso.undo.tracked import Tracked

LISTABLE = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_NAMES, _MOST_DEPTH = 200_000, 100
_LEAST_WEIGHT = 1024
_status = attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns", "st_nlink")
_Status = tuple[int, int, int, int, int, int]


class Stopped(Exception):
    """Whoever wanted the scan no longer does."""


class Skipped(Exception):
    """A file or a folder is to be left out, for the reason given."""


@dataclass
class Budget:
    """What one scan may spend. What an earlier snapshot covered needs only room on the disk."""

    disk: int
    room: float = float("inf")
    deadline: float = float("inf")

    def spend(self, size: int, *, new: bool) -> bool:
        if size > self.disk or (new and (size > self.room or time.monotonic() > self.deadline)):
            return False
        self.disk -= size
        self.room -= size * new
        return True


@dataclass
class Scan:
    """One walk. It saves the whole workspace but for what is ignored, or else `only` some names of some folders."""

    objects: Objects
    hidden: Collection[str]
    budget: Budget
    stop: threading.Event
    only: dict[str, set[str]] | None = None
    notifier: Notifier | None = None
    changed: Collection[str] | None = None
    """The folders that can differ from the snapshot before, and those above them. None means all."""
    afresh: bool = False
    """Whether to choose again what to leave out. Otherwise no new rule can take a file out of the snapshots."""
    beyond: list[str] = field(default_factory=list)
    """What the budget did not reach."""
    met_hard_link: bool = False
    """Whether a changed file has another name, in a folder that heard nothing of it."""
    _tracked: Tracked = field(default_factory=Tracked)

    def folder(self, at: int, path: str, old: Folder, rules: Ignores, *, moved: bool = False, depth: int = 0) -> Folder:
        """The folder that is open as `at`. If it has `moved`, `changed` says nothing about what is in it."""
        found = self._list(at, path)
        if self.only is None:
            if depth and (self.afresh or not old.rules) and found.keys() >= {"HEAD", "objects", "refs"}:
                raise Skipped(LeftOut.GIT)
            inner = rules.inside(path, at, found)
        else:
            inner = rules
        listing = hashed(pack(found))
        visit = _Visit(at, path, depth, inner, same_rules=old.rules == inner.hash, moved=moved)
        unchanged = visit.same_rules and old.listing == listing
        before = old.folders() if unchanged else old.entries()
        folders: dict[str, Entry] = {}
        others: dict[str, Entry] = {}
        for name in before if unchanged else self._in_order(visit, found, first=not old.rules and not depth):
            if entry := self._entry(visit, name, found[name], before.get(name)):
                (folders if entry.is_folder and not entry.left_out else others)[name] = entry
        if unchanged and len(folders) < len(before):  # A subfolder went, or is now left out.
            return self.folder(at, path, old._replace(listing=b""), rules, moved=True, depth=depth)
        own = old.own_weight if unchanged else sum(_weight(0 if it.left_out else it.size) for it in others.values())
        weight = _LEAST_WEIGHT + own + sum(entry.size for entry in folders.values())
        packed = old.packed_others if unchanged else pack(others)
        return Folder(inner.hash, listing if visit.vouched else b"", own, weight, pack(folders), packed)

    def _list(self, at: int, path: str) -> dict[str, _Status]:
        if self.notifier:
            self.notifier.watch(at, path)
        names = os.listdir(at) if self.only is None else self.only.get(path, ())
        if len(names) > _MOST_NAMES:
            raise Skipped(LeftOut.LIMIT)
        found = {}
        for name in sorted(names):
            try:  # noqa: SIM105  This is the hottest loop.
                found[name] = _status(os.lstat(name, dir_fd=at))
            except FileNotFoundError:
                pass
        return found

    def _in_order(self, visit: "_Visit", found: dict[str, _Status], *, first: bool) -> list[str]:
        """The budget goes to files before folders, and at the top to the folders that git tracks before the others."""

        def rank(name: str) -> int:
            if not stat.S_ISDIR(found[name][0]):
                return 0
            return 1 if first and self._tracked.holds(visit.rules.repository, f"{visit.path}{name}/") else 2

        return sorted(found, key=rank)

    def _entry(self, visit: "_Visit", name: str, status: _Status, was: Entry | None) -> Entry | None:
        if self.stop.is_set():
            raise Stopped
        now = Entry(*status[:5])
        covered = was is not None and not was.left_out
        path = visit.path + name + "/" * now.is_folder
        if status[5] > 1 and not now.is_folder and self.notifier:
            visit.vouched = False
            self.notifier.suspect(visit.path)
        if was and was.left_out == LeftOut.LIMIT and not self.afresh:
            visit.vouched = False
            return now._replace(left_out=LeftOut.LIMIT)
        decided = was is not None and visit.same_rules and was.settled
        if was and decided and was[:5] == now[:5] and was.left_out != LeftOut.LIMIT and not (now.is_folder and covered):
            return was
        if name.lower() == ".git" or visit.path + name in self.hidden:
            return now._replace(left_out=LeftOut.GIT if name.lower() == ".git" else LeftOut.HIDDEN)
        ignored = visit.rules.match(path)
        if ignored and not self._tracked.holds(visit.rules.repository, path):
            if self.afresh or not covered:
                return now._replace(left_out=LeftOut.IGNORED)
            now = now._replace(settled=False)
        try:
            if now.is_folder:
                now = self._subfolder(visit, name, now, was if covered else None, ignored=ignored)
            elif was and covered and was.settled and was[:5] == now[:5]:
                now = now._replace(content=was.content)
            else:
                now = self._file(visit.at, name, now, new=not covered)
                self.met_hard_link |= status[5] > 1 and (was is None or was[:5] != now[:5])
        except FileNotFoundError:
            visit.vouched = False
            return None
        except Skipped as skipped:
            now = now._replace(left_out=skipped.args[0])
        except OSError:
            now = now._replace(left_out=LeftOut.UNREADABLE, settled=False)
        if now.left_out == LeftOut.LIMIT:
            self.beyond.append(path)
        visit.vouched &= now.settled and now.left_out != LeftOut.LIMIT
        return now

    def _subfolder(self, visit: "_Visit", name: str, now: Entry, was: Entry | None, *, ignored: bool) -> Entry:
        path = f"{visit.path}{name}/"
        was = was if was and was.is_folder else None
        moved = visit.moved or was is None or was.inode != now.inode
        if was and not moved and visit.same_rules and self.changed is not None and path not in self.changed:
            return now._replace(size=was.size, content=was.content)
        if was is None and (visit.depth == _MOST_DEPTH or not self.budget.spend(_LEAST_WEIGHT, new=True)):
            raise Skipped(LeftOut.LIMIT)
        old = self.objects.folder(was.content if was else b"")
        rules = visit.rules.of_ignored_folder() if ignored else visit.rules
        at = os.open(name, LISTABLE, dir_fd=visit.at)
        try:
            folder = self.folder(at, path, old, rules, moved=moved, depth=visit.depth + 1)
        finally:
            os.close(at)
        content = was.content if was and folder == old else self.objects.put(pack(folder))
        return now._replace(size=folder.weight, content=content)

    def _file(self, at: int, name: str, now: Entry, *, new: bool) -> Entry:
        if not (stat.S_ISREG(now.mode) or stat.S_ISLNK(now.mode)):
            raise Skipped(LeftOut.SPECIAL)
        if now.size > MAX_FILE_MIB << 20:
            raise Skipped(LeftOut.LARGE)
        if not self.budget.spend(_weight(now.size), new=new):
            raise Skipped(LeftOut.LIMIT)
        # Times move in ticks: of the kernel's clock, or on some file systems of two seconds.
        tick = 20_000_000 if now.ctime % 1_000_000_000 else 2_000_000_000
        settled = now.settled and time.time_ns() - now.ctime > tick
        is_link = stat.S_ISLNK(now.mode)
        data = os.readlink(os.fsencode(name), dir_fd=at) if is_link else read(name, MAX_FILE_MIB << 20, at)
        return now._replace(content=self.objects.put(data), settled=settled)


@dataclass
class _Visit:
    """One folder, while its entries are looked at."""

    at: int
    path: str
    depth: int
    rules: Ignores
    same_rules: bool
    moved: bool
    vouched: bool = True
    """Whether the same listing would later mean the same entries."""


def _weight(size: int) -> int:
    return max(size, _LEAST_WEIGHT)

"""What differs between snapshots."""

import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from sayso.ledger.steps import Span
from sayso.undo.entries import Entry, LeftOut, same
from sayso.undo.objects import Objects
from sayso_approvals.visible import visible_line


class Change(NamedTuple):
    """One path, before and after. None means that nothing was there."""

    before: Entry | None
    after: Entry | None
    doubt: str = ""
    """Why taking it back needs the person's word."""

    @property
    def left_out(self) -> str:
        """Why one of its sides was not saved."""
        return next((entry.left_out for entry in (self.before, self.after) if entry and entry.left_out), "")

    @property
    def beyond_undo(self) -> str:
        """Why it can never be taken back: what was there was not saved, or nothing was and what came is not covered."""
        return entry.left_out if (entry := self.before or self.after) else ""

    @property
    def is_folder(self) -> bool:
        return all(entry.is_folder for entry in (self.before, self.after) if entry)


Changes = dict[str, Change]
"""By path, relative to the workspace. A folder comes before what it holds."""


def changes_of(objects: Objects, spans: Iterable[Span]) -> Changes:
    """What these spans changed together. Where the person edited a file between two, that edit is its `before`."""
    changes: Changes = {}
    # Spans overlap: a file tool's lies inside one of the whole workspace, and a resume may close one a second time.
    passed: dict[str, list[Entry | None]] = {}
    for span in spans:
        found = dict(_differences(objects, span.before, span.after, ""))
        doubts = _only_copies(found, changes)
        for path, (before, after, _) in found.items():
            doubt = doubts.get(path, "")
            if not doubt and span.until and after and not after.is_folder and after.ctime > span.until:
                doubt = "it changed after the session was cut short"
            change, earlier = Change(before, after, doubt), changes.get(path)
            if earlier and any(same(state, before) for state in passed[path]):
                changes[path] = Change(earlier.before, after, doubt or earlier.doubt)
                passed[path].append(after)
            elif not (earlier and change.beyond_undo):  # A file tool's span covers even an ignored file.
                changes[path], passed[path] = change, [before, after]
    shown = (it for it in changes.items() if not (same(*it[1][:2]) or _is_hidden(it[1]) or _was_draft(*it)))
    return dict(sorted(shown, key=lambda it: it[0].split("/")))


def _only_copies(found: Changes, earlier: Changes) -> dict[str, str]:
    """The doubt about each path to which something unsaved was renamed, perhaps by way of an `earlier` name.

    That has no other copy, so deleting it under its new name would lose it.
    """
    sources: dict[object, tuple[str, str]] = {}
    for path, change in found.items():
        if change.before and change.before.left_out:
            named = "a file that is not covered" if change.left_out == LeftOut.HIDDEN else path
            sources[_identity(change.before)] = path, f"it may be the only copy of {named}"
        elif change.before and path in earlier and earlier[path].doubt:
            sources[_identity(change.before)] = path, earlier[path].doubt
    doubts: dict[str, str] = {}
    for path, (_, after, _) in found.items():
        source, doubt = sources.get(_identity(after), (path, "")) if after and not after.left_out else (path, "")
        if source != path:
            doubts[path] = doubt
        elif (folder := path.rpartition("/")[0]) in doubts:
            doubts[path] = doubts[folder]
    return doubts


def entries_of(objects: Objects, root: bytes) -> dict[str, Entry]:
    """All that a snapshot holds."""
    return {path: change.after for path, change in _differences(objects, b"", root, "") if change.after}


def listed(changes: Changes) -> Changes:
    """Without the folders that only came or went with something in them."""
    parents = {path.rpartition("/")[0] for path in changes}
    return {path: it for path, it in changes.items() if not (it.is_folder and path in parents and None in it[:2])}


def label(path: str) -> str:
    """A path on one line, with nothing hidden in it."""
    return visible_line(path).replace("\t", "<U+0009>")


def _differences(objects: Objects, before: bytes, after: bytes, folder: str) -> Iterator[tuple[str, Change]]:
    if before == after:
        return
    old, new = objects.folder(before), objects.folder(after)
    ones, others = (it.folders() if old.packed_others == new.packed_others else it.entries() for it in (old, new))
    for name in ones.keys() | others.keys():
        one, other = ones.get(name), others.get(name)
        if not same(one, other):
            yield folder + name, Change(one, other)
        if not any(entry and entry.is_folder and entry.left_out for entry in (one, other)):
            yield from _differences(objects, _inside(one), _inside(other), f"{folder}{name}/")


def _inside(entry: Entry | None) -> bytes:
    return entry.content if entry and entry.is_folder else b""


def _identity(entry: Entry) -> object:
    return (stat.S_IFDIR, entry.inode) if entry.is_folder else entry.stamp


def _is_hidden(change: Change) -> bool:
    return any(entry and entry.left_out == LeftOut.HIDDEN for entry in (change.before, change.after))


def _was_draft(path: str, change: Change) -> bool:
    """Calls run side by side, so a snapshot can catch a file tool's draft just before it is renamed."""
    return change.after is None and bool(re.fullmatch(r"(.*/)?\.sayso-[0-9a-f]{16}", path, re.DOTALL))

"""Say what a step changed, or what became of an undo, for people and for programs."""

import stat
import threading
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from sayso.coding.diff import unified
from sayso.config.masking import Mask
from sayso.ledger.steps import describe
from sayso.undo.changes import Change, Changes, label, listed
from sayso.undo.entries import MAX_FILE_MIB, Entry
from sayso.undo.objects import Objects
from sayso.undo.scanning import Stopped
from sayso_approvals.record import JsonObject

_MOST_DIFFS, _MOST_DIFF_CHARACTERS, _MOST_LINES = 100, 256 * 1024, 30
_NEVER = f"Undo does not cover ignored files, files over {MAX_FILE_MIB} MiB, .git, or anything outside the workspace."


@dataclass(frozen=True)
class Report:
    """A message, the same as data, and each changed file's heading and unified diff."""

    message: str
    data: JsonObject
    diffs: tuple[tuple[str, str], ...] = ()


def of_step(
    step: str, changes: Changes, within: str | None, objects: Objects, mask: Mask, stop: threading.Event
) -> Report:
    """What a step changed: anywhere, or `within` one file or folder. Past a limit, files are only named."""
    changes = {path: it for path, it in changes.items() if within is None or f"{path}/".startswith(f"{within}/")}
    diffs: list[tuple[str, str]] = []
    files, unshown, room = [], [], _MOST_DIFF_CHARACTERS
    uncovered = {path: change.left_out for path, change in listed(changes).items() if change.left_out}
    for path, change in listed(changes).items():
        if stop.is_set():
            raise Stopped
        if path not in uncovered:
            name, what, diff = _name(path, change, mask), _what(change), None
            if room > 0 and len(diffs) < _MOST_DIFFS:
                diff = _diff(label(mask(path)), change, objects, mask)
                diffs.append((f"{name} ({what})", diff))
                room -= len(diff)
            else:
                unshown.append(f"{name} ({what})")
            files.append({"path": mask(path), "change": what, "diff": diff})
    what = _count(len(files)) if files else "Nothing that is covered" if uncovered else "Nothing"
    if within:
        what = label(mask(within)) if list(changes) == [within] and files else f"{what} at {label(mask(within))}"
    lines = [f"{what} changed in {describe(step)}."]
    lines += _block(f"Too much to show. For one of these: /diff {step} FILE", unshown)
    lines += _block("Not covered:", (f"{_name(path, changes[path], mask)}: {why}" for path, why in uncovered.items()))
    return Report("\n".join(lines), {"step": step, "files": files, "left": _reasons(uncovered, mask)}, tuple(diffs))


def of_reversal(step: str, done: Changes, left: Mapping[str, str], mask: Mask, *, redo: bool, forcible: bool) -> Report:
    """What an undo or a redo did, which leads from each `after` to its `before`, and what it left alone."""
    shown = listed(done)
    verbs = {
        path: "removed" if not it.before else "restored" if it.after else "brought back" for path, it in shown.items()
    }
    lines = [f"{'Redid' if redo else 'Undid'} {describe(step)}: {_count(len(shown))} changed."]
    lines += _block("", (f"{verbs[path]} {_name(path, change, mask)}" for path, change in shown.items()))
    lines += _block("Left as it is:", (f"{label(mask(path))}: {mask(why)}" for path, why in left.items()))
    lines += [f"To overwrite what has changed since: /undo {step} force"] * forcible
    lines += [] if redo else [_NEVER, *["To take this back: /redo"] * bool(shown)]
    files = [{"path": mask(path), "change": verb} for path, verb in verbs.items()]
    return Report("\n".join(lines), {"step": step, "files": files, "left": _reasons(left, mask)})


def _reasons(left: Mapping[str, str], mask: Mask) -> list[JsonObject]:
    return [{"path": mask(path), "why": mask(why)} for path, why in left.items()]


def _block(heading: str, items: Iterable[str]) -> list[str]:
    if not (every := list(items)):
        return []
    more = [f"and {len(every) - _MOST_LINES:,} more"] * (len(every) > _MOST_LINES)
    return [heading] * bool(heading) + [f"  {item}" for item in (*every[:_MOST_LINES], *more)]


def _count(files: int) -> str:
    return f"{files:,} file{'s' * (files != 1)}"


def _name(path: str, change: Change, mask: Mask) -> str:
    return label(mask(path)) + "/" * change.is_folder


def _kind(entry: Entry) -> str:
    return "folder" if entry.is_folder else "link" if stat.S_ISLNK(entry.mode) else "file"


def _what(change: Change) -> str:
    before, after, _ = change
    if before is None:
        return f"new {_kind(after)}" if after else ""
    if after is None:
        return f"deleted {_kind(before)}"
    if _kind(before) != _kind(after):
        return f"{_kind(before)} replaced by a {_kind(after)}"
    changed = [f"changed {_kind(after)}"] * (before.content != after.content and not after.is_folder)
    mode = [f"mode {stat.S_IMODE(before.mode):o} to {stat.S_IMODE(after.mode):o}"] * (before.mode != after.mode)
    return ", ".join(changed + mode)


def _diff(name: str, change: Change, objects: Objects, mask: Mask) -> str:
    sides = [_shown(entry, objects) for entry in (change.before, change.after)]
    if sides[0] != sides[1] and any(b"\0" in side for side in sides):
        return f"Binary: {len(sides[0]):,} bytes, and then {len(sides[1]):,}\n"
    # Masked first, because a diff that is cut short could end inside a key.
    return unified(name, *(mask(side.decode(errors="replace")).encode() for side in sides))


def _shown(entry: Entry | None, objects: Objects) -> bytes:
    if entry is None or entry.is_folder:
        return b""
    return objects.get(entry.content) + b"\n" * stat.S_ISLNK(entry.mode)

"""Put paths of the workspace back as a snapshot has them. No link is followed, and each file changes in one step."""

import errno
import os
import re
import stat
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from sayso.disk.files import open_folder
from sayso.undo.changes import Change, Changes
from sayso.undo.entries import Entry, LeftOut, same
from sayso.undo.objects import Missing, Objects
from sayso.undo.scanning import Stopped

EDITED = "it has changed since"
_REASONS: dict[int | None, str] = {
    errno.ENOTEMPTY: "it holds other files",
    errno.EISDIR: "a folder is in its place",
    errno.ELOOP: "a folder on its way is now a link",
    errno.ENOTDIR: "a folder on its way is now a file",
}


def objection(change: Change, now: Entry | None, *, force: bool) -> str:
    """Why a path that is `now` so must not be given its `before`, or else nothing."""
    before, after, doubt = change
    if now and now.left_out and not (force and before) and not _only_closed(before, now):
        return f"it is now {now.left_out}, so this could not be redone"
    if force:
        return ""
    # An undo that was cut short may have removed what was there, or opened a folder up.
    halfway = now is None and before and after and before.is_folder != after.is_folder
    opened = now and now.is_folder and now.mode in (side.mode | stat.S_IRWXU for side in (before, after) if side)
    return doubt if same(now, after) or halfway or opened else EDITED


def _only_closed(before: Entry | None, now: Entry) -> bool:
    """Whether a mode has made it unreadable, and nothing else is known to have changed."""
    if before is None or now.left_out != LeftOut.UNREADABLE:
        return False
    return before.is_folder if now.is_folder else before.stamp == now.stamp


def remove_drafts(workspace: Path, paths: Iterable[str], session: str) -> None:
    """Delete the drafts that a killed undo or file tool left beside these paths. One would hold its folder in place."""
    draft = re.compile(rf"\.sayso-([0-9a-f]{{16}}|{re.escape(session)})")
    for place in {(workspace / path).parent for path in paths}:
        with suppress(OSError), open_folder(place) as folder:
            for name in filter(draft.fullmatch, os.listdir(place)):
                os.unlink(name, dir_fd=folder)


class Restoring:
    """Takes each path from its `after`, which is how it was just now, to its `before`."""

    def __init__(self, workspace: Path, objects: Objects, session: str, stop: threading.Event) -> None:
        self.left: dict[str, str] = {}
        """The paths that could not be restored, each with the reason."""
        self._workspace = workspace
        self._objects = objects
        self._draft = f".sayso-{session}"  # Always the same, so that a second attempt removes what a kill left.
        self._stop = stop

    def run(self, changes: Changes) -> None:
        ordered = list(changes.items())
        for path, change in ordered:
            if change.after and change.after.is_folder and change.after.mode & stat.S_IRWXU != stat.S_IRWXU:
                self._try(path, change, self._open_up)
        for path, change in reversed(ordered):
            if change.after and (change.before is None or change.before.is_folder != change.after.is_folder):
                self._try(path, change, self._remove)
        for path, change in ordered:
            if change.before:
                self._try(path, change, self._make)
        for path, change in reversed(ordered):
            if change.before and change.before.is_folder:
                self._try(path, change, self._close_up)

    def _try(self, path: str, change: Change, step: Callable[[int, str, Change], None]) -> None:
        if self._stop.is_set():
            raise Stopped
        if path in self.left:
            return
        place = self._workspace / path
        try:
            with open_folder(place.parent, create=change.before is not None) as folder:
                step(folder, place.name, change)
        except OSError as error:
            self.left[path] = _REASONS.get(error.errno) or error.strerror or str(error)
        except Missing as missing:
            self.left[path] = str(missing)

    def _open_up(self, folder: int, name: str, change: Change) -> None:
        _chmod(folder, name, os.lstat(name, dir_fd=folder).st_mode | stat.S_IRWXU)

    def _close_up(self, folder: int, name: str, change: Change) -> None:
        if change.before and os.lstat(name, dir_fd=folder).st_mode != change.before.mode:
            _chmod(folder, name, change.before.mode)

    def _remove(self, folder: int, name: str, change: Change) -> None:
        if change.after and change.after.is_folder:
            os.rmdir(name, dir_fd=folder)
        else:
            _require_unchanged(folder, name, change.after)
            os.unlink(name, dir_fd=folder)

    def _make(self, folder: int, name: str, change: Change) -> None:
        before, now, _ = change
        assert before
        if before.is_folder:
            if not (now and now.is_folder):
                os.mkdir(name, dir_fd=folder)
                _chmod(folder, name, before.mode | stat.S_IRWXU)
        elif now and _only_closed(before, now):
            _require_unchanged(folder, name, now)
            _chmod(folder, name, before.mode)
        else:
            self._replace(folder, name, before, None if now and now.is_folder else now)

    def _replace(self, folder: int, name: str, before: Entry, now: Entry | None) -> None:
        """The bytes go to a new file, so they never reach another hard link of the old one."""
        data, draft = self._objects.get(before.content), self._draft
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        try:
            if stat.S_ISLNK(before.mode):
                os.symlink(data, draft, dir_fd=folder)
            else:
                with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fchmod(file.fileno(), stat.S_IMODE(before.mode))
            _require_unchanged(folder, name, now)
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with suppress(OSError):
                os.unlink(draft, dir_fd=folder)
            raise


def _require_unchanged(folder: int, name: str, saved: Entry | None) -> None:
    """A long undo must not overwrite what the person saves while it runs."""
    with suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=folder)
        if saved is None or saved.stamp != (status.st_ino, status.st_size, status.st_mtime_ns):
            raise OSError(errno.EEXIST, EDITED)


def _chmod(folder: int, name: str, mode: int) -> None:
    try:
        os.chmod(name, stat.S_IMODE(mode), dir_fd=folder, follow_symlinks=False)
    except (ValueError, NotImplementedError):  # That is how Python says that it is a link.
        raise OSError(errno.EEXIST, EDITED) from None

"""What a session trusts of git's files, on disk: for the next session if this one is killed, and for those beside it.

Without that, one session would take what another's model had just planted for the person's own.
"""

import fcntl
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgpack

from sayso.disk.files import replace_file
from sayso.disk.home import private_folder
from sayso.disk.scratch import remove_tree
from sayso.git.activity import Activity, Processes, activity
from sayso.git.entries import Entry
from sayso.git.survey import Trusted
from sayso.sandbox.paths import inside


class Standing(NamedTuple):
    """Where a session's confined code can write, and its activity at the latest look. During a call that is None."""

    roots: tuple[str, ...] = ()
    processes: Processes = ()
    activity: Activity = ()

    def may_have_written(self) -> bool:
        """Whether that code may have changed anything since."""
        return self.activity is None or activity(self.processes) != self.activity


class Other(NamedTuple):
    """The record of another session. If that has `ended`, it never had its last look."""

    folder: Path
    standing: Standing
    ended: bool

    def trusted(self) -> Trusted:
        """What it trusts."""
        files = _load(self.folder / "trusted")
        return Trusted(self.standing.roots, {os.fsdecode(path): Entry(*entry) for path, *entry in files})


class Record:
    """This session's own, which is locked for as long as the session lives. Use it under the lock on `shelf`."""

    def __init__(self, shelf: Path) -> None:
        self._shelf = shelf
        self._folder = shelf / secrets.token_hex(8)
        self._lock: int | None = None
        self._saved: Trusted | None = None

    def save(self, trusted: Trusted, standing: Standing) -> None:
        """Bring it up to date. Only what is trusted is synced, and that seldom changes."""
        if not standing.roots:
            (self._folder / "standing").unlink(missing_ok=True)
            return
        if self._lock is None:
            self._lock = os.open(private_folder(self._folder), os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        if self._saved is None or self._saved.files != trusted.files:
            files = [(os.fsencode(path), *entry) for path, entry in trusted.files.items()]
            replace_file(self._folder / "trusted", msgpack.packb(files))
            self._saved = trusted
        (draft := self._folder / "draft").write_bytes(
            msgpack.packb(([*map(os.fsencode, standing.roots)], *standing[1:]))
        )
        draft.replace(self._folder / "standing")

    def close(self) -> None:
        """Let go of it. It stays only if something is left to put back."""
        if self._lock is not None:
            if not (self._folder / "standing").exists():
                remove_tree(self._folder)
            os.close(self._lock)
            self._lock = self._saved = None

    def others(self, paths: Sequence[str]) -> Iterator[Other]:
        """The records of the sessions that could write in or above these paths."""
        for folder in sorted(set(self._shelf.iterdir()) - {self._folder}):
            ended = _is_abandoned(folder)
            try:
                roots, *rest = _load(folder / "standing")
            except (OSError, ValueError):
                if ended:
                    remove_tree(folder)
                continue
            standing = Standing(tuple(map(os.fsdecode, roots)), *rest)
            if any(inside(path, [root]) or inside(root, [path]) for path in paths for root in standing.roots):
                yield Other(folder, standing, ended)


def _load(path: Path) -> tuple[Any, ...]:
    return tuple(msgpack.unpackb(path.read_bytes(), use_list=False))


def _is_abandoned(folder: Path) -> bool:
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        finally:
            os.close(descriptor)
    return False

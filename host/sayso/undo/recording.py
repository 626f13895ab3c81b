"""Note what changes in the workspace while something of the session may write to it.

A span opens with a snapshot before a call, and closes with one after it, so what the person edits between calls
belongs to no span. If the two differ, the ledger gets an event. A file tool's span holds just its file.
"""

import asyncio
import os
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TypeVar

from sayso.coding.blocking import to_its_end
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.ledger.change_lock import ChangeLock
from sayso.ledger.steps import Span, is_background
from sayso.undo.changes import Changes, label, listed
from sayso.undo.notes import Kind, Note
from sayso.undo.restoring import remove_drafts
from sayso.undo.scanning import Skipped
from sayso.undo.snapshots import Coverage, Snapshots
from sayso_approvals.errors import SaysoError

T = TypeVar("T")
Open = tuple[Path, Note]

FAILURES = (OSError, sqlite3.Error, Skipped)
_MOST_PATHS, _LONGEST_PATH = 20, 200
_BEAT_SECONDS = 0.2
_SLOW_SECONDS = 2


class Recorder:
    """Opens and closes the spans of one session. `unattended` says whether code may be writing outside any call."""

    def __init__(
        self, scope: Scope, change_lock: ChangeLock, folder: Path, coverage: Coverage, unattended: Callable[[], bool]
    ) -> None:
        self._scope = scope
        self._change_lock = change_lock
        self._folder = folder
        self._coverage = coverage
        self._unattended = unattended
        self._snapshots: Snapshots | None = None
        self._lock = asyncio.Lock()
        self._whole: Open | None = None
        """The open span of the whole workspace, which overlapping calls share."""
        self._writers = 0
        self._parts: list[Open] = []
        self._command: str | None = None
        self._beat: asyncio.TimerHandle | None = None
        self._said: set[str] = set()

    @asynccontextmanager
    async def around(self, paths: Sequence[str] | None) -> AsyncIterator[None]:
        """Surround a call that can write only these `paths`, or with None anywhere. A failure here never stops it."""
        part, whole = None, paths is None or self._whole is not None
        self._writers += whole
        try:
            async with self._lock, self._trying():
                if whole:
                    await self._switch(self._step())
                if paths is not None:
                    self._parts.append(part := await self._open(self._step(), paths))
            yield
        finally:
            self._writers -= whole
            async with self._lock, self._trying():  # If this is cancelled, `rest` does it.
                if part and part in self._parts:
                    await self._close(part)
                # Where each snapshot must look at every file, one span lasts for the whole step.
                if whole and not self._writers and self._snapshots and self._snapshots.cheap:
                    await self._switch(self._idle_step())

    async def rest(self) -> None:
        """A turn or a command is over."""
        self._command = None
        if self._parts or not (self._whole and is_background(self._whole[1].step)):
            async with self._lock, self._trying():
                await self._close_all(then=self._idle_step())

    @asynccontextmanager
    async def paused(self) -> AsyncIterator[None]:
        """No span is open during the block, and none opens."""
        async with self._lock:
            try:
                await self._close_all()
                yield
            finally:
                async with self._trying():
                    await self._switch(self._idle_step())

    @asynccontextmanager
    async def reversing(self, kind: Kind, step: str, paths: Sequence[str]) -> AsyncIterator[bytes]:
        """While paused: a span for taking a step back, or forward again. Gives a snapshot of `paths` as they are."""
        span, finished = await self._open(step, paths, kind), False
        try:
            yield bytes.fromhex(span[1].before)
            finished = True
        finally:
            await self._close(span, finished=finished)

    async def recover(self) -> None:
        """Close the spans that a crash left open."""
        spans = list(Note.left_by(self._folder, session := self._scope.journal.session))
        remove_drafts(self._scope.workspace, (path for _, note in spans for path in note.names or ()), session)
        for span in spans:
            async with self._trying():
                timed = span[1].kind == "change" and not is_background(span[1].step)
                until = span[0].stat().st_mtime_ns + round(_BEAT_SECONDS * 1.25e9) if timed else None
                await self._close(span, finished=False, until=until)

    async def close(self) -> None:
        async with self._lock:
            try:
                async with self._trying():
                    await self._close_all()
            finally:
                if self._beat:
                    self._beat.cancel()
                if self._snapshots:
                    self._snapshots.close()

    async def work(self, work: Callable[[Snapshots, threading.Event], T]) -> T:
        """Do `work` in a thread. Cancelling this sets the event, and waits for `work` to end."""

        def run() -> T:
            session = self._scope.journal.session
            self._snapshots = self._snapshots or Snapshots(self._scope.workspace, self._folder, session, self._coverage)
            return work(self._snapshots, stop)

        if moved := self._scope.moved():
            raise moved
        stop = threading.Event()
        return await to_its_end(asyncio.get_running_loop().run_in_executor(None, run), stop.set)

    @property
    def shortfall(self) -> str:
        """What snapshots have had to leave out, in words."""
        if not (beyond := self._snapshots and self._snapshots.beyond):
            return ""
        named = self._scope.mask(", ".join(map(label, beyond[:3]))) + " and more" * (len(beyond) > 3)
        hint = "Put what needs no undo in .gitignore, or raise the limits in [storage]."
        return f"A snapshot ran out of time or room, so /undo does not cover {named}. {hint}"

    def _step(self) -> str:
        state = self._scope.journal.state
        if self._change_lock.holder == "command":
            self._command = self._command or f"c{sum(name[0] == 'c' for name in state.steps.all) + 1}"
            return self._command
        return f"{'' if self._change_lock.holder else 'b'}{state.turn}"

    def _idle_step(self) -> str | None:
        """Whose changes are while no call is awaited: the background's if a job or an extension runs, or no step's."""
        return f"b{self._scope.journal.state.turn}" if self._writers or self._unattended() else None

    async def _close_all(self, then: str | None = None) -> None:
        for part in self._parts:
            await self._close(part)
        await self._switch(then)

    async def _switch(self, step: str | None) -> None:
        """From now on, changes anywhere belong to `step`. One span begins where the last ends."""
        if step != (self._whole and self._whole[1].step):
            ended = await self._close(self._whole) if self._whole else b""
            self._whole = await self._open(step, before=ended) if step else None

    async def _open(
        self, step: str, paths: Sequence[str] | None = None, kind: Kind = "change", before: bytes = b""
    ) -> Open:
        path = self._folder / f"{self._scope.journal.session}.{time.time_ns()}.open"
        names = None if paths is None else tuple(os.fsencode(each).hex() for each in paths)
        turn, loop = self._scope.journal.state.open_turn, asyncio.get_running_loop()

        def work(snapshots: Snapshots, stop: threading.Event) -> bytes:
            return snapshots.whole(stop) if paths is None else snapshots.of(paths, stop)

        slow = loop.call_later(_SLOW_SECONDS, self._say, "Saving a snapshot of the workspace, for /undo.")
        try:
            note = Note(step=step, before=(before or await self.work(work)).hex(), paths=names, kind=kind, turn=turn)
        finally:
            slow.cancel()
        note.write(path)
        self._say(self.shortfall)
        if not self._beat and not is_background(step):
            self._beat = loop.call_later(_BEAT_SECONDS, self._show_life)
        return path, note

    def _show_life(self) -> None:
        """A note's time tells a resume when the session died, and so which changes came later."""
        self._beat = None
        for path, note in filter(None, (*self._parts, self._whole)):
            if not is_background(note.step):
                with suppress(OSError):
                    os.utime(path)
                self._beat = self._beat or asyncio.get_running_loop().call_later(_BEAT_SECONDS, self._show_life)

    async def _close(self, span: Open, *, finished: bool = True, until: int | None = None) -> bytes:
        (path, note), mask = span, self._scope.mask
        before = bytes.fromhex(note.before)

        def work(snapshots: Snapshots, stop: threading.Event) -> tuple[bytes, Changes]:
            after = snapshots.whole(stop, before) if note.names is None else snapshots.of(note.names, stop)
            return after, listed(snapshots.changes([Span(before, after)]))

        try:
            after, changes = await self.work(work)
        except FAILURES:
            self._forget(span)  # Its note stays, so that a resume can try again.
            raise
        paths = tuple(label(mask(each))[:_LONGEST_PATH] for each in list(changes)[:_MOST_PATHS])
        fields = {"step": note.step, "before": note.before, "after": after.hex(), "files": len(changes), "paths": paths}
        if note.kind != "change":
            kind = e.Undone if note.kind == "undo" else e.Redone
            self._scope.journal.record(kind.model_validate(fields | {"finished": finished}))
        elif changes:
            self._scope.journal.record(e.WorkspaceChanged.model_validate(fields | {"turn": note.turn, "until": until}))
        self._forget(span)
        path.unlink(missing_ok=True)
        return after

    def _forget(self, span: Open) -> None:
        self._parts = [each for each in self._parts if each is not span]
        self._whole = None if self._whole is span else self._whole

    @asynccontextmanager
    async def _trying(self) -> AsyncIterator[None]:
        try:
            yield
        except FAILURES as error:
            self._say(f"No snapshot could be saved, so /undo will miss changes: {error}. See: sayso clean")
        except SaysoError:  # The folder has moved, or the ledger cannot be written. Whatever needs them says so.
            pass

    def _say(self, message: str) -> None:
        if message and message not in self._said:
            self._said.add(message)
            self._scope.tell(message)

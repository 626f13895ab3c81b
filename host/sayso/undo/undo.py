"""A session's undo. Nothing else of this package is even imported until something may write to the workspace."""

import os
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.config.storage import Storage
from sayso.extensions.scope import Scope
from sayso.ledger.change_lock import ChangeLock
from sayso.ledger.steps import Step, describe, is_background
from sayso.values.tool import Effect, Invocation, Use
from sayso.values.watching import Writing, watched
from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from sayso.undo.recording import Recorder
    from sayso.undo.reports import Report


class Undo:
    """Watches what writes to the workspace. `running` gives the uses of the running extensions."""

    def __init__(
        self, scope: Scope, change_lock: ChangeLock, storage: Storage, running: Callable[[], Iterable[Use]]
    ) -> None:
        self._scope = scope
        self._change_lock = change_lock
        self._storage = storage
        self._running = running
        self._steps = scope.journal.state.steps
        self._folder = scope.home.snapshots_of(scope.workspace)
        self._warned = self._by_person = False

    async def start(self) -> None:
        """Begin to watch, unless the session is in memory and so leaves nothing on disk."""
        if self._scope.journal.storage.path:
            self._scope.watchers.append(self._watch)
            self._change_lock.on_leaving.append(self._rest)
            if any(self._folder.glob(f"{self._scope.journal.session}.*")):
                try:
                    await self._recorder.recover()
                except BaseException:  # A part that has not started is not disposed of.
                    await self.close()
                    raise

    async def close(self) -> None:
        if "_recorder" in vars(self):
            await self._recorder.close()

    @contextmanager
    def own_edits(self) -> Iterator[None]:
        """What calls change during the block is the person's own work, as if they had used an editor."""
        self._by_person = True
        try:
            yield
        finally:
            self._by_person = False

    async def _rest(self) -> None:
        if "_recorder" in vars(self):
            await self._recorder.rest()

    @cached_property
    def _recorder(self) -> "Recorder":
        from sayso.undo.recording import Recorder
        from sayso.undo.snapshots import Coverage

        scope, storage = self._scope, self._storage
        coverage = Coverage(scope.sandbox.boundary, storage.snapshot_bytes, storage.snapshot_seconds)
        return Recorder(
            scope,
            self._change_lock,
            self._folder,
            coverage,
            lambda: not self._why_off and any(self._writes(self._running())),
        )

    @cached_property
    def _why_off(self) -> str:
        """Why the whole workspace is never saved, if that is so."""
        if Path(os.path.realpath(os.path.expanduser("~"))).is_relative_to(self._scope.workspace):
            return "the workspace holds your whole home folder"
        return "" if self._storage.snapshot_seconds else "snapshot_seconds is 0"

    def _writes(self, uses: Iterable[Use]) -> Iterable[Use]:
        workspace = self._scope.workspace
        for use in uses:
            path = use.path or workspace
            if use.effect is Effect.WRITE and (path.is_relative_to(workspace) or workspace.is_relative_to(path)):
                yield use

    def _watch(self, call: Writing) -> AbstractAsyncContextManager[None]:
        if self._by_person or not (uses := list(self._writes(call.uses))):
            return nullcontext()
        files = [use.path for use in uses if use.named and use.path and not os.path.isdir(use.path)]
        if len(files) == len(uses):
            return self._recorder.around([str(path.relative_to(self._scope.workspace)) for path in files])
        if not self._why_off:
            return self._recorder.around(None)
        if self._storage.snapshot_seconds and not self._warned:
            self._warned = True
            self._scope.tell(self._only_file_tools)
        return nullcontext()

    @property
    def _only_file_tools(self) -> str:
        return f"/undo covers only the write and edit tools, because {self._why_off}."

    async def diff(self, name: str | None, file: str | None) -> "Report":
        """What a step changed: by default the one that `undo` would take back."""
        from sayso.undo.reversing import show

        within = file and os.path.relpath(self._scope.workspace / file, self._scope.workspace)
        async with self._command():
            step = self._step(name)
            report = await show(self._recorder, step, None if within == "." else within, self._scope.mask)
            return self._noted(report, step, "It has been undone." if step.undone else "")

    async def undo(self, name: str | None, *, force: bool) -> "Report":
        """Take a step back: by default the latest turn or command that still stands."""
        async with self._command():
            step = self._step(name)
            return self._noted(await self._reverse(step, redo=False, force=force), step)

    async def redo(self) -> "Report":
        """Take the latest undo back."""
        async with self._command():
            if not (step := next(reversed(self._steps.redoable.values()), None)):
                raise SaysoError(Code.NOTHING_TO_UNDO, "there is no undo to take back")
            return await self._reverse(step, redo=True, force=False)

    async def _reverse(self, step: Step, *, redo: bool, force: bool) -> "Report":
        """A snapshot may hold a git hook that a job wrote and sayso then put back. So an undo is watched too."""
        from sayso.undo.reversing import reverse

        scope = self._scope
        writing = Writing([Use(Effect.WRITE, scope.workspace)], Invocation(), [])
        async with watched([watcher for watcher in scope.watchers if watcher != self._watch], writing):
            return await reverse(self._recorder, step, scope.journal.session, scope.mask, redo=redo, force=force)

    @asynccontextmanager
    async def _command(self) -> AsyncIterator[None]:
        from sayso.undo.objects import Missing
        from sayso.undo.recording import FAILURES

        if not self._scope.journal.storage.path:
            raise SaysoError(Code.NOTHING_TO_UNDO, "a session in memory keeps no snapshots")
        try:
            async with self._change_lock.command(), self._recorder.paused():
                yield
        except Missing:
            hint = "The oldest go when sayso's cache is full. To keep more, raise max_mib in [storage]."
            raise SaysoError(Code.SNAPSHOT_GONE, "the snapshots of that turn have been cleaned up", hint) from None
        except FAILURES as error:
            message = f"the snapshots in {self._folder} cannot be used: {error}"
            hint = "Check that the disk has room. If they are damaged, delete that folder."
            raise SaysoError(Code.FILE_UNREADABLE, message, hint) from None

    def _step(self, name: str | None) -> Step:
        standing = (it for it in reversed(self._steps.all.values()) if not it.undone and not is_background(it.name))
        if step := self._steps.all.get(name) if name else next(standing, None):
            return step
        names = list(self._steps.all)[-20:]
        hints = [f"Files changed in: {', '.join(names)}. See one with: /diff {names[-1]}"] if names else []
        if parent := self._scope.journal.state.header.parent:
            hints.append(f"What came before the fork can be undone in its parent: sayso --resume {parent.session}")
        message = f"{describe(name)} changed no files" if name else "no turn has changes left to undo"
        hints += [self._only_file_tools] * bool(self._why_off)
        raise SaysoError(Code.NOTHING_TO_UNDO, message, "\n".join(hints))

    def _noted(self, report: "Report", step: Step, *notes: str) -> "Report":
        """`report`, with what else the person should know."""
        steps = list(self._steps.all.values())
        later = [it.name for it in steps[steps.index(step) + 1 :] if is_background(it.name) and not it.undone]
        lines = [report.message, *notes, *[self._only_file_tools] * bool(self._why_off), self._recorder.shortfall]
        lines += [f"Later, files changed while a job or an extension ran. See: /diff {it}" for it in later[-3:]]
        if is_background(step.name):
            lines.append("Your own edits of that time are among these changes.")
        return replace(report, message="\n".join(filter(None, lines)))

"""Which revisions are running: start, replace, stop and remove them."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack

from sayso.config.masking import Mask
from sayso.extensions.broker import Broker
from sayso.extensions.hooks import Hooks
from sayso.extensions.launch import Launcher
from sayso.extensions.receipting import HOST, Cause
from sayso.extensions.revisions import Revisions
from sayso.extensions.running import Running
from sayso.ledger.journal import Journal
from sayso.values.tool import Tool
from sayso.values.updates import Emit
from sayso.workers import Log
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Revision, Step
from sayso_approvals.revision import Target

MOST_RUNNING = 64
_FAREWELL_SECONDS = 5


class Runner:
    """The running revisions of one session. Its callers make sure that no turn is open."""

    def __init__(
        self,
        journal: Journal,
        revisions: Revisions,
        launcher: Launcher,
        broker: Broker,
        mask: Mask,
        emit: Emit,
        host_tools: Callable[[], list[Tool]],
    ) -> None:
        self.running: dict[str, Running] = {}
        self.logs: defaultdict[str, Log] = defaultdict(Log)
        self.hooks = Hooks(self.running, journal, mask, emit)
        self._host_tools = host_tools
        """All the session's tools, whose names no extension may take."""
        self._journal = journal
        self._lifecycle = journal.state.lifecycle
        self._revisions = revisions
        self._receipts = revisions.receipts
        self._launcher = launcher
        self._broker = broker

    def alive(self) -> set[Target]:
        """The revisions that are running."""
        return {each.target for each in self.running.values()}

    def tools(self) -> list[Tool]:
        """The tools of all running revisions."""
        return [tool for each in self.running.values() for tool in each.tools]

    def prompt(self) -> str:
        """The prompts of all running revisions."""
        prompts = ((each.target, prompt) for each in self.running.values() for prompt in each.manifest.prompts)
        return "\n\n".join(f"## {prompt.name} (extension {target})\n{prompt.text}" for target, prompt in prompts)

    def warm(self) -> None:
        """Have a worker ready, because something may soon be approved."""
        self._launcher.workers.warm()

    async def start(self, revision: Revision, cause: Cause, kind: type[r.Launch] = r.Started) -> None:
        """Start a revision. Whatever it replaces keeps running until the new worker is verified."""
        target = revision.target
        old = self._lifecycle.extensions[target.extension].current
        try:
            new = self._prepare(revision, cause)
            await new.start(kind, cause)
        except SaysoError as error:
            if (other := self.running.get(target.extension)) and other.target != target:
                error.hint = f"{other.target.revision} is still running. {error.hint}".strip()
            self._receipts.setback(target, cause, error)
            raise
        replaced, self.running[target.extension] = self.running.get(target.extension), new
        try:
            if old and old is not revision:
                self._receipts.write(r.Stopped, old.target, cause.aside, reason=f"replaced by {target.revision}")
        finally:
            if replaced:
                await replaced.stop()
        self._broker.note_start(new.subject)
        await self.hooks.tell("session_start", {"session": target.session}, only=new)

    def _prepare(self, revision: Revision, cause: Cause) -> Running:
        extension = revision.target.extension
        revision.require(Step.START)
        assert revision.approval
        if cause.actor == "model":
            self._lifecycle.require_unguarded(extension)
        if extension not in self.running and len(self.running) >= MOST_RUNNING:
            raise SaysoError(Code.LIMIT_EXCEEDED, f"{MOST_RUNNING} extensions are running already", "Stop one first.")
        subject = self._revisions.subject(revision.target)
        conflict = self._revisions.conflict(subject)
        own = {tool.spec.name for tool in self._host_tools() if tool.target is None}
        if taken := own & {tool.name for tool in subject.manifest.tools}:
            conflict = f"the tool {min(taken)} belongs to the program that runs this session"
        if conflict:
            raise SaysoError(Code.NAME_CONFLICT, f"{revision.target} cannot start: {conflict}", "Rename or stop one.")
        log = self.logs[extension]
        return Running(subject, revision.approval, log, self._journal, self._revisions, self._launcher, self._broker)

    async def stop(self, extension: str, cause: Cause, reason: str = "", *, resumable: bool = False) -> None:
        """Stop the revision that is running, or let go of one that was."""
        with self._receipts.attempt(extension, cause):
            current = self._lifecycle.extension(extension).current
            if current is None:
                hint = f"Start it with: /extension run {self._lifecycle.revision(extension).target}"
                raise SaysoError(Code.NOT_RUNNING, f"{extension} is not running", hint)
            self._receipts.write(r.Stopped, current.target, cause, reason=reason, resumable=resumable)
        if running := self.running.pop(extension, None):
            await running.stop()

    async def remove(self, extension: str, cause: Cause) -> None:
        """Stop an extension, and forget its revisions and approvals."""
        with self._receipts.attempt(extension, cause):
            found = self._lifecycle.extension(extension)
            if cause.actor == "model":
                self._lifecycle.require_unguarded(extension)
        if found.current:
            await self.stop(extension, cause.aside, "removed")
        self._receipts.write(r.Removed, self._lifecycle.revision(extension).target, cause)
        self.logs.pop(extension, None)

    async def settle(self) -> None:
        """Stop the revisions whose workers have failed for good. A stopped guard goes on blocking."""
        for extension, running in list(self.running.items()):
            if running.fault:
                await self.stop(extension, HOST, running.fault.message, resumable=running.manifest.guards)

    async def close(self) -> None:
        """Stop everything, in a way that `restore` can undo. The workers end even if no receipt can be written."""
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._launcher.workers.aclose)
            stack.callback(self.running.clear)
            stack.push_async_callback(lambda: asyncio.gather(*(each.stop() for each in self.running.values())))
            if not self._journal.needs_repair:
                farewell = asyncio.create_task(self.hooks.tell("session_end", {"session": self._journal.session}))
                await asyncio.wait([farewell], timeout=_FAREWELL_SECONDS)
                farewell.cancel()
                await asyncio.wait([farewell])
                for running in self.running.values():
                    self._receipts.write(r.Stopped, running.target, HOST, reason="the session closed", resumable=True)

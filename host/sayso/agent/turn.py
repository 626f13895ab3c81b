"""One turn: it begins with fixed tools and prompts, and only after its end is durable does anything change."""

import asyncio
import contextlib
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol, TypeVar

from sayso.agent.aborting import AbortLimit
from sayso.agent.calls import Calls, direct_call
from sayso.agent.components import Components
from sayso.extensions.intents import Intents
from sayso.extensions.runtime.hooks import Hooks
from sayso.extensions.scope import Scope
from sayso.extensions.teaching import briefing, reported
from sayso.ledger import events as e
from sayso.ledger import news
from sayso.ledger.change_lock import ChangeLock
from sayso.ledger.repair import turn_ending
from sayso.values.messages import ToolResult, ToolSpec
from sayso.values.tool import Tool
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Hook
from sayso_approvals.record import Event, JsonObject
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Status

T = TypeVar("T")


class Turn(Protocol):
    """A turn in progress. Give your model `instructions`, `briefing` and `tools`, and pass its calls to `call`."""

    instructions: str
    """The system prompt: that of the session, its extensions, its constraints, and this turn's hooks."""
    briefing: str
    """What became of extensions and files since the last turn, in words for the model. Often empty."""
    receipts: list[r.Receipt]
    """The receipts of this turn and, once it has ended, of its intents."""

    @property
    def tools(self) -> Sequence[ToolSpec]:
        """The tools of this turn."""

    @property
    def waiting(self) -> tuple[Target, ...]:
        """The revisions that the model defined or asked to run in this turn, and that still need an approval."""

    async def call(self, name: str, arguments: JsonObject) -> ToolResult:
        """Run one tool call through policy, guards and the ledger. A failure is a result with a `code`."""


class HostTurn:
    """A `Turn` as the host drives it: `enter`, `begin`, `prepare`, any work under `supervise`, and `end`."""

    def __init__(
        self,
        scope: Scope,
        change_lock: ChangeLock,
        components: Components,
        calls: Calls,
        hooks: Hooks,
        intents: Intents,
    ) -> None:
        self.instructions = self.briefing = ""
        self.receipts: list[r.Receipt] = []
        self.number = 0
        self.system = ""
        """The instructions without what hooks added, which is the part that stays the same from turn to turn."""
        self.reports = ""
        """The part of the briefing that running extensions gave rise to."""
        self.offered: dict[str, Tool] = {}
        self.undelivered: list[str] = []
        self.returned_value = False
        """Whether the text of the latest call's result spells a value other than text."""
        self.open = False
        self.calls = calls
        self.hooks = hooks
        self._scope = scope
        self._journal = scope.journal
        self._change_lock = change_lock
        self._intents = intents
        self._limit = AbortLimit()
        self._components = components
        self._tasks: set[asyncio.Task[Any]] = set()
        self._count = 0

    @property
    def tools(self) -> Sequence[ToolSpec]:
        return [tool.spec for tool in self.offered.values()]

    @property
    def waiting(self) -> tuple[Target, ...]:
        lifecycle, wanted = self._journal.state.lifecycle, {}
        for receipt in self.receipts:
            if receipt.actor == "model" and isinstance(receipt, r.Defined | r.Updated | r.Denied):
                extension = lifecycle.extensions.get(receipt.extension)
                if revision := extension and extension.revisions.get(receipt.revision or ""):
                    wanted[receipt.extension] = revision
        return tuple(revision.target for revision in wanted.values() if revision.status is Status.PENDING)

    async def call(self, name: str, arguments: JsonObject) -> ToolResult:
        if not self.open:
            raise SaysoError(Code.SESSION_CLOSED, "this turn has ended", "Begin another.")
        self._count += 1
        call = direct_call(name, arguments, self._count)
        [(result, output)] = await self.supervise(self.calls.run([call], self.offered))
        self.returned_value = not (result.code or isinstance(output.value, str | None))
        return result

    async def supervise(self, work: Coroutine[Any, Any, T]) -> T:
        """Run `work` as a task that the turn's end waits for, and that is cancelled once at most."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            _cancel(task)
            raise

    async def enter(self) -> None:
        """Wait for the lock, which a command from elsewhere may hold. If this returns, `end` must follow."""
        try:
            async with self._limit():
                await self._change_lock.enter()
        except SaysoError as error:
            raise aborted() if error.code is Code.INTERRUPTED else error from None

    def begin(self, prompt: str | None, origin: str) -> None:
        """Fix the tools and the prompt, and make the beginning durable."""
        journal, state = self._journal, self._journal.state
        self.offered = {tool.spec.name: tool for tool in self._components.tools()}
        rules = [f"- {name}: {text}" for name, text in state.constraints.items()]
        constraints = "\n".join(["# Constraints\nThe person has set these. They hold until revoked.", *rules])
        self.instructions = self.system = "\n\n".join([self._components.prompt(), *([constraints] if rules else [])])
        self.reports = reported(report for each in state.reports.values() for report in each)
        self.briefing = "\n".join(filter(None, [briefing(state.unheard), self._news(), self.reports]))
        self.number = state.turn + 1
        events: list[Event] = [e.TurnStarted(turn=self.number)]
        events += [e.Briefed(turn=self.number, text=self.briefing)] if self.briefing else []
        events += [] if prompt is None else [e.Prompted(turn=self.number, text=prompt, origin=origin)]
        for event in events:
            journal.record(event, sync=event is events[-1])
        journal.receipt_listeners.append(self.receipts.append)
        self.open = True
        if moved := self._scope.moved():
            self._scope.tell(f"{moved} ({moved.code})")

    async def prepare(self, prompt: str) -> None:
        """Hear the `turn_start` hooks."""
        if added := await self.hooks.turn_start(self.number, prompt):
            self.instructions = f"{self.system}\n\n{added}"

    def tell_news(self) -> None:
        """Between two steps: tell the model what has happened meanwhile, such as the end of a job."""
        if text := self._news():
            self._journal.record(e.Briefed(turn=self.number, text=text, news_only=True), sync=False)

    def _news(self) -> str:
        state = self._journal.state
        return news.briefing(state.news, state.jobs, state.header.workspace)

    def abort(self) -> None:
        """Cancel whatever is running in it, and hurry its end."""
        self._limit.abort()
        self._cancel_tasks()

    def _cancel_tasks(self) -> None:
        for task in self._tasks:
            _cancel(task)

    async def end(self, failure: SaysoError | None) -> None:
        """End the turn, carry out its intents, and leave the lock. Nobody cancels this: `abort` bounds it."""
        journal = self._journal
        began, self.open = self.open, False
        try:
            self._cancel_tasks()
            await asyncio.gather(*(task for task in self._tasks if not task.done()), return_exceptions=True)
            self.undelivered += [queued.text for queued in journal.state.conversation.queue.values()]
            if began and journal.failed_write and failure is None:  # Its end cannot be recorded.
                raise journal.failed_write
            if began and not journal.needs_repair:
                code, message = (failure.code, self._scope.mask(failure.message)) if failure else (None, None)
                for event in turn_ending(journal.state, code, message):
                    journal.record(event, sync=False)
                if journal.state.lifecycle.intents or self.hooks.listens(Hook.TURN_END):
                    journal.sync()  # Otherwise the seal's sync is the next thing to happen.
                    await self._afterwards(code)
        finally:
            try:
                await self._change_lock.leave()
            finally:
                if began:
                    journal.receipt_listeners.remove(self.receipts.append)

    async def _afterwards(self, code: str | None) -> None:
        self._limit.next_stage()
        with contextlib.suppress(SaysoError):  # A hook that is cut short has its own receipt.
            async with self._limit():
                await self.hooks.tell(Hook.TURN_END, {"turn": self.number, "code": code})
        self._limit.next_stage()
        await self._intents.drain(self._limit)


def aborted() -> SaysoError:
    """How an aborted turn ends."""
    return SaysoError(Code.TURN_ABORTED, "the turn was aborted")


def _cancel(task: asyncio.Task[Any]) -> None:
    """A second cancellation would interrupt the tidying up that the first began."""
    if not task.cancelling():
        task.cancel()

"""A prompt in progress: its turn, any follow-on turn, and the stream of what happens in them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Generator
from typing import Any, Literal, Protocol

from sayso.agent.loop import Agent
from sayso.agent.turn import HostTurn, aborted
from sayso.extensions.scope import Scope
from sayso.extensions.teaching import PROCEED
from sayso.ledger import events as e
from sayso.ledger.change_lock import ChangeLock
from sayso.providers.model import Model
from sayso.values.messages import Usage
from sayso.values.updates import Result, Update, failed
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event
from sayso_approvals.revision import Target


class Run(Protocol):
    """It has already begun. Iterate over it for each update, ending with a `Result`, or await it for that alone.

    Cancelling whoever waits for it, or leaving the iteration early, aborts the turn and keeps the session.
    """

    def __await__(self) -> Generator[Any, None, Result]: ...

    def __aiter__(self) -> AsyncIterator[Update]: ...


class HostRun:
    """A `Run` as the session holds it. Its turns run in a task of its own, which nobody cancels."""

    def __init__(
        self,
        scope: Scope,
        change_lock: ChangeLock,
        agent: Agent,
        model: Model,
        new_turn: Callable[[], HostTurn],
        prompt: str,
        origin: str,
        follow_on: bool,
    ) -> None:
        self._scope = scope
        self._change_lock = change_lock
        self._agent = agent
        self._model = model
        self._new_turn = new_turn
        self._turn: HostTurn | None = None
        self._aborted = False
        self._usage = Usage()
        self._begun = asyncio.Event()
        self._updates: asyncio.Queue[Update] = asyncio.Queue()
        change_lock.turns += 1
        self._task = asyncio.create_task(self._drive(scope.mask(prompt), origin, follow_on))

    def __await__(self) -> Generator[Any, None, Result]:
        return self._result().__await__()

    async def _result(self) -> Result:
        try:
            return await asyncio.shield(self._task)
        finally:
            await self._finish()

    async def __aiter__(self) -> AsyncIterator[Update]:
        try:
            while not isinstance(update := await self._updates.get(), Result):
                yield update
            self._updates.put_nowait(update)  # So that any other iteration ends too.
            yield await self._task
        finally:
            await self._finish()

    async def _finish(self) -> None:
        if not self._task.done():
            self.abort()
            await asyncio.wait([self._task])

    def hear(self, update: Update) -> None:
        """Pass an update on to whoever iterates."""
        if not self._task.done():
            self._updates.put_nowait(update)

    def abort(self) -> None:
        """End the turn, even if it has not begun yet."""
        if not self._aborted:
            self._aborted = True
            if self._turn and self._turn.open:
                with contextlib.suppress(SaysoError):  # The turn stops whether or not that can be written.
                    self._scope.journal.record(e.AbortRequested(turn=self._turn.number))
            if self._turn:
                self._turn.abort()

    async def queue(self, kind: Literal["steering", "follow-up"], text: str) -> bool:
        """Make a message for this turn durable, unless the turn is over."""
        if not text.strip():
            raise SaysoError(Code.USAGE, "the message is empty", "Say what you want done.")
        await self._begun.wait()
        if not self._turn or not self._turn.open:
            return False
        self._scope.journal.record(e.Queued(turn=self._turn.number, kind=kind, text=self._scope.mask(text)))
        return True

    def _count(self, event: Event) -> None:
        if isinstance(event, e.Replied | e.Compacted | e.ModelUsed):
            self._usage += event.message.usage if isinstance(event, e.Replied) else event.usage

    async def _drive(self, prompt: str, origin: str, follow_on: bool) -> Result:
        followed: set[tuple[str, str | None]] = set()
        waiting: dict[Target, None] = {}
        undelivered: list[str] = []
        self._scope.journal.listeners.append(self._count)
        try:
            while True:
                self._turn = turn = self._new_turn()
                if self._aborted:
                    turn.abort()
                result = await self._one(turn, prompt, origin)
                waiting |= dict.fromkeys(turn.waiting)
                undelivered += turn.undelivered
                # Each revision earns one follow-on turn, so a model that keeps restarting one cannot go on for ever.
                started = {(each.extension, each.hash) for each in turn.receipts if _starts(each)} - followed
                if not (follow_on and result.ok and started and not self._aborted):
                    break
                followed |= started
                prompt, origin = PROCEED, "host"
            ending = {"usage": self._usage, "waiting": tuple(waiting), "undelivered": tuple(undelivered)}
            return result.model_copy(update=ending)
        finally:
            self._scope.journal.listeners.remove(self._count)
            self._change_lock.turns -= 1
            self._begun.set()
            self._updates.put_nowait(Result(ok=False))  # Ends the iteration, which takes the real one from the task.

    async def _one(self, turn: HostTurn, prompt: str, origin: str) -> Result:
        try:
            await turn.enter()
        except SaysoError as error:
            return failed(error)
        failure: SaysoError | None = aborted()
        text = ""
        try:
            try:
                turn.begin(prompt, origin)
                self._begun.set()
                if self._aborted:
                    self._scope.journal.record(e.AbortRequested(turn=turn.number), sync=False)
                else:
                    text, failure = (await turn.supervise(self._agent.run(turn, self._model, prompt))).text, None
            except SaysoError as error:
                failure = error
            except asyncio.CancelledError:
                if not self._aborted:
                    raise
            finally:
                await turn.end(failure)
        except SaysoError as error:
            failure = error
        return failed(failure) if failure else Result(ok=True, message=text)


def _starts(receipt: r.Receipt) -> bool:
    return isinstance(receipt, r.RolledBack) or (isinstance(receipt, r.Started) and not receipt.restart)

"""Let one thing at a time change a session: a turn, or a command between turns."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Container
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from sayso.ledger.journal import Journal
from sayso.ledger.repair import repair
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target


class ChangeLock:
    """Whoever enters finds the ledger at rest, and leaves it sealed."""

    def __init__(
        self, journal: Journal, alive: Callable[[], Container[Target]], settle: Callable[[], Awaitable[None]]
    ) -> None:
        self.turns = 0
        """How many turns are running or waiting to."""
        self.admitting = False
        self.on_leaving: list[Callable[[], Awaitable[None]]] = []
        """These have the last word on each turn and command, before it is sealed."""
        self._journal = journal
        self._alive = alive
        self._settle = settle
        self._lock = asyncio.Lock()
        self._commanding: asyncio.Task[Any] | None = None
        self._passing: set[asyncio.Task[None]] = set()

    @property
    def holder(self) -> Literal["turn", "command"] | None:
        """What is changing the session now."""
        return "command" if self._commanding else "turn" if self._lock.locked() else None

    def require_open(self) -> None:
        """Raise if the session has not started, or is closing."""
        if not self.admitting:
            raise SaysoError(Code.SESSION_CLOSED, "the session is not open", "Use it inside `async with`.")

    def require_idle(self) -> None:
        """Raise if a turn is running."""
        if self.turns:
            raise SaysoError(Code.SESSION_BUSY, "a turn is running", "Wait for its end, or abort it.")

    async def enter(self) -> None:
        """Wait for whoever came first."""
        await self._lock.acquire()
        try:
            self.require_open()
            lifecycle = self._journal.state.lifecycle
            if self._journal.needs_repair or lifecycle.in_turn or lifecycle.intents:  # The last was cut short.
                repair(self._journal, alive=self._alive())
        except BaseException:
            self._lock.release()
            raise

    async def leave(self) -> None:
        """Stop the extensions that are past saving, seal, and let the next one in."""
        try:
            if not self._journal.needs_repair:  # Otherwise the next to enter repairs and seals.
                for step in (self._settle, *self.on_leaving):
                    await step()
                self._journal.seal()
        finally:
            self._lock.release()

    @asynccontextmanager
    async def command(self, *, wait: bool = False) -> AsyncIterator[None]:
        """Hold the lock for one command. During a turn it waits if told to, and is refused otherwise."""
        if not wait:
            self.require_idle()
        await self.enter()
        self._commanding = asyncio.current_task()
        try:
            yield
        finally:
            self._commanding = None
            await self.leave()

    def settle_soon(self) -> None:
        """Pass through as soon as the lock is free, so that what is past saving stops even if nobody else comes."""

        async def pass_through() -> None:
            with suppress(SaysoError):  # The session is closing, or its next write will report the ledger.
                async with self.command(wait=True):
                    pass

        self._passing.add(task := asyncio.create_task(pass_through()))
        task.add_done_callback(self._passing.remove)

    async def drained(self) -> None:
        """Wait until everyone who was let in has left. If this task is being cancelled, so is a command."""
        if self._commanding and (task := asyncio.current_task()) and task.cancelling():
            self._commanding.cancel()
        async with self._lock:
            pass

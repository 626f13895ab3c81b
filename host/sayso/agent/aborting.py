"""Bound the waits of a turn that has been aborted."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sayso_approvals.errors import Code, SaysoError

SECONDS = 1.5


class AbortLimit:
    """An aborted turn still tells its hooks and carries out its intents, but gives each stage only `SECONDS`."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        self._timeout: asyncio.Timeout | None = None

    def abort(self) -> None:
        """Start the clock, also for a wait that is under way."""
        if self._deadline is None:
            self._deadline = asyncio.get_running_loop().time() + SECONDS
            if self._timeout:
                self._timeout.reschedule(self._deadline)

    def next_stage(self) -> None:
        """Start the clock again, if it is running."""
        if self._deadline is not None:
            self._deadline = None
            self.abort()

    @asynccontextmanager
    async def __call__(self) -> AsyncIterator[None]:
        self._timeout = timeout = asyncio.timeout_at(self._deadline)
        try:
            async with timeout:
                yield
        except TimeoutError:
            if not timeout.expired():
                raise
            raise SaysoError(Code.INTERRUPTED, "the turn was aborted while it waited for this") from None
        finally:
            self._timeout = None

"""Clean in the background of a session: soon after it starts, every hour, and briefly as it closes."""

import asyncio
import math
import time
from contextlib import suppress

from sayso.disk.home import Home

_FIRST_SECONDS, _EVERY_SECONDS, _CLOSING_SECONDS = 10, 3600, 1


class _OutOfTime(Exception):
    pass


class Routine:
    """Keeps the cache within `limit` bytes."""

    def __init__(self, home: Home, limit: int) -> None:
        self._home = home
        self._limit = limit
        self._deadline = math.inf
        self._timer: asyncio.TimerHandle | None = None
        self._pass: asyncio.Future[None] | None = None

    async def start(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_FIRST_SECONDS, self._begin)

    async def close(self) -> None:
        """A short session cleans too. What takes longer is left to the next."""
        if self._timer:
            self._deadline = time.monotonic() + _CLOSING_SECONDS
            running = self._begin()
            self._timer.cancel()
            self._timer = None
            await asyncio.shield(running)

    def _begin(self) -> "asyncio.Future[None]":
        loop = asyncio.get_running_loop()
        if self._timer:
            self._timer.cancel()
        self._timer = loop.call_later(_EVERY_SECONDS, self._begin)
        if not self._pass or self._pass.done():
            self._pass = loop.run_in_executor(None, self._clean)
        return self._pass

    def _clean(self) -> None:
        from sayso.cleanup.cache import Cache

        with suppress(_OutOfTime, OSError):
            Cache(self._home, self._check, hurried=True).shrink(self._limit)

    def _check(self) -> None:
        if time.monotonic() > self._deadline:
            raise _OutOfTime

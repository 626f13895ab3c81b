"""Keep one gate from filling the host's event loop with input that is slow to read."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")
COSTLY_SECONDS = 0.002
_REST = 10
_LONGEST_REST = 0.25
"""A turn may also be costly because garbage was collected in it."""


class Turns:
    """The connections of a gate parse one at a time, and the rest of the host runs between any two.

    After a costly turn, as for a head of thousands of headers, the gate rests up to ten times as long.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._due = 0.0

    async def take(self, work: Callable[[], T]) -> T:
        """Do `work` in its turn. If this is cancelled, it was not done."""
        async with self._lock:
            await asyncio.sleep(self._due - time.monotonic())
            began = time.thread_time()
            try:
                return work()
            finally:
                if (spent := time.thread_time() - began) > COSTLY_SECONDS:
                    self._due = time.monotonic() + min(_REST * spent, _LONGEST_REST)

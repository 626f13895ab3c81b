"""Run file work away from the event loop."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from sayso.values.tool import Invocation, Output

T = TypeVar("T")


def in_thread(work: Callable[[threading.Event], Output]) -> Callable[[Invocation], Awaitable[Output]]:
    """An action's `run` that does `work` in a thread. Cancelling it sets the event and waits for `work` to end."""

    async def run(invocation: Invocation) -> Output:
        cancelled = threading.Event()
        future = asyncio.get_running_loop().run_in_executor(None, work, cancelled)
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            cancelled.set()
            await asyncio.gather(future, return_exceptions=True)
            raise

    return run


async def to_its_end(future: "asyncio.Future[T]", hurry: Callable[[], None] = lambda: None) -> T:
    """Await what must not be left half done. Being cancelled, however often, calls `hurry` and still waits for it."""
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        hurry()
        while not future.done():
            with suppress(asyncio.CancelledError):
                await asyncio.gather(asyncio.shield(future), return_exceptions=True)
        raise

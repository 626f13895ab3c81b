"""The deadline of a call."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator


class Clock:
    """Calls `expire` once it has run for `seconds`, pauses aside."""

    def __init__(self, seconds: float, expire: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._expire = expire
        self._holds = 0
        self._left = seconds
        self._run()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock while a person thinks."""
        self.stop()
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._run()

    def stop(self) -> None:
        """Stop the clock for good."""
        if not self._holds:
            self._timer.cancel()
            self._left = self._deadline - self._loop.time()
        self._holds += 1

    def _run(self) -> None:
        self._deadline: float = self._loop.time() + self._left
        self._sleep(self._left)

    def _sleep(self, left: float) -> None:
        # Linux lets a wait overrun by a thousandth, which is 30 ms in 30 s. So a long one ends early, and is topped up.
        self._timer: asyncio.TimerHandle = self._loop.call_later(left * 0.99 if left > 1 else left, self._wake)

    def _wake(self) -> None:
        left = self._deadline - self._loop.time()
        if left > 0:
            self._sleep(left)
        else:
            self._expire()

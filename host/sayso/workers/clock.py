"""The deadline of a call."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator


class Clock:
    """Runs out `seconds` after it is made, pauses aside."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._left = seconds
        self._holds = 0
        self._timer: asyncio.TimerHandle | None = None

    def on_expiry(self, expire: Callable[[], None]) -> None:
        """Have `expire` called when it runs out. Say this before any pause."""
        self._expire = expire
        self._sleep(self._deadline - time.monotonic())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop the clock while a person thinks."""
        self.stop()
        try:
            yield
        finally:
            self._holds -= 1
            if not self._holds:
                self._deadline = time.monotonic() + self._left
                self._sleep(self._left)

    def stop(self) -> None:
        """Stop the clock for good."""
        if self._timer and not self._holds:
            self._timer.cancel()
            self._left = self._deadline - time.monotonic()
        self._holds += 1

    def _sleep(self, left: float) -> None:
        # Linux lets a wait overrun by a thousandth, which is 30 ms in 30 s. So a long one ends early, and is topped up.
        self._timer = asyncio.get_running_loop().call_later(left * 0.99 if left > 1 else left, self._wake)

    def _wake(self) -> None:
        left = self._deadline - time.monotonic()
        if left > 0:
            self._sleep(left)
        else:
            self._expire()

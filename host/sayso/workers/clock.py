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
        self._expire: Callable[[], None] | None = None

    def on_expiry(self, expire: Callable[[], None]) -> None:
        """Have `expire` called when it runs out."""
        self._expire = expire
        if not self._holds:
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
                self._deadline = time.monotonic() + self._left
                self._run()

    def stop(self) -> None:
        """Stop the clock for good."""
        if self._timer:
            self._timer.cancel()
        if not self._holds:
            self._left = self._deadline - time.monotonic()
        self._holds += 1

    def _run(self) -> None:
        if self._timer:
            self._timer.cancel()
        left = self._deadline - time.monotonic()
        # Linux lets a wait overrun by a thousandth, which is 30 ms in 30 s. So a long one ends early, and is topped up.
        self._timer = asyncio.get_running_loop().call_later(left * 0.99 if left > 1 else left, self._wake)

    def _wake(self) -> None:
        if self._deadline > time.monotonic():
            self._run()
        elif self._expire:
            self._expire()

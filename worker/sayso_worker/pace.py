"""A rate with a burst."""

import time


class Pace:
    """Makes a flood slow down the code that sends it, and not the host."""

    def __init__(self, burst: int, per_second: int) -> None:
        self._interval = 1 / per_second
        self._credit = burst * self._interval
        self._due = -self._credit

    def rest(self) -> float:
        """Count one more, and return the seconds that it must wait."""
        now = time.monotonic()
        self._due = max(self._due, now - self._credit) + self._interval
        return max(0, self._due - now)

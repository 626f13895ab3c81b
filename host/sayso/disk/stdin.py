"""Read standard input from the event loop, so that a signal need not wait for the next line."""

import asyncio
import threading
from concurrent.futures import Future
from functools import cached_property
from typing import TextIO


class Stdin:
    """Standard input as lines of UTF-8. One that is closed, or cannot be read, is at its end."""

    _line: Future[str] | None = None
    """The line that a thread is waiting for. If its reader is cancelled, the next one gets it."""

    @cached_property
    def _file(self) -> TextIO:
        return open(0, encoding="utf-8-sig", errors="replace", closefd=False)

    async def readline(self) -> str:
        """The next line with its line end, or "" at the end."""
        self._line = self._line or self._begin()
        line = await asyncio.wrap_future(self._line)
        self._line = None
        return line

    def _begin(self) -> Future[str]:
        line: Future[str] = Future()
        line.set_running_or_notify_cancel()

        def read() -> None:
            try:
                line.set_result(self._file.readline())
            except OSError:
                line.set_result("")

        threading.Thread(target=read, daemon=True).start()  # Python waits for a pool's threads when it exits.
        return line

"""The keyboard and the display, as prompt_toolkit drives them, with the little more that sayso needs of each."""

import os
import select
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self, TextIO

from prompt_toolkit.data_structures import Size
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output


class Keyboard(Vt100Input):
    """Knows when it last heard anything, be it only part of a key or of a paste."""

    _read = float("-inf")

    @property
    def heard(self) -> float:
        """When that was. If input is waiting to be read, it is now."""
        return time.monotonic() if select.select([self.fileno()], [], [], 0)[0] else self._read

    def read_keys(self) -> list[KeyPress]:
        self._read = time.monotonic()
        return super().read_keys()


class Display(Vt100_Output):
    """Can scroll in the middle of a drawing, and outlives its terminal."""

    _amid_drawing = False

    @classmethod
    def on(cls, stream: TextIO) -> Self:
        """The display behind `stream`. It is never asked where its cursor is, so all that it sends is typing."""

        def size() -> Size:
            columns, rows = 0, 0
            with suppress(OSError):
                columns, rows = os.get_terminal_size(stream.fileno())
            return Size(rows or 24, columns or 80)

        return cls(stream, size, os.environ.get("TERM"), ColorDepth.from_env(), enable_cpr=False)

    @contextmanager
    def amid_drawing(self) -> Iterator[None]:
        """Send this block's output with the drawing that follows: nothing flickers, and a paste stays marked as one."""
        self._amid_drawing = True
        try:
            yield
        finally:
            self._amid_drawing = False

    def disable_bracketed_paste(self) -> None:
        if not self._amid_drawing:
            super().disable_bracketed_paste()

    def flush(self) -> None:
        if not self._amid_drawing:
            with suppress(OSError):  # The terminal has gone, and the session must still close in order.
                super().flush()

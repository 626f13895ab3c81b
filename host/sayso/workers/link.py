"""Move frames over a worker's socket, and never wait on it for more than a millisecond."""

import asyncio
import contextlib
import os
import select
import socket
from collections.abc import Callable

from sayso.workers.frames import BadFrame, Frame, Parser, Pause
from sayso_worker import wire

_READ_BYTES = 256 * 1024
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Link:
    """Calls `on_frame` for each frame, and `on_end` with a `BadFrame`, or with None when the worker hangs up.

    `on_frame` may raise `BadFrame` itself.
    """

    def __init__(
        self, end: socket.socket, on_frame: Callable[[Frame], None], on_end: Callable[[BadFrame | None], None]
    ) -> None:
        self.expecting = False
        """Whether the worker has any reason to speak. If not, its first byte is a fault."""
        self.on_descriptor: Callable[[int], None] | None = None
        """If set, the next byte may carry a descriptor. At any other time the kernel discards what a worker passes."""
        self._loop = asyncio.get_running_loop()
        self._socket = end
        self._on_frame = on_frame
        self._on_end = on_end
        self._parser = Parser()
        self._unsent: list[memoryview] = []
        self._open = True
        self._poll = select.poll()
        self._poll.register(end, select.POLLIN)
        self._loop.add_reader(end.fileno(), self._read)

    def send(self, frame: list[memoryview]) -> None:
        """Send now what fits, and the rest as the worker reads."""
        if self._open:
            self._unsent += frame
            if not self._write():
                self._loop.add_writer(self._socket.fileno(), self._on_writable)

    def wait_briefly(self) -> None:
        """Hold the event loop for up to a millisecond, and read what comes in that time."""
        if self._open and not self._unsent and self._poll.poll(1):
            self._read()

    def hang_up(self) -> None:
        """Send nothing more, which tells the worker to exit."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Stop reading and writing. The socket is left for its owner to close."""
        if self._open:
            self._open = False
            self._loop.remove_reader(self._socket.fileno())
            self._loop.remove_writer(self._socket.fileno())
            self._unsent.clear()
            self._parser = Parser()

    def _write(self) -> bool:
        """Send what fits, and return whether that was everything."""
        try:
            wire.advance(self._unsent, self._socket.sendmsg(self._unsent, (), _NO_SIGPIPE))
        except BlockingIOError:
            return False
        except OSError:  # The worker is gone, as the reader is about to find.
            self._unsent.clear()
        return not self._unsent

    def _on_writable(self) -> None:
        if self._write():
            self._loop.remove_writer(self._socket.fileno())

    def _read(self) -> None:
        try:
            if self.on_descriptor:
                data, passed, _, _ = socket.recv_fds(self._socket, 1, 1)
                take, self.on_descriptor = self.on_descriptor, None
                if passed:
                    os.set_inheritable(passed[0], False)
                    take(passed[0])
                    return
            else:
                # Asking for a large buffer is slow, and most frames are small.
                data = self._socket.recv(4096 if self._parser.empty else _READ_BYTES)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self._on_end(None)
            return
        self._parser.feed(data)
        if not self._parse():
            self._loop.remove_reader(self._socket.fileno())
            self._loop.call_soon(self._resume)

    def _resume(self) -> None:
        if not self._parse():
            self._loop.call_soon(self._resume)
        elif self._open:
            self._loop.add_reader(self._socket.fileno(), self._read)

    def _parse(self) -> bool:
        """Deliver the frames that are complete. Return False if one needs more time."""
        try:
            while not self._parser.empty:
                if not self.expecting:
                    raise BadFrame("a frame that nobody asked for")
                frame = self._parser.next()
                if isinstance(frame, Pause):
                    return frame is Pause.NEEDS_DATA
                if self._unsent and not self._write():  # This is what bounds the queue of unsent frames.
                    raise BadFrame("a frame without reading what it was sent")
                self._on_frame(frame)
        except BadFrame as fault:
            self._on_end(fault)
        return True

"""Pass bytes between two sockets unseen. Through a pipe the kernel moves pages, and copies nothing."""

import asyncio
import contextlib
import fcntl
import functools
import os
import socket
import threading

from sayso.gateway.tally import Traffic

HALF_CLOSED_SECONDS = 30
_PIECE_BYTES = 1024 * 1024


async def splice(client: socket.socket, server: socket.socket, traffic: Traffic) -> None:
    """Until both sides have finished, or one fails."""
    ways = [_Way(client, server, traffic, outward=True), _Way(server, client, traffic, outward=False)]
    try:
        pending, received = {way.finished for way in ways}, None
        while pending:
            patience = HALF_CLOSED_SECONDS if ways[0].finished.done() else None
            done, pending = await asyncio.wait(pending, timeout=patience, return_when=asyncio.FIRST_COMPLETED)
            if errors := [error for each in done if (error := each.exception())]:
                raise errors[0]
            if not done and received == ways[1].moved:
                raise TimeoutError  # We cannot tell a client that has gone from one that has only stopped sending.
            received = ways[1].moved
    finally:
        for way in ways:
            way.stop()
            way.finished.exception()  # If this was cancelled just as that failed, asyncio would print it as unseen.


class _Way:
    """One direction. It moves one piece in each round of the event loop, and reads no more until that is taken."""

    def __init__(self, source: socket.socket, sink: socket.socket, traffic: Traffic, *, outward: bool) -> None:
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        self.moved = 0
        self._source, self._sink = source.fileno(), sink
        self._traffic, self._outward = traffic, outward
        self._rest = memoryview(b"")
        self._loop.add_reader(self._source, self._step)

    def stop(self, error: OSError | None = None) -> None:
        self._loop.remove_reader(self._source)
        self._loop.remove_writer(self._sink.fileno())
        if not self.finished.done():
            self.finished.set_exception(error) if error else self.finished.set_result(None)

    def _step(self) -> None:
        try:
            self._send_rest() if self._rest else self._move()
        except BlockingIOError:
            pass
        except OSError as error:
            self.stop(error)

    def _move(self) -> None:
        outlet, inlet = _pipe(threading.get_ident())
        if not (size := os.splice(self._source, inlet, _PIECE_BYTES, flags=os.SPLICE_F_NONBLOCK)):
            with contextlib.suppress(OSError):  # It has gone, as the other direction will find.
                self._sink.shutdown(socket.SHUT_WR)
            return self.stop()
        self.moved += size
        if self._outward:
            self._traffic.sent += size
        else:
            self._traffic.received += size
        try:
            size -= os.splice(outlet, self._sink.fileno(), size, flags=os.SPLICE_F_NONBLOCK)
        finally:
            if size:  # Every connection uses the pipe, so it must be left empty.
                self._rest = memoryview(os.read(outlet, size))
                self._loop.remove_reader(self._source)
                self._loop.add_writer(self._sink.fileno(), self._step)
        return None

    def _send_rest(self) -> None:
        self._rest = self._rest[self._sink.send(self._rest, socket.MSG_NOSIGNAL) :]
        if not self._rest:
            self._rest = memoryview(b"")
            self._loop.remove_writer(self._sink.fileno())
            self._loop.add_reader(self._source, self._step)


@functools.cache
def _pipe(thread: int) -> tuple[int, int]:
    outlet, inlet = os.pipe()
    with contextlib.suppress(PermissionError):  # The user's pipes are over their quota, and the usual size will do.
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIECE_BYTES)
    return outlet, inlet

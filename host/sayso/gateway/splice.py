"""Pass bytes between two sockets unseen. Through a pipe the kernel moves pages, and copies nothing."""

import asyncio
import contextlib
import fcntl
import functools
import math
import os
import socket
import threading
from collections.abc import Callable

from sayso.gateway import streams
from sayso.gateway.tally import Traffic

_PIECE_BYTES = 1024 * 1024


async def splice(client: socket.socket, server: socket.socket, traffic: Traffic) -> None:
    """Until both sides have finished, one fails, or the client has closed its socket."""
    loop = asyncio.get_running_loop()
    over: asyncio.Future[OSError | None] = loop.create_future()
    timers: list[asyncio.TimerHandle] = []

    def ended(sink: socket.socket, error: OSError | None) -> None:
        if not error:
            with contextlib.suppress(OSError):  # It has gone, as the other direction will find.
                sink.shutdown(socket.SHUT_WR)
        if error or not (outward.running or inward.running):
            _settle(over, error)
        elif sink is server:
            watch()

    def watch() -> None:
        if streams.has_left(client):
            _settle(over, None)
        else:
            timers[:] = [loop.call_later(streams.WATCH_SECONDS, watch)]

    outward = _Way(client, server, traffic.add_sent, functools.partial(ended, server))
    inward = _Way(server, client, traffic.add_received, functools.partial(ended, client))
    with outward, inward:
        try:
            outward.step()  # The client has usually spoken by now.
            if error := await over:
                raise error
        finally:
            for timer in timers:
                timer.cancel()


async def move(source: socket.socket, sink: socket.socket, size: int, count: Callable[[int], None]) -> bool:
    """Pass `size` bytes, telling `count` of each piece, and return whether there were that many."""
    over: asyncio.Future[OSError | None] = asyncio.get_running_loop().create_future()
    with _Way(source, sink, count, functools.partial(_settle, over), size) as way:
        if error := await over:
            raise error
    return not way.left


class _Way:
    """One direction. It moves one piece in each round of the event loop, and reads no more until that is taken."""

    def __init__(
        self,
        source: socket.socket,
        sink: socket.socket,
        count: Callable[[int], None],
        ended: Callable[[OSError | None], None],
        size: float = math.inf,
    ) -> None:
        self.left = size
        self.running = True
        self._loop = asyncio.get_running_loop()
        self._source, self._sink = source.fileno(), sink
        self._count, self._ended = count, ended
        self._rest = memoryview(b"")

    def __enter__(self) -> "_Way":
        self._loop.add_reader(self._source, self.step)
        return self

    def __exit__(self, *_: object) -> None:
        if self.running:
            self.running = False
            self._loop.remove_writer(self._sink.fileno()) if self._rest else self._loop.remove_reader(self._source)

    def step(self) -> None:
        failure = None
        try:
            goes_on = self._send_rest() if self._rest else self._move()
            if goes_on and (self.left or self._rest):
                return
        except BlockingIOError:
            return
        except OSError as error:
            failure = error
        self.__exit__()
        self._ended(failure)

    def _move(self) -> bool:
        outlet, inlet = _pipe(threading.get_ident())
        if not (size := os.splice(self._source, inlet, int(min(self.left, _PIECE_BYTES)), flags=os.SPLICE_F_NONBLOCK)):
            return False
        self.left -= size
        self._count(size)
        try:
            size -= os.splice(outlet, self._sink.fileno(), size, flags=os.SPLICE_F_NONBLOCK)
        finally:
            if size:  # Every connection uses the pipe, so it must be left empty.
                self._rest = memoryview(os.read(outlet, size))
                self._loop.remove_reader(self._source)
                self._loop.add_writer(self._sink.fileno(), self.step)
        return True

    def _send_rest(self) -> bool:
        self._rest = self._rest[self._sink.send(self._rest, socket.MSG_NOSIGNAL) :]
        if not self._rest:
            self._rest = memoryview(b"")
            self._loop.remove_writer(self._sink.fileno())
            self._loop.add_reader(self._source, self.step)
        return True


def _settle(over: asyncio.Future[OSError | None], error: OSError | None) -> None:
    if not over.done():
        over.set_result(error)


@functools.cache
def _pipe(thread: int) -> tuple[int, int]:
    outlet, inlet = os.pipe()
    with contextlib.suppress(PermissionError):  # The user's pipes are over their quota, and the usual size will do.
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, _PIECE_BYTES)
    return outlet, inlet

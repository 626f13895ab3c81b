"""Wait on sockets that never block, and read no more of them than is needed."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

from sayso.gateway.turns import Turns

T = TypeVar("T")
MOST_PEEKED = 32 * 1024
WATCH_SECONDS = 0.1
"""How often to ask `has_left`. asyncio cannot wait for that on a socket whose stream has ended."""
_ESTABLISHED, _CLOSED = 1, 7


async def readable(end: socket.socket) -> None:
    """Wait until there is something to read, or never will be."""
    loop = asyncio.get_running_loop()
    await _ready(end.fileno(), loop.add_reader, loop.remove_reader)


async def writable(end: socket.socket) -> None:
    """Wait until there is room to write, or never will be."""
    loop = asyncio.get_running_loop()
    await _ready(end.fileno(), loop.add_writer, loop.remove_writer)


def has_left(client: socket.socket) -> bool:
    """Whether confined code has closed its socket, and not just stopped sending. See `sayso_worker.loopback`."""
    return _state(client) == _CLOSED


async def peek(end: socket.socket, understand: Callable[[bytes], T | None], turns: Turns | None = None) -> T | None:
    """What `understand` makes of the stream's beginning, which stays unread. None if that ends, or is too long."""
    pause = 0.001
    while True:
        ended = _state(end) != _ESTABLISHED
        try:
            data = end.recv(MOST_PEEKED, socket.MSG_PEEK)
        except BlockingIOError:
            await readable(end)
            continue
        if not data:
            return None
        meaning = await turns.take(partial(understand, data)) if turns else understand(data)
        if meaning is not None or ended or len(data) == MOST_PEEKED:
            return meaning
        await asyncio.sleep(pause)  # It stays readable, so there is nothing to wait for.
        pause = min(2 * pause, WATCH_SECONDS)


async def read_head(end: socket.socket, wanted: Callable[[bytes], bool] = lambda head: True) -> bytes:
    """The head of an HTTP message, or nothing. If it is not `wanted`, it stays unread."""
    head = await peek(end, lambda data: data[: at + 4] if (at := data.find(b"\r\n\r\n")) >= 0 else None) or b""
    return end.recv(len(head)) if head and wanted(head) else head


async def together(*steps: Coroutine[Any, Any, None], until: str = asyncio.FIRST_EXCEPTION) -> None:
    """Run `steps` side by side. If one raises, the others are cancelled, and this raises the same."""
    tasks = [asyncio.create_task(step) for step in steps]
    try:
        await asyncio.wait(tasks, return_when=until)
    finally:
        for task in tasks:
            task.cancel()
        outcomes = await asyncio.gather(*tasks, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception):
            raise outcome


def reset_on_close(end: socket.socket) -> None:
    """Have the peer see an error, where it might take an orderly end for the end of a reply."""
    with contextlib.suppress(OSError):
        end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


async def _ready(descriptor: int, add: Callable[..., None], remove: Callable[[int], object]) -> None:
    ready = asyncio.get_running_loop().create_future()
    add(descriptor, lambda: None if ready.done() else ready.set_result(None))
    try:
        await ready
    finally:
        remove(descriptor)


def _state(end: socket.socket) -> int:
    return end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]

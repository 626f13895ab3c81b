"""Wait on sockets that never block, and read no more of them than is needed."""

import asyncio
import contextlib
import socket
import struct
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")
MOST_PEEKED = 32 * 1024


async def readable(end: socket.socket) -> None:
    """Wait until there is something to read, or never will be."""
    loop = asyncio.get_running_loop()
    ready = loop.create_future()
    loop.add_reader(descriptor := end.fileno(), lambda: None if ready.done() else ready.set_result(None))
    try:
        await ready
    finally:
        loop.remove_reader(descriptor)


async def receive_exactly(end: socket.socket, size: int) -> bytes:
    """`size` bytes, or none if the stream ends first."""
    data = bytearray()
    while len(data) < size:
        await asyncio.sleep(0)
        if not (piece := await asyncio.get_running_loop().sock_recv(end, size - len(data))):
            return b""
        data += piece
    return bytes(data)


async def peek(end: socket.socket, understand: Callable[[bytes], T | None]) -> T | None:
    """What `understand` makes of the stream's beginning, which stays unread. None if that ends, or is too long."""
    seen = 0
    try:
        while True:
            try:
                data = end.recv(MOST_PEEKED, socket.MSG_PEEK) if not seen else await _more(end, seen)
            except BlockingIOError:
                await readable(end)
                continue
            if len(data) <= seen:
                return None
            if (meaning := understand(data)) is not None:
                return meaning
            seen = len(data)
    finally:
        if seen:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, 1)


async def read_head(end: socket.socket, wanted: Callable[[bytes], bool] = lambda head: True) -> bytes:
    """The head of an HTTP message, or nothing. If it is not `wanted`, it stays unread."""
    head = await peek(end, lambda data: data[: at + 4] if (at := data.find(b"\r\n\r\n")) >= 0 else None) or b""
    return await receive_exactly(end, len(head)) if wanted(head) else head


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


async def _more(end: socket.socket, seen: int) -> bytes:
    end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, seen + 1)
    await readable(end)
    return end.recv(MOST_PEEKED, socket.MSG_PEEK)

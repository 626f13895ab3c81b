"""The worker's end of the socket. No thread waits on it: whoever needs a frame reads one."""

from __future__ import annotations

import _thread
import os

import msgpack

from sayso_worker import wire
from sayso_worker.context import PermissionDenied
from sayso_worker.values import plain

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Channel:
    """Blocking frames on a descriptor, which stays open until the process ends."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def send(self, frame: list[memoryview]) -> None:
        """Write a whole frame."""
        while frame:
            wire.advance(frame, os.writev(self._descriptor, frame))

    def hand_over(self, descriptor: int) -> None:
        """Pass a descriptor to the host, on a byte of its own between frames, and close it here."""
        import _socket

        from sayso_worker.sockets import rights

        end = _socket.socket(fileno=self._descriptor)
        end.sendmsg([b"."], rights(descriptor))
        end.detach()
        os.close(descriptor)

    def receive(self) -> tuple[int, int, Any]:
        """The next frame's kind, request and value. Raises EOFError once the host has hung up."""
        size, kind, request = wire.HEADER.unpack(self._read(wire.HEADER.size))
        value = msgpack.unpackb(
            self._read(size), ext_hook=wire.unpack_integer, unicode_errors="surrogatepass", strict_map_key=False
        )
        return kind, request, value

    def ready(self) -> bool:
        """Whether the host has sent something, or hung up."""
        import select

        poll = select.poll()
        poll.register(self._descriptor, select.POLLIN)
        return bool(poll.poll(0))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = os.readv(self._descriptor, [rest])
            if not count:
                raise EOFError
            rest = rest[count:]
        return data


class Call:
    """A running call's use of the channel, which its threads take in turns."""

    def __init__(self, channel: Channel, request: int) -> None:
        self._channel = channel
        self._request = request
        self._turn = _thread.allocate_lock()
        self._cancelled = False
        self._over = False

    def cancelled(self) -> bool:
        """Whether the host has cancelled the call."""
        # A thread that has the turn is reading already, and will see the news itself.
        if not self._cancelled and self._turn.acquire(blocking=False):
            try:
                if not self._over and self._channel.ready():
                    self._receive()
            finally:
                self._turn.release()
        return self._cancelled

    def ask(self, name: str, arguments: dict[str, Any], **binary: bytes | None) -> Any:
        """The host's answer to one question."""
        try:
            question: Any = plain([name, arguments | dict.fromkeys(binary)], f"the request of ctx.{name}")
            question[1] |= binary
            frame = wire.frame(wire.ASK, self._request, question)
        except wire.OverLimit as error:
            raise wire.OverLimit(f"the request of ctx.{name} {error}") from None
        with self._turn:
            if self._over:
                raise RuntimeError(f"ctx.{name} was used after its call had returned")
            if not self._cancelled:
                self._channel.send(frame)
                kind, value = self._receive()
            if self._cancelled:
                raise RuntimeError("the call was cancelled")
        if kind == wire.ANSWER:
            return value
        if value["denied"]:
            raise PermissionDenied(value["message"], value["hint"])
        raise RuntimeError(f"{value['message']}\n{value['hint']}".strip())

    def end(self) -> None:
        """Wait for a question that another thread has open, and allow no more."""
        self._over = True
        with self._turn:
            pass

    def _receive(self) -> tuple[int, Any]:
        try:
            kind, _, value = self._channel.receive()
        except EOFError:
            kind, value = wire.CANCEL, None
        self._cancelled = kind == wire.CANCEL
        return kind, value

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
    from collections.abc import Callable
    from typing import Any

_SMALL_BYTES = 4096


class Channel:
    """Blocking frames on a descriptor, which stays open until the process ends."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._ahead = b""

    def send(self, frame: list[memoryview]) -> None:
        """Write a whole frame."""
        while frame:
            wire.advance(frame, os.writev(self._descriptor, frame))

    def hand_over(self, descriptor: int) -> None:
        """Pass a descriptor to the host, on a byte of its own between frames, and close it here."""
        import _socket

        from sayso_worker.line import UNSUPERVISED, rights

        end = _socket.socket(fileno=self._descriptor)
        end.sendmsg([b"."], rights(descriptor), UNSUPERVISED)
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
        return bool(self._ahead or poll.poll(0))

    def _read(self, size: int) -> bytes | bytearray:
        ahead = self._ahead or os.read(self._descriptor, _SMALL_BYTES)
        first, self._ahead = ahead[:size], ahead[size:]
        if len(first) == size:
            return first
        data = bytearray(size)
        data[: len(first)] = first
        rest = memoryview(data)[len(first) :]
        while rest:
            count = os.readv(self._descriptor, [rest])
            if not count:
                raise EOFError
            rest = rest[count:]
        return data


class Call:
    """A running call's use of the channel. One of its threads reads at a time, and wakes the others at each frame."""

    def __init__(self, channel: Channel, request: int) -> None:
        self._channel = channel
        self._request = request
        self._turn = _thread.allocate_lock()
        """Held to send a question, and for one without a ticket until its answer has come."""
        self._queue = _thread.allocate_lock()
        """Held by the thread that is next to get a ticket."""
        self._state = _thread.allocate_lock()
        self._reading = False
        self._sleepers: list[_thread.LockType] = []
        self._tickets = 0
        self._open: set[int] = set()
        self._answers: dict[int, tuple[int, Any]] = {}
        self._cancelled = False
        self._over = False

    def cancelled(self) -> bool:
        """Whether the host has cancelled the call."""
        with self._state:  # A thread that is reading already will see the news itself.
            if self._cancelled or self._over or self._reading or not self._channel.ready():
                return self._cancelled
            self._reading = True
        self._receive()
        return self._cancelled

    def ask(self, name: str, arguments: dict[str, Any], **binary: bytes | None) -> Any:
        """The host's answer to one question."""
        try:
            question: Any = plain([name, arguments | dict.fromkeys(binary)], f"the request of ctx.{name}")
            question[1] |= binary
            kind, value = self._ask_with_ticket(question) if name in wire.TICKETED else self._ask_alone(question)
        except wire.OverLimit as error:
            raise wire.OverLimit(f"the request of ctx.{name} {error}") from None
        if kind == wire.ANSWER:
            return value
        if value["denied"]:
            raise PermissionDenied(value["message"], value["hint"])
        raise RuntimeError(f"{value['message']}\n{value['hint']}".strip())

    def tell(self, name: str, arguments: dict[str, Any]) -> None:
        """Ask, whatever comes of it."""
        try:  # noqa: SIM105 (importing contextlib would slow every start)
            self.ask(name, arguments)
        except (PermissionDenied, RuntimeError, ValueError):
            pass

    def end(self) -> None:
        """Wait for the questions that other threads have open, and allow no more."""
        self._over = True
        with self._turn:
            if self._open or self._reading:
                self._read_until(lambda: not self._open and not self._reading)

    def _ask_alone(self, question: list[Any]) -> tuple[int, Any]:
        with self._turn:
            self._send(question, 0)
            return self._answer(0)

    def _ask_with_ticket(self, question: list[Any]) -> tuple[int, Any]:
        with self._queue:
            self._read_until(lambda: len(self._open - {0}) < wire.MAX_TICKETS)
            self._tickets = ticket = self._tickets + 1
            with self._turn:
                self._send([*question, ticket], ticket)
        return self._answer(ticket)

    def _send(self, question: list[Any], ticket: int) -> None:
        if self._over:
            raise RuntimeError(f"ctx.{question[0]} was used after its call had returned")
        if not self._cancelled:
            frame = wire.frame(wire.ASK, self._request, question)
            with self._state:
                self._open.add(ticket)
            self._channel.send(frame)

    def _answer(self, ticket: int) -> tuple[int, Any]:
        self._read_until(lambda: ticket in self._answers)
        if self._cancelled:
            raise RuntimeError("the call was cancelled")
        return self._answers.pop(ticket)

    def _read_until(self, done: Callable[[], bool]) -> None:
        while True:
            with self._state:
                if self._cancelled or done():
                    return
                sleeper = _thread.allocate_lock() if self._reading else None
                self._reading = True
                if sleeper:
                    sleeper.acquire()
                    self._sleepers.append(sleeper)
            if sleeper:
                sleeper.acquire()
            else:
                self._receive()

    def _receive(self) -> None:
        kind, ticket, value = wire.CANCEL, 0, None
        try:
            kind, ticket, value = self._channel.receive()
        except EOFError:
            pass
        finally:
            with self._state:
                self._cancelled, self._reading = kind == wire.CANCEL, False
                self._open.discard(ticket)
                self._answers[ticket] = kind, value
                while self._sleepers:
                    self._sleepers.pop().release()

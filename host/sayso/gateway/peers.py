"""One side of an HTTP/1.1 conversation, plain or inside TLS."""

import asyncio
import contextlib
import socket
import ssl
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any, Self, TypeVar

import h11

from sayso.gateway import splice, streams
from sayso.gateway.tally import Traffic
from sayso.gateway.turns import Turns

T = TypeVar("T")
_PIECE_BYTES = 256 * 1024
_RECORD_BYTES = 16 * 1024
_MOST_HEAD_BYTES = 64 * 1024
_LEAST_SPLICED_BYTES = 64 * 1024
_HANDSHAKE_SECONDS = 60


class Peer:
    """The client or the server, as the gateway talks to it. It owns its socket."""

    def __init__(self, role: Any, end: socket.socket, turns: Turns) -> None:
        self.http = h11.Connection(role, _MOST_HEAD_BYTES)
        self.traffic = Traffic()
        """Where its bytes are counted."""
        self.end = end
        self.turns = turns
        self._left = 0
        """How much of its body is still to come, if it stated a length."""
        self._spliced = False
        """Whether the end of its body went by unseen by `http`."""

    @classmethod
    async def of_client(cls, end: socket.socket, turns: Turns, tls: ssl.SSLContext | None) -> Self:
        """Take over the confined code's connection."""
        return await cls(h11.SERVER, end, turns)._secured(tls, server_side=True)

    @classmethod
    async def of_server(cls, end: socket.socket, turns: Turns, tls: ssl.SSLContext | None, host: str) -> Self:
        """Take over the connection onward. With `tls`, the server must prove that it is `host`."""
        return await cls(h11.CLIENT, end, turns)._secured(tls, server_hostname=host)

    async def _secured(self, tls: ssl.SSLContext | None, **options: Any) -> Self:
        if tls:
            try:
                self.end = end = tls.wrap_socket(self.end, do_handshake_on_connect=False, **options)
                async with asyncio.timeout(_HANDSHAKE_SECONDS):
                    await self._when_ready(end.do_handshake, streams.readable)
            except BaseException:
                self.end.close()
                raise
        return self

    @property
    def idle(self) -> bool:
        """Whether a server is still there, and has said nothing since its last reply."""
        try:
            self.end.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError) and not self.http.trailing_data[0]
        return False

    def start_next(self) -> bool:
        """Get ready for another request, and return whether there can be one."""
        if self.http.our_state is not h11.DONE or not (self._spliced or self.http.their_state is h11.DONE):
            return False
        if self._spliced:
            early, self._spliced = self.http.trailing_data[0], False
            self.http = h11.Connection(self.http.our_role, _MOST_HEAD_BYTES)
            if early:
                self.http.receive_data(early)
        else:
            self.http.start_next_cycle()
        return True

    async def event(self) -> Any:
        """What it says next."""
        while (event := await self.turns.take(self.http.next_event)) is h11.NEED_DATA:
            self.http.receive_data(await self.receive())
        if isinstance(event, h11.Request | h11.Response):
            stated = dict(event.headers)
            unframed = b"transfer-encoding" in stated or b"upgrade" in stated
            self._left = 0 if unframed else int(stated.get(b"content-length", 0))
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """The rest of its message. Trailers are dropped."""
        while isinstance(event := await self.event(), h11.Data):
            yield event.data

    async def pass_body(self, sink: "Peer") -> None:
        """Send the rest of its message on as it is. Where the length is known, the kernel moves most of it."""
        plain = not isinstance(self.end, ssl.SSLSocket) and not isinstance(sink.end, ssl.SSLSocket)
        async for piece in self.body():
            await sink.say(h11.Data(piece))
            self._left -= len(piece)
            if plain and _LEAST_SPLICED_BYTES <= self._left <= sys.maxsize:
                # h11 asks only for the length of what it does not send itself.
                sink.http.send_with_data_passthrough(h11.Data(range(self._left)))  # type: ignore[arg-type]
                if not await splice.move(self.end, sink.end, self._left, partial(self._count, sink)):
                    raise h11.RemoteProtocolError("the body is shorter than its length")
                self._spliced = True
                break
        await sink.say(h11.EndOfMessage())

    def _count(self, sink: "Peer", size: int) -> None:
        self.traffic.received += size
        sink.traffic.sent += size

    async def say(self, event: h11.Event) -> None:
        """Send an event."""
        await self.send(self.http.send(event) or b"")

    async def receive(self) -> bytes:
        """Its next bytes, or none at the end."""
        data = await self._when_ready(self._read, streams.readable)
        self.traffic.received += len(data)
        return data

    def _read(self) -> bytes:
        if not isinstance(self.end, ssl.SSLSocket):
            return self.end.recv(_PIECE_BYTES)
        records = [self.end.recv(_RECORD_BYTES)]
        with contextlib.suppress(OSError):  # The next read will meet it again, or the end.
            while records[-1] and len(records) < _PIECE_BYTES // _RECORD_BYTES:
                records.append(self.end.recv(_RECORD_BYTES))
        return b"".join(records)

    async def send(self, data: bytes) -> None:
        """Send bytes as they are."""
        rest = memoryview(data)
        while rest:
            size = await self._when_ready(partial(self.end.send, rest), streams.writable)
            self.traffic.sent += size
            rest = rest[size:]

    def finish(self) -> None:
        """Say that nothing more will be sent, which is how some replies end."""
        with contextlib.suppress(OSError):
            self.end.unwrap() if isinstance(self.end, ssl.SSLSocket) else self.end.shutdown(socket.SHUT_WR)

    async def _when_ready(self, attempt: Callable[[], T], ready: Callable[[socket.socket], Awaitable[None]]) -> T:
        while True:
            try:
                return attempt()
            except BlockingIOError:
                await ready(self.end)
            except ssl.SSLWantReadError:
                await streams.readable(self.end)
            except ssl.SSLWantWriteError:
                await streams.writable(self.end)

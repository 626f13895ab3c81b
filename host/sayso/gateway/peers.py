"""One side of an HTTP/1.1 conversation, plain or inside TLS."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator
from typing import Any, Self

import h11

from sayso.gateway.tally import Traffic

PIECE_BYTES = 256 * 1024
_MOST_HEAD_BYTES = 64 * 1024


class Peer:
    """The client or the server, as the gateway talks to it."""

    def __init__(self, role: Any, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.http = h11.Connection(role, _MOST_HEAD_BYTES)
        self.traffic = Traffic()
        """Where its bytes are counted."""
        self._reader = reader
        self._writer = writer

    @classmethod
    async def of_client(cls, end: socket.socket, tls: ssl.SSLContext | None) -> Self:
        """Take over the confined code's connection."""
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader(PIECE_BYTES)
        protocol = asyncio.StreamReaderProtocol(reader)
        transport, _ = await loop.connect_accepted_socket(lambda: protocol, end, ssl=tls)
        return cls(h11.SERVER, reader, asyncio.StreamWriter(transport, protocol, reader, loop))

    @classmethod
    async def of_server(cls, end: socket.socket, tls: ssl.SSLContext | None, host: str) -> Self:
        """Take over the connection onward. With `tls`, the server must prove that it is `host`."""
        ends = await asyncio.open_connection(
            sock=end, ssl=tls, server_hostname=host if tls else None, limit=PIECE_BYTES
        )
        return cls(h11.CLIENT, *ends)

    @property
    def gone(self) -> bool:
        """Whether it has hung up."""
        return self._reader.at_eof() or self._writer.is_closing()

    async def event(self) -> Any:
        """What it says next."""
        await asyncio.sleep(0)
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(await self.receive())
        return event

    async def body(self) -> AsyncIterator[bytes]:
        """The rest of its message. Trailers are dropped."""
        while isinstance(event := await self.event(), h11.Data):
            yield event.data

    async def say(self, event: h11.Event) -> None:
        """Send an event."""
        await self.send(self.http.send(event) or b"")

    async def receive(self) -> bytes:
        """Its next bytes, or none at the end."""
        data = await self._reader.read(PIECE_BYTES)
        self.traffic.received += len(data)
        return data

    async def send(self, data: bytes) -> None:
        """Send bytes as they are."""
        self._writer.write(data)
        self.traffic.sent += len(data)
        await self._writer.drain()

    async def finish(self) -> None:
        """Close once it has been sent everything."""
        if not self._writer.is_closing():  # In Python 3.11.2, a second close of TLS breaks `abort`.
            self._writer.close()
        await self._writer.wait_closed()

    def abort(self) -> None:
        """Close now."""
        self._writer.transport.abort()

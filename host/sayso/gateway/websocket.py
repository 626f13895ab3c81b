"""Carry a connection that has become a WebSocket."""

import asyncio
from collections.abc import Callable
from functools import partial

from wsproto.frame_protocol import FrameProtocol, Opcode

from sayso.gateway.echoes import Replacer, Replacing
from sayso.gateway.peers import Peer
from sayso.gateway.streams import together

_MASKED_BYTES = 8 * 1024
"""In one turn. They can be thousands of frames."""


async def carry(client: Peer, server: Peer, masker: Replacer | None) -> None:
    """Until either side hangs up. With `masker`, the server's messages are masked, however they are framed."""
    await together(
        _pass(client, server, bytes),
        _pass(server, client, _Masking(masker) if masker else bytes),
        until=asyncio.FIRST_COMPLETED,
    )


async def _pass(source: Peer, sink: Peer, change: Callable[[bytes], bytes]) -> None:
    data = source.http.trailing_data[0] or await source.receive()
    while data:
        size = len(data) if change is bytes else _MASKED_BYTES
        for start in range(0, len(data), size):
            await sink.send(await source.turns.take(partial(change, data[start : start + size])))
        data = await source.receive()


class _Masking:
    def __init__(self, masker: Replacer) -> None:
        self._masker = masker
        self._message = Replacing(masker)
        self._reader = FrameProtocol(client=True, extensions=[])
        self._writer = FrameProtocol(client=False, extensions=[])

    def __call__(self, data: bytes) -> bytes:
        self._reader.receive_bytes(data)
        frames = []
        for frame in self._reader.received_frames():
            payload, last = frame.payload, frame.message_finished
            if isinstance(payload, tuple):
                frames.append(self._writer.close(payload[0], self._masker(payload[1].encode()).decode() or None))
            elif isinstance(payload, str):
                frames.append(self._writer.send_data(self._message.feed(payload.encode(), last=last).decode(), last))
            elif frame.opcode is Opcode.BINARY:
                frames.append(self._writer.send_data(self._message.feed(bytes(payload), last=last), last))
            else:
                control = self._writer.ping if frame.opcode is Opcode.PING else self._writer.pong
                frames.append(control(self._masker(bytes(payload))[:125]))
        return b"".join(frames)

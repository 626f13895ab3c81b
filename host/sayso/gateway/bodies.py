"""Rewrite the body of a request or a reply as it streams by."""

import asyncio
import zlib
from collections.abc import AsyncIterator

from sayso.gateway.echoes import Replacer, Replacing
from sayso.gateway.refusals import failed

Headers = list[tuple[bytes, bytes]]
MOST_MEASURED_BYTES = 1024 * 1024
_SLICE_BYTES = 32 * 1024


def header(headers: Headers, name: bytes) -> bytes:
    """All values of a header, or nothing."""
    return b", ".join(value for key, value in headers if key.lower() == name)


def without(headers: Headers, *names: bytes) -> Headers:
    """The other headers."""
    return [(key, value) for key, value in headers if key.lower() not in names]


async def replaced(body: AsyncIterator[bytes], replacer: Replacer) -> AsyncIterator[bytes]:
    """`body` with its replacements, also where a match lies across pieces."""
    stream = Replacing(replacer)
    async for piece in body:
        for start in range(0, len(piece), _SLICE_BYTES):
            yield stream.feed(bytes(piece[start : start + _SLICE_BYTES]))
            await asyncio.sleep(0)
    yield stream.feed(b"", last=True)


def decoded(body: AsyncIterator[bytes], encoding: bytes) -> AsyncIterator[bytes]:
    """`body` without its compression, in which no secret could be found."""
    if encoding.lower() in (b"", b"identity"):
        return body
    if encoding.lower() not in (b"gzip", b"x-gzip", b"deflate"):
        hint = "From a host that gets a secret, only gzip, deflate and plain replies are read."
        raise failed("the server replied in an encoding that was not asked for", hint)
    return _inflated(body)


async def measured(headers: Headers, body: AsyncIterator[bytes]) -> tuple[Headers, AsyncIterator[bytes]]:
    """A rewritten message with its true length if it stated one and is small, since some peers insist. Else chunked."""
    begun, whole = bytearray(), False
    if header(headers, b"content-length"):
        async for piece in body:
            begun += piece
            if len(begun) > MOST_MEASURED_BYTES:
                break
        else:
            whole = True

    async def again() -> AsyncIterator[bytes]:
        yield bytes(begun)
        async for piece in body:
            yield piece

    framing = (b"Content-Length", b"%d" % len(begun)) if whole else (b"Transfer-Encoding", b"chunked")
    return [*without(headers, b"content-length", b"transfer-encoding"), framing], again()


async def _inflated(body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    inflater = None
    async for piece in body:
        while piece:
            if not inflater or inflater.eof:  # gzip may have several members.
                inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            yield (plain := inflater.decompress(piece, _SLICE_BYTES))
            while len(plain) == _SLICE_BYTES and not inflater.eof:
                yield (plain := inflater.decompress(inflater.unconsumed_tail, _SLICE_BYTES))
            piece = inflater.unused_data
    if inflater and not inflater.eof:
        raise zlib.error("the compressed reply is cut short")

"""The framing and the limits that the host and the worker share.

A frame is a header (the size of the body, a kind, the number of a request) and one msgpack value. The host opens one
request at a time, and the worker closes it with RESULT or FAILURE:

    HELLO    -> for a worker with sockets, one byte that carries its seccomp listener; then RESULT, its version
    PROGRAMS -> for a worker with programs, one byte that carries the line on which it asks for them; then RESULT
    LOAD     -> RESULT, the registration
    CALL     -> any number of ASK, each awaiting its ANSWER or REFUSAL; then RESULT

A request's value lists the arguments of its method in `serve.py`. HELLO holds the host's version and a confinement,
which the worker applies only if it has that version too. PREPARE may come before it, with a part of the confinement
that every revision gets. It is no request, and has no reply.

An ASK of a TICKETED name adds a ticket, a number above 0, and others may follow before its answer. An answer has that
ticket, or 0, in place of the request's number.

CANCEL may follow a CALL at any time, and takes the place of an awaited answer. End of input tells the worker to exit.
"""

import struct

import msgpack

VERSION = 3
HEADER = struct.Struct("!IBQ")

# Plain integers, since importing enum would cost every worker more than this package does.
HELLO, PROGRAMS, LOAD, CALL, CANCEL, ANSWER, REFUSAL, PREPARE = range(1, 9)
RESULT, FAILURE, ASK = range(16, 19)

TICKETED = ("complete",)
MAX_TICKETS = 8
"""How many questions with a ticket may be open at once."""

MAX_FRAME_BYTES = 16 * 1024 * 1024
MAX_DEPTH = 64
MAX_VALUES = 1_000_000
"""Keys count too. One byte on the wire can become seventy in memory, so the size of a frame is not limit enough."""
MAX_INTEGER_BITS = 14_000
"""Just under the 4,300 digits that Python agrees to print."""
MAX_MESSAGE_CHARACTERS = 4000

OUT_OF_MEMORY = 86
"""The exit status after a MemoryError, when there may be no memory left to build a frame."""

_BIG_INTEGER = 1


class OverLimit(ValueError):
    """A value is more than a frame may carry. The message completes "The result ..."."""


def frame(kind: int, request: int, value: object) -> list[memoryview]:
    """One frame, in parts for a gathering write: joining them would copy the body."""
    # The host may send lone surrogates, as in a path that is not UTF-8. It accepts none.
    packer = msgpack.Packer(default=_pack_integer, unicode_errors="surrogatepass", autoreset=False, buf_size=1024)
    try:
        packer.pack(value)
    except ValueError:
        raise OverLimit(f"is nested more than {MAX_DEPTH} deep") from None
    body = packer.getbuffer()
    check_size(len(body))
    return [memoryview(HEADER.pack(len(body), kind, request)), body]


def advance(parts: list[memoryview], written: int) -> None:
    """Drop from `parts` the bytes that were written."""
    while parts and written >= len(parts[0]):
        written -= len(parts.pop(0))
    if written:
        parts[0] = parts[0][written:]


def reuse_large_buffers() -> None:
    """Have glibc keep a few freed MiB, since faulting them in again is most of the cost of a large frame.

    It keeps up to twice the largest block that it has seen freed. This one is never touched, so it costs no memory.
    """
    bytes(4 * 1024 * 1024)


def check_size(size: int) -> None:
    """Refuse a body of `size` bytes if it is too large."""
    if size > MAX_FRAME_BYTES:
        raise OverLimit(f"is over the limit of {MAX_FRAME_BYTES >> 20} MiB")


def check_integer(number: int) -> int:
    """Return `number` unless it is too long to be written as JSON."""
    if number.bit_length() > MAX_INTEGER_BITS:
        raise OverLimit(f"holds an integer over the limit of {MAX_INTEGER_BITS:,} bits")
    return number


def unpack_integer(code: int, data: bytes) -> int:
    """The `ext_hook` for msgpack, whose own integers end at 64 bits."""
    if code != _BIG_INTEGER:
        raise ValueError(f"holds the unknown msgpack type {code}")
    return check_integer(int.from_bytes(data, signed=True))


def _pack_integer(value: object) -> object:
    if not isinstance(value, int):
        raise TypeError(f"a frame cannot carry {type(value).__name__}")
    return msgpack.ExtType(_BIG_INTEGER, value.to_bytes(value.bit_length() // 8 + 1, signed=True))

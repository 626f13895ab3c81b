"""Read frames from a worker that may be hostile. No I/O happens here.

A frame's size is judged by its header, before the body is kept. The body is then built one value at a time, because
msgpack left to itself would allocate whatever a few bytes announce, and hold the event loop while it did.
"""

import math
from collections.abc import Generator
from enum import Enum, auto
from typing import Any, NamedTuple

import msgpack

from sayso_worker import wire

_VALUES_AT_A_TIME = 2000
_KINDS = (wire.RESULT, wire.FAILURE, wire.ASK)
_ARRAYS = frozenset([*range(0x90, 0xA0), 0xDC, 0xDD])
_CONTAINERS = _ARRAYS | {*range(0x80, 0x90), 0xDE, 0xDF}
_TEXTS = frozenset([*range(0xA0, 0xC0), 0xD9, 0xDA, 0xDB])
_ALWAYS_JSON = frozenset([str, int, bool, type(None)])


class BadFrame(Exception):
    """The worker broke the protocol. The message completes "It sent ..."."""


class Frame(NamedTuple):
    """One message. Its value is JSON, except that the arguments of an ASK may be bytes."""

    kind: int
    request: int
    value: Any


class Pause(Enum):
    """Why there is no frame yet."""

    NEEDS_DATA = auto()
    GIVES_WAY = auto()
    """A large frame is partly decoded. Ask again once other work has had its turn."""


class Parser:
    """Turns bytes into frames. It is of no further use once it has raised `BadFrame`."""

    def __init__(self) -> None:
        self._buffer = bytearray()
        self._decoding: Generator[None, None, Frame] | None = None

    @property
    def empty(self) -> bool:
        """Whether every byte fed so far has come out as a frame."""
        return not self._buffer and not self._decoding

    def feed(self, data: bytes | memoryview) -> None:
        """Take more bytes."""
        self._buffer += data

    def next(self) -> Frame | Pause:
        """The next frame, or the reason why there is none."""
        try:
            if not self._decoding:
                if len(self._buffer) < wire.HEADER.size:
                    return Pause.NEEDS_DATA
                size, kind, request = wire.HEADER.unpack_from(self._buffer)
                if kind not in _KINDS:
                    raise BadFrame("bytes that are not a frame")
                if size > wire.MAX_FRAME_BYTES:
                    raise BadFrame(f"a frame over the limit of {wire.MAX_FRAME_BYTES >> 20} MiB")
                end = wire.HEADER.size + size
                if len(self._buffer) < end:
                    return Pause.NEEDS_DATA
                body, self._buffer = memoryview(self._buffer)[wire.HEADER.size : end], self._buffer[end:]
                if body[0] in _TEXTS:  # Most results are, and an Unpacker costs more than they do.
                    return Frame(kind, request, msgpack.unpackb(body))
                self._decoding = _decode(kind, request, body)
            next(self._decoding)
        except StopIteration as done:
            self._decoding = None
            frame: Frame = done.value
            return frame
        except wire.OverLimit as error:
            raise BadFrame(f"a value that {error}") from None
        except (ValueError, IndexError, OverflowError, msgpack.UnpackException):
            raise BadFrame("a frame that cannot be decoded") from None
        return Pause.GIVES_WAY


def _decode(kind: int, request: int, body: memoryview) -> Generator[None, None, Frame]:
    unpacker = msgpack.Unpacker(max_buffer_size=len(body) + 1, read_size=len(body), ext_hook=wire.unpack_integer)
    unpacker.feed(body)
    top: list[Any] = []
    # The container being filled, as a flat list; how many items it lacks; whether they are keys and values in turn.
    items, lacking, is_map = top, 1, False
    parents: list[tuple[list[Any], int, bool]] = []
    announced, read = 1, 0
    while lacking or parents:
        if not lacking:
            value = _map(items) if is_map else items
            items, lacking, is_map = parents.pop()
        elif not (read := read + 1) % _VALUES_AT_A_TIME:
            yield
            continue
        elif (marker := body[unpacker.tell()]) in _CONTAINERS:
            parents.append((items, lacking, is_map))
            items, is_map = [], marker not in _ARRAYS
            lacking = 2 * unpacker.read_map_header() if is_map else unpacker.read_array_header()
            announced += lacking
            if announced > wire.MAX_VALUES:
                raise BadFrame(f"more than {wire.MAX_VALUES:,} values in one frame")
            if len(parents) > wire.MAX_DEPTH:
                raise BadFrame(f"a value nested more than {wire.MAX_DEPTH} deep")
            continue
        elif type(value := unpacker.unpack()) not in _ALWAYS_JSON:
            _check(value, binary=kind == wire.ASK and len(parents) == 2)
        items.append(value)
        lacking -= 1
    if unpacker.tell() != len(body):
        raise BadFrame("a frame with bytes left over")
    return Frame(kind, request, top[0])


def _check(value: object, *, binary: bool) -> None:
    if not (math.isfinite(value) if isinstance(value, float) else binary and isinstance(value, bytes)):
        raise BadFrame(f"a value that is not JSON ({value if isinstance(value, float) else type(value).__name__})")


def _map(items: list[Any]) -> dict[str, Any]:
    keys = items[::2]
    if not {*map(type, keys)} <= {str}:
        raise BadFrame("a key that is not a string")
    return dict(zip(keys, items[1::2], strict=True))

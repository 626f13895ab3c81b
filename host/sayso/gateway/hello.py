"""Read the server's name from the beginning of a TLS connection (RFC 8446, section 4.1.2; RFC 6066, section 3).

Python's ssl could tell it too, but prints a traceback in the host for each name that is not ASCII.
"""

from enum import Enum, auto

_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME, _HOST_NAME = 0x16, 1, b"\0\0", b"\0"


class NoName(Enum):
    """Why there is none."""

    NOT_TLS = auto()
    NONE_GIVEN = auto()
    MALFORMED = auto()


def server_name(data: bytes) -> str | NoName | None:
    """The name in the ClientHello with which `data` begins, or None if there is more to come."""
    if data[0] != _HANDSHAKE:
        return NoName.NOT_TLS
    message, at = bytearray(), 0
    while len(message) < 4 + int.from_bytes(message[1:4]):  # It may be cut into any number of records.
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if end > len(data):
            return None
        if data[at] != _HANDSHAKE:
            return NoName.MALFORMED
        message += data[at + 5 : end]
        at = end
    try:
        return _name(bytes(message))
    except ValueError:
        return NoName.MALFORMED


def _name(message: bytes) -> str | NoName:
    hello, after = _field(message[1:], 3)
    if message[0] != _CLIENT_HELLO or after:
        raise ValueError
    rest = hello[34:]  # Past the version and the random bytes.
    for size_bytes in (1, 2, 1):  # The session, the ciphers and the compression.
        _, rest = _field(rest, size_bytes)
    extensions, names = _whole(rest or b"\0\0"), []
    while extensions:
        kind, (content, extensions) = extensions[:2], _field(extensions[2:], 2)
        if kind == _SERVER_NAME:
            if (entry := _whole(content))[:1] != _HOST_NAME:  # Some servers skip another kind, and then have no name.
                raise ValueError
            names.append(_whole(entry[1:]).decode("ascii"))
    if len(names) > 1:  # We and the server might each believe another.
        raise ValueError
    return names[0].lower().removesuffix(".") if names else NoName.NONE_GIVEN


def _field(data: bytes, size_bytes: int) -> tuple[bytes, bytes]:
    """The field that begins with its own size, and what follows it."""
    end = size_bytes + int.from_bytes(data[:size_bytes])
    if end > len(data):
        raise ValueError
    return data[size_bytes:end], data[end:]


def _whole(data: bytes) -> bytes:
    content, after = _field(data, 2)
    if after:
        raise ValueError
    return content

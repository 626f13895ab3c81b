"""Read a copy of a `sockaddr`."""

import _socket
import errno
import sys

from sayso_worker import caller

_UNSPECIFIED = {"0.0.0.0": "127.0.0.1", "::": "::1", "::ffff:0.0.0.0": "::ffff:127.0.0.1"}


def unix(address: bytes) -> bytes:
    """Its path, or its abstract name after an `@`."""
    return address[2:].partition(b"\0")[0] or b"@" + address[3:].rstrip(b"\0")


def internet(address: bytes) -> tuple[str, int]:
    """Its host and port.

    For an unspecified address the kernel would choose the destination, by what the socket is bound to. So we choose.
    """
    family = int.from_bytes(address[:2], sys.byteorder)
    if family not in (_socket.AF_INET, _socket.AF_INET6):
        raise caller.error(errno.EAFNOSUPPORT)
    packed = address[4:8] if family == _socket.AF_INET else address[8:24]
    host = _socket.inet_ntop(family, packed)
    return _UNSPECIFIED.get(host, host), int.from_bytes(address[2:4])

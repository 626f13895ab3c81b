"""Connect a socket that confined code shares with us, and so may have made blocking or not."""

import _socket
import errno
import os
import select

from sayso_worker import caller

ADDRESSES = {_socket.AF_INET: "127.0.0.1", _socket.AF_INET6: "::1"}
MAPPED = "::ffff:"
_MILLISECONDS = 100


class Pairs:
    """Gives a TCP socket a peer, as `socketpair` would."""

    def __init__(self) -> None:
        self._servers: dict[int, _socket.socket] = {}

    def peer_of(self, near: _socket.socket, family: int) -> int:
        """Connect `near` over this family's loopback, and return the other end."""
        server = self._servers.get(family) or self._listen(family)
        while _ready(server, select.POLLIN, 0):  # Anyone on this machine can connect to the port.
            os.close(_accept(server)[0])
        # Closing it then resets the other end, once all has arrived. So that end can tell `close` from `shutdown`.
        near.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_LINGER2, -1)
        _unpaced(near)
        host, port = server.getsockname()[:2]
        connect(near, (host if family == near.family else MAPPED + host, port))
        own = near.getsockname()
        while _ready(server, select.POLLIN, 10 * _MILLISECONDS):
            far, address = _accept(server)
            if address[:2] == (own[0].removeprefix(MAPPED), own[1]):
                return far
            os.close(far)
        raise caller.error(errno.ETIMEDOUT)

    def close(self) -> None:
        """Give up the ports."""
        for server in self._servers.values():
            server.close()

    def _listen(self, family: int) -> _socket.socket:
        server = _socket.socket(family)
        _unpaced(server)
        server.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_NODELAY, 1)  # What it accepts inherits both.
        server.bind((ADDRESSES[family], 0))
        server.listen()
        server.setblocking(False)
        self._servers[family] = server
        return server


def connect(near: _socket.socket, address: tuple[str, int] | str) -> int:
    """Connect on this machine. Only if the server is slow to accept is the answer EINPROGRESS, and not 0."""
    number = near.connect_ex(address)
    if number == errno.EINPROGRESS:
        if not _ready(near, select.POLLOUT, _MILLISECONDS):
            return number
        number = near.connect_ex(address)
    if number:
        raise caller.error(number if number > 0 else errno.EINVAL)
    return 0


def _unpaced(end: _socket.socket) -> None:
    """Nothing is congested between two ends of a pair, and a system's BBR would still space out the packets."""
    end.setsockopt(_socket.IPPROTO_TCP, _socket.TCP_CONGESTION, b"reno")


def _accept(server: _socket.socket) -> tuple[int, tuple[object, ...]]:
    return server._accept()  # type: ignore[attr-defined, no-any-return]


def _ready(end: _socket.socket, event: int, milliseconds: int) -> bool:
    poll = select.poll()
    poll.register(end, event)
    return bool(poll.poll(milliseconds))

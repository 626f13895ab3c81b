"""The supervisor's end of the line to the gateway. One thread uses it, so an answer is always to the last question."""

import _socket
import errno
import marshal
import os
import struct

from sayso_worker import caller

# An answer is two bytes. The first is one of these, or the number of an error. The second is how many connections may
# follow without a question, to places that are always relayed.
DIRECT, ALWAYS_RELAYED, RELAYED = 0, 254, 255
UNSUPERVISED = _socket.MSG_PEEK
"""The flag for the `sendmsg` that hands over a listener, which nobody could answer yet. A send makes nothing of it."""
_MOST_REMEMBERED = 1024
# The C library tries these in passing, and does without them.
_SYSTEM_SOCKETS = tuple(b"/run/%s" % name for name in (b"nscd/", b"systemd/", b"avahi-daemon/", b"dbus/system"))


class Line:
    """What it remembers only saves a question: the gateway checks every connection that it is handed."""

    def __init__(self, end: _socket.socket) -> None:
        end.setblocking(True)  # Whatever the default timeout is.
        self.end = end
        self._always_relayed: set[tuple[str, int]] = set()
        self._unasked = 0

    def is_relayed(self, host: str, port: int) -> bool:
        """Whether the gateway carries a connection to this place, or else it is direct. Raises if it is refused."""
        if self._unasked and (host, port) in self._always_relayed:
            self._unasked -= 1
            return True
        verdict = self.ask("tcp", host, port)
        if verdict == ALWAYS_RELAYED and len(self._always_relayed) < _MOST_REMEMBERED:
            self._always_relayed.add((host, port))
        return verdict != DIRECT

    def ask(self, *question: str | bytes | int) -> int:
        """The gateway's consent. Raises its error."""
        self.tell(*question)
        verdict, self._unasked = self.end.recv(2) or (errno.ENETDOWN, 0)
        if verdict not in (DIRECT, ALWAYS_RELAYED, RELAYED):
            raise caller.error(verdict)
        return verdict

    def tell(self, *news: str | bytes | int) -> None:
        """Send what needs no answer."""
        self.end.send(marshal.dumps(news), _socket.MSG_NOSIGNAL)

    def hand_over(self, descriptor: int, *news: str | int) -> None:
        """Pass on the far end of a connection, and close it here."""
        try:
            self.end.sendmsg([marshal.dumps(news)], rights(descriptor), _socket.MSG_NOSIGNAL)
        finally:
            os.close(descriptor)

    def refusal(self, *attempt: str | bytes | int) -> OSError:
        """For what is never allowed. The gateway hears of it first, so that it is on record when the call fails."""
        try:  # noqa: SIM105 (importing contextlib would slow every command)
            self.ask(*attempt)
        except OSError:
            pass
        return caller.error(errno.EPERM)

    def unix_refusal(self, path: bytes) -> OSError:
        """The same for a Unix socket."""
        in_passing = path.removeprefix(b"/var").startswith(_SYSTEM_SOCKETS)
        return caller.error(errno.EPERM) if in_passing else self.refusal("unix", path)


def rights(*descriptors: int) -> list[tuple[int, int, bytes]]:
    """What `sendmsg` takes in order to pass descriptors on."""
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(descriptors)}i", *descriptors))]

"""Answers the socket calls of confined code: in its supervisor for a program, and in a thread of the host for a worker.

We make every socket, tie it to the loopback device, hand it in, and keep a copy until it is connected. Undoing that tie
takes a capability, so no packet of confined code leaves the machine, and `bind` and `listen` have nothing to check.

`connect` never proceeds, because the caller could change the address after we had checked it. We copy the address, ask
the gateway, and connect our own copy of the socket: to a server of the session's own, or to a socket whose other end
the gateway is handed. So the gateway listens on no port.

A socket for UDP is a stand-in that can send nothing. It exists so that we learn where the code meant to send.
"""

import _socket
import _thread
import errno
import marshal
import os
import select
import struct
import sys
import time

from sayso_worker import caller, linux, loopback
from sayso_worker.pace import Pace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CALLS = ("socket", "connect", "bind", "listen", "sendto")
# The gateway answers with one byte: one of these, or the number of the error.
DIRECT, RELAYED = 0, 255

_MOST_HELD = 256
_MOST_CONNECTING = 128
_KIND = 0xF
_UNSPECIFIED = {"0.0.0.0": "127.0.0.1", "::": "::1", "::ffff:0.0.0.0": "::ffff:127.0.0.1"}


class Sockets:
    """Serves one seccomp listener. `line` leads to the gateway.

    `folders` are where Unix sockets may lie. Without them the code is only a client, and of TCP alone.
    """

    def __init__(self, listener: int, line: _socket.socket, folders: tuple[bytes, ...] | None) -> None:
        self._listener = listener
        self._line = line
        self._folders = folders
        self._held: dict[int, tuple[_socket.socket, int]] = {}
        """Our copies by inode, oldest first, each with the family that was asked for, or 0 for a stand-in."""
        self._only_sorted = set(loopback.ADDRESSES.values())
        """Where glibc has two addresses for a name, it connects to both over UDP just to put them in order."""
        self._connecting: set[_socket.socket] = set()
        self._pairs = loopback.Pairs()
        self._pace = Pace(burst=256, per_second=1000 if folders is None else 4000)
        linux.take_turns(listener)

    def answer(self, ticket: int, thread: int, call: str, arguments: list[int]) -> None:
        """Answer one of `CALLS`, now or from another thread."""
        self._attempt(ticket, getattr(self, "_make" if call == "socket" else f"_{call}"), thread, *arguments)
        if rest := self._pace.rest():
            time.sleep(rest)

    def serve(self, calls: dict[int, str]) -> None:
        """Answer a worker until it has ended, and then close everything."""
        self._only_sorted = set()  # A worker cannot read /etc/hosts, and the gateway gives a name one address.
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        poll.register(self._line, 0)
        try:
            while poll.poll() == [(self._listener, select.POLLIN)]:
                try:
                    ticket, thread, number, arguments = linux.receive_call(self._listener)
                except (FileNotFoundError, InterruptedError):
                    continue
                self.answer(ticket, thread, calls[number], arguments)
        finally:
            while self._connecting:  # Those threads still use the descriptors.
                time.sleep(0.01)
            self._pairs.close()
            for each in (self._line, *(copy for copy, _ in self._held.values())):
                each.close()
            os.close(self._listener)

    def _attempt(self, ticket: int, step: "Callable[..., None]", *arguments: "Any") -> None:
        """Run a step that answers the call, or else answer with its error."""
        try:
            step(ticket, *arguments)
            return
        except OSError as error:
            number = error.errno or errno.ETIMEDOUT
        except (OverflowError, ValueError, struct.error):
            number = errno.EINVAL
        try:  # noqa: SIM105 (importing contextlib would slow every command)
            linux.answer_call(self._listener, ticket, number)
        except FileNotFoundError:
            pass  # The caller was killed or interrupted meanwhile.

    def _make(self, ticket: int, thread: int, family: int, flags: int, *_: int) -> None:
        streams = flags & _KIND == _socket.SOCK_STREAM
        if family == _socket.AF_UNIX and (self._folders is None or not streams):
            raise caller.error(errno.EPERM)
        made = _socket.socket(family if streams else _socket.AF_UNIX, _socket.SOCK_STREAM)
        try:
            if made.family != _socket.AF_UNIX:
                made.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
            os.set_blocking(made.fileno(), not flags & _socket.SOCK_NONBLOCK)
            linux.answer_with_descriptor(self._listener, ticket, made.fileno(), flags & os.O_CLOEXEC)
        except OSError:
            made.close()
            raise
        if len(self._held) >= _MOST_HELD:  # We are not told when the code closes a socket that it never used.
            self._release(next(iter(self._held.copy())))
        self._held[os.fstat(made.fileno()).st_ino] = made, family if streams else 0

    def _bind(self, ticket: int, thread: int, descriptor: int, pointer: int, size: int, *_: int) -> None:
        if self._is_stand_in(inode := self._inode(thread, descriptor)):
            raise self._refusal("udp")
        # Programs find a free port by binding a socket and closing it. Our copy of that one would keep the port taken.
        if port := int.from_bytes(self._address(ticket, thread, pointer, size)[2:4]):
            for other, (copy, family) in self._held.copy().items():
                if other != inode and family in (_socket.AF_INET, _socket.AF_INET6) and _port(copy) == port:
                    self._release(other)
        linux.answer_call(self._listener, ticket, proceed=True)

    def _listen(self, ticket: int, thread: int, descriptor: int, *_: int) -> None:
        if self._folders is None:
            raise self._refusal("listen")
        inode = self._inode(thread, descriptor)
        linux.check_waiting(self._listener, ticket)
        self._release(inode)
        self._line.send(marshal.dumps(("server", inode)), _socket.MSG_NOSIGNAL)
        linux.answer_call(self._listener, ticket, proceed=True)

    def _sendto(self, ticket: int, thread: int, descriptor: int, *arguments: int) -> None:
        if self._is_stand_in(self._inode(thread, descriptor)):
            raise self._refusal("udp", *_internet(self._address(ticket, thread, *arguments[3:5])))
        linux.answer_call(self._listener, ticket, proceed=True)  # No other kind of socket here sends to an address.

    def _connect(self, ticket: int, thread: int, descriptor: int, pointer: int, size: int, *_: int) -> None:
        inode, address = self._inode(thread, descriptor), self._address(ticket, thread, pointer, size)
        if self._is_stand_in(inode):
            host, port = _internet(address)
            raise caller.error(errno.EPERM) if host in self._only_sorted else self._refusal("udp", host, port)
        if len(self._connecting) >= _MOST_CONNECTING:
            raise caller.error(errno.EAGAIN)
        if not (held := self._held.pop(inode, None)):
            raise caller.error(errno.EISCONN)
        self._connecting.add(held[0])
        try:  # In a thread, because the caller shares the socket, and can make it block.
            _thread.start_new_thread(self._connect_held, (ticket, thread, inode, held, address))
        except RuntimeError:
            self._connecting.discard(held[0])
            self._held[inode] = held
            raise caller.error(errno.EAGAIN) from None

    def _connect_held(
        self, ticket: int, thread: int, inode: int, held: tuple[_socket.socket, int], address: bytes
    ) -> None:
        copy, family = held

        def connect(ticket: int) -> None:
            try:
                if family == _socket.AF_UNIX:
                    number = self._connect_unix(copy, thread, address)
                else:
                    number = self._connect_tcp(copy, *_internet(address))
            except OSError:
                self._held[inode] = held  # It may be tried again.
                raise
            copy.close()
            linux.answer_call(self._listener, ticket, number)

        try:
            self._attempt(ticket, connect)
        finally:
            self._connecting.discard(copy)

    def _connect_tcp(self, copy: _socket.socket, host: str, port: int) -> int:
        verdict, reply = self._ask("tcp", host.removeprefix(loopback.MAPPED), port)
        try:
            if verdict == DIRECT:
                return loopback.connect(copy, (host, port))
            far = self._pairs.peer_of(copy, _socket.AF_INET if "." in host else _socket.AF_INET6)
            try:
                reply.sendmsg([b"."], rights(far), _socket.MSG_NOSIGNAL)
            finally:
                os.close(far)
            return 0
        finally:
            reply.close()

    def _connect_unix(self, copy: _socket.socket, thread: int, address: bytes) -> int:
        if not (path := address[2:].partition(b"\0")[0]):
            raise self._refusal("unix", b"@" + address[3:].rstrip(b"\0"))
        file = caller.open_as(thread, linux.AT_FDCWD, path, follow=True)
        try:
            handle = b"/proc/self/fd/%d" % file
            if not (real := os.readlink(handle)).startswith(self._folders or ()):
                raise self._refusal("unix", real)
            self._ask("unix", real, os.fstat(file).st_ino)[1].close()
            if number := copy.connect_ex(handle):
                raise caller.error(number)
            return 0
        finally:
            os.close(file)

    def _ask(self, *question: str | bytes | int) -> tuple[int, _socket.socket]:
        """The gateway's consent, and the socket on which it came. Each question has its own, so none waits in line."""
        ours, theirs = _socket.socketpair()
        try:
            try:
                self._line.sendmsg([marshal.dumps(question)], rights(theirs.fileno()), _socket.MSG_NOSIGNAL)
            finally:
                theirs.close()
            verdict = (ours.recv(1) or [errno.ENETDOWN])[0]
            if verdict not in (DIRECT, RELAYED):
                raise caller.error(verdict)
        except OSError:
            ours.close()
            raise
        return verdict, ours

    def _refusal(self, *attempt: str | bytes | int) -> OSError:
        """For what is never allowed. The gateway hears of it first, so that it is on record when the call fails."""
        try:  # noqa: SIM105
            self._ask(*attempt)[1].close()
        except OSError:
            pass
        return caller.error(errno.EPERM)

    def _inode(self, thread: int, descriptor: int) -> int:
        try:
            name = os.readlink(f"/proc/{thread}/fd/{caller.signed(descriptor)}")
        except FileNotFoundError:
            raise caller.error(errno.EBADF) from None
        except PermissionError:
            raise self._refusal("unreadable") from None
        if not name.startswith("socket:["):
            raise caller.error(errno.ENOTSOCK)
        return int(name[8:-1])

    def _address(self, ticket: int, thread: int, pointer: int, size: int) -> bytes:
        try:
            address = caller.memory(thread, pointer, min(size, 128))
        except PermissionError:
            raise self._refusal("unreadable") from None
        linux.check_waiting(self._listener, ticket)
        return address

    def _is_stand_in(self, inode: int) -> bool:
        held = self._held.get(inode)
        return held is not None and not held[1]

    def _release(self, inode: int) -> None:
        if held := self._held.pop(inode, None):
            held[0].close()


def rights(*descriptors: int) -> list[tuple[int, int, bytes]]:
    """What `sendmsg` takes in order to pass descriptors on."""
    return [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack(f"{len(descriptors)}i", *descriptors))]


def _internet(address: bytes) -> tuple[str, int]:
    """The host and port in a `sockaddr`.

    For an unspecified address the kernel would choose the destination, by what the socket is bound to. So we choose.
    """
    family = int.from_bytes(address[:2], sys.byteorder)
    if family not in loopback.ADDRESSES:
        raise caller.error(errno.EAFNOSUPPORT)
    packed = address[4:8] if family == _socket.AF_INET else address[8:24]
    host = _socket.inet_ntop(family, packed)
    return _UNSPECIFIED.get(host, host), int.from_bytes(address[2:4])


def _port(copy: _socket.socket) -> int:
    try:
        return int(copy.getsockname()[1])
    except OSError:  # Another thread has just connected and closed it.
        return 0

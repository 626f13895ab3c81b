"""Answers the socket calls of confined code: in its supervisor for a program, and in a thread of the host for a worker.

We make every socket, tie it to the loopback device, hand it in, and keep a copy until it is connected. Undoing that tie
takes a capability, so no packet of confined code leaves the machine, and `bind` and `listen` have nothing to check.

`connect` never proceeds, because the caller could change the address after we had checked it. We copy the address, ask
the gateway, and connect our own copy of the socket: to a server of the session's own, or to a socket whose other end
the gateway is handed. So the gateway listens on no port.

A socket for UDP, or a Unix socket that the code may not have, is a stand-in that can send nothing. Libraries make such
sockets in passing, so it is only using one that is refused, and by then we know where the code meant to go.
"""

import _socket
import _thread
import errno
import os
import select
import struct
import time

from sayso_worker import addresses, caller, linux, loopback
from sayso_worker.line import Line
from sayso_worker.pace import Pace

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

CALLS = ("socket", "socketpair", "connect", "bind", "listen", "setsockopt", "sendto", "sendmsg", "sendmmsg")

_MOST_HELD = 256
_MOST_STAND_INS = 4096
_MOST_WAITING = 128
_KIND = 0xF
_NAMES_PORT = 53
_TCP = ((_socket.SOCK_STREAM, 0), (_socket.SOCK_STREAM, _socket.IPPROTO_TCP))
_UDP = ((_socket.SOCK_DGRAM, 0), (_socket.SOCK_DGRAM, _socket.IPPROTO_UDP))
_MULTIPATH = (_socket.SOCK_STREAM, 262)


class Sockets:
    """Serves one seccomp listener. `line` leads to the gateway.

    `folders` are where Unix sockets may lie. Without them the code is only a client, and of TCP alone.
    """

    def __init__(self, listener: int, line: _socket.socket, folders: tuple[bytes, ...] | None) -> None:
        self._listener = listener
        self._line = Line(line)
        self._folders = folders
        self._held: dict[int, _socket.socket] = {}
        """Our copies by inode, oldest first."""
        self._stand_ins: dict[int, str] = {}
        """What each is in place of, likewise."""
        self._for_program = True
        self._waiting: set[int] = set()
        self._pairs = loopback.Pairs()
        self._pace = Pace(burst=256, per_second=1000 if folders is None else 4000)
        linux.take_turns(listener)

    def answer(self, ticket: int, thread: int, call: str, arguments: list[int]) -> None:
        """Answer one of `CALLS`, now or from another thread."""
        refused = self._attempt(ticket, getattr(self, "_make" if call == "socket" else f"_{call}"), thread, *arguments)
        if (refused or not call.startswith("send")) and (rest := self._pace.rest()):
            time.sleep(rest)

    def serve(self, calls: dict[int, str]) -> None:
        """Answer a worker until it has ended, and then close everything."""
        self._for_program = False
        poll = select.poll()
        poll.register(self._listener, select.POLLIN)
        poll.register(self._line.end, 0)
        try:
            while poll.poll() == [(self._listener, select.POLLIN)]:
                try:
                    ticket, thread, number, arguments = linux.receive_call(self._listener)
                except (FileNotFoundError, InterruptedError):
                    continue
                self.answer(ticket, thread, calls[number], arguments)
        finally:
            self._pairs.close()
            for each in (self._line.end, *self._held.values()):
                each.close()
            os.close(self._listener)

    def _attempt(self, ticket: int, step: "Callable[..., None]", *arguments: "Any") -> int:
        """Run a step that answers the call, or else answer with its error, and return that."""
        try:
            step(ticket, *arguments)
            return 0
        except OSError as error:
            number = error.errno or errno.ETIMEDOUT
        except (OverflowError, ValueError, struct.error):
            number = errno.EINVAL
        try:  # noqa: SIM105 (importing contextlib would slow every command)
            linux.answer_call(self._listener, ticket, number)
        except FileNotFoundError:
            pass  # The caller was killed or interrupted meanwhile.
        return number

    def _make(self, ticket: int, thread: int, family: int, flags: int, protocol: int, *_: int) -> None:
        in_place_of = self._in_place_of(family, flags & _KIND, protocol)
        made = _socket.socket(_socket.AF_UNIX if in_place_of else family, _socket.SOCK_STREAM)
        try:
            if made.family != _socket.AF_UNIX:
                made.setsockopt(_socket.SOL_SOCKET, _socket.SO_BINDTODEVICE, b"lo")
            os.set_blocking(made.fileno(), not flags & _socket.SOCK_NONBLOCK)
            linux.answer_with_descriptor(self._listener, ticket, made.fileno(), flags & os.O_CLOEXEC)
        except OSError:
            made.close()
            raise
        inode = os.fstat(made.fileno()).st_ino
        if in_place_of:
            made.close()
            self._stand_ins[inode] = in_place_of
        else:
            self._held[inode] = made
        if len(self._held) > _MOST_HELD:  # We are not told when the code closes a socket that it never used.
            self._release(next(iter(self._held.copy())))
        if len(self._stand_ins) > _MOST_STAND_INS:
            del self._stand_ins[next(iter(self._stand_ins))]

    def _in_place_of(self, family: int, kind: int, protocol: int) -> str:
        """What the socket is to stand in for, or nothing if it can be real."""
        if family == _socket.AF_UNIX:
            return "" if self._folders is not None and kind == _socket.SOCK_STREAM else "unix"
        if family in loopback.ADDRESSES and (kind, protocol) in (*_TCP, *_UDP):
            return "" if kind == _socket.SOCK_STREAM else "udp"
        if (kind, protocol) == _MULTIPATH:  # Go tries it first.
            raise caller.error(errno.EPROTONOSUPPORT)
        raise self._line.refusal("protocol")

    def _socketpair(self, *_: int) -> None:
        raise self._line.refusal("pair")  # The filter allows the kinds that stay connected to each other.

    def _bind(self, ticket: int, thread: int, descriptor: int, pointer: int, size: int, *_: int) -> None:
        if in_place_of := self._stand_ins.get(inode := self._inode(thread, descriptor)):
            raise self._line.refusal(in_place_of)
        # Programs find a free port by binding a socket and closing it. Our copy of that one would keep the port taken.
        if port := int.from_bytes(self._address(ticket, thread, pointer, size)[2:4]):
            for other, copy in self._held.copy().items():
                if other != inode and copy.family != _socket.AF_UNIX and copy.getsockname()[1] == port:
                    self._release(other)
        linux.answer_call(self._listener, ticket, proceed=True)

    def _listen(self, ticket: int, thread: int, descriptor: int, *_: int) -> None:
        if self._folders is None:
            raise self._line.refusal("listen")
        inode = self._inode(thread, descriptor)
        linux.check_waiting(self._listener, ticket)
        self._release(inode)
        self._line.tell("server", inode)
        linux.answer_call(self._listener, ticket, proceed=True)

    def _setsockopt(self, ticket: int, thread: int, descriptor: int, *_: int) -> None:
        """An option of IP. A stand-in has none, and the code would stop before it had said where it was going."""
        linux.answer_call(self._listener, ticket, proceed=not self._stands_for(thread, descriptor))

    def _sendto(self, ticket: int, thread: int, descriptor: int, _: int, __: int, flags: int, *place: int) -> None:
        self._send(ticket, thread, descriptor, flags, lambda: place)

    def _sendmsg(self, ticket: int, thread: int, descriptor: int, header: int, flags: int, *_: int) -> None:
        self._send(ticket, thread, descriptor, flags, lambda: struct.unpack("QI", self._read(thread, header, 12)))

    def _sendmmsg(self, ticket: int, thread: int, descriptor: int, headers: int, _: int, flags: int, *__: int) -> None:
        self._sendmsg(ticket, thread, descriptor, headers, flags)

    def _send(self, ticket: int, thread: int, descriptor: int, flags: int, place: "Callable[[], Any]") -> None:
        """`place` gives the pointer to the address, and its size."""
        if in_place_of := self._stands_for(thread, descriptor):
            pointer, size = place()
            raise self._misuse(in_place_of, self._address(ticket, thread, pointer, size) if pointer else b"")
        if flags & _socket.MSG_FASTOPEN:  # It would connect. Flags are in a register, which cannot change.
            raise self._line.refusal("fast open")
        linux.answer_call(self._listener, ticket, proceed=True)  # No socket here sends to an address.

    def _connect(self, ticket: int, thread: int, descriptor: int, pointer: int, size: int, *_: int) -> None:
        inode, address = self._inode(thread, descriptor), self._address(ticket, thread, pointer, size)
        if in_place_of := self._stand_ins.get(inode):
            if in_place_of == "udp" and self._for_program:
                self._connect_udp(ticket, thread, descriptor, *addresses.internet(address))
                return
            raise self._misuse(in_place_of, address)
        if not (copy := self._held.get(inode)):
            raise caller.error(errno.EISCONN)
        if copy.family == _socket.AF_UNIX:
            self._join(ticket, inode, self._own_socket_file(thread, address))
            return
        host, port = addresses.internet(address)
        if not self._line.is_relayed(plain := host.removeprefix(loopback.MAPPED), port):
            self._join(ticket, inode, (host, port))
            return
        far = self._pairs.peer_of(copy, _socket.AF_INET if "." in host else _socket.AF_INET6)
        self._release(inode)
        self._line.hand_over(far, "carry", plain, port)
        linux.answer_call(self._listener, ticket)

    def _connect_udp(self, ticket: int, thread: int, descriptor: int, host: str, port: int) -> None:
        """A resolver that ignores RES_OPTIONS, as Go's does, gets a socket whose datagrams all go to the gateway."""
        if port != _NAMES_PORT:
            # Where glibc has two addresses for a name, it connects to both just to put them in order.
            sorts = host in loopback.ADDRESSES.values()
            raise caller.error(errno.EPERM) if sorts else self._line.refusal("udp", host, port)
        near, far = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            os.set_blocking(near.fileno(), not (flags := caller.flags(thread, descriptor)) & os.O_NONBLOCK)
            linux.replace_descriptor(self._listener, ticket, near.fileno(), descriptor, flags & os.O_CLOEXEC)
            self._line.hand_over(far.detach(), "carry", "", port)
        finally:
            near.close()
            far.close()
        linux.answer_call(self._listener, ticket)

    def _own_socket_file(self, thread: int, address: bytes) -> int:
        """The file of a Unix socket, if it is the session's own."""
        if address[2:3] in (b"", b"\0"):
            raise self._line.unix_refusal(addresses.unix(address))
        file = caller.open_as(thread, linux.AT_FDCWD, addresses.unix(address), follow=True)
        try:
            if not (real := os.readlink(b"/proc/self/fd/%d" % file)).startswith(self._folders or ()):
                raise self._line.unix_refusal(real)
            self._line.ask("unix", real, os.fstat(file).st_ino)
        except OSError:
            os.close(file)
            raise
        return file

    def _join(self, ticket: int, inode: int, server: tuple[str, int] | int) -> None:
        """Connect to a server of the session's own. In a thread, since it may need us before it can accept."""
        copy = self._held.pop(inode)

        def connect(ticket: int) -> None:
            try:
                if len(self._waiting) > _MOST_WAITING:
                    raise caller.error(errno.EAGAIN)
                number = loopback.connect(copy, f"/proc/self/fd/{server}" if isinstance(server, int) else server)
            except OSError:
                self._held[inode] = copy  # It may be tried again.
                raise
            finally:
                self._waiting.discard(inode)
                if isinstance(server, int):
                    os.close(server)
            copy.close()
            linux.answer_call(self._listener, ticket, number)

        self._waiting.add(inode)
        try:
            _thread.start_new_thread(self._attempt, (ticket, connect))
        except RuntimeError:  # There are too many threads on this machine.
            connect(ticket)

    def _misuse(self, in_place_of: str, address: bytes) -> OSError:
        """The refusal to send from a stand-in."""
        if not address:
            return self._line.refusal(in_place_of)
        if in_place_of == "unix":
            return self._line.unix_refusal(addresses.unix(address))
        return self._line.refusal("udp", *addresses.internet(address))

    def _stands_for(self, thread: int, descriptor: int) -> str | None:
        try:
            return self._stand_ins.get(caller.socket_inode(thread, descriptor)) if self._stand_ins else None
        except OSError:  # The kernel will say what is wrong with it, if anything is.
            return None

    def _inode(self, thread: int, descriptor: int) -> int:
        try:
            return caller.socket_inode(thread, descriptor)
        except PermissionError:
            raise self._line.refusal("unreadable") from None

    def _read(self, thread: int, pointer: int, size: int) -> bytes:
        try:
            return caller.memory(thread, pointer, size)
        except PermissionError:
            raise self._line.refusal("unreadable") from None

    def _address(self, ticket: int, thread: int, pointer: int, size: int) -> bytes:
        address = self._read(thread, pointer, min(size, 128))
        linux.check_waiting(self._listener, ticket)
        return address

    def _release(self, inode: int) -> None:
        if held := self._held.pop(inode, None):
            held.close()

"""The gateway as one revision or one command has it. Each `connect` of the confined code is decided here."""

import asyncio
import contextlib
import errno
import marshal
import os
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from sayso.gateway import local, names, streams
from sayso.gateway.connection import Carrier
from sayso.gateway.gateway import Gateway
from sayso.gateway.names import Names
from sayso.gateway.refusals import Undeclared, denied
from sayso.gateway.routes import Consent, Routes
from sayso.gateway.secrets import Secrets
from sayso.gateway.tally import Tally
from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code, SaysoError
from sayso_worker.sockets import DIRECT, RELAYED

MOST_CONNECTIONS = 128
DRAIN_SECONDS = 10
_STALL_SECONDS = 1
PROXY = ("127.77.0.1", 3128)
"""Nothing listens there. It is the address by which a program asks the gateway to be its proxy."""
_Carry = Callable[[socket.socket], Awaitable[None]]
_SCHEMES = {80: "http", 443: "https"}
# The C library tries these in passing, and does without them.
_SYSTEM_SOCKETS = tuple(b"/run/%s" % name for name in (b"nscd/", b"systemd/", b"avahi-daemon/", b"dbus/system"))


class Gate:
    """With `serves`, the code may listen on loopback, and reach the servers that the session's commands started."""

    def __init__(
        self,
        gateway: Gateway,
        entries: Iterable[str],
        tally: Tally,
        secrets: Secrets | None = None,
        *,
        serves: bool = False,
        consent: Consent | None = None,
    ) -> None:
        self.gateway = gateway
        self.routes = routes = Routes(entries, gateway.environ, consent)
        self.tally = tally
        self.serves = serves
        self._names = Names(routes, tally)
        self._carrier = Carrier(gateway, routes, secrets or Secrets({}, {}), tally)
        self._open = 0
        # With no search list, a name that is refused is asked for once.
        self.variables = {"RES_OPTIONS": "use-vc", "LOCALDOMAIN": ".", "GRPC_DNS_RESOLVER": "native"}
        """What the code's environment needs. It must also be let read the gateway's folder."""
        if routes.endpoints:
            gateway.make_room()
            self.variables |= gateway.trust_variables(with_own=bool(secrets and secrets.variables))

    @property
    def program_variables(self) -> dict[str, str]:
        """The same for a program. Those built with Go or musl send their queries over UDP, and so need a proxy."""
        proxy = {"https_proxy": "http://{}:{}".format(*PROXY), "no_proxy": "localhost,127.0.0.1,::1"}
        proxy |= {name.upper(): value for name, value in proxy.items()}
        return self.variables | (proxy if self.routes.endpoints else {})

    @contextlib.asynccontextmanager
    async def line(self, *, drain: bool = False) -> AsyncIterator[socket.socket]:
        """The socket on which `sayso_worker.sockets` puts its questions. Its connections end with the context."""
        loop, tasks = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def read() -> None:
            try:
                message, passed, _, _ = socket.recv_fds(ours, 8192, 1)
            except BlockingIOError:
                return
            reply = _adopt(passed[0]) if passed else None
            if (carry := self._decide(marshal.loads(message), reply)) and reply:
                self._open += 1
                self.gateway.open += 1
                tasks.add(task := loop.create_task(self._carry(reply, carry)))
                task.add_done_callback(partial(ended, reply))

        def ended(reply: socket.socket, task: asyncio.Task[None]) -> None:
            reply.close()
            tasks.discard(task)
            self._open -= 1
            self.gateway.open -= 1

        with ours, theirs:
            ours.setblocking(False)
            loop.add_reader(ours, read)
            try:
                yield theirs
                if drain:
                    await self._drain(tasks)
            finally:
                loop.remove_reader(ours)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    async def _drain(self, tasks: set[asyncio.Task[None]]) -> None:
        sent, deadline = None, time.monotonic() + DRAIN_SECONDS
        while tasks and sent != (sent := self.tally.sent):
            if time.monotonic() > deadline:
                message = f"a connection was cut, still sending {DRAIN_SECONDS} s after its program had ended"
                self.tally.setback(SaysoError(Code.LIMIT_EXCEEDED, message, "Have the program wait for a reply."))
                return
            await asyncio.wait(tasks, timeout=_STALL_SECONDS)

    def _decide(self, message: Any, reply: socket.socket | None) -> _Carry | None:
        """Answer on `reply`. It stays open only if there is a connection to carry."""
        try:
            verdict = self._verdict(message)
        except SaysoError as error:
            self.tally.setback(error)
            verdict = errno.EMFILE if error.code is Code.LIMIT_EXCEEDED else errno.EPERM
        except OSError as error:
            self.tally.setback(denied(f"the gateway could not check a connection: {error.strerror}"))
            verdict = errno.EPERM
        if reply:
            with contextlib.suppress(OSError):  # The program has ended.
                reply.send(bytes([verdict if isinstance(verdict, int) else RELAYED]), socket.MSG_NOSIGNAL)
            if isinstance(verdict, int):
                reply.close()
        return None if isinstance(verdict, int) else verdict

    def _verdict(self, message: Any) -> int | _Carry:
        match message:
            case ("tcp", address, port):
                return self._tcp(address, port)
            case ("server", inode):
                self.gateway.note_server(inode)
                return DIRECT
            case ("unix", path, file):
                listeners = {inode for inode, at in local.unix_listeners().items() if at == file % 2**32}
                if listeners and listeners <= self.gateway.servers:
                    return DIRECT
                return self._unix_refusal(path) if listeners else errno.ECONNREFUSED
            case ("unix", path):
                return self._unix_refusal(path)
            case ("udp", address, port):
                if port == names.PORT:
                    message = "a name was looked up over UDP, which is never allowed"
                    raise denied(message, "Use the system's resolver, or the proxy that HTTPS_PROXY names.")
                place = Origin("udp", self._names.behind(address)[0], port)
                raise denied(f"UDP to {place.authority} is not allowed", "Only TCP can be declared.")
            case ("udp",):
                raise denied("UDP is not allowed", "Only TCP can be declared.")
            case ("listen",):
                raise denied("listening for connections is not allowed", "No permission allows that.")
        message = "this system does not let sayso read where confined code connects (kernel.yama.ptrace_scope)"
        raise SaysoError(Code.SANDBOX_UNAVAILABLE, message, "Run `sayso doctor`. ctx.http works without it.")

    def _unix_refusal(self, path: bytes) -> int:
        if path.startswith(_SYSTEM_SOCKETS):
            return errno.EPERM
        name = path[:200].decode(errors="replace")
        raise denied(f"the Unix socket {name!r} is not one that this session's commands made", "Nothing opens those.")

    def _tcp(self, address: str, port: int) -> int | _Carry:
        hosts = self._names.behind(address)
        origins = self.routes.origins(hosts, port)
        on_loopback = hosts[0] == "::1" or (hosts[0].startswith("127.") and hosts[0].replace(".", "").isdigit())
        if (address, port) == PROXY:
            return self._within_limit(self._carrier.carry_proxied)
        if port == names.PORT and not any(origin.scheme == "tcp" and origin.port == port for origin in origins):
            return self._within_limit(self._names.serve)
        if on_loopback and (self.serves or origins):
            listener = local.tcp_listener(hosts[0], port)
            if self.serves and listener in self.gateway.servers:
                return DIRECT
            # Code that waits for a server to come up should see what it would see outside.
            if not listener and not (origins and local.tcp_listener("::1", port)):
                return errno.ECONNREFUSED
        if not origins:
            host = "localhost" if "localhost" in hosts else hosts[0]
            raise Undeclared.origin(Origin(_SCHEMES.get(port, "tcp"), host, port))
        return self._within_limit(lambda client: self._carrier.carry(client, origins))

    def _within_limit(self, carry: _Carry) -> _Carry:
        if self._open >= MOST_CONNECTIONS or self.gateway.full:
            message = f"a connection was refused, because {self._open} are open already"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, f"Close each after use. The limit is {MOST_CONNECTIONS}.")
        return carry

    async def _carry(self, reply: socket.socket, carry: _Carry) -> None:
        await streams.readable(reply)
        _, passed, _, _ = socket.recv_fds(reply, 1, 1)
        reply.close()
        if not passed:
            return
        with _adopt(passed[0]) as client:
            try:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                await carry(client)
            except SaysoError as error:
                streams.reset_on_close(client)
                self.tally.setback(error)
            except OSError:  # One side hung up.
                streams.reset_on_close(client)


def _adopt(descriptor: int) -> socket.socket:
    end = socket.socket(fileno=descriptor)
    os.set_inheritable(descriptor, False)
    end.setblocking(False)
    return end

"""The gateway as one revision or one command has it. Each `connect` of the confined code is decided here."""

import asyncio
import contextlib
import errno
import marshal
import socket
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from sayso.gateway import local, names, streams
from sayso.gateway.connection import Carrier
from sayso.gateway.gateway import Gateway
from sayso.gateway.names import Names
from sayso.gateway.refusals import Undeclared, denied, over_udp
from sayso.gateway.routes import Consent, Routes
from sayso.gateway.secrets import Secrets
from sayso.gateway.tally import Tally
from sayso.gateway.turns import Turns
from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code, SaysoError
from sayso_worker.caller import UNREADABLE
from sayso_worker.line import ALWAYS_RELAYED, DIRECT, RELAYED

MOST_CONNECTIONS = 128
DRAIN_SECONDS = 10
_STALL_SECONDS = 1
PROXY = ("127.77.0.1", 3128)
"""Nothing listens there. It is the address by which a program asks the gateway to be its proxy."""
_Carry = Callable[[socket.socket], Awaitable[None]]
_SCHEMES = {80: "http", 443: "https"}
_ONLY_TCP = "Only TCP can be declared."
_NEVER = {
    "udp": ("UDP is not allowed", f"{_ONLY_TCP} A program built with musl reaches names only through HTTPS_PROXY."),
    "unix": ("that use of a Unix socket is not allowed", "Use socketpair, or in the shell a stream socket."),
    "protocol": ("a socket for something other than TCP, such as ping or raw packets, is not allowed", _ONLY_TCP),
    "pair": ("a pair of datagram sockets is not allowed", "Use SOCK_STREAM or SOCK_SEQPACKET."),
    "fast open": ("TCP Fast Open is not allowed", "Connect first, and then send."),
    "listen": ("listening for connections is not allowed", "No permission allows that."),
}


class Gate:
    """With `serves`, the code may listen on loopback, and reach the servers that the session's commands started.

    Code for which it is `bypassed` has the whole network, and only tells it of its servers.
    """

    def __init__(
        self,
        gateway: Gateway,
        entries: Iterable[str],
        tally: Tally,
        secrets: Secrets | None = None,
        *,
        serves: bool = False,
        bypassed: bool = False,
        consent: Consent | None = None,
    ) -> None:
        self.gateway = gateway
        self.routes = routes = Routes(entries, gateway.environ, consent)
        self.tally = tally
        self.serves = serves
        self.bypassed = bypassed
        self._names = Names(routes, tally, turns := Turns())
        self._carrier = Carrier(gateway, routes, secrets or Secrets({}, {}), tally, turns)
        self._open = 0
        # With no search list, a name that is refused is asked for once.
        self.variables = {"RES_OPTIONS": "use-vc", "LOCALDOMAIN": ".", "GRPC_DNS_RESOLVER": "native"}
        """What the code's environment needs. It must also be let read the gateway's folder."""
        if routes.endpoints:
            gateway.make_room()
            self.variables |= gateway.trust_variables(with_own=bool(secrets and secrets.variables))

    @property
    def program_variables(self) -> dict[str, str]:
        """The same for a program. One built with musl cannot look a name up, and so needs a proxy."""
        proxy = {"https_proxy": "http://{}:{}".format(*PROXY), "no_proxy": "localhost,127.0.0.1,::1"}
        proxy |= {name.upper(): value for name, value in proxy.items()}
        if self.bypassed:
            return self.gateway.trust_variables(with_own=False)
        return self.variables | (proxy if self.routes.endpoints else {})

    @contextlib.asynccontextmanager
    async def line(self, *, drain: bool = False) -> AsyncIterator[socket.socket]:
        """The socket on which `sayso_worker.sockets` puts its questions. Its connections end with the context."""
        loop, tasks = asyncio.get_running_loop(), set[asyncio.Task[None]]()
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)

        def read() -> bool:
            try:
                data, passed, _, _ = ours.recvmsg(8192, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
            except BlockingIOError:
                return False
            match marshal.loads(data):
                case ("carry", address, port):
                    if passed:  # Or else the host has run out of descriptors, and the connection is closed.
                        take(socket.socket(fileno=int.from_bytes(passed[0][2], sys.byteorder)), address, port)
                case ("server", _) as news:
                    self._answer(news)
                case question:
                    # Half, since other programs of this gate may have been told the same.
                    ours.send(bytes([self._answer(question), self._room // 2]), socket.MSG_NOSIGNAL)
            return True

        def take(client: socket.socket, address: str, port: int) -> None:
            tasks.add(task := loop.create_task(self._carry(client, address, port, within_limit=self._room > 0)))
            task.add_done_callback(partial(ended, client))
            self._open += 1
            self.gateway.open += 1

        def ended(client: socket.socket, task: asyncio.Task[None]) -> None:
            client.close()
            tasks.discard(task)
            self._open -= 1
            self.gateway.open -= 1

        with ours, theirs:
            ours.setblocking(False)
            loop.add_reader(ours.fileno(), read)
            try:
                yield theirs
                while drain and read():
                    pass
                if drain:
                    await self._drain(tasks)
            finally:
                loop.remove_reader(ours.fileno())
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

    def _answer(self, question: Any) -> int:
        try:
            return self._verdict(question)
        except SaysoError as error:
            self.tally.setback(error)
            return errno.EMFILE if error.code is Code.LIMIT_EXCEEDED else errno.EPERM
        except OSError as error:
            self.tally.setback(denied(f"the gateway could not check a connection: {error.strerror}"))
            return errno.EPERM

    def _verdict(self, question: Any) -> int:
        match question:
            case ("tcp", address, port):
                return self._tcp(address, port)
            case ("server", inode):
                self.gateway.note_server(inode)
                return DIRECT
            case ("unix", path, file):
                listeners = {inode for inode, at in local.unix_listeners().items() if at == file % 2**32}
                if listeners and listeners <= self.gateway.servers:
                    return DIRECT
                if not listeners:
                    return errno.ECONNREFUSED
                raise self._unix_refusal(path)
            case ("unix", path):
                raise self._unix_refusal(path)
            case ("udp", address, port) if port != names.PORT:
                place = Origin("udp", self._names.behind(address)[0], port)
                raise denied(f"UDP to {place.authority} is not allowed", _ONLY_TCP)
            case ("udp", _, _):
                raise over_udp()
            case (kind,) if kind in _NEVER:
                raise denied(*_NEVER[kind])
        raise SaysoError(Code.SANDBOX_UNAVAILABLE, UNREADABLE, "Run `sayso doctor`. ctx.http works without it.")

    def _unix_refusal(self, path: bytes) -> SaysoError:
        name = path[:200].decode(errors="replace")
        if not self.serves:
            return denied(f"the Unix socket {name!r} is not allowed", _ONLY_TCP)
        return denied(f"the Unix socket {name!r} is not one that this session's commands made", "Nothing opens those.")

    def _tcp(self, address: str, port: int) -> int:
        host = (hosts := self._names.behind(address))[0]
        on_loopback = host == "::1" or (host.startswith("127.") and host.replace(".", "").isdigit())
        origins = self.routes.origins(hosts, port)
        if on_loopback and (self.serves or origins) and not self._own_service(address, port, origins):
            listener = local.tcp_listener(host, port)
            if self.serves and listener in self.gateway.servers:
                return DIRECT
            # Code that waits for a server to come up should see what it would see outside.
            if not listener and not (origins and local.tcp_listener("::1", port)):
                return errno.ECONNREFUSED
            verdict = RELAYED
        else:
            verdict = ALWAYS_RELAYED
        self._way(address, port, origins, within_limit=self._room > 0)
        return verdict

    def _own_service(self, address: str, port: int, origins: list[Origin]) -> _Carry | None:
        if (address, port) == PROXY:
            return self._carrier.carry_proxied
        if port == names.PORT and not any(origin.scheme == "tcp" for origin in origins):
            return self._names.serve
        return None

    def _way(self, address: str, port: int, origins: list[Origin], *, within_limit: bool) -> _Carry:
        """What carries a connection to this place. Raises if nothing may."""
        service = self._own_service(address, port, origins)
        if not service and not origins:
            hosts = self._names.behind(address)
            host = "localhost" if "localhost" in hosts else hosts[0]
            raise Undeclared.origin(Origin(_SCHEMES.get(port, "tcp"), host, port))
        if not within_limit:
            message = "a connection was refused, because too many are open already"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, f"Close each after use. The limit is {MOST_CONNECTIONS}.")
        return service or partial(self._carrier.carry, origins=origins)

    @property
    def _room(self) -> int:
        return max(0, min(MOST_CONNECTIONS - self._open, self.gateway.room))

    async def _carry(self, client: socket.socket, address: str, port: int, *, within_limit: bool) -> None:
        try:
            client.setblocking(False)
            origins = self.routes.origins(self._names.behind(address), port)
            await self._way(address, port, origins, within_limit=within_limit)(client)
        except SaysoError as error:
            self.tally.setback(error)
            streams.reset_on_close(client)
        except OSError:  # One side hung up.
            streams.reset_on_close(client)

"""One connection of confined code. Nothing goes onward until it has named the host that it asked for."""

import asyncio
import contextlib
import functools
import re
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

from sayso.gateway import onward, streams, trust
from sayso.gateway.gateway import Gateway
from sayso.gateway.hello import NoName, server_name
from sayso.gateway.refusals import Undeclared, denied
from sayso.gateway.routes import Routes
from sayso.gateway.secrets import Secrets
from sayso.gateway.splice import splice
from sayso.gateway.tally import Tally
from sayso.gateway.turns import Turns
from sayso_approvals.endpoints import Origin
from sayso_worker.pace import Pace

FIRST_WORD_SECONDS = 10
_PROXY_REQUEST = re.compile(rb"CONNECT ([!-~]{1,300}) HTTP/|[A-Z]+ http://([^/\s]{1,300})/")


@dataclass(frozen=True)
class Carrier:
    """Carries the connections of one gate."""

    gateway: Gateway
    routes: Routes
    secrets: Secrets
    tally: Tally
    turns: Turns
    handshakes: Pace = field(default_factory=lambda: Pace(burst=16, per_second=40))

    async def carry(self, client: socket.socket, origins: Sequence[Origin]) -> None:
        """Carry a connection to one of `origins`: all that is declared for the address and port that it asked for."""
        first = origins[0]
        if (plain := _with_scheme(origins, "tcp")) and not any(map(self.secrets.go_to, origins)):
            return await self._pass_through(client, plain[0])
        try:
            async with asyncio.timeout(FIRST_WORD_SECONDS):
                name = await streams.peek(client, server_name, self.turns)
        except TimeoutError:
            message = f"the connection to {first} was silent, as if the server were to speak first"
            raise Undeclared(message, f"tcp://{first.authority}") from None
        if name is None:
            return None
        scheme = "http" if name is NoName.NOT_TLS else "https"
        if not (fitting := _with_scheme(origins, scheme)):
            raise Undeclared.origin(first._replace(scheme=scheme))
        if scheme == "http":
            return await self._exchange(client, fitting)
        # A client that was given an address has no name to send.
        named = [
            each for each in fitting if name == each.host or (name is NoName.NONE_GIVEN and _is_address(each.host))
        ]
        if not named:
            raise _another_name(
                first, "its TLS handshake", _origin(scheme, f"{name}:{first.port}") if isinstance(name, str) else None
            )
        if self.secrets.go_to(named[0]):
            return await self._exchange(client, named[:1])
        return await self._pass_through(client, named[0])

    async def carry_proxied(self, client: socket.socket) -> None:
        """Be an HTTP proxy, for programs whose resolver does not ask the gateway."""
        async with asyncio.timeout(FIRST_WORD_SECONDS):
            head = await streams.read_head(client, lambda head: head.startswith(b"CONNECT "))
        if not (request := _PROXY_REQUEST.match(head)):
            return
        asked = _origin("https" if request[1] else "http", (request[1] or request[2]).decode("latin-1"))
        origins = self.routes.origins([asked.host], asked.port) if asked else []
        send = functools.partial(asyncio.get_running_loop().sock_sendall, client)
        if not origins:
            self.tally.setback(Undeclared.origin(asked) if asked else denied("the proxy was not asked for a host"))
            await send(b"HTTP/1.1 403 Refused by sayso\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
            return
        if request[1]:
            await send(b"HTTP/1.1 200 OK\r\n\r\n")
        await self.carry(client, origins)

    async def _pass_through(self, client: socket.socket, origin: Origin) -> None:
        route = await self.routes.find(origin)
        self.tally.announce(origin)
        with await onward.connect(route) as server:
            await splice(client, server, self.tally.connected(origin))

    async def _exchange(self, client: socket.socket, origins: Sequence[Origin]) -> None:
        from sayso.gateway.exchange import Exchange
        from sayso.gateway.peers import Peer

        first, ours, theirs = origins[0], None, None

        def named(host: str) -> Origin:
            origin = _origin(first.scheme, host) if host else first
            if origin is None or origin not in origins:
                raise _another_name(first, "Host", origin)
            return origin

        if first.scheme == "https":
            await asyncio.sleep(self.handshakes.rest())  # Each costs the host some milliseconds.
            ours = self.gateway.authority.context(first.host)
            theirs = await asyncio.to_thread(trust.client_context, self.gateway.bundle)
        try:
            peer = await Peer.of_client(client, self.turns, ours)
        except OSError:
            message = f"a client did not accept the certificate with which sayso adds secrets for {first}"
            raise denied(message, "Let it trust the file that SSL_CERT_FILE names, and speak HTTP/1.1.") from None
        await Exchange(peer, named, self.routes, self.secrets, self.tally, theirs).run()


def _with_scheme(origins: Sequence[Origin], scheme: str) -> list[Origin]:
    return [origin for origin in origins if origin.scheme == scheme]


def _is_address(host: str) -> bool:
    return ":" in host or host.replace(".", "").isdigit()


def _origin(scheme: str, authority: str) -> Origin | None:
    with contextlib.suppress(ValueError):
        return None if authority.endswith("/") else Origin.parse(f"{scheme}://{authority}")
    return None


def _another_name(asked: Origin, where: str, other: Origin | None) -> Undeclared:
    if other:
        return Undeclared(f"a connection to {asked} named {other} in {where}", other.entry)
    return Undeclared(f"a connection to {asked} named no host in {where}", f"tcp://{asked.authority}")

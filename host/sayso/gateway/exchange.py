"""Carry HTTP request by request: plain HTTP, and HTTPS to a host that gets a secret.

Every request is parsed and written anew, so the server cannot find in it a request that was not checked.
"""

import asyncio
import contextlib
import ssl
import zlib
from collections.abc import AsyncIterator, Callable

import h11
from wsproto.frame_protocol import ParseFailed

from sayso.gateway import bodies, onward, websocket
from sayso.gateway.bodies import Headers, header, without
from sayso.gateway.echoes import Replacer
from sayso.gateway.peers import Peer
from sayso.gateway.refusals import Undeclared, denied, failed
from sayso.gateway.routes import Route, Routes
from sayso.gateway.secrets import Secrets
from sayso.gateway.streams import WATCH_SECONDS, has_left, together
from sayso.gateway.tally import Tally
from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code, SaysoError

# Another protocol would hide its requests from us. The others are between the client and the gateway.
_OWN_HEADERS = (b"upgrade", b"http2-settings", b"expect", b"proxy-authorization", b"proxy-connection")


class Exchange:
    """The requests on one connection. `named` turns a `Host` into its origin, or raises if it is not this one's."""

    def __init__(
        self,
        client: Peer,
        named: Callable[[str], Origin],
        routes: Routes,
        secrets: Secrets,
        tally: Tally,
        tls: ssl.SSLContext | None,
    ) -> None:
        self._client = client
        self._named = named
        self._routes = routes
        self._secrets = secrets
        self._tally = tally
        self._tls = tls
        self._onward: tuple[Peer, Route] | None = None
        self._reused = False

    async def run(self) -> None:
        """Until the client or the server has had enough. The client is told why a request was refused."""
        try:
            try:
                while isinstance(request := await self._request(), h11.Request):
                    await self._carry(request)
                    if not self._client.start_next():
                        break
            except SaysoError as error:
                self._tally.setback(error)
                await self._refuse(error)
            self._client.finish()
        except (h11.ProtocolError, ParseFailed, zlib.error):
            pass  # In the middle of a message. The client sees it cut short.
        finally:
            self._client.end.close()
            self._hang_up()

    async def _request(self) -> object:
        try:
            return await self._client.event()
        except h11.RemoteProtocolError:
            origin = self._named("")
            raise Undeclared(f"what was sent to {origin} is not HTTP/1.1", f"tcp://{origin.authority}") from None

    async def _carry(self, request: h11.Request) -> None:
        """Carry one request and its reply."""
        client, headers = self._client, request.headers.raw_items()
        origin, target = self._destination(request)
        if header(headers, b"transfer-encoding"):
            headers = without(headers, b"content-length")
        upgrade = header(headers, b"upgrade").lower() == b"websocket"
        headers = [*without(headers, *_OWN_HEADERS), *[(b"Upgrade", b"websocket")] * upgrade]
        if not header(headers, b"host"):
            headers = [(b"Host", origin.authority.encode()), *without(headers, b"host")]
        server, route = await self._reach(origin)
        if client.http.they_are_waiting_for_100_continue:
            await client.say(h11.InformationalResponse(status_code=100, headers=[]))
        body = None
        if masker := self._secrets.masker_for(route):
            plain = without(headers, b"accept-encoding", b"sec-websocket-extensions")
            headers = [*plain, (b"Accept-Encoding", b"identity")]
        if self._secrets.go_to(origin):
            target, headers, body = await self._with_secrets(origin, target, headers, client.body())
        if proxy := route.forwarder:
            target = f"{origin}{target}"
            headers += [(name.encode(), value.encode()) for name, value in proxy.headers.items()]
        await server.say(h11.Request(method=request.method, target=target, headers=headers))
        reply = self._reply(server, origin, has_body=request.method != b"HEAD", masker=masker)
        await together(self._upload(server, body), reply, until=asyncio.FIRST_COMPLETED)
        if client.http.our_state is h11.SWITCHED_PROTOCOL:
            await websocket.carry(client, server, masker)
        if not server.start_next():
            self._hang_up()

    def _destination(self, request: h11.Request) -> tuple[Origin, str]:
        origin = self._named(header(request.headers.raw_items(), b"host").decode("latin-1"))
        if request.method.upper() in (b"CONNECT", b"TRACE"):
            raise denied(f"{request.method.decode()} cannot be sent to {origin}", "No permission allows that.")
        target = request.target.decode()
        if target.startswith("/") or target == "*":
            return origin, target
        scheme, _, rest = target.partition("://")  # A whole URL, as for a proxy.
        authority, _, path = rest.partition("/")
        if scheme.lower() != origin.scheme or self._named(authority) != origin:
            raise denied(f"a request to {origin} was for another address")
        return origin, f"/{path}"

    async def _with_secrets(
        self, origin: Origin, target: str, headers: Headers, body: AsyncIterator[bytes]
    ) -> tuple[str, Headers, AsyncIterator[bytes]]:
        secrets, sending = self._secrets, self._tally.announce
        headers = [
            (name, secrets.in_header(value.decode("latin-1"), origin, sending).encode("latin-1"))
            for name, value in headers
        ]
        if header(headers, b"content-length") or header(headers, b"transfer-encoding"):
            content_type = header(headers, b"content-type").decode("latin-1")
            if replacer := secrets.for_body(content_type, origin, sending):
                headers, body = await bodies.measured(headers, bodies.replaced(body, replacer))
        watched = (secrets.watch_body(piece, origin) async for piece in body)
        return secrets.in_target(target, origin, sending), headers, watched

    async def _reach(self, origin: Origin) -> tuple[Peer, Route]:
        if self._onward and self._onward[1].origin == origin and self._onward[0].idle:
            self._reused = True
            return self._onward
        self._reused = False
        self._hang_up()
        route = await self._routes.find(origin)
        self._tally.announce(origin)
        try:
            server = await Peer.of_server(await onward.connect(route), self._client.turns, self._tls, origin.host)
        except OSError as error:
            hint = "If its certificate comes from a private authority, name that in SSL_CERT_FILE."
            reason = getattr(error, "verify_message", None) or getattr(error, "reason", None) or "it hung up"
            raise failed(f"there is no secure connection to {origin}: {reason}", hint) from None
        server.traffic = self._tally.connected(origin)
        self._onward = server, route
        return self._onward

    async def _upload(self, server: Peer, body: AsyncIterator[bytes] | None) -> None:
        """Send the body. Then return only if the client goes away, so that an endless reply does not outlast it."""
        with contextlib.suppress(ConnectionError, ssl.SSLEOFError):  # A server may reply early, and hang up.
            await _send_body(self._client, server, body)
            if not self._client.http.trailing_data[0]:  # Requests that are sent ahead must not pile up here.
                self._client.http.receive_data(await self._client.receive())
        while not has_left(self._client.end):
            await asyncio.sleep(WATCH_SECONDS)

    async def _reply(self, server: Peer, origin: Origin, *, has_body: bool, masker: Replacer | None) -> None:
        mask: Callable[[bytes], bytes] = masker or bytes
        while True:
            try:
                reply = await server.event()
            except (h11.RemoteProtocolError, OSError):
                if self._reused:  # The server had closed it as idle. Clients know to try again when they see that.
                    raise ConnectionResetError from None
                raise failed(f"{origin} sent no HTTP reply", "Check the scheme and the port, or try again.") from None
            headers = [(mask(name), mask(value)) for name, value in reply.headers.raw_items()]
            status = {"status_code": reply.status_code, "reason": mask(reply.reason)}
            if isinstance(reply, h11.Response):
                break
            await self._client.say(h11.InformationalResponse(headers=headers, **status))
            if reply.status_code == 101:
                return
        body = None
        if masker and has_body and reply.status_code not in (204, 304):
            body = bodies.decoded(server.body(), header(headers, b"content-encoding"))
            plain = without(headers, b"content-encoding")
            headers, body = await bodies.measured(plain, bodies.replaced(body, masker))
        await self._client.say(h11.Response(headers=headers, **status))
        await _send_body(server, self._client, body)

    async def _refuse(self, error: SaysoError) -> None:
        text = f"sayso: {error.message}\n".encode()
        headers = [("Content-Type", "text/plain"), ("Content-Length", str(len(text))), ("Connection", "close")]
        status, reason = (403, "Refused") if error.code is Code.PERMISSION_DENIED else (502, "Not carried")
        await self._client.say(h11.Response(status_code=status, reason=f"{reason} by sayso", headers=headers))
        await self._client.say(h11.Data(text))

    def _hang_up(self) -> None:
        if self._onward:
            self._onward[0].end.close()
            self._onward = None


async def _send_body(source: Peer, sink: Peer, rewritten: AsyncIterator[bytes] | None) -> None:
    if not rewritten:
        return await source.pass_body(sink)
    async for piece in rewritten:
        if piece:
            await sink.say(h11.Data(piece))
    return await sink.say(h11.EndOfMessage())

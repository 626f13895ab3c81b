"""`ctx.http`: HTTP on a worker's behalf, to declared origins only, with secrets that the worker never holds."""

import asyncio
import base64
import gzip
import io
import re
import ssl
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from sayso.gateway import trust
from sayso.gateway.onward import CONNECT_SECONDS
from sayso.gateway.refusals import failed
from sayso.gateway.routes import Route, Routes
from sayso.gateway.secrets import Secrets, Sending
from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 15 * 1024 * 1024
"""For the body and headers together, which leaves room in a 16 MiB frame."""
MAX_REDIRECTS = 10

_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_WITHHELD = "A secret never follows a redirect, so {} got none. Request that address directly."
_REDIRECTS = (301, 302, 303, 307, 308)
# These describe the connection and the framing, which are the host's own.
_HOP_HEADERS = {"accept-encoding", "connection", "content-length", "expect", "te", "transfer-encoding", "upgrade"}


@dataclass(frozen=True)
class _Hop:
    """One request, with placeholders still in its headers."""

    method: str
    url: "httpx2.URL"
    headers: dict[str, str]
    body: bytes | None

    @property
    def origin(self) -> Origin:
        return Origin.of(self.url.scheme, self.url.raw_host.decode(), self.url.port)

    @property
    def place(self) -> str:
        """The address without its query, which may hold anything."""
        return f"{self.origin}{self.url.raw_path.partition(b'?')[0].decode()}"

    def redirected(self, status: int, location: str, secrets: Secrets) -> "_Hop":
        """The request that follows. It carries no secret, and to another origin no credentials at all."""
        as_get = (status == 303 and self.method != "HEAD") or (status in (301, 302) and self.method == "POST")
        hop = _Hop("GET" if as_get else self.method, _parse(location, self.url), {}, None if as_get else self.body)
        dropped = {"authorization", "cookie"} if hop.origin != self.origin else set()
        dropped |= {"content-type", "content-encoding"} if as_get else set()
        hop.headers.update({k: v for k, v in self.headers.items() if k not in dropped and not secrets.holds_any(v)})
        return hop


class Requests:
    """The requests of one revision. No netrc or cookie jar takes part."""

    def __init__(
        self, routes: Routes, secrets: Secrets, sending: Sending, seconds: float, environ: Mapping[str, str]
    ) -> None:
        self.withheld = ""
        """Why the latest request may have been refused, if a redirect cost it its secret."""
        self._routes = routes
        self._secrets = secrets
        self._sending = sending
        self._seconds = seconds
        self._environ = environ

    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, sent: Callable[[str, str], None]
    ) -> JsonObject:
        """The reply's `status`, `headers` and `content`. `sent(method, url)` is told of each hop before it goes out."""
        hop = first = _first_hop(method, url, headers, body)
        try:
            async with asyncio.timeout(seconds := self._seconds):
                for _ in range(MAX_REDIRECTS + 1):
                    reply = await self._exchange(hop, sent, first=hop is first)
                    if reply["status"] not in _REDIRECTS or "location" not in reply["headers"]:
                        lost = hop is not first and any(map(self._secrets.holds_any, first.headers.values()))
                        self.withheld = _WITHHELD.format(hop.place) if lost and reply["status"] >= 400 else ""
                        return reply
                    # The location is already masked, so a server cannot pass the secret on in it.
                    hop = hop.redirected(reply["status"], reply["headers"]["location"], self._secrets)
        except TimeoutError:
            message = f"the request to {hop.origin} took over the limit of {seconds:g} s"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, "Raise timeout_seconds, or ask for less.") from None
        message = f"{hop.origin} went over the limit of {MAX_REDIRECTS} redirects"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Request the final address.")

    async def _exchange(self, hop: _Hop, sent: Callable[[str, str], None], *, first: bool) -> JsonObject:
        import httpx2

        route = await self._routes.find(origin := hop.origin)
        filled = self._filled(hop) if first else hop
        sent(hop.method, hop.place)
        proxy = httpx2.Proxy(str(route.proxy.origin), auth=route.proxy.credentials) if route.proxy else None
        try:
            # A new pool for each hop: one keyed by address would reuse a connection that was verified for another name.
            async with httpx2.AsyncHTTPTransport(verify=await self._tls(origin), proxy=proxy) as transport:
                response = await _send(transport, filled, [origin.host] if proxy else route.addresses)
                return self._reply(response, await _content(response, origin), route)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, EOFError, zlib.error) as error:
            cause = self._masked((str(error) or type(error).__name__).encode(), route).decode()[:300]
            way = f" through the proxy {route.proxy.origin}" if route.proxy else ""
            raise failed(f"the request to {origin}{way} failed: {cause}", "Check the address, or try again.") from None

    def _filled(self, hop: _Hop) -> _Hop:
        secrets, origin, sending = self._secrets, hop.origin, self._sending
        headers = {name: secrets.in_header(value, origin, sending) for name, value in hop.headers.items()}
        target = secrets.in_target(hop.url.raw_path.decode(), origin, sending)
        body = hop.body
        if body and (replacer := secrets.for_body(headers.get("content-type", ""), origin, sending)):
            body = replacer(body, partial(_check_size, origin=origin))
        secrets.watch_body(body or b"", origin)
        return _Hop(hop.method, hop.url.copy_with(raw_path=target.encode()), headers, body)

    async def _tls(self, origin: Origin) -> ssl.SSLContext:
        if origin.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return await asyncio.to_thread(lambda: trust.client_context(trust.bundle(self._environ)))

    def _reply(self, response: "httpx2.Response", content: bytes, route: Route) -> JsonObject:
        headers: dict[str, str] = {}
        for pair in response.headers.raw:
            name, value = (self._masked(part, route).decode(errors="replace") for part in pair)
            name = name.lower()
            joint = "\n" if name == "set-cookie" else ", "  # A cookie's date has a comma in it.
            headers[name] = f"{headers[name]}{joint}{value}" if name in headers else value
        if content:
            content = self._masked(content, route)
            headers.pop("content-encoding", None)
            if "content-length" in headers:
                headers["content-length"] = str(len(content))
        size = len(content) + sum(len((name + value).encode()) for name, value in headers.items())
        _check_size(size, route.origin)
        return {"status": response.status_code, "headers": headers, "content": content}

    def _masked(self, data: bytes, route: Route) -> bytes:
        masker = self._secrets.masker_for(route)
        return masker(data, partial(_check_size, origin=route.origin)) if masker else data


def _first_hop(method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> _Hop:
    if not _TOKEN.fullmatch(method) or len(method) > 32 or method.upper() in ("CONNECT", "TRACE"):
        raise failed(f"{method[:40]!r} is not a method that can be sent", "Use GET, POST, PUT, PATCH or DELETE.")
    hop = _Hop(method.upper(), _parse(url), {"user-agent": "sayso", "accept": "*/*"}, body)
    if hop.url.userinfo:
        credentials = f"{hop.url.username}:{hop.url.password}".encode()
        hop.headers["authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name) or not value.replace("\t", " ").isprintable():
            raise failed(f"the header {name[:80]!r} is not valid", "Remove line breaks and control characters.")
        if name.lower() == "host":
            raise SaysoError(Code.PERMISSION_DENIED, "the Host header comes from the URL", "Remove it from headers.")
        if name.lower() not in _HOP_HEADERS:
            hop.headers[name.lower()] = value.strip()
    return hop


def _parse(text: str, base: "httpx2.URL | None" = None) -> "httpx2.URL":
    import httpx2

    try:
        url = base.join(text) if base else httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host:
            Origin.parse(str(Origin.of(url.scheme, url.raw_host.decode(), url.port)))
            return url
    except (httpx2.InvalidURL, ValueError):
        pass
    what = "the server redirected to something that is" if base else "that is"
    raise failed(f"{what} not an HTTP address", "An address looks like https://api.example.com/path.")


async def _send(transport: "httpx2.AsyncHTTPTransport", hop: _Hop, addresses: Sequence[str]) -> "httpx2.Response":
    """Send to the first address that takes a connection, under the name in the URL."""
    import httpx2

    own = {"host": hop.url.netloc.decode(), "accept-encoding": "gzip"}
    request = httpx2.Request(
        hop.method,
        hop.url.copy_with(host=addresses[0]),
        headers=[(name.encode(), value.encode()) for name, value in (own | hop.headers).items()],
        content=hop.body,
        extensions={"sni_hostname": hop.origin.host, "timeout": {"connect": CONNECT_SECONDS}},
    )
    try:
        return await transport.handle_async_request(request)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(addresses) == 1:
            raise
        return await _send(transport, hop, addresses[1:])


async def _content(response: "httpx2.Response", origin: Origin) -> bytes:
    raw = bytearray()
    async for chunk in response.aiter_raw():
        raw += chunk
        _check_size(len(raw), origin)
    encoding = response.headers.get("content-encoding", "").lower()
    if not raw or encoding in ("", "identity"):
        return bytes(raw)
    if encoding not in ("gzip", "x-gzip"):  # A secret could not be masked in it.
        raise failed(f"{origin} replied in an encoding that was not asked for", "Only gzip and plain replies are read.")
    # httpx2 would inflate each chunk without a bound.
    content = await asyncio.to_thread(gzip.GzipFile(fileobj=io.BytesIO(raw)).read, MAX_REPLY_BYTES + 1)
    _check_size(len(content), origin)
    return content


def _check_size(size: int, origin: Origin) -> None:
    if size > MAX_REPLY_BYTES:
        message = f"the reply from {origin} is over the limit of {MAX_REPLY_BYTES // 2**20} MiB"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Ask for less, such as one page or a range.")

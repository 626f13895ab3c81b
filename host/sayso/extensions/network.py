"""HTTP on a worker's behalf: to declared origins only, with secrets that the worker never holds."""

import asyncio
import base64
import functools
import gzip
import io
import ipaddress
import json
import re
import socket
import ssl
import zlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sayso.extensions.secrets import PLACEHOLDER, Secrets
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import Origin
from sayso_approvals.record import JsonObject

if TYPE_CHECKING:
    import httpx2

MAX_REPLY_BYTES = 15 * 1024 * 1024
"""For the body and headers together, which leaves room in a 16 MiB frame."""
MAX_REDIRECTS = 10

Resolver = Callable[[str, int], Awaitable[Sequence[str]]]
"""Gives the IP addresses of a host and port."""

_CONNECT_SECONDS = 10
_TOKEN = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
_WITHHELD = "A secret never follows a redirect, so {} got none. Request that address directly."
_REDIRECTS = (301, 302, 303, 307, 308)
# These describe the connection and the framing, which are the host's own.
_HOP_HEADERS = {"accept-encoding", "connection", "content-length", "expect", "te", "transfer-encoding", "upgrade"}
_NAT64, _UNICAST = ipaddress.IPv6Network("64:ff9b::/96"), ipaddress.IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")  # Older Pythons count most of it as global.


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

    def redirected(self, status: int, location: str) -> "_Hop":
        """The request that follows. It carries no secret, and to another origin no credentials at all."""
        as_get = (status == 303 and self.method != "HEAD") or (status in (301, 302) and self.method == "POST")
        hop = _Hop("GET" if as_get else self.method, _parse(location, self.url), {}, None if as_get else self.body)
        dropped = {"authorization", "cookie"} if hop.origin != self.origin else set()
        dropped |= {"content-type", "content-encoding"} if as_get else set()
        hop.headers.update({k: v for k, v in self.headers.items() if k not in dropped and not PLACEHOLDER.search(v)})
        return hop


class Network:
    """The requests of one revision. No proxy, netrc or cookie jar takes part."""

    def __init__(
        self,
        hosts: Sequence[str],
        secrets: Secrets,
        seconds: float,
        environ: Mapping[str, str],
        resolver: Resolver | None = None,
    ) -> None:
        self.withheld = ""
        """Why the latest request may have been refused, if a redirect cost it its secret."""
        self._hosts = hosts
        self._seconds = seconds
        self._resolver = resolver or _look_up
        self._declared = {Origin.parse(host) for host in hosts}
        self._spelled_out = {Origin.parse(host) for host in hosts if "://" in host}
        self._secrets = secrets
        self._authorities = environ.get("SSL_CERT_FILE") or None, environ.get("SSL_CERT_DIR") or None

    async def request(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, sent: Callable[[str, str], None]
    ) -> JsonObject:
        """The reply's `status`, `headers` and `content`. `sent(method, url)` is told of each hop before it goes out."""
        hop = first = _first_hop(method, url, headers, body)
        try:
            async with asyncio.timeout(seconds := self._seconds):
                for _ in range(MAX_REDIRECTS + 1):
                    reply = await self._exchange(hop, sent)
                    if reply["status"] not in _REDIRECTS or "location" not in reply["headers"]:
                        lost = hop is not first and any(map(PLACEHOLDER.search, first.headers.values()))
                        self.withheld = _WITHHELD.format(hop.place) if lost and reply["status"] >= 400 else ""
                        return reply
                    # The location is already masked, so a server cannot pass the secret on in it.
                    hop = hop.redirected(reply["status"], reply["headers"]["location"])
        except TimeoutError:
            message = f"the request to {hop.origin} took over the limit of {seconds:g} s"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, "Raise timeout_seconds, or ask for less.") from None
        message = f"{hop.origin} went over the limit of {MAX_REDIRECTS} redirects"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Request the final address.")

    async def _exchange(self, hop: _Hop, sent: Callable[[str, str], None]) -> JsonObject:
        import httpx2

        origin = hop.origin
        if origin not in self._declared:
            entry = str(origin).removeprefix("https://") if origin.port == 443 else str(origin)
            raise _denied(f"{origin} is not declared", [*self._hosts, entry])
        headers = {name: self._secrets.filled(value, origin).encode() for name, value in hop.headers.items()}
        addresses = await self._addresses(origin)
        sent(hop.method, hop.place)
        try:
            # A new pool for each hop: one keyed by address would reuse a connection that was verified for another name.
            async with httpx2.AsyncHTTPTransport(verify=await self._tls(origin)) as transport:
                response = await _send(transport, hop, headers, addresses)
                return self._reply(response, await _content(response, origin), origin)
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, EOFError, zlib.error) as error:
            cause = self._masked((str(error) or type(error).__name__).encode(), origin).decode()[:300]
            raise _failed(f"the request to {origin} failed: {cause}", "Check the address, or try again.") from None

    async def _tls(self, origin: Origin) -> ssl.SSLContext:
        if origin.scheme == "http":
            return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        return await asyncio.to_thread(_trusting, *self._authorities)

    async def _addresses(self, origin: Origin) -> Sequence[str]:
        """The addresses to connect to. The name is looked up once, so what is checked here is what is used."""
        try:
            addresses = await self._resolver(origin.host, origin.port)
        except (OSError, UnicodeError):
            addresses = ()
        if not addresses:
            raise _failed(f"{origin.host} has no address", "Check its spelling, and this machine's connection.")
        if origin not in self._spelled_out and (private := [each for each in addresses if not is_public(each)]):
            others = [host for host in self._hosts if Origin.parse(host) != origin]
            message = f"{origin.host} leads to the private address {private[0]}, which needs its origin spelled out"
            raise _denied(message, [*others, str(origin)])
        return addresses

    def _reply(self, response: "httpx2.Response", content: bytes, origin: Origin) -> JsonObject:
        headers: dict[str, str] = {}
        for pair in response.headers.raw:
            name, value = (self._masked(part, origin).decode(errors="replace") for part in pair)
            name = name.lower()
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
        if content:
            content = self._masked(content, origin)
            headers.pop("content-encoding", None)
            if "content-length" in headers:
                headers["content-length"] = str(len(content))
        _check_size(len(content) + sum(len((name + value).encode()) for name, value in headers.items()), origin)
        return {"status": response.status_code, "headers": headers, "content": content}

    def _masked(self, data: bytes, origin: Origin) -> bytes:
        return self._secrets.masked(data, lambda size: _check_size(size, origin))


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet, also when IPv6 merely wraps an IPv4 address."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast and ip not in _PROTOCOL_ASSIGNMENTS
    wrapped = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
    return is_public(str(wrapped)) if wrapped else ip.is_global and ip in _UNICAST


def _first_hop(method: str, url: str, headers: Mapping[str, str], body: bytes | None) -> _Hop:
    if not _TOKEN.fullmatch(method) or len(method) > 32 or method.upper() in ("CONNECT", "TRACE"):
        raise _failed(f"{method[:40]!r} is not a method that can be sent", "Use GET, POST, PUT, PATCH or DELETE.")
    hop = _Hop(method.upper(), _parse(url), {"user-agent": "sayso", "accept": "*/*"}, body)
    if hop.url.userinfo:
        credentials = f"{hop.url.username}:{hop.url.password}".encode()
        hop.headers["authorization"] = f"Basic {base64.b64encode(credentials).decode()}"
    for name, value in headers.items():
        if not _TOKEN.fullmatch(name) or not value.replace("\t", " ").isprintable():
            raise _failed(f"the header {name[:80]!r} is not valid", "Remove line breaks and control characters.")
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
    raise _failed(f"{what} not an HTTP address", "An address looks like https://api.example.com/path.")


async def _look_up(host: str, port: int) -> Sequence[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


@functools.cache
def _trusting(file: str | None, folder: str | None) -> ssl.SSLContext:
    import httpx2

    if file or folder:
        return ssl.create_default_context(cafile=file, capath=folder)
    return httpx2.create_ssl_context(trust_env=False)


async def _send(
    transport: "httpx2.AsyncHTTPTransport", hop: _Hop, headers: dict[str, bytes], addresses: Sequence[str]
) -> "httpx2.Response":
    """Send to the first address that takes a connection, under the name in the URL."""
    import httpx2

    own = {"host": hop.url.netloc, "accept-encoding": b"gzip"}
    request = httpx2.Request(
        hop.method,
        hop.url.copy_with(host=addresses[0]),
        headers=[(name.encode(), value) for name, value in (own | headers).items()],
        content=hop.body,
        extensions={"sni_hostname": hop.origin.host, "timeout": {"connect": _CONNECT_SECONDS}},
    )
    try:
        return await transport.handle_async_request(request)
    except (httpx2.ConnectError, httpx2.ConnectTimeout):
        if len(addresses) == 1:
            raise
        return await _send(transport, hop, headers, addresses[1:])


async def _content(response: "httpx2.Response", origin: Origin) -> bytes:
    raw = bytearray()
    async for chunk in response.aiter_raw():
        raw += chunk
        _check_size(len(raw), origin)
    encoding = response.headers.get("content-encoding", "").lower()
    if not raw or encoding in ("", "identity"):
        return bytes(raw)
    if encoding not in ("gzip", "x-gzip"):  # A secret could not be masked in it.
        raise _failed(
            f"{origin} replied in an encoding that was not asked for", "Only gzip and plain replies are read."
        )
    # httpx2 would inflate each chunk without a bound.
    content = await asyncio.to_thread(gzip.GzipFile(fileobj=io.BytesIO(raw)).read, MAX_REPLY_BYTES + 1)
    _check_size(len(content), origin)
    return content


def _check_size(size: int, origin: Origin) -> None:
    if size > MAX_REPLY_BYTES:
        message = f"the reply from {origin} is over the limit of {MAX_REPLY_BYTES // 2**20} MiB"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Ask for less, such as one page or a range.")


def _denied(message: str, hosts: Sequence[str]) -> SaysoError:
    return SaysoError(Code.PERMISSION_DENIED, message, f"Write under [tool.sayso]: network = {json.dumps(hosts)}")


def _failed(message: str, hint: str) -> SaysoError:
    return SaysoError(Code.HANDLER_FAILED, message, hint)

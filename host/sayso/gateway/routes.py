"""What is declared, where it leads, and by which way. Sockets and `ctx.http` both ask here."""

import asyncio
import base64
import contextlib
import ipaddress
import socket
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from sayso.gateway import local
from sayso.gateway.refusals import Undeclared, denied, failed
from sayso_approvals.endpoints import LOOPBACK_NAMES, Endpoint, Origin

KEPT_SECONDS = 1
"""How long a name's addresses are used again. Each use is checked, and a burst of connections costs one lookup."""
_MOST_KEPT = 256
_NAT64, _UNICAST = ipaddress.IPv6Network("64:ff9b::/96"), ipaddress.IPv6Network("2000::/3")
_PROTOCOL_ASSIGNMENTS = ipaddress.IPv4Network("192.0.0.0/24")  # Older Pythons count most of it as global.
_PROXIES = {"http": ("http", 80)} | dict.fromkeys(("socks5", "socks5h", "socks"), ("socks5", 1080))

Consent = Callable[[Origin], Awaitable[None]]
"""Raises SaysoError to keep code from an origin that it has declared."""


@dataclass(frozen=True)
class Proxy:
    """The person's proxy."""

    origin: Origin
    """Its scheme is http or socks5."""
    credentials: tuple[str, str] | None = field(repr=False)

    @property
    def headers(self) -> dict[str, str]:
        """How an HTTP proxy takes the credentials."""
        encoded = base64.b64encode(":".join(self.credentials or ()).encode()).decode()
        return {"Proxy-Authorization": f"Basic {encoded}"} if self.credentials else {}


@dataclass(frozen=True)
class Route:
    """A way that has been checked: to one of `addresses`, which are the proxy's if there is one."""

    origin: Origin
    addresses: Sequence[str]
    proxy: Proxy | None = None

    @property
    def forwarder(self) -> Proxy | None:
        """The proxy, if it is sent whole requests and not asked for a tunnel."""
        return self.proxy if self.proxy and self.proxy.origin.scheme == self.origin.scheme == "http" else None


class Routes:
    """The endpoints of one revision or one command. `environ` is the person's."""

    def __init__(self, entries: Iterable[str], environ: Mapping[str, str], consent: Consent | None = None) -> None:
        self.endpoints = [Endpoint.parse(entry) for entry in entries]
        self._environ = environ
        self._consent = consent
        # Its own, so that slow names hold up nobody else. A thread starts with the first lookup, and ends with this.
        self._lookups = ThreadPoolExecutor(4, "sayso-lookup")
        self._kept: dict[str, tuple[float, Sequence[str]]] = {}

    def knows(self, host: str) -> bool:
        """Whether any port of `host` is declared."""
        return any(endpoint.names(host) for endpoint in self.endpoints)

    def declares(self, origin: Origin) -> bool:
        """Whether `origin` is declared, wherever it may lead."""
        return any(endpoint.covers(origin) for endpoint in self.endpoints)

    def origins(self, hosts: Iterable[str], port: int) -> list[Origin]:
        """What is declared for this port of any of `hosts`."""
        origins = (Origin(scheme, host, port) for host in hosts for scheme in ("https", "http", "tcp"))
        return list(filter(self.declares, origins))

    async def find(self, origin: Origin) -> Route:
        """The way to a declared origin. Its name is looked up once, so what is checked here is what is used."""
        if not self.declares(origin):
            raise Undeclared.origin(origin)
        if self._consent:
            await self._consent(origin)
        proxy = self._proxy(origin)
        addresses = await self._addresses(origin.host)
        if not any(endpoint.private and endpoint.covers(origin) for endpoint in self.endpoints):
            for address in addresses:
                if not is_public(address):
                    leads = "is" if address == origin.host else "leads to"
                    message = f"{origin.host} {leads} the private address {address}, which needs its origin spelled out"
                    raise Undeclared(message, str(origin))
        if any(local.is_own(address, origin.port) for address in addresses):
            raise denied(f"{origin} is sayso's own viewer", "No permission allows that.")
        if proxy:  # Behind one, this machine may well have no addresses for the internet.
            addresses = await self._addresses(proxy.origin.host)
        if not addresses:
            name = f"the proxy {proxy.origin.host}" if proxy else origin.host
            raise failed(f"{name} has no address", "Check its spelling, and this machine's connection.")
        return Route(origin, addresses, proxy)

    async def _addresses(self, host: str) -> Sequence[str]:
        if host in self._kept and time.monotonic() - self._kept[host][0] < KEPT_SECONDS:
            return self._kept[host][1]
        try:
            addresses: Sequence[str] = [str(ipaddress.ip_address(host))]
        except ValueError:
            try:
                addresses = await asyncio.get_running_loop().run_in_executor(self._lookups, look_up, host)
            except (OSError, UnicodeError):
                return ()
        if len(self._kept) >= _MOST_KEPT:
            self._kept.clear()
        self._kept[host] = time.monotonic(), addresses
        return addresses

    def _proxy(self, origin: Origin) -> Proxy | None:
        name = f"{origin.scheme}_proxy" if self._variable(f"{origin.scheme}_proxy") else "all_proxy"
        if origin.scheme == "tcp" or origin.host in LOOPBACK_NAMES or not (address := self._variable(name)):
            return None
        if is_exempt(origin, self._variable("no_proxy")):
            return None
        try:
            url = urlsplit(address if "://" in address else f"http://{address}")
            if url.scheme not in _PROXIES or not url.hostname:
                raise ValueError
            scheme, port = _PROXIES[url.scheme]
            place = Origin.of(scheme, url.hostname, url.port or port)
        except ValueError:  # It is not quoted, because it may hold a password.
            hint = f"Set it to http://HOST:PORT or socks5://HOST:PORT, or add {origin.host} to NO_PROXY."
            raise failed(f"{name.upper()} does not name a proxy that sayso can use", hint) from None
        return Proxy(place, (unquote(url.username), unquote(url.password or "")) if url.username else None)

    def _variable(self, name: str) -> str:
        return self._environ.get(name, self._environ.get(name.upper(), "")).strip()


def look_up(host: str) -> Sequence[str]:
    """The addresses that the system's resolver has for `host`."""
    return list(dict.fromkeys(str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)))


def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet, also when IPv6 merely wraps an IPv4 address."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv4Address):
        return ip.is_global and not ip.is_multicast and ip not in _PROTOCOL_ASSIGNMENTS
    wrapped = ipaddress.IPv4Address(ip.packed[-4:]) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
    return is_public(str(wrapped)) if wrapped else ip.is_global and ip in _UNICAST


def is_exempt(origin: Origin, no_proxy: str) -> bool:
    """Whether NO_PROXY has `*`, the host with or without its port, a domain above it, or a network that holds it."""
    for entry in no_proxy.lower().replace(",", " ").split():
        domain = "." + entry.removeprefix("*").lstrip(".")
        if entry == "*" or any(f".{name}".endswith(domain) for name in (origin.host, origin.authority)):
            return True
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(origin.host) in ipaddress.ip_network(entry, strict=False):
                return True
    return False

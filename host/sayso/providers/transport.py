"""Carry a model's requests: straight to this machine, and elsewhere through the proxy that the environment names."""

import ipaddress
from contextlib import suppress
from urllib.request import getproxies

import httpx2

from sayso.gateway.routes import is_exempt
from sayso.gateway.trust import with_usual_checks
from sayso.providers.model import ModelError
from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import Code


class Transport(httpx2.AsyncBaseTransport):
    """Looks at a proxy's setting only when a request needs it, so one that is unusable harms no other request."""

    def __init__(self) -> None:
        self.proxy: str | None = None
        """The proxy of the latest request, without its password, and with the variable that names it."""
        self._proxies = getproxies()
        self._trust = with_usual_checks(httpx2.create_ssl_context())
        self._pools: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        scheme = self._scheme_of_proxy(request.url)
        proxy = self._proxy(scheme, request.url.host) if scheme else None
        self.proxy = f"{proxy.url} ({scheme.upper()}_PROXY)" if scheme and proxy else None
        if scheme not in self._pools:
            self._pools[scheme] = httpx2.AsyncHTTPTransport(verify=self._trust, proxy=proxy)
        return await self._pools[scheme].handle_async_request(request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()

    def _scheme_of_proxy(self, url: httpx2.URL) -> str | None:
        origin = Origin(url.scheme, url.host, url.port or (443 if url.scheme == "https" else 80))
        if _is_this_machine(url.host) or is_exempt(origin, self._proxies.get("no", "")):
            return None
        return next((scheme for scheme in (url.scheme, "all") if self._proxies.get(scheme)), None)

    def _proxy(self, scheme: str, host: str) -> httpx2.Proxy:
        address = self._proxies[scheme].strip().replace("socks://", "socks5://")  # As GNOME writes it.
        with suppress(ValueError, httpx2.InvalidURL):  # The error would quote the address, which may hold a password.
            return httpx2.Proxy(address if "://" in address else f"http://{address}")
        hint = f"Set it to http://HOST:PORT or socks5://HOST:PORT, or add {host} to NO_PROXY."
        raise ModelError(Code.MODEL_NOT_CONFIGURED, f"{scheme.upper()}_PROXY names no proxy that sayso can use", hint)


def _is_this_machine(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return f".{host}".removesuffix(".").endswith(".localhost")
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # Servers print 0.0.0.0 as their address.

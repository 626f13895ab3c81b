"""Open the gateway's own connection along a route that has been checked."""

import asyncio
import contextlib
import os
import socket

from sayso.gateway.refusals import failed
from sayso.gateway.routes import Route
from sayso.gateway.streams import read_head

CONNECT_SECONDS = 10


async def connect(route: Route) -> socket.socket:
    """A socket to the origin. For plain HTTP through a proxy it is one to the proxy, which wants whole URLs."""
    place = route.proxy.origin if route.proxy else route.origin
    reason = ""
    for address in route.addresses:
        try:
            with contextlib.ExitStack() as on_failure:
                server = on_failure.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
                server.setblocking(False)
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                async with asyncio.timeout(CONNECT_SECONDS):
                    await asyncio.get_running_loop().sock_connect(server, (address, place.port))
                    if route.origin.scheme != "http":
                        await _tunnel(server, route)
                on_failure.pop_all()
                return server
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else f"no answer in {CONNECT_SECONDS} s"
    name = f"the proxy {place}" if route.proxy else place
    raise failed(f"{name} could not be reached: {reason}", "Check the address, or try again.")


async def _tunnel(server: socket.socket, route: Route) -> None:
    if not (proxy := route.proxy):
        return
    headers = {"Host": route.origin.authority, **proxy.headers}
    lines = [f"CONNECT {route.origin.authority} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    await asyncio.get_running_loop().sock_sendall(server, "\r\n".join([*lines, "", ""]).encode())
    status = (await read_head(server))[9:12]
    if status != b"200":
        answer = f"status {status.decode()}" if status.isdigit() else "no HTTP reply"
        hint = "Check HTTPS_PROXY, or add the host to NO_PROXY."
        raise failed(f"the proxy {proxy.origin} refused {route.origin} with {answer}", hint)

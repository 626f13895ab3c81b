"""Open the gateway's own connection along a route that has been checked."""

import asyncio
import contextlib
import errno
import os
import socket

from sayso.gateway.refusals import failed
from sayso.gateway.routes import Proxy, Route
from sayso.gateway.streams import MOST_PEEKED, peek, read_head, writable
from sayso_approvals.endpoints import Origin

CONNECT_SECONDS = 10


async def connect(route: Route) -> socket.socket:
    """A socket to the origin. If the route has a `forwarder`, it is one to that."""
    place = route.proxy.origin if route.proxy else route.origin
    reason = ""
    for address in route.addresses:
        try:
            with contextlib.ExitStack() as on_failure:
                server = on_failure.enter_context(socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET))
                server.setblocking(False)
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                if not _connects(server, (address, place.port)) or route.proxy:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        await writable(server)
                        _connects(server, (address, place.port))
                        await _tunnel(server, route)
                on_failure.pop_all()
                return server
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else f"no answer in {CONNECT_SECONDS} s"
    name = f"the proxy {place}" if route.proxy else place
    raise failed(f"{name} could not be reached: {reason}", "Check the address, or try again.")


def _connects(server: socket.socket, place: tuple[str, int]) -> bool:
    """Whether it is connected by now, as it is at once to a server on this machine. Raises if that has failed."""
    if (number := server.connect_ex(place)) == errno.EINPROGRESS:
        number = server.connect_ex(place)
    if number not in (0, errno.EISCONN, errno.EALREADY):
        raise OSError(number, os.strerror(number))
    return number != errno.EALREADY


async def _tunnel(server: socket.socket, route: Route) -> None:
    if not (proxy := route.proxy) or route.forwarder:
        return
    ask = _ask_http if proxy.origin.scheme == "http" else _ask_socks
    if answer := await ask(server, proxy, route.origin):
        hint = "Check HTTPS_PROXY and ALL_PROXY, or add the host to NO_PROXY."
        raise failed(f"the proxy {proxy.origin} refused {route.origin} with {answer}", hint)


async def _ask_http(server: socket.socket, proxy: Proxy, origin: Origin) -> str:
    """Ask for a tunnel, and return what came instead of one."""
    headers = {"Host": origin.authority, **proxy.headers}
    lines = [f"CONNECT {origin.authority} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    await asyncio.get_running_loop().sock_sendall(server, "\r\n".join([*lines, "", ""]).encode())
    status = (await read_head(server))[9:12]
    return "" if status == b"200" else f"status {status.decode()}" if status.isdigit() else "no HTTP reply"


async def _ask_socks(server: socket.socket, proxy: Proxy, origin: Origin) -> str:
    from socksio import ProtocolError, socks5

    link, methods = socks5.SOCKS5Connection(), socks5.SOCKS5AuthMethod
    method = methods.USERNAME_PASSWORD if proxy.credentials else methods.NO_AUTH_REQUIRED

    def understand(data: bytes) -> object:
        with contextlib.suppress(ProtocolError, IndexError):  # It is not whole yet.
            return link.receive_data(data)
        return None

    async def say(request: object) -> object:
        link.send(request)
        await asyncio.get_running_loop().sock_sendall(server, link.data_to_send())
        reply = await peek(server, understand)
        server.recv(MOST_PEEKED)  # In HTTP and TLS the client speaks first, so nothing else has come.
        return reply

    await say(socks5.SOCKS5AuthMethodsRequest([method]))
    if proxy.credentials and link.state is socks5.SOCKS5State.CLIENT_WAITING_FOR_USERNAME_PASSWORD:
        await say(socks5.SOCKS5UsernamePasswordRequest(*(each.encode() for each in proxy.credentials)))
    if link.state is not socks5.SOCKS5State.CLIENT_AUTHENTICATED:
        return "a failed SOCKS5 login"
    reply = await say(socks5.SOCKS5CommandRequest.from_address(socks5.SOCKS5Command.CONNECT, origin[1:]))
    if not isinstance(reply, socks5.SOCKS5Reply):
        return "no SOCKS5 reply"
    return "" if reply.reply_code is socks5.SOCKS5ReplyCode.SUCCEEDED else reply.reply_code.name

"""Endpoints, and the gateway's reading of DNS, TLS and HTTP, as a fuzzer sees them. See `fuzz_targets`.

Beyond raising nothing unexpected, each target holds its parser to what rests on it, by another reader where there is
one. Connections are socket pairs within this process.
"""

import asyncio
import base64
import contextlib
import gzip
import socket
import ssl
import struct
from unittest import mock
from urllib.parse import urlsplit

import h11
import trustme
from wsproto.frame_protocol import FrameProtocol

from sayso.gateway import onward, streams
from sayso.gateway.connection import Carrier
from sayso.gateway.gateway import Gateway
from sayso.gateway.hello import NoName, server_name
from sayso.gateway.names import Names
from sayso.gateway.routes import Route, Routes
from sayso.gateway.secrets import Secrets
from sayso.gateway.tally import Tally
from sayso.gateway.turns import Turns
from sayso_approvals.endpoints import Endpoint, Origin
from sayso_approvals.errors import SaysoError

SITE = Origin("http", "api.test", 80)
KEY, MASK = b"Tok3n+Abc/def==", b"sayso-secret-KEY-placeholder"
_PEER_HAS_FINISHED = 8
_UPGRADE = b"Connection: Upgrade\r\nUpgrade: websocket\r\n"


@contextlib.contextmanager
def endpoint(folder):
    """The bytes as an entry of `network`. What is shown and what is suggested must mean what was declared."""

    def attempt(data):
        try:
            found = Endpoint.parse(data.decode(errors="surrogateescape"))
        except ValueError as error:
            assert "Write " in str(error) and str(error).isprintable()
            return False
        assert Endpoint.parse(str(found))[:3] == found[:3]
        assert not (found.private and "*" in found.host)
        if not found.wild:
            origin = Origin(*found[:3])
            assert found.covers(origin) and Origin.parse(origin.entry) == origin
            assert (urlsplit(f"//{origin.authority}").hostname, urlsplit(f"//{origin.authority}").port) == origin[1:]
            assert not found.covers(origin._replace(host=f"a{origin.host}"))
        return True

    yield attempt, b"* a.test A.test:8443 *.a.test http://10.0.0.1:80/ tcp://[::1]:5432 https://localhost:*".split()


def query(name, kind=1):
    """A lookup, as it is sent over TCP."""
    labels = b"".join(bytes([len(label)]) + label for label in name.split(b"."))
    message = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!xHH", kind, 1)
    return len(message).to_bytes(2) + message


@contextlib.contextmanager
def dns(folder):
    """The bytes as queries over TCP, whole and in pieces. Only a declared name gets an address, on loopback."""
    routes, own = Routes(["api.test", "*.wild.test"], {}), (b"localhost", socket.gethostname().lower().encode())

    def attempt(data):
        replies = loop.run(_talk((names := Names(routes, Tally(), Turns())).serve, data))
        assert loop.run(_talk(Names(routes, Tally(), Turns()).serve, data, step=13)).startswith(replies)
        rest = replies
        while rest:
            reply, rest = _sized(rest)
            asked, data = _sized(data)
            flags, questions, answers = struct.unpack_from("!2x3H", reply)
            question = reply[12 : len(reply) - 16 * answers]
            assert (reply[:2], flags >> 15, questions) == (asked[:2], 1, 1) and asked[12:].startswith(question)
            if answers:
                name, address = _dotted(question).lower(), socket.inet_ntoa(reply[-4:])
                assert name in (b"api.test", *own) or name.endswith(b".wild.test")
                assert address.startswith("127.") and (name in own or names.behind(address) == [name.decode()])
        return bool(replies)

    seeds = [query(name) for name in (b"API.test", b"a.b.wild.test", b"other.test", b"localhost", b"1.in-addr.arpa")]
    with asyncio.Runner() as loop:
        yield attempt, [*seeds, query(b"api.test") + query(b"api.test", 28)]


def hello_for(name, newest=ssl.TLSVersion.TLSv1_3):
    """The first bytes of a real client."""
    context, hello = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname, context.maximum_version = False, newest
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=name).do_handshake()
    return hello.read()


@contextlib.contextmanager
def tls(folder):
    """The bytes as a client's first. If we would let them pass, OpenSSL must not find another name in them."""
    server, heard = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    trustme.CA().issue_cert("api.test").configure_cert(server)
    server.sni_callback = lambda end, name, context: heard.append(name) or ssl.ALERT_DESCRIPTION_ACCESS_DENIED

    def attempt(data):
        if not data:
            return False
        name = server_name(data)
        assert {server_name(data[:size]) for size in range(1, len(data), 37)} <= {None, name}
        if not isinstance(name, str) and name is not NoName.NONE_GIVEN:
            return False
        heard.clear()
        (incoming := ssl.MemoryBIO()).write(data)
        with contextlib.suppress(ssl.SSLError):
            server.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
        assert {each.lower().removesuffix(".") if each is not None else NoName.NONE_GIVEN for each in heard} <= {name}
        return True

    seeds = [hello_for("API.test"), hello_for(None), old := hello_for("api.test", ssl.TLSVersion.TLSv1_2)]
    halves = (old[5:40], old[40:])
    yield attempt, [*seeds, b"".join(old[:3] + len(half).to_bytes(2) + half for half in halves)]


@contextlib.contextmanager
def request(folder):
    """The bytes as what confined code sends to an HTTP server that echoes. Host and secret stay as declared."""

    def echo(head, body):
        assert head.target[:1] in b"/*" and KEY not in head.target and head.method.upper() not in (b"CONNECT", b"TRACE")
        assert Origin.parse(f"http://{dict(head.headers)[b'host'].decode()}") == SITE
        seen.append(text := b"".join(value for _, value in head.headers) + body)
        return b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(text), text * (head.method != b"HEAD"))

    def attempt(data):
        seen.clear()
        assert KEY not in carry(data, echo, with_secret=True)
        carry(data, echo, with_secret=False)
        return bool(seen)

    seen, host, basic = [], b" HTTP/1.1\r\nHost: api.test\r\n", base64.b64encode(b"a:" + MASK)
    seeds = [
        b"GET /%b?a=%b%bAuthorization: Basic %b\r\n\r\nHEAD /%b\r\n" % (MASK, MASK, host, basic, host),
        b"POST http://api.test/%bExpect: 100-continue\r\nContent-Length: %d\r\n\r\n%b" % (host, len(MASK), MASK),
        b"PUT /%bContent-Type: text/json\r\nTransfer-Encoding: chunked\r\n\r\n1c\r\n%b\r\n0\r\n\r\n" % (host, MASK),
        b"CONNECT api.test:80%b\r\nGET / HTTP/1.0\r\nX-Key: %b\r\n\r\n" % (host, MASK),
        b"GET /%b%b\r\n" % (host, _UPGRADE),
    ]
    with _gateway(folder) as carry:
        yield attempt, seeds


@contextlib.contextmanager
def reply(folder):
    """The bytes as a server's reply, which may begin a WebSocket. The secret must not get through."""

    def attempt(data):
        asked = b"GET / HTTP/1.1\r\nHost: api.test\r\n%b\r\n" % _UPGRADE
        carry(asked, lambda *_: data, with_secret=False)
        passed = carry(asked, lambda *_: data, with_secret=True)
        assert KEY not in passed
        return passed.startswith(b"HTTP/1.1 ") and not passed.startswith(b"HTTP/1.1 502 Not carried")

    ok, writer = b"HTTP/1.1 200 OK\r\n", FrameProtocol(client=False, extensions=[])
    frames = [writer.send_data(f"é{KEY[:5].decode()}", False), writer.ping(KEY), writer.send_data(KEY[5:].decode())]
    frames += [writer.send_data(KEY), writer.close(1000, KEY.decode())]
    seeds = [
        b"%bX-Key: %b\r\nContent-Length: %d\r\n\r\n%b" % (ok, KEY, len(KEY), KEY),
        b"%bTransfer-Encoding: chunked\r\n\r\n5\r\n%b\r\na\r\n%b\r\n0\r\nA: %b\r\n\r\n" % (ok, KEY[:5], KEY[5:], KEY),
        b"%bContent-Encoding: gzip\r\n\r\n%b" % (ok, gzip.compress(KEY, 0, mtime=0) * 2),
        b"HTTP/1.1 103 %b\r\n\r\nHTTP/1.0 304 Same\r\n\r\n" % KEY,
        b"HTTP/1.1 101 Yes\r\n%b\r\n%b" % (_UPGRADE, b"".join(frames)),
    ]
    with _gateway(folder) as carry:
        yield attempt, seeds


@contextlib.contextmanager
def _gateway(folder):
    """Yields what carries a client's bytes to a server that answers with `respond`, and gives what the client gets."""
    routes = Routes([str(SITE)], {})
    secrets = Secrets({"KEY": {"host": str(SITE), "in": "body"}}, {"KEY": KEY.decode()})

    async def find(origin):
        assert origin == SITE
        return Route(origin, ())

    async def carry(data, respond, with_secret):
        known, servers = secrets if with_secret else Secrets({}, {}), []
        carrier = Carrier(Gateway(folder, {}), routes, known, Tally(), Turns())

        async def connect(route):
            near, far = _pair()
            servers.append(asyncio.create_task(_serve(far, respond)))
            return near

        with mock.patch.object(onward, "connect", connect):
            proxied = data.startswith(b"CONNECT ")
            passed = await _talk(carrier.carry_proxied if proxied else lambda end: carrier.carry(end, [SITE]), data)
        await asyncio.gather(*servers)
        return passed

    with (
        asyncio.Runner() as loop,
        mock.patch.object(routes, "find", find),
        mock.patch.object(streams, "_state", lambda end: _PEER_HAS_FINISHED),  # Only TCP has one.
    ):
        yield lambda data, respond, with_secret: loop.run(carry(data, respond, with_secret))


async def _serve(end, respond):
    """Answer one request. One that a new reader cannot read is a finding."""
    loop, http, events = asyncio.get_running_loop(), h11.Connection(h11.SERVER, 1 << 20), []
    with end, contextlib.suppress(OSError):
        while not isinstance(event := http.next_event(), h11.EndOfMessage):
            if event is not h11.NEED_DATA:
                events.append(event)
            elif data := await loop.sock_recv(end, 65536):
                http.receive_data(data)
            else:
                return
        await loop.sock_sendall(end, respond(events[0], b"".join(each.data for each in events[1:])))


async def _talk(serve, data, step=None):
    """All that a client gets for `data`. `serve` may raise just what a gate catches."""
    loop, (near, far), replies = asyncio.get_running_loop(), _pair(), bytearray()

    async def send():
        with contextlib.suppress(OSError):
            for at in range(0, len(data), size := step or len(data) + 1):
                await loop.sock_sendall(near, data[at : at + size])
                await asyncio.sleep(0)
            near.shutdown(socket.SHUT_WR)

    async def receive():
        with contextlib.suppress(OSError):
            while piece := await loop.sock_recv(near, 65536):
                replies.extend(piece)

    async def answer():
        with far, contextlib.suppress(SaysoError, OSError):
            await serve(far)

    with near:
        await streams.together(send(), answer(), receive())
    return bytes(replies)


def _pair():
    for end in (ends := socket.socketpair()):
        end.setblocking(False)
    return ends


def _sized(data):
    end = 2 + int.from_bytes(data[:2])
    assert end <= len(data)
    return data[2:end], data[end:]


def _dotted(labels):
    return b".".join(filter(None, [labels[1 : 1 + labels[0]], labels[0] and _dotted(labels[1 + labels[0] :])]))


TARGETS = {target.__name__: target for target in (endpoint, dns, tls, request, reply)}

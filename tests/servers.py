"""Real servers on loopback for confined code to reach, and a resolver that knows only them."""

import asyncio
import contextlib
import gzip
import hashlib
import json
import socket
import ssl
import threading
from types import SimpleNamespace
from urllib.parse import parse_qs, quote

import hypercorn.asyncio
import pytest
import trustme
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles

from sayso.gateway import routes, trust

MIB = 1 << 20


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Site:
    """One application behind plain HTTP, and behind TLS with HTTP/2. `seen` has each request that it echoed."""

    def __init__(self, folder):
        self.seen, self.files = [], folder / "files"
        self.files.mkdir()
        self.authority, self.certificate = folder / "authority.pem", folder / "server.pem"
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.authority)
        names = ("api.test", "other.test", "a.wild.test", "localhost", "127.0.0.1")
        authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(self.certificate)
        self._sockets = [socket.create_server(("127.0.0.1", 0), backlog=1024) for _ in range(2)]
        self.plain_port, self.port = (each.getsockname()[1] for each in self._sockets)
        self.http, self.https = f"http://api.test:{self.plain_port}", f"https://api.test:{self.port}"

    def tls(self):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.certificate)
        return context

    @contextlib.contextmanager
    def running(self):
        config, stop = hypercorn.Config(), threading.Event()
        config.insecure_bind, config.bind = ([f"fd://{each.detach()}"] for each in self._sockets)
        config.certfile = config.keyfile = str(self.certificate)
        config.errorlog, config.graceful_timeout, config.backlog = None, 0, 1024
        methods = ["GET", "HEAD", "POST", "PUT"]
        paths = [
            Route("/bytes/{mib:int}", self._download),
            Route("/sink", self._sink, methods=methods),
            WebSocketRoute("/socket", self._socket),
            Mount("/files", StaticFiles(directory=self.files, html=True)),
            Route("/{rest:path}", self._echo, methods=methods),
        ]
        serving = hypercorn.asyncio.serve(Starlette(routes=paths), config, shutdown_trigger=lambda: _set(stop))
        thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
        thread.start()
        yield self
        stop.set()
        thread.join(5)

    async def _echo(self, request):
        body, scope = (await request.body()).decode(), request.scope
        seen = {"path": scope["path"], "query": parse_qs(scope["query_string"].decode()), "body": body}
        seen |= {"headers": dict(request.headers), "version": scope["http_version"]}
        self.seen.append(SimpleNamespace(**seen))
        text, headers = json.dumps(seen).encode(), {"x-echo": request.headers.get("authorization", "")}
        if request.method == "PUT":
            return Response()
        if scope["path"] == "/cookies":
            reply = Response("é".encode(), headers={"content-type": "text/plain; charset=utf8mb4"})
            for name in "ab":
                reply.headers.append("set-cookie", f"{name}=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT")
            return reply
        if scope["path"] == "/gzip":
            return Response(gzip.compress(text), headers=headers | {"content-encoding": "gzip"})
        if scope["path"] == "/drip":
            return StreamingResponse(_drip(text), headers=headers)
        if scope["path"] == "/brotli":
            return Response(text, headers={"content-encoding": "br"})
        return Response(text, headers=headers)

    async def _download(self, request):
        async def pieces():
            for _ in range(request.path_params["mib"]):
                yield bytes(MIB)

        return StreamingResponse(pieces())

    async def _sink(self, request):
        size, digest = 0, hashlib.sha1()
        async for piece in request.stream():
            size += len(piece)
            digest.update(piece)
        return JSONResponse([size, digest.hexdigest()])

    async def _socket(self, socket):
        await socket.accept()
        await socket.send_text(f"{await socket.receive_text()} {socket.headers.get('authorization')}")
        await socket.close()


async def _drip(text):
    for at in range(0, len(text), 3):
        yield text[at : at + 3]
        await asyncio.sleep(0.0005)


async def _set(event):
    while not event.is_set():
        await asyncio.sleep(0.05)


@pytest.fixture(scope="session")
def running_site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")).running() as site:
        yield site


@pytest.fixture
def resolver(monkeypatch):
    """Every name leads to loopback unless `addresses` says otherwise, and no proxy is set. `asked` has the lookups."""
    known = SimpleNamespace(addresses={}, asked=[])

    def look_up(host):
        known.asked.append(host)
        return known.addresses.get(host, ["127.0.0.1"])

    monkeypatch.setattr(routes, "look_up", look_up)
    for name in ("http_proxy", "https_proxy", "no_proxy", "all_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return known


@pytest.fixture
def site(running_site, resolver, monkeypatch):
    """The site, whose authority is the only one that the person trusts."""
    running_site.seen.clear()
    for name in ("SSL_CERT_DIR", *trust.VARIABLES):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SSL_CERT_FILE", str(running_site.authority))
    return running_site


@pytest.fixture
def loopback_is_public(monkeypatch):
    """For wildcards and bare names, which never lead to a private address. Only 127.0.0.1 counts as public."""
    monkeypatch.setattr(routes, "is_public", lambda address: address == "127.0.0.1")


@pytest.fixture
async def proxy(monkeypatch, resolver):
    """A company's proxy, for HTTP and SOCKS5, that wants a password. `heads` has what it was asked."""
    heads = []

    async def pump(reader, writer):
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)

    async def socks(reader, writer):
        async def field():
            return await reader.readexactly((await reader.readexactly(1))[0])

        writer.write(b"\5\2" if 2 in await field() else b"\5\xff")
        if not await reader.read(1) or (await field(), await field()) != (b"ada", b"p@w"):
            writer.write(b"\1\1")
            return writer.close()
        writer.write(b"\1\0")
        assert await reader.readexactly(4) == b"\5\1\0\3"
        host, port = (await field()).decode(), int.from_bytes(await reader.readexactly(2))
        heads.append(f"SOCKS {host}:{port}")
        theirs, onward = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"\5\0\0\1" + bytes(6))
        return await asyncio.gather(pump(reader, onward), pump(theirs, writer))

    async def handle(reader, writer):
        if (first := await reader.readexactly(1)) == b"\5":
            return await socks(reader, writer)
        heads.append(head := (first + await reader.readuntil(b"\r\n\r\n")).decode())
        method, target, _ = head.split(" ", 2)
        if "proxy-authorization: basic ywrhonbadw==" not in head.lower():
            writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
            return writer.close()
        authority = target.removeprefix("http://").partition("/")[0]
        try:
            theirs, onward = await asyncio.open_connection("127.0.0.1", int(authority.rpartition(":")[2]))
        except ConnectionRefusedError:  # A proxy's error page may quote the request.
            writer.write(f'HTTP/1.1 503 Down\r\n\r\n<a href="mailto:root?body={quote(head)}">Tell us</a>'.encode())
            return writer.close()
        if method == "CONNECT":
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            onward.write(head.replace(f"http://{authority}", "", 1).encode())
        return await asyncio.gather(pump(reader, onward), pump(theirs, writer))

    server = await asyncio.start_server(handle, "127.0.0.1", 0)
    address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    for name in ("HTTP_PROXY", "HTTPS_PROXY"):
        monkeypatch.setenv(name, f"http://ada:p%40w@{address}")
    yield SimpleNamespace(heads=heads, address=address)
    server.close()

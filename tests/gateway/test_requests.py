import asyncio
import base64
import datetime
import gzip
import json
import os
import ssl
from types import SimpleNamespace
from urllib.parse import quote

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from sayso.gateway.echoes import masker
from sayso.gateway.requests import MAX_REPLY_BYTES, Requests
from sayso.gateway.routes import Routes
from sayso.gateway.secrets import Secrets
from sayso_approvals.errors import Code, SaysoError
from servers import free_port

SECRET = 's3cr/et+"value'
MASK = "sayso-secret-TOKEN-placeholder"


def reply(content=b"ok", status=200, **headers):
    lines = [f"HTTP/1.1 {status} X", f"Content-Length: {len(content)}"]
    lines += [f"{name.replace('_', '-')}: {value}" for name, value in headers.items()]
    return "\r\n".join([*lines, "", ""]).encode() + content


@pytest.fixture
async def serve():
    """Start a loopback server that gives these raw replies in turn and then repeats the last. None never answers."""
    servers = []

    async def start(*replies, tls=None):
        seen = []

        async def handle(reader, writer):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value.strip() for name, _, value in (line.partition(":") for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            seen.append(SimpleNamespace(line=first.removesuffix(" HTTP/1.1"), headers=headers, body=body))
            if (answer := replies[min(len(seen), len(replies)) - 1]) is None:
                await reader.read()
            writer.write(answer or b"")
            writer.close()

        servers.append(await asyncio.start_server(handle, "127.0.0.1", 0, ssl=tls))
        port = servers[-1].sockets[0].getsockname()[1]
        return SimpleNamespace(url=f"{'https' if tls else 'http'}://api.test:{port}", port=port, seen=seen)

    yield start
    for server in servers:
        server.close()


pytestmark = pytest.mark.usefixtures("resolver")


class Client:
    """Requests with these permissions. Every name leads to loopback."""

    def __init__(self, *network, environ=None, secrets=None, timeout_seconds=30):
        self.sent = []
        environ = {"TOKEN": SECRET} if environ is None else environ
        self.secrets = Secrets(secrets or {}, environ)
        self.network = Requests(Routes(network, environ), self.secrets, lambda *use: None, timeout_seconds, environ)

    async def __call__(self, url, headers=None, method="GET", body=None):
        return await self.network.request(method, url, headers or {}, body, lambda *hop: self.sent.append(hop))

    async def fails(self, code, *arguments, **keywords):
        with pytest.raises(SaysoError) as caught:
            await self(*arguments, **keywords)
        assert caught.value.code is code
        return caught.value


async def test_a_declared_origin_is_reached_at_the_address_that_was_checked(serve, resolver):
    server = await serve(reply(b"made", 201, X_Thing="a", x_thing="b"))
    client = Client(server.url)
    result = await client(server.url.replace("//", "//u:p@") + "/a b?q=1#f", {"X-Mine": "1"}, "post", b"data")
    assert result == {"status": 201, "headers": {"content-length": "4", "x-thing": "a, b"}, "content": b"made"}
    [request] = server.seen
    assert (request.line, request.body, request.headers["x-mine"]) == ("POST /a%20b?q=1", b"data", "1")
    assert (request.headers["host"], request.headers["authorization"]) == (f"api.test:{server.port}", "Basic dTpw")
    assert (resolver.asked, client.sent) == (["api.test"], [("POST", f"{server.url}/a%20b")])


async def test_the_system_resolver_serves(serve, monkeypatch):
    monkeypatch.undo()
    url = f"http://localhost:{(await serve(reply())).port}"
    assert (await Client(url)(url))["content"] == b"ok"


async def test_guarantee_4_an_undeclared_origin_is_not_even_looked_up(serve, resolver):
    declared, other = await serve(reply()), await serve(reply())
    client = Client(declared.url)
    error = await client.fails(Code.PERMISSION_DENIED, other.url)
    assert error.entry == other.url
    for url in (declared.url.replace("http", "https"), f"{declared.url}@other.test:{other.port}"):
        await client.fails(Code.PERMISSION_DENIED, url)
    assert (resolver.asked, client.sent, other.seen) == ([], [], [])
    assert (await Client(declared.url, other.url)(other.url))["content"] == b"ok"


async def test_nothing_goes_out_unless_it_could_be_recorded(serve):
    server = await serve(reply())

    def full(method, url):
        raise SaysoError(Code.LEDGER_WRITE_FAILED, "full")

    with pytest.raises(SaysoError, match="full"):
        await Client(server.url).network.request("GET", server.url, {}, None, full)
    assert server.seen == []


@pytest.fixture
def tls(tmp_path):
    """A server's context for the name api.test, the variables that trust it, and the names that clients asked for."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=api.test"), datetime.timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    certificate = certificate.add_extension(x509.SubjectAlternativeName([x509.DNSName("api.test")]), critical=False)
    pem, path = serialization.Encoding.PEM, tmp_path / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(certificate.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context, names = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), []
    context.load_cert_chain(path)
    context.sni_callback = lambda connection, name, context: names.append(name)
    return SimpleNamespace(context=context, environ={"SSL_CERT_FILE": str(path)}, names=names)


async def test_guarantee_4_a_private_address_needs_its_origin_spelled_out(serve, tls):
    server = await serve(reply(), tls=tls.context)
    client = Client(f"api.test:{server.port}", environ=tls.environ)
    error = await client.fails(Code.PERMISSION_DENIED, server.url)
    assert error.entry == server.url
    assert (client.sent, tls.names) == ([], [])
    assert (await Client(server.url, environ=tls.environ)(server.url))["content"] == b"ok"
    assert tls.names == ["api.test"]


async def test_a_certificate_must_be_trusted_and_for_the_name_in_the_url(serve, tls):
    server = await serve(reply(), tls=tls.context)
    other = server.url.replace("api.", "other.")
    assert "mismatch" in (await Client(other, environ=tls.environ).fails(Code.HANDLER_FAILED, other)).message
    assert "CERTIFICATE_VERIFY" in (await Client(server.url).fails(Code.HANDLER_FAILED, server.url)).message
    assert server.seen == []


async def test_guarantee_4_each_redirect_is_checked_again(serve):
    target = await serve(reply(b"there"))
    first = await serve(reply(status=302, location=f"{target.url}/next?q=1"))
    await Client(first.url).fails(Code.PERMISSION_DENIED, first.url)
    assert target.seen == []
    client, headers = Client(first.url, target.url), {"Authorization": "mine", "Cookie": "a=1", "X-Kept": "1"}
    assert (await client(first.url, headers, "POST", b"data"))["content"] == b"there"
    assert client.sent == [("POST", f"{first.url}/"), ("GET", f"{target.url}/next")]
    assert target.seen[0].body == b""
    assert target.seen[0].headers.keys() & {"authorization", "cookie", "x-kept"} == {"x-kept"}


async def test_a_307_keeps_the_method_and_body_and_a_loop_ends(serve):
    server = await serve(reply(status=307, location="/again"))
    error = await Client(server.url).fails(Code.LIMIT_EXCEEDED, server.url, method="PUT", body=b"data")
    assert "10 redirects" in error.message
    assert (len(server.seen), server.seen[-1].line, server.seen[-1].body) == (11, "PUT /again", b"data")


async def test_a_secret_goes_only_into_headers_for_its_origin(serve):
    own, other = await serve(reply()), await serve(reply())
    client = Client(own.url, other.url, secrets={"TOKEN": own.url})
    assert client.secrets.placeholder("TOKEN") == MASK
    await client(f"{own.url}/{MASK}", {"Authorization": f"Bearer {MASK}"}, "POST", MASK.encode())
    [request] = own.seen
    assert request.headers["authorization"] == f"Bearer {SECRET}"
    assert (request.line, request.body) == (f"POST /{MASK}", MASK.encode())
    error = await client.fails(Code.PERMISSION_DENIED, other.url, {"X-Key": MASK})
    assert error.hint.endswith(f'secrets = {{ TOKEN = "{other.url}" }}')
    assert other.seen == []


async def test_a_secret_must_be_declared_set_and_fit_for_a_header(serve):
    server = await serve(reply())
    error = await Client(server.url).fails(Code.PERMISSION_DENIED, server.url, {"X-Key": MASK})
    assert error.hint.endswith(f'secrets = {{ TOKEN = "{server.url}" }}')
    for environ, words in [({}, "--env-file"), ({"TOKEN": "one\r\nTwo: 2"}, "Copy it again")]:
        client = Client(server.url, secrets={"TOKEN": server.url}, environ=environ)
        assert words in (await client.fails(Code.HANDLER_FAILED, server.url, {"X-Key": MASK})).hint
    assert server.seen == []


async def test_a_secret_crosses_no_redirect_not_even_in_the_location(serve):
    server = await serve(reply(status=307, location=f"/{quote(SECRET, '')}"), reply())
    client = Client(server.url, secrets={"TOKEN": server.url})
    await client(server.url, {"X-Key": MASK})
    assert [request.headers.get("x-key") for request in server.seen] == [SECRET, None]
    assert (server.seen[1].line, client.sent[1][1]) == (f"GET /{MASK}", f"{server.url}/{MASK}")


async def test_a_secret_that_comes_back_is_masked(serve):
    echo = f"{SECRET} {json.dumps(SECRET)} {quote(SECRET)}".encode()
    zipped = reply(gzip.compress(echo), content_encoding="gzip", x_echo=SECRET)
    server = await serve(reply(echo, x_echo=SECRET), zipped, f"{SECRET}\r\n\r\n".encode())
    client, masked = Client(server.url, secrets={"TOKEN": server.url}), f'{MASK} "{MASK}" {MASK}'.encode()
    for _ in ("plain", "zipped"):
        result = await client(server.url)
        assert (result["content"], result["headers"]) == (masked, {"content-length": str(len(masked)), "x-echo": MASK})
    assert MASK in (await client.fails(Code.HANDLER_FAILED, server.url)).message


async def test_the_worker_cannot_set_the_host_or_the_framing(serve):
    server = await serve(reply())
    client = Client(server.url)
    await client.fails(Code.PERMISSION_DENIED, server.url, {"hOsT": "other.test"})
    for headers in ({"A": "1\r\nHost: other.test"}, {"A: 1\r\nB": "2"}, {"Host ": "x"}, {"A": "\0"}, {"A": "\ud800"}):
        await client.fails(Code.HANDLER_FAILED, server.url, headers)
    for method in ("GET / HTTP/1.1\r\n", "connect", "TRACE", ""):
        await client.fails(Code.HANDLER_FAILED, server.url, method=method)
    assert (server.seen, client.sent) == ([], [])
    await client(server.url, {"Content-Length": "1", "Transfer-Encoding": "chunked"}, "POST", b"whole")
    assert (server.seen[0].body, "transfer-encoding" in server.seen[0].headers) == (b"whole", False)


@pytest.mark.parametrize(
    "url",
    [
        "",
        "api.test",
        "ftp://api.test",
        "http://",
        "http://api.test:99999",
        "http://[x]",
        "http://a/\ud800",
    ],
)
async def test_what_is_not_an_http_address_gets_a_coded_error(url):
    assert "not an HTTP address" in (await Client().fails(Code.HANDLER_FAILED, url)).message


async def test_a_name_that_is_not_valid_punycode_is_refused_like_any_undeclared_one():
    assert (await Client().fails(Code.PERMISSION_DENIED, "http://xn--a")).message == "http://xn--a is not declared"


async def test_the_persons_proxy_takes_part_and_netrc_does_not(site, proxy, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login u password p\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    client = Client(site.http, site.https, environ=os.environ)
    assert [(await client(url))["status"] for url in (site.http, site.https)] == [200, 200]
    assert [head.partition(" HTTP/")[0] for head in proxy.heads] == [
        f"GET {site.http}/",
        f"CONNECT api.test:{site.port}",
    ]
    assert not [each for each in site.seen if "authorization" in each.headers]
    monkeypatch.setenv("HTTPS_PROXY", proxy.address)
    assert (
        f"the proxy http://{proxy.address} failed: 407" in (await client.fails(Code.HANDLER_FAILED, site.https)).message
    )


async def test_the_password_is_masked_where_the_proxy_quotes_a_request(proxy):
    closed = f"http://api.test:{free_port()}"
    page = (await Client(closed, environ=os.environ)(closed))["content"]
    assert b"Proxy-Authorization%3A%20[the proxy's password]%0D" in page


@pytest.mark.parametrize("place", ["query", "path", "body"])
async def test_a_secret_goes_where_it_was_declared_to_and_follows_no_redirect(serve, place):
    server = await serve(reply(status=307, location=f"/{MASK}?k={MASK}"), reply())
    client = Client(server.url, secrets={"TOKEN": {"host": server.url, "in": place}})
    await client(f"{server.url.replace('//', f'//u:{MASK}@')}/{MASK}?k={MASK}", {}, "POST", MASK.encode())
    parts = {"path": MASK, "query": MASK, "body": MASK}
    sent = parts | {place: {"path": quote(SECRET), "query": quote(SECRET, ""), "body": SECRET}[place]}
    assert [(each.line, each.body.decode()) for each in server.seen] == [
        ("POST /{path}?k={query}".format(**each), each["body"]) for each in (sent, parts)
    ]
    basic = "Basic " + base64.b64encode(f"u:{SECRET}".encode()).decode()
    assert [each.headers.get("authorization") for each in server.seen] == [basic, None]
    assert [place for _, place in client.sent] == [f"{server.url}/{MASK}"] * 2


@pytest.mark.slow
async def test_a_reply_must_fit_a_frame_however_it_grows(serve):
    big = bytes(MAX_REPLY_BYTES + 1)
    bomb = reply(gzip.compress(big, 1) * 50, content_encoding="gzip")
    server = await serve(reply(big), bomb, reply(SECRET.encode() * 600_000), reply(big[1000:]))
    client = Client(server.url, secrets={"TOKEN": server.url})
    for _ in ("large", "inflated", "masked"):
        assert "15 MiB" in (await client.fails(Code.LIMIT_EXCEEDED, server.url)).message
    assert len((await client(server.url))["content"]) == MAX_REPLY_BYTES - 999


async def test_a_silent_server_meets_the_time_limit(serve):
    server = await serve(None)
    assert "0.1 s" in (await Client(server.url, timeout_seconds=0.1).fails(Code.LIMIT_EXCEEDED, server.url)).message


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        reply(b"whole")[:-2],
        reply(b"not gzip", content_encoding="gzip"),
        reply(gzip.compress(b"whole")[:-4], content_encoding="gzip"),
        reply(content_encoding="br"),
        reply(status=302, location="ftp://api.test"),
    ],
    ids=["nothing", "cut", "bad gzip", "cut gzip", "brotli", "ftp"],
)
async def test_a_broken_reply_is_a_failure_and_never_half_a_result(serve, raw):
    server = await serve(raw)
    await Client(server.url).fails(Code.HANDLER_FAILED, server.url)


async def test_the_next_address_is_tried_when_one_refuses(serve, resolver):
    server = await serve(reply())
    resolver.addresses["api.test"] = []
    assert "no address" in (await Client(server.url).fails(Code.HANDLER_FAILED, server.url)).message
    resolver.addresses["api.test"] = ["127.0.0.2"]
    await Client(server.url).fails(Code.HANDLER_FAILED, server.url)
    resolver.addresses["api.test"] = ["127.0.0.2", "127.0.0.1"]
    assert (await Client(server.url)(server.url))["content"] == b"ok"


@pytest.mark.parametrize("echo", [b"a\\u0026b/0123", b"a%26b%2f0123", "a&b/0123".encode("utf-16-le")])
def test_other_everyday_spellings_of_a_secret_are_known(echo):
    assert masker({"a&b/0123": MASK})(echo) == MASK.encode()

"""Ordinary libraries, unchanged, against real servers."""

import asyncio
import contextlib
import glob
import hashlib
import os
import shutil
import subprocess
import tempfile
import tracemalloc
from pathlib import Path

import h11
import pytest
from aiosmtpd.controller import Controller

from sayso_approvals.endpoints import Origin
from sayso_approvals.errors import SaysoError
from sayso_worker.linux import landlock_abi
from servers import MIB, free_port

TOKEN = "Tok3n+abc/def=="
BEARER = "headers = {'Authorization': 'Bearer ' + os.environ.get('TOKEN', 'none')}\n"
CLIENTS = {
    "urllib": "import json, urllib.request as u; result = json.load(u.urlopen(u.Request(URL, headers=headers)))",
    "requests": "import requests; result = requests.get(URL, headers=headers).json()",
    "httpx": "import httpx; result = httpx.get(URL, headers=headers).json()",
    "httpx async": """
import asyncio, httpx
async def main():
    async with httpx.AsyncClient(headers=headers) as client:
        return (await asyncio.gather(*(client.get(URL) for _ in range(20))))[-1].json()
result = asyncio.run(main())""",
    "aiohttp": """
import asyncio, aiohttp
async def main():
    connector = aiohttp.TCPConnector(resolver=aiohttp.ThreadedResolver())
    async with aiohttp.ClientSession(headers=headers, connector=connector) as client:
        for _ in range(3):
            async with client.get(URL) as reply:
                seen = await reply.json(content_type=None)
        return seen
result = asyncio.run(main())""",
}
CLIENTS["aiohttp with aiodns"] = CLIENTS["aiohttp"].replace("ThreadedResolver", "AsyncResolver")


@pytest.mark.parametrize("client", CLIENTS)
async def test_an_http_client_works_plain_through_tls_and_with_a_secret(confined, site, monkeypatch, client):
    monkeypatch.setenv("TOKEN", TOKEN)
    other = site.https.replace("api.", "other.")
    run = await confined(site.http, site.https, other, secrets={"TOKEN": {"host": other}})
    placeholder = "Bearer sayso-secret-TOKEN-placeholder"
    for url, arrives in ((site.http, placeholder), (site.https, placeholder), (other, f"Bearer {TOKEN}")):
        echo = await run(f"URL = '{url}/a'\n{BEARER}{CLIENTS[client]}")
        assert (echo["path"], echo["headers"]["authorization"]) == ("/a", placeholder)
        assert site.seen[-1].headers["authorization"] == arrives
    traffic, setbacks = run.tally.take()
    assert setbacks == []
    assert set(traffic) == set(map(Origin.parse, (site.http, site.https, other)))
    assert all(each.connections and each.sent and each.received for each in traffic.values())


@pytest.mark.parametrize("abi", range(1, landlock_abi() + 1))
async def test_guarantee_4_sockets_reach_what_is_declared_and_nothing_else_at_every_abi(confined, site, abi):
    run = await confined(site.https, abi=abi)
    fetch = "import urllib.request as u; result = u.urlopen('{}').status"
    assert await run(fetch.format(site.https)) == 200
    assert "Operation not permitted" in await run(fetch.format(site.http))
    assert len(site.seen) == 1


async def test_guarantee_4_a_secret_is_swapped_and_masked_at_the_oldest_abi(confined, site, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    run = await confined(site.https, secrets={"TOKEN": {"host": site.https}}, abi=1)
    echo = await run(f"URL = '{site.https}'\n{BEARER}{CLIENTS['requests']}")
    assert (site.seen[0].headers["authorization"], "Tok3n" in str(echo)) == (f"Bearer {TOKEN}", False)


async def test_http_2_passes_through(confined, site):
    run = await confined(site.https)
    code = f"import httpx; result = httpx.Client(http2=True).get('{site.https}').json()['version']"
    assert await run(code) == "2"


@pytest.mark.parametrize("with_secret", [False, True])
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.slow
async def test_websockets(confined, site, monkeypatch, scheme, with_secret):
    monkeypatch.setenv("TOKEN", TOKEN)
    url = getattr(site, scheme)
    run = await confined(url, secrets={"TOKEN": {"host": url}} if with_secret else None)
    code = f"""{BEARER}
from websockets.sync.client import connect
with connect("{url.replace("http", "ws")}/socket", additional_headers=headers) as connection:
    connection.send("hello")
    result = list(connection)
"""
    assert await run(code) == ["hello Bearer " + ("sayso-secret-TOKEN-placeholder" if with_secret else "none")]


async def test_ipv6_and_the_names_of_ports(confined, resolver):
    async def greet(reader, writer):
        writer.write(b"hello")
        writer.close()

    try:
        server = await asyncio.start_server(greet, "::1", 0)
    except OSError:
        pytest.skip("this machine has no IPv6")
    async with server:
        port, resolver.addresses["localhost"] = server.sockets[0].getsockname()[1], ["127.0.0.1", "::1"]
        for entry, host in (("[::1]", "::1"), ("localhost", "localhost")):
            run = await confined(f"tcp://{entry}:{port}")
            assert await run(f"result = socket.create_connection(('{host}', {port})).recv(5).decode()") == "hello"
    if os.path.exists("/etc/services"):
        assert await run("result = socket.getservbyname('https')") == 443


@pytest.mark.slow
async def test_boto3(confined, site):
    run = await confined(site.https)
    code = f"""
        import boto3
        s3 = boto3.client(
            "s3", endpoint_url="{site.https}", region_name="x", aws_access_key_id="a", aws_secret_access_key="b"
        )
        s3.put_object(Bucket="bucket", Key="key", Body=b"stored")
        result = s3.get_object(Bucket="bucket", Key="key")["Body"].read().decode()
    """
    assert '"/bucket/key"' in await run(code)
    assert "stored" in site.seen[0].body
    assert site.seen[0].headers["authorization"].startswith("AWS4-HMAC-SHA256")
    assert run.setbacks() == []


async def test_smtplib_with_starttls(confined, site):
    class Mailbox(list):
        async def handle_DATA(self, server, session, envelope):
            self.append((session.ssl is not None, envelope.content.strip()))
            return "250 OK"

    mail, port = Mailbox(), free_port()
    server = Controller(mail, "127.0.0.1", port, tls_context=site.tls(), server_hostname="api.test")
    server.start()
    try:
        run = await confined(f"tcp://api.test:{port}")
        code = f"""
            import smtplib, ssl
            with smtplib.SMTP("api.test", {port}) as smtp:
                smtp.starttls(context=ssl.create_default_context())
                result = smtp.sendmail("a@api.test", "b@api.test", "hello")
        """
        assert await run(code) == {}
    finally:
        server.stop()
    assert (mail, run.setbacks()) == ([(True, b"hello")], [])


@contextlib.contextmanager
def serving(argv, ready, **options):
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options) as server:
        try:
            assert any(ready in line for line in server.stdout), f"{argv[0]} did not start"
            yield
        finally:
            server.terminate()


@pytest.mark.skipif(not shutil.which("redis-server"), reason="redis-server is not installed")
@pytest.mark.slow
async def test_redis_over_tls(confined, site, tmp_path):
    port = free_port()
    options = f"--bind 127.0.0.1 --port 0 --tls-port {port} --tls-auth-clients no".split()
    files = ["--tls-cert-file", site.certificate, "--tls-key-file", site.certificate]
    with serving(["redis-server", *options, *files], "Ready to accept", cwd=tmp_path):
        run = await confined(f"tcp://api.test:{port}")
        code = f"""
            import redis
            with redis.Redis("api.test", {port}, ssl=True, decode_responses=True) as store:
                store.set("key", "value")
                result = store.get("key")
        """
        assert await run(code) == "value"


@pytest.mark.skipif(not glob.glob("/usr/lib/postgresql/*/bin/initdb"), reason="Debian's postgresql is not installed")
async def test_psycopg_and_its_c_driver_over_tls(confined, site):
    programs, port = Path(glob.glob("/usr/lib/postgresql/*/bin/initdb")[0]).parent, free_port()
    user = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        key = Path(shutil.copy(site.certificate, folder))
        key.chmod(0o600)
        for path in (folder, key) if user else ():
            os.chown(path, 65534, 65534)
        make = [programs / "initdb", "-D", "data", "-U", "ada", "-A", "trust", "--no-sync", "--no-locale"]
        subprocess.run(make, check=True, capture_output=True, cwd=folder, **user)
        options = [
            "-h",
            "127.0.0.1",
            "-p",
            str(port),
            "-k",
            "",
            "-l",
            f"--ssl_cert_file={key}",
            f"--ssl_key_file={key}",
        ]
        with serving([programs / "postgres", "-D", "data", *options], "ready to accept", cwd=folder, **user):
            run = await confined(f"tcp://api.test:{port}")
            code = f"""
                import psycopg
                address = "postgresql://ada@api.test:{port}/postgres?sslmode=verify-full&sslrootcert=system"
                with psycopg.connect(address) as database:
                    [encrypted] = database.execute("select ssl from pg_stat_ssl where pid = pg_backend_pid()")
                result = [psycopg.pq.__impl__, *encrypted]
            """
            assert await run(code) == ["binary", True]
            assert run.setbacks() == []


@pytest.mark.parametrize("way", ["passed through", "plain", "with a secret"])
@pytest.mark.slow
async def test_large_transfers_take_little_memory(confined, site, monkeypatch, way):
    monkeypatch.setenv("TOKEN", TOKEN)
    url = site.http if way == "plain" else site.https
    run = await confined(url, secrets={"TOKEN": {"host": url, "in": "body"}} if way == "with a secret" else None)
    await run(f"import requests, time; requests.get('{url}')")
    code = f"""
        reply = requests.get("{url}/bytes/48", stream=True)
        time.sleep(0.3)  # The server is faster than this reader.
        result = requests.post("{url}/sink", data=reply.iter_content(1 << 20)).json()
    """
    tracemalloc.start()
    try:
        result = await run(code)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result == [48 * MIB, hashlib.sha1(bytes(48 * MIB)).hexdigest()]
    assert peak < 16 * MIB  # With the test's own server.


async def test_guarantee_5_requests_that_are_sent_ahead_wait_in_the_client(confined, site, monkeypatch):
    def receive_data(self, data):
        real(self, data)
        buffered.append(len(self.trailing_data[0]))

    real, buffered = h11.Connection.receive_data, []
    monkeypatch.setattr(h11.Connection, "receive_data", receive_data)
    run = await confined(site.http)
    code = f"""
        import contextlib, threading
        link = socket.create_connection(("api.test", {site.plain_port}))
        def send():
            with contextlib.suppress(OSError):
                link.sendall(b"PUT / HTTP/1.1\\r\\nHost: api.test:{site.plain_port}\\r\\n\\r\\n" * 500_000)
        threading.Thread(target=send, daemon=True).start()
        replies = (line.split()[1].decode() for line in link.makefile("rb") if line.startswith(b"HTTP/"))
        result = [next(replies) for _ in range(60)]
        link.shutdown(socket.SHUT_RDWR)
    """
    assert await run(code) == ["200"] * 60
    assert max(buffered) < MIB


async def test_bodies_of_known_length_arrive_whole_and_counted_on_a_connection_that_goes_on(confined, site):
    (site.files / "large").write_bytes(content := os.urandom(3 * MIB + 1))
    run = await confined(site.http)
    code = f"""
        import hashlib, http.client, json
        link, result = http.client.HTTPConnection("api.test", {site.plain_port}), []
        for _ in range(2):
            link.request("GET", "/files/large")
            link.request("POST", "/sink", link.getresponse().read())
            result.append(json.load(link.getresponse()))
        # The next request follows the body at once, and is checked all the same.
        head = b"POST /sink HTTP/1.1\\r\\nHost: api.test:{site.plain_port}\\r\\nContent-Length: 900000\\r\\n\\r\\n"
        link.sock.sendall(head + bytes(900000) + b"GET / HTTP/1.1\\r\\nHost: other.test\\r\\n\\r\\n")
        result.append(link.sock.makefile("rb").read().decode())
    """
    *sums, replies = await run(code)
    assert sums == [[len(content), hashlib.sha1(content).hexdigest()]] * 2
    assert ("[900000," in replies, "403 Refused by sayso" in replies, site.seen) == (True, True, [])
    [traffic] = run.tally.take()[0].values()
    assert traffic.connections == 1
    assert 0 < traffic.received - 2 * len(content) < 2000 > traffic.sent - 2 * len(content) - 900000 > 0


async def test_a_large_reply_that_is_cut_short_looks_so(confined):
    async def half(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (2 * MIB) + bytes(MIB))
        writer.close()

    async with await asyncio.start_server(half, "127.0.0.1", 0) as server:
        run = await confined(url := f"http://api.test:{server.sockets[0].getsockname()[1]}")
        with pytest.raises(SaysoError, match=f"IncompleteRead.{MIB} bytes read"):
            await run(f"import urllib.request as u; u.urlopen('{url}').read()")


async def test_a_stream_is_not_held_back_by_masking(confined, monkeypatch):
    async def events(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n7\r\ndata: 1\r\n")
        await reader.read()
        writer.close()

    monkeypatch.setenv("TOKEN", TOKEN)
    async with await asyncio.start_server(events, "127.0.0.1", 0) as server:
        url = f"http://api.test:{server.sockets[0].getsockname()[1]}"
        run = await confined(url, secrets={"TOKEN": {"host": url}})
        assert await run(f"import urllib.request as u; result = u.urlopen('{url}').read(7).decode()") == "data: 1"
        await run.worker.stop()


async def test_a_server_that_drops_an_idle_connection_looks_so_to_the_client(confined):
    async def once(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        await reader.read(1)
        writer.close()

    async with await asyncio.start_server(once, "127.0.0.1", 0) as server:
        url = f"http://api.test:{server.sockets[0].getsockname()[1]}"
        run = await confined(url)
        code = f"import urllib3; result = [urllib3.request('GET', '{url}').status for _ in 'ab']"
        assert await run(code) == [204, 204]
        await run.worker.stop()


async def test_the_persons_proxy_carries_everything_but_what_no_proxy_names(confined, site, proxy, monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8, .wild.test")
    other, exempt = site.https.replace("api.", "other."), site.https.replace("api.", "a.wild.")
    urls = [site.https, site.http, other, exempt, f"https://localhost:{site.port}"]
    run = await confined(*urls, secrets={"TOKEN": {"host": other}})
    assert await run(f"import requests; result = [requests.get(url).status_code for url in {urls}]") == [200] * 5
    asked = [f"CONNECT api.test:{site.port}", f"GET {site.http}/", f"CONNECT other.test:{site.port}"]
    assert [head.partition(" HTTP/")[0] for head in proxy.heads] == asked
    assert not await run("result = [value for value in os.environ.values() if 'ada' in value]")


async def test_the_password_is_masked_where_the_proxy_quotes_a_request(confined, site, proxy):
    run = await confined(closed := f"http://api.test:{free_port()}")
    page = await run(f"import requests; result = requests.get('{closed}').text")
    assert "Proxy-Authorization%3A%20[the proxy's password]%0D" in page


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("http://{}", "refused https://api.test:{port} with status 407"),
        ("socks5://a:hunter2@{}", "with a failed SOCKS5 login"),
        ("socks4://a:hunter2@{}", "does not name"),
    ],
)
async def test_a_proxy_that_fails_is_named_and_never_gone_around(confined, site, proxy, monkeypatch, setting, words):
    monkeypatch.setenv("HTTPS_PROXY", setting.format(proxy.address))
    run = await confined(site.https)
    assert "Error" in await run(f"import urllib.request as u; u.urlopen('{site.https}')")
    [(message, _)] = run.setbacks()
    assert words.format(port=site.port) in message
    assert ("hunter2" in message, site.seen) == (False, [])

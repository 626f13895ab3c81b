"""Whatever is undeclared fails, reaches no server, and is reported with the entry that would allow it."""

import asyncio
import base64
import os
import socket
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import h11
import psutil
import pytest

from sayso.gateway import connection, local, names, routes, streams, trust, turns
from sayso.gateway.gate import MOST_CONNECTIONS
from sayso.gateway.refusals import denied, failed
from sayso.gateway.routes import is_public
from sayso.gateway.tally import MOST_SETBACKS, Tally
from sayso.gateway.turns import Turns
from sayso_approvals.endpoints import Endpoint, Origin
from sayso_approvals.errors import Code, SaysoError
from sayso_worker.line import Line
from servers import free_port

FETCH = "import urllib.request as u; result = u.urlopen('{}').status"
RAW = "s = socket.create_connection(('api.test', {})); s.sendall({!r}); result = s.makefile('rb').read().decode()"


async def test_guarantee_4_another_port_and_a_raw_address_are_refused(confined, site):
    run = await confined(site.https)
    for host, port in (("api.test", site.plain_port), ("127.0.0.1", site.port), ("::ffff:127.0.0.2", site.port)):
        assert "PermissionError" in await run(f"socket.create_connection(({host!r}, {port}))")
    entries = [f"tcp://api.test:{site.plain_port}", f"tcp://localhost:{site.port}", f"tcp://127.0.0.2:{site.port}"]
    assert [entry for _, entry in run.setbacks()] == entries
    assert await (await confined(entries[0]))(FETCH.format(site.http)) == 200


@pytest.mark.parametrize("name", ["other.test", None])
@pytest.mark.parametrize("with_secret", [False, True])
async def test_guarantee_4_the_handshake_must_name_the_declared_host(
    confined, site, resolver, monkeypatch, name, with_secret
):
    monkeypatch.setenv("TOKEN", "hunter2hunter2")
    run = await confined(site.https, secrets={"TOKEN": {"host": site.https}} if with_secret else None)
    code = f"""
        import ssl
        context = ssl.create_default_context()
        context.check_hostname = False
        context.wrap_socket(socket.create_connection(("api.test", {site.port})), server_hostname={name!r})
    """
    assert "ConnectionResetError" in await run(code)
    [(message, entry)] = run.setbacks()
    assert entry == (f"https://other.test:{site.port}" if name else f"tcp://api.test:{site.port}")
    assert ("handshake" in message, resolver.asked) == (True, [])


async def test_a_hello_that_comes_byte_by_byte_is_read_whole(confined, site):
    run = await confined(site.https)
    code = f"""
        import ssl, time
        hello = ssl.MemoryBIO()
        try:
            ssl.create_default_context().wrap_bio(ssl.MemoryBIO(), hello, server_hostname="api.test").do_handshake()
        except ssl.SSLWantReadError:
            s = socket.create_connection(("api.test", {site.port}))
        s.setsockopt(6, socket.TCP_NODELAY, 1)
        for byte in hello.read():
            s.send(bytes([byte]))
            time.sleep(0.0002)
        result = s.recv(1)[0]
    """
    assert await run(code) == 0x16


@pytest.mark.parametrize(
    "second",
    [
        "GET /2 HTTP/1.1\r\nHost: other.test:{0}\r\n\r\n",
        "GET http://other.test:{0}/2 HTTP/1.1\r\nHost: api.test:{0}\r\n\r\n",
        "GET /2 HTTP/1.1\r\nHost: api.test:{0}\r\nHost: other.test\r\n\r\n",
        "GET /2 HTTP/1.1\r\nHost: api.test:{0}@other.test\r\n\r\n",
        "CONNECT other.test:443 HTTP/1.1\r\nHost: api.test:{0}\r\n\r\n",
        "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
    ],
)
async def test_guarantee_4_every_plain_request_must_name_the_declared_host(confined, site, second):
    run = await confined(site.http)
    first = "GET /1 HTTP/1.1\r\nHost: api.test:{0}\r\nUpgrade: h2c\r\nHTTP2-Settings: \r\n\r\n"
    replies = await run(RAW.format(site.plain_port, (first + second).format(site.plain_port).encode()))
    assert replies.startswith("HTTP/1.1 200")
    assert "HTTP/1.1 403 Refused by sayso" in replies
    assert ([each.path for each in site.seen], len(run.setbacks())) == (["/1"], 1)


async def test_damaged_requests_break_nothing_in_the_host_and_name_no_other_host(confined, site, monkeypatch):
    monkeypatch.setenv("KEY", "hunter2hunter2")
    run = await confined(site.http, secrets={"KEY": {"host": site.http, "in": "body"}})
    host, key = f"api.test:{site.plain_port}", "sayso-secret-KEY-placeholder"
    basic = base64.b64encode(f"a:{key}".encode()).decode()
    request = (
        f"POST http://{host}/a?b HTTP/1.1\r\nHost: {host}\r\nAuthorization: Basic {basic}\r\nConnection: close\r\n"
        f"Expect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n{len(key):x}\r\n{key}\r\n0\r\n\r\n"
    )
    code = f"""
        import random
        chance, result = random.Random(1), ""
        for _ in range(150):
            data = bytearray({request.encode()!r})
            for _ in range(chance.randint(1, 2)):
                at = chance.randrange(len(data))
                data[at : at + chance.randint(0, 2)] = chance.choice([b"", b" ", b"\\r\\n", b":", chance.randbytes(1)])
            with socket.create_connection(("api.test", {site.plain_port})) as s:
                try:
                    s.sendall(data)
                    s.shutdown(socket.SHUT_WR)
                    result += s.makefile("rb").read().decode("latin-1")
                except OSError:
                    pass
    """
    replies = await run(code)
    assert (" 200 " in replies, " 403 " in replies, "hunter2" in replies) == (True, True, False)
    assert {each.headers["host"].lower() for each in site.seen} == {host}


async def test_a_request_with_two_lengths_is_sent_on_with_one(confined, site):
    run = await confined(site.http)
    head = f"POST / HTTP/1.1\r\nHost: api.test:{site.plain_port}\r\nConnection: close\r\nContent-Length: 1\r\n"
    await run(RAW.format(site.plain_port, f"{head}Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n0\r\n\r\n".encode()))
    assert (site.seen[0].body, "content-length" in site.seen[0].headers) == ("ab", False)


async def test_guarantee_4_the_scheme_is_part_of_what_was_declared(confined, site, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_WORD_SECONDS", 0.2)
    run = await confined(site.http.replace("http", "https"))
    assert "Error" in await run(FETCH.format(site.http))
    assert "ConnectionResetError" in await run(RAW.format(site.plain_port, b""))
    assert [entry for _, entry in run.setbacks()] == [site.http, site.http.replace("http", "tcp")]
    assert site.seen == []


SENDMMSG = """
import ctypes, struct
place = ctypes.create_string_buffer(struct.pack("H", socket.AF_INET) + (PORT).to_bytes(2) + socket.inet_aton(HOST), 16)
header = ctypes.create_string_buffer(struct.pack("PI", ctypes.addressof(place), 16), 64)
if (libc := ctypes.CDLL(None, use_errno=True)).sendmmsg(udp.fileno(), header, 1, 0) < 0:
    raise OSError(ctypes.get_errno(), "")
"""


async def test_guarantee_4_udp_sends_nothing_and_every_way_to_try_is_reported(confined):
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        server.setblocking(False)
        port = server.getsockname()[1]
        run = await confined(f"tcp://api.test:{port}")
        await run(f"HOST, PORT = socket.gethostbyname('api.test'), {port}; udp = socket.socket(type=socket.SOCK_DGRAM)")
        for code in (
            "udp.sendto(b'x', (HOST, PORT))",
            "udp.connect((HOST, PORT))",
            "udp.dup().sendmsg([b'x'], [], socket.MSG_NOSIGNAL, (HOST, PORT))",
            "udp.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, 1); udp.sendto(b'x', (HOST, PORT))",
            SENDMMSG,
        ):
            assert "PermissionError" in await run(code)
            assert run.setbacks() == [(f"UDP to api.test:{port} is not allowed", None)]
        with pytest.raises(BlockingIOError):
            server.recv(1)


async def test_guarantee_4_every_other_kind_of_socket_is_refused_with_a_hint(confined, site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # The whole path is too long for a socket.
    run, place = await confined(site.https), f"('api.test', {site.port})"
    with socket.create_server("own", family=socket.AF_UNIX) as server:
        server.setblocking(False)
        for code, words in {
            "socket.socket(socket.AF_UNIX).connect('../own')": "the Unix socket '../own' is not allowed",
            f"socket.socket(socket.AF_UNIX).connect('\\x00{os.getpid()}')": f"'@{os.getpid()}'",
            "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', '../own')": "'../own'",
            "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, '../own')": "'../own'",
            "socket.socket(socket.AF_UNIX).bind(os.environ['TMPDIR'][:40])": "Unix socket",
            "socket.socketpair(type=socket.SOCK_DGRAM)": "a pair of datagram sockets",
            "socket.socket(type=socket.SOCK_DGRAM).bind(('127.0.0.1', 0))": "UDP is not allowed",
            "socket.socket(type=socket.SOCK_DGRAM, proto=socket.IPPROTO_ICMP)": "ping",
            "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)": "raw packets",
            f"socket.socket().sendto(b'x', socket.MSG_FASTOPEN, {place})": "Fast Open",
            f"socket.socket().sendmsg([b'x'], [], socket.MSG_FASTOPEN, {place})": "Fast Open",
        }.items():
            assert "PermissionError" in await run(code), code
            [error] = run.tally.take()[1]
            assert (error.code, words in error.message, bool(error.hint)) == (Code.PERMISSION_DENIED, True, True), code
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_what_libraries_try_in_passing_is_no_refusal_and_sendmsg_works_on_tcp(confined, site):
    run = await confined(site.http)
    code = f"""
        import contextlib
        multipath_tcp = 2, 1, 262
        for kind in ((socket.AF_INET6, socket.SOCK_DGRAM), (socket.AF_UNIX,), multipath_tcp):
            with contextlib.suppress(OSError):
                socket.socket(*kind).close()
        s = socket.create_connection(("api.test", {site.plain_port}))
        s.setsockopt(socket.IPPROTO_IP, socket.IP_TOS, 16)
        s.sendmsg([b"GET / HTTP/1.0", b"\\r\\n\\r\\n"])
        result = [s.recv(12).decode(), s.getsockopt(socket.IPPROTO_IP, socket.IP_TOS)]
    """
    assert (await run(code), run.setbacks()) == (["HTTP/1.1 200", 16], [])


async def test_guarantee_4_the_gateway_checks_a_connection_that_it_was_not_asked_about(confined, site, monkeypatch):
    monkeypatch.setattr(Line, "is_relayed", lambda *_: True)
    run = await confined(site.https)
    assert "ConnectionResetError" in await run(RAW.format(site.plain_port, b""))
    assert [entry for _, entry in run.setbacks()] == [f"tcp://api.test:{site.plain_port}"]


async def test_guarantee_4_no_lookup_leaves_the_machine(confined, site, resolver):
    run = await confined(site.https, "*.wild.test")
    assert "gaierror" in await run("socket.getaddrinfo('stolen.api.test', 443)")
    assert run.setbacks() == [("stolen.api.test is not declared, so it was not looked up", "stolen.api.test")]
    assert (await run("result = socket.gethostbyname('stolen.wild.test')")).startswith("127.77.")
    await run("for n in range(50):\n  try: socket.gethostbyname(f'{n}.other.test')\n  except OSError: pass")
    assert (len(run.setbacks()), resolver.asked) == (MOST_SETBACKS, [])


@pytest.mark.parametrize("query", [b"", b"\0" * 11, b"\0\1\1\0\0\1" + bytes(6) + b"\xc0\x0c\0\1\0\1", b"\xff" * 600])
async def test_a_malformed_query_gets_no_answer(confined, query):
    run = await confined("api.test")
    assert await run(RAW.format(names.PORT, len(query).to_bytes(2) + query)) == ""


async def test_guarantee_4_a_name_that_comes_to_lead_to_a_private_address_is_refused(
    confined, site, resolver, loopback_is_public, monkeypatch
):
    monkeypatch.setattr(routes, "KEPT_SECONDS", 0)
    url = f"https://a.wild.test:{site.port}"
    for entry in (f"*.wild.test:{site.port}", f"https://*.wild.test:{site.port}", f"a.wild.test:{site.port}"):
        run = await confined(entry)
        resolver.addresses["a.wild.test"] = ["127.0.0.1"]
        assert await run(FETCH.format(url)) == 200
        resolver.addresses["a.wild.test"] = ["127.0.0.1", "127.0.0.2"]
        assert "Error" in await run(FETCH.format(url))
        [(message, entry)] = run.setbacks()
        assert ("private address 127.0.0.2" in message, entry) == (True, url)
    assert len(site.seen) == 3


async def test_guarantee_4_addresses_that_are_used_again_are_checked_again(confined, site, resolver, monkeypatch):
    monkeypatch.setattr(routes, "KEPT_SECONDS", 1000)
    run = await confined(site.http, f"api.test:{site.port}")
    assert await run(FETCH.format(site.http)) == 200
    resolver.addresses["api.test"] = ["127.0.0.2"]
    assert await run(FETCH.format(site.http)) == 200
    assert "Error" in await run(FETCH.format(site.https))
    [(message, _)] = run.setbacks()
    assert ("private address 127.0.0.1" in message, resolver.asked) == (True, ["api.test"])


async def test_a_worker_asks_once_for_a_declared_name_and_each_time_for_another(confined, monkeypatch):
    asked, address = [], names.Names._address
    monkeypatch.setattr(names.Names, "_address", lambda self, labels: asked.append(labels[0]) or address(self, labels))
    run = await confined("api.test")
    for name in ("api", "other") * 2:
        await run(f"socket.getaddrinfo('{name}.test', 443, socket.AF_INET).clear()")
    assert await run("result = socket.getaddrinfo('api.test', 443, socket.AF_INET)[0][4]") == ["127.77.1.0", 443]
    assert (asked.count(b"api"), asked.count(b"other") >= 2) == (1, True)


async def test_a_kernel_that_cannot_say_who_listens_is_named_as_the_cause(confined, site, monkeypatch):
    unknown = SimpleNamespace(**vars(socket) | {"IPPROTO_TCP": 253})  # No module answers for this protocol.
    monkeypatch.setattr(local, "socket", unknown)
    run = await confined(url := f"http://127.0.0.1:{site.plain_port}")
    assert "Error" in await run(FETCH.format(url))
    [error] = run.tally.take()[1]
    assert (error.code, "tcp_diag" in error.hint, site.seen) == (Code.SANDBOX_UNAVAILABLE, True, [])


async def test_guarantee_4_any_port_of_localhost_is_not_the_viewers(confined, site):
    run, url = await confined("http://localhost:*"), f"http://127.0.0.1:{site.plain_port}"
    with local.mark_own(site.plain_port):
        assert "403" in await run(FETCH.format(url))
    assert (run.setbacks(), site.seen) == ([(f"{url} is sayso's own viewer", None)], [])
    assert await run(FETCH.format(url)) == await run(FETCH.format(url.replace("127.0.0.1", "localhost"))) == 200
    assert "ConnectionRefusedError" in await run(f"socket.create_connection(('localhost', {free_port()}))")


async def test_guarantee_4_a_worker_cannot_listen_or_keep_its_listener(confined):
    run = await confined("api.test")
    assert "PermissionError" in await run("socket.create_server(('127.0.0.1', 0))")
    assert run.setbacks() == [("listening for connections is not allowed", None)]
    held = [entry.readlink().name for entry in Path(f"/proc/{run.worker.pid}/fd").iterdir()]
    assert not [name for name in held if "seccomp" in name]


async def test_nothing_goes_out_unless_it_could_be_recorded(confined, site):
    def full(origin, secret):
        raise SaysoError(Code.LEDGER_WRITE_FAILED, "full")

    run = await confined(site.http, site.https, tally=Tally(full))
    for url in (site.http, site.https):
        assert "Error" in await run(FETCH.format(url))
    assert site.seen == []


async def test_a_server_that_is_down_is_a_failure_and_no_denial(confined):
    port = free_port()
    run = await confined(f"tcp://api.test:{port}")
    assert "ConnectionResetError" in await run(RAW.format(port, b""))
    [error] = run.tally.take()[1]
    assert (error.code, error.message[-18:]) == (Code.HANDLER_FAILED, "Connection refused")


@pytest.mark.parametrize("scheme", ["tcp", "http"])
async def test_a_client_that_only_stops_sending_gets_a_late_reply_and_one_that_closes_frees_its_place(confined, scheme):
    async def late(reader, writer):
        heard.append(await reader.readuntil(b"\r\n\r\n"))
        if len(heard) == 1:
            await asyncio.sleep(4 * streams.WATCH_SECONDS)
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")
        held.append(writer)

    heard, held = [], []
    async with await asyncio.start_server(late, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        run = await confined(f"{scheme}://api.test:{port}")
        ask = f"s = socket.create_connection(('api.test', {port})); s.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')"
        assert (
            await run(f"{ask}; s.shutdown(socket.SHUT_WR); result = s.recv(12).decode(); s.close()") == "HTTP/1.1 204"
        )
        await run(f"{ask}; s.close()")
        async with asyncio.timeout(20):
            while len(held) < 2 or run.plan.gate.gateway.open:
                await asyncio.sleep(0.01)
        for writer in held:  # From Python 3.12 on, a server waits for its connections.
            writer.close()


async def test_guarantee_5_a_worker_has_no_socket_that_lingers(confined):
    code = (
        "s = socket.socket(); s.setsockopt(1, socket.SO_LINGER, b'\\1' * 8); result = s.getsockopt(1, socket.SO_LINGER)"
    )
    assert await (await confined("api.test"))(code) == 0


def threads_but_for_lookups():
    return sum(not each.name.startswith("sayso-lookup") for each in threading.enumerate())


async def test_guarantee_5_a_worker_that_floods_and_never_reads_is_bounded_and_leaves_nothing(confined, site):
    host, threads = psutil.Process(), threads_but_for_lookups()
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as silent:
        port = silent.getsockname()[1]
        polite = await confined(site.https)
        before = host.num_fds()
        flood = await confined(f"tcp://api.test:{port}")
        code = f"""
            held, refused, address = [], 0, socket.gethostbyname("api.test")
            for _ in range(1000):
                socket.socket().close()
                try:
                    held.append(socket.create_connection((address, {port})))
                except OSError:
                    refused += 1
            result = len(held)
        """
        assert await asyncio.gather(flood(code), polite(FETCH.format(site.https))) == [MOST_CONNECTIONS, 200]
        assert host.num_fds() - before < 2 * MOST_CONNECTIONS + 256 + 30
        assert await polite(FETCH.format(site.https)) == 200
        assert [each.code for each in flood.tally.take()[1]] == [Code.LIMIT_EXCEEDED]
        await flood.worker.stop()
        async with asyncio.timeout(20):
            while host.num_fds() > before + 10 or threads_but_for_lookups() > threads + 3:
                await asyncio.sleep(0.01)


async def test_guarantee_5_the_host_runs_between_any_two_heads_that_a_worker_has_it_read(confined, site, monkeypatch):
    def next_event(self):
        if isinstance(event := real(self), h11.Request):
            heads.append(rounds)
        return event

    real, heads, rounds = h11.Connection.next_event, [], 0
    run = await confined(site.http)
    monkeypatch.setattr(h11.Connection, "next_event", next_event)
    await run(f"""
        held = [socket.create_connection(("api.test", {site.plain_port})) for _ in range(20)]
        for each in held:
            each.sendall(b"GET / HTTP/1.1\\r\\nHost: other.test\\r\\n")
    """)
    flood = asyncio.create_task(run("[each.send(b'\\r\\n') for each in held], [each.recv(1) for each in held]"))
    while not flood.done():
        rounds += 1
        time.sleep(0.002)  # A busy host, for which many are ready at once.
        await asyncio.sleep(0)
    assert len(set(heads)) == len(heads) == 20


async def test_a_gate_rests_after_a_costly_turn_and_not_after_a_cheap_one(monkeypatch):
    async def sleep(seconds):
        rests.append(max(0, seconds))

    rests, clock, gate = (
        [],
        SimpleNamespace(monotonic=lambda: 1, thread_time=iter([0, 0, 0, 1, 1, 1]).__next__),
        Turns(),
    )
    monkeypatch.setattr(turns, "time", clock)
    monkeypatch.setattr(turns, "asyncio", SimpleNamespace(sleep=sleep))
    assert ([await gate.take(int) for _ in range(3)], rests) == ([0] * 3, [0, 0, 0.25])


@pytest.mark.parametrize(
    ("entry", "covered", "others"),
    [
        ("API.test", ["https://api.test"], ["http://api.test", "https://api.test:444", "https://a.api.test"]),
        ("*.a.test", ["https://b.a.test", "https://c.b.a.test"], ["https://a.test", "https://ba.test"]),
        ("*", ["https://a.test", "http://a.test"], ["tcp://a.test:443", "https://a.test:8443", "http://a.test:443"]),
        ("http://localhost:*", ["http://localhost:1", "http://[::1]:2"], ["https://localhost", "http://a.test"]),
        ("tcp://db:5432", ["tcp://db:5432"], ["tcp://db:5433"]),
    ],
)
def test_what_an_entry_covers(entry, covered, others):
    assert [each for each in covered + others if Endpoint.parse(entry).covers(Origin.parse(each))] == covered


@pytest.mark.parametrize(
    "entry",
    [
        "",
        *[
            "a.*.test",
            "*a.test",
            "*.",
            "**",
            "tcp://db",
            "tcp://*.a.test:1",
            "http://a.test:*",
            "localhost:*",
            "a:0",
            "[.]",
            "[::1.5]",
        ],
    ],
)
def test_an_entry_that_is_not_one_says_what_to_write(entry):
    with pytest.raises(ValueError, match="Write "):
        Endpoint.parse(entry)


def test_only_addresses_on_the_open_internet_are_public():
    private = "127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 192.0.0.100 224.0.0.1"
    private += " 255.255.255.255 :: ::1 fe80::1%lo fd00::1 fec0::1 ff0e::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::a00:1"
    private += " 2002:a00:1:: 2001::1"
    assert [address for address in private.split() if is_public(address)] == []
    assert all(map(is_public, ["11.0.0.1", "2a00::1", "::ffff:11.0.0.1", "64:ff9b::b00:1"]))


def test_failures_do_not_crowd_out_a_denial():
    tally = Tally(report=(reported := []).append)
    for number in range(20):
        tally.setback(failed(f"h{number}.test has no address", ""))
    tally.setback(denied("other.test is not declared"))
    assert [each.code for each in reported] == [Code.HANDLER_FAILED] * 8 + [Code.PERMISSION_DENIED]


def test_only_openssls_own_variables_take_the_place_of_the_systems_authorities(tmp_path):
    stale = str(tmp_path / "gone.pem")
    assert trust.bundle({"REQUESTS_CA_BUNDLE": stale, "CURL_CA_BUNDLE": stale}) == trust.bundle({}) != ""
    assert trust.bundle({"SSL_CERT_FILE": stale}) == ""


@pytest.mark.parametrize("variable", trust.VARIABLES)
def test_an_authority_that_the_person_gave_one_client_is_not_lost(running_site, variable):
    assert running_site.authority.read_text() in trust.bundle({variable: str(running_site.authority)})


def test_an_empty_or_unusable_entry_among_the_authorities_adds_none(site, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    (workspace / "planted.0").write_text("-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n")
    for entry in ("", "/" + "x" * 300):  # The first is what SSL_CERT_DIR=$SSL_CERT_DIR:more leaves.
        assert trust.bundle({"SSL_CERT_DIR": f"{entry}:{site.authority}"}) == site.authority.read_text()

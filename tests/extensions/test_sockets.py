"""Sockets and secrets in a real session: what is reviewed, refused, recorded and told."""

import json
import os
import shutil
import subprocess
import sys
import threading

import pytest

from driving import events, extension, install, receipts
from ledger.outsider import NETWORK, first_bad_line
from powers import audit, failure, notices, outcomes
from sayso.extensions.approval import Approvals
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso.session.records import Records
from sayso.web.server import Viewer
from sayso_approvals.errors import Code

TOKEN = 'Tok3n+"abc=='
MASK = "sayso-secret-TOKEN-placeholder"
CODE = '''
import json, os, socket
from urllib.request import Request, urlopen

def get(url, **headers):
    with urlopen(Request(url, headers=headers)) as reply:
        return json.load(reply)

@tool
def do(code: str, ctx):
    """Evaluate an expression."""
    return eval(code, {**globals(), "ctx": ctx})

@tool
def quietly(code: str):
    """Hide every refusal."""
    for _ in range(5):
        try:
            eval(code)
        except OSError:
            pass

@command("get")
def fetch(args):
    return get(args)["path"]
'''


def do(session, code):
    return session.extensions.call("do", {"code": code})


def source(*lines, code=CODE):
    return extension(code, memory_mib=256).replace("# ///\n", "".join(f"# {line}\n" for line in lines) + "# ///\n")


def network(*entries):
    return f"network = {json.dumps(entries)}"


@pytest.fixture(autouse=True)
def token(monkeypatch):
    monkeypatch.setenv("TOKEN", TOKEN)


@pytest.mark.parametrize("declared", [[], ["other.test"], ["api.test"]])
@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_guarantee_4_a_connection_is_denied_until_the_line_in_the_hint_is_added(
    site, open_session, declared, scheme
):
    session, url = await open_session(), getattr(site, scheme)
    await install(session, "x", source(network(*declared)))
    [result] = await outcomes(session, call("do", code=f"get('{url}')['path']"))
    assert result.code == Code.PERMISSION_DENIED
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"]
    [denied] = events(session.ledger, "extension/denied")
    assert ("api.test" in denied["hint"], denied["turn"], denied["tool_call"]) == (True, 1, result.id)
    assert (site.seen, audit(session, "reached")) == ([], [])

    [line] = [line[line.index("network = [") :] for line in result.text.splitlines() if "network = [" in line]
    assert line == network(*declared, url.replace(scheme, "tcp") if "api.test" in declared else url)
    await install(session, "x", source(line))
    assert await do(session, f"get('{url}')['path']") == "/"


async def test_a_refusal_has_one_receipt_a_call_even_if_it_is_caught_and_retried(site, open_session):
    session = await open_session()
    await install(session, "x", source(network(site.https)))
    attempts = [
        f"get('{site.http}')",
        "socket.gethostbyname('leak.other.test')",
        f"socket.socket(type=socket.SOCK_DGRAM).connect(('127.0.0.1', {site.port}))",
        f"socket.socket(type=socket.SOCK_DGRAM).sendmsg([b'x'], [], 0, ('127.0.0.1', {site.port}))",
        "socket.socket(socket.AF_UNIX).connect('socket')",
    ]
    for code in attempts * 2:
        await session.extensions.call("quietly", {"code": code})
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"] * 10


async def test_the_result_of_code_that_catches_a_refusal_has_the_line_once(site, open_session):
    session = await open_session()
    await install(session, "x", source(network(site.https)))
    calls = (call("quietly", code=f"get('{url}')") for url in (site.http, site.https))
    refused, allowed = await outcomes(session, *calls)
    line = network(site.https, site.http.replace("http", "tcp"))
    assert (refused.code, refused.text.count(line), allowed.text) == (None, 1, "null")


async def test_code_that_declares_no_network_and_catches_the_refusal_still_gets_a_receipt_and_the_line(site, session):
    await install(session, "x", source())
    [passing, result] = await outcomes(
        session, call("quietly", code="socket.socket(socket.AF_INET6)"), call("quietly", code=f"get('{site.http}')")
    )
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"]
    assert (result.code, network(site.http) in result.text, "network" in passing.text) == (None, True, False)


async def test_a_name_that_leads_to_a_private_address_gives_way_to_its_spelled_out_origin(site, open_session):
    session = await open_session()
    await install(session, "x", source(network("other.test", f"api.test:{site.port}")))
    for code in (f"get('{site.https}')", f"ctx.http('GET', '{site.https}')"):
        error = await failure(do(session, code))
        assert (error.code, "private address 127.0.0.1" in error.message) == (Code.PERMISSION_DENIED, True)
        assert network("other.test", site.https) in error.hint


async def test_a_failure_beyond_the_gateway_is_explained_and_is_no_denial(site, open_session, resolver):
    session, resolver.addresses["api.test"] = await open_session(), []
    await install(session, "x", source(network(site.https)))
    error = await failure(do(session, f"get('{site.https}')"))
    assert (error.code, "api.test has no address" in error.message) == (Code.HANDLER_FAILED, True)
    assert receipts(session, 3) == []


async def test_the_audit_has_each_endpoint_once_and_its_counts_for_each_call(site, open_session):
    session = await open_session()
    await install(session, "x", source(network(site.https, site.http)))
    [result] = await outcomes(session, call("do", code=f"len([get('{site.http}') for _ in range(20)])"))
    await do(session, f"get('{site.http}') and get('{site.https}')")
    assert audit(session, "reached") == [f"x r1 reached {site.http}", f"x r1 reached {site.https}"]
    first, second = [each for each in events(session.ledger, "network/traffic") if each["endpoint"] == site.http]
    assert (first["connections"], first["tool_call"], second["connections"]) == (20, result.id, 1)
    assert first["sent"] == 20 * second["sent"] > 0
    assert first["received"] == 20 * second["received"] > 0
    assert (
        f"x r1 traffic with {site.http}: 20 new connections, {first['sent']:,} bytes sent"
        in audit(session, "traffic")[0]
    )


async def test_code_can_connect_as_it_is_imported_but_not_in_its_checks(site, open_session, sayso, sayso_home):
    session, code = await open_session(), f"{CODE}\nFIRST = get('{site.https}')['path']\n"
    await install(session, "x", source(network(site.https), code=code))
    assert (await do(session, "FIRST"), audit(session, "reached")) == ("/", [f"x r1 reached {site.https}"])
    error = await failure(
        install(session, "x", source(network(site.https), code=f"{code}\ndef test_it(): assert FIRST"))
    )
    assert (error.code, len(site.seen)) == (Code.CHECK_FAILED, 1)
    assert sayso.run("audit", "verify", session.id).returncode == 0
    await session.extensions.stop("x")
    assert all(events(session.ledger, kind) for kind in NETWORK)
    assert first_bad_line(session.ledger.read_bytes(), (sayso_home / "seals" / session.id).read_bytes()) is None


async def test_guarantee_4_a_secret_in_its_variable_reaches_its_host_and_no_record(site, open_session):
    session = await open_session()
    await install(session, "x", source(network(site.https), f'secrets = {{ TOKEN = "{site.https}" }}'))
    code = f"print(seen := get('{site.https}', Authorization=os.environ['TOKEN'])) or seen['headers']['authorization']"
    [result] = await outcomes(session, call("do", code=code))
    assert (result.text, site.seen[0].headers["authorization"]) == (MASK, TOKEN)
    assert audit(session, "secret TOKEN") == [f"x r1 sent the secret TOKEN to {site.https}"]
    assert audit(session) == []
    assert MASK in session.extensions.logs("x")

    disguised = f"print(value := {TOKEN[::-1]!r}[::-1]) or [value]"
    assert (await outcomes(session, call("do", code=disguised)))[0].text == '["[masked]"]'
    assert "Tok3n" not in session.ledger.read_text() + session.extensions.logs("x")


async def test_a_secret_without_a_value_is_not_sent_to_env(site, open_session):
    session = await open_session()
    await install(session, "x", source(network(site.https), f'secrets = {{ UNSET = "{site.https}" }}'))
    error = await failure(do(session, "os.environ['UNSET']"))
    assert (error.code, "--env-file" in error.hint, "env = " in error.hint) == (Code.HANDLER_FAILED, True, False)


@pytest.mark.skipif(not (shutil.which("curl") and shutil.which("git")), reason="curl or git is not installed")
async def test_guarantee_4_programs_have_the_endpoints_and_secrets_of_their_extension(site, open_session, tmp_path):
    made = "git init -q -b main && git -c user.name=a -c user.email=a@b commit -qm first --allow-empty"
    (folder := site.files / tmp_path.name).mkdir()
    subprocess.run(f"{made} && git update-server-info", shell=True, check=True, cwd=folder)
    other = site.https.replace("api.", "other.")
    session, programs = await open_session(), 'run = ["curl", "git"]'
    await install(session, "x", source(network(site.https, other), programs, f'secrets = {{ TOKEN = "{other}" }}'))

    def run(*argv):
        return do(
            session, f"(done := ctx.run([word.format(**os.environ) for word in {argv}])).stdout or done.returncode"
        )

    assert json.loads(await run("curl", "-s", "-H", "X-Key: {TOKEN}", other))["headers"]["x-key"] == MASK
    assert site.seen[0].headers["x-key"] == TOKEN
    for url in (site.https, other):
        assert "refs/heads/main" in await run("git", "ls-remote", f"{url}/files/{folder.name}/.git")
    assert receipts(session, 3) == []
    assert (await run("curl", "-s", site.http), receipts(session, 3)) == (7, ["denied r1 EXTENSION_PERMISSION_DENIED"])

    await install(session, "x", source(programs))
    assert await run("curl", "-s", f"http://127.0.0.1:{site.plain_port}") == 7
    assert await run("curl", "-s", site.https) == 6
    assert len(site.seen) == 1
    by_address, by_name = (each["hint"] for each in events(session.ledger, "extension/denied")[-2:])
    assert (network(f"tcp://localhost:{site.plain_port}") in by_address, network("api.test") in by_name) == (True, True)


async def test_guarantee_4_the_viewer_is_out_of_reach(open_session, store):
    viewer = Viewer(Records(store.home), port=0)
    (thread := threading.Thread(target=viewer.run)).start()
    try:
        session = await open_session()
        await install(session, "x", source(network("http://localhost:*")))
        for code in (f"urlopen('{viewer.url}').status", f"ctx.http('GET', '{viewer.url}').status"):
            error = await failure(do(session, code))
            assert (error.code, "sayso's own viewer" in error.message) == (Code.PERMISSION_DENIED, True)
    finally:
        viewer.stop()
        thread.join()


@pytest.mark.parametrize(
    ("rule", "works"),
    [
        ({"action": "deny", "effect": "network"}, False),
        ({"action": "ask", "effect": "network"}, False),
        ({"action": "deny", "host": "api.test"}, False),
        ({"action": "deny", "host": "other.test"}, True),
    ],
)
async def test_the_persons_rules_bind_sockets_in_tools_and_commands(site, open_session, resolver, rule, works):
    session = await open_session({"rules": [rule]})
    await install(session, "x", source(network(site.https)))
    [result] = await outcomes(session, call("do", code=f"get('{site.https}')"))
    assert result.code == (None if works else Code.TOOL_DENIED)
    if works:
        await execute(session, f"/get {site.https}")
    else:
        assert "the person's rules" in (await failure(execute(session, f"/get {site.https}"))).message
    assert (len(site.seen), bool(resolver.asked)) == (2 * works, works)


async def test_an_approval_of_format_1_gets_nothing_new_and_says_so(site, open_session, monkeypatch):
    session, sign = await open_session(), Approvals.sign
    lines = network(site.https), f'secrets = {{ TOKEN = "{site.https}" }}', 'run = ["bash"]'
    with monkeypatch.context() as patch:
        patch.setattr(Approvals, "sign", lambda self, subject, via, format=None: sign(self, subject, via, 1))
        target = await install(session, "x", source(*lines))
    note, on_programs = [each for each in session.extensions.review("x").warnings if "first release" in each]
    assert "only ctx.run starts programs" in on_programs
    assert "only ctx.http" in note

    error = await failure(do(session, f"get('{site.https}')"))
    assert (error.code, "approved it again" in error.hint) == (Code.PERMISSION_DENIED, True)
    assert "ctx.secret" in (await failure(do(session, "os.environ['TOKEN']"))).hint
    assert await do(session, f"ctx.run(['bash', '-c', 'echo > /dev/tcp/api.test/{site.port}']).returncode") == 1
    basic = site.https.replace("//", f"//u:{MASK}@")
    await do(session, f"ctx.http('GET', '{basic}', {{'X-Key': ctx.secret('TOKEN')}}).status")
    [seen] = site.seen
    assert (seen.headers["x-key"], seen.headers["authorization"][:18]) == (TOKEN, "Basic dTpzYXlzby1z")

    await session.extensions.stop("x")
    await session.extensions.approve(target)
    await session.extensions.run("x", "r1")
    assert await do(session, f"get('{site.https}')['path']") == "/"
    assert not [each for each in session.extensions.review("x").warnings if "first release" in each]


async def test_the_review_says_where_it_connects_and_where_each_secret_may_go(session):
    entries = network("*", "*.a.test", "tcp://db.test:5432", "http://localhost:*", "b.test")
    secrets = 'secrets = { A = "x.a.test", B = { host = "b.test", in = "body" } }'
    await session.extensions.define("x", source(entries, secrets))
    review = session.extensions.review("x")
    assert [power.text for power in review.powers] == [
        "Send requests to ANY public host on the internet",
        "Send requests to ANY public host that matches https://*.a.test",
        "Connect, with any protocol, to tcp://db.test:5432, even at a private address",
        "Connect to ANY port of this machine, with HTTP",
        "Send requests to https://b.test",
        "Use your secret A at https://x.a.test, in headers, without seeing it",
        "Use your secret B at https://b.test, in headers and the body, without seeing it",
    ]
    assert [each.partition(" is a")[0] for each in review.warnings if "wildcard" in each] == [
        '"*"',
        '"*.a.test"',
        '"http://localhost:*"',
    ]
    assert "B may go in a body, which the server could store or publish." in review.warnings
    assert {"network:http://localhost:*", "secrets:B=https://b.test in body"} <= set(review.grants.powers)


@pytest.mark.parametrize(
    ("secret", "words"),
    [
        ('"*.a.test"', "is a wildcard"),
        ('"tcp://db.test:1"', "Declare the variable in env"),
        ('{ host = "b.a.test", in = "cookie" }', '"query", "path" or "body"'),
        ('{ in = "query" }', "needs its host"),
        ("3", "needs its host"),
        ('"b.test"', "not in network"),
    ],
)
async def test_a_secret_that_cannot_work_is_refused_when_it_is_defined(session, secret, words):
    text = source(network("*.a.test", "tcp://db.test:1"), f"secrets = {{ A = {secret} }}")
    assert words in str(await failure(session.extensions.define("x", text)))


async def test_only_code_that_declares_no_network_is_warned_about_connecting(session):
    for name, lines, warned in (("a", [], True), ("b", [network("a.test")], False)):
        await session.extensions.define(name, source(*lines))
        assert (
            any("will deny urllib.request.urlopen" in each for each in session.extensions.review(name).warnings)
            == warned
        )


async def test_without_a_sandbox_sockets_are_direct_and_ctx_http_still_swaps(site, open_session):
    session, url = await open_session({"sandbox": False}), f"http://127.0.0.1:{site.plain_port}"
    await install(session, "x", source(network(url), f'secrets = {{ TOKEN = "{url}" }}'))
    await do(
        session, f"[get('{url}', X=os.environ['TOKEN']), ctx.http('GET', '{url}', {{'X': os.environ['TOKEN']}}).status]"
    )
    assert ([each.headers["x"] for each in site.seen], notices(session)) == ([MASK, TOKEN], [])


@pytest.mark.parametrize(("variable", "scheme"), [("HTTPS_PROXY", "socks5"), ("all_proxy", "socks")])
async def test_a_socks_proxy_carries_sockets_and_ctx_http(site, open_session, proxy, monkeypatch, variable, scheme):
    monkeypatch.delenv("HTTPS_PROXY")
    monkeypatch.delenv("HTTP_PROXY")
    monkeypatch.setenv(variable, f"{scheme}://ada:p%40w@{proxy.address}")
    session = await open_session()
    await install(session, "x", source(network(site.https, site.http)))
    for url in (site.https, site.http):
        assert await do(session, f"[get('{url}')['path'], ctx.http('GET', '{url}').status]") == ["/", 200]
    ports = [site.port] * 2 + [site.plain_port] * 2 * (variable == "all_proxy")
    assert proxy.heads == [f"SOCKS api.test:{port}" for port in ports]


async def test_a_reply_keeps_both_cookies_and_survives_an_unknown_charset(site, open_session):
    session = await open_session()
    await install(session, "x", source(network(site.http)))
    code = f"[(reply := ctx.http('GET', '{site.http}/cookies')).text, reply.headers['Set-Cookie'].splitlines()]"
    assert await do(session, code) == ["é", [f"{name}=1; Expires=Wed, 21 Oct 2099 07:28:00 GMT" for name in "ab"]]


UNDER_A_SUPERVISOR = """
import asyncio, struct, sys
from sayso import Session
from sayso_worker import linux

linux.drop_privileges()
kept = linux.restrict_calls(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000), linux.listener_flags(1))

async def main(source, url):
    async with Session(".") as session:
        session.subscribe(lambda update: print(getattr(update, "message", "")))
        await session.extensions.approve(await session.extensions.define("x", source))
        await session.extensions.run("x", "r1")
        await session.extensions.call("quietly", {"code": f"get('{url}/socket')"})
        await session.extensions.call("do", {"code": f"ctx.http('GET', '{url}/brokered').status"})

asyncio.run(main(*sys.argv[1:]))
"""


def test_guarantee_4_where_the_kernel_refuses_the_mechanism_nothing_opens_and_ctx_http_works(site, workspace):
    url = f"http://127.0.0.1:{site.plain_port}"
    argv = [sys.executable, "-c", UNDER_A_SUPERVISOR, source(network(url)), url]
    said = subprocess.run(argv, cwd=workspace, env=os.environ, check=True, stdout=subprocess.PIPE, text=True).stdout
    assert "x r1: there are no sockets here" in said
    assert [each.path for each in site.seen] == ["/brokered"]


@pytest.mark.slow
def test_a_worker_that_declares_no_network_loads_none_of_the_gateway(workspace):
    program = f"""
import asyncio, sys
from sayso import Session
async def main():
    async with Session(".") as session:
        await session.extensions.approve(await session.extensions.define("x", {source()!r}))
        await session.extensions.run("x", "r1")
        print(await session.extensions.call("do", {{"code": "'sayso_worker.sockets' in __import__('sys').modules"}}))
asyncio.run(main())
print(*sorted(name for name in sys.modules if name.startswith("sayso.gateway.")))
"""
    said = subprocess.check_output([sys.executable, "-c", program], cwd=workspace, text=True)
    assert said.split() == ["False", "sayso.gateway.gateway", "sayso.gateway.refusals", "sayso.gateway.tally"]

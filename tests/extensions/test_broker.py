"""What a worker may ask of the host: refused unless declared, and then recorded."""

import asyncio
import json
import shutil

import psutil
import pytest

from driving import events, extension, gone, install, receipts
from powers import Answering, audit, failure, notices, outcomes
from sayso import Session
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso_approvals.errors import Code

EVALUATE = '''
import os

@tool
def do(code: str, ctx):
    """Evaluate an expression."""
    return eval(code, {"ctx": ctx, "os": os})
'''


def do(session, code):
    return session.extensions.call("do", {"code": code})


@pytest.fixture
async def site():
    """A loopback server whose reply is the head of the request."""

    async def echo(reader, writer):
        echo.seen.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(f"HTTP/1.1 200 OK\r\n\r\n{echo.seen[-1]}".encode())
        writer.close()

    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        echo.seen, echo.url = [], f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        yield echo


@pytest.mark.parametrize(
    ("code", "line", "value", "used"),
    [
        ("ctx.http('GET', 'URL/a?key=b').status", 'network = ["URL"]', 200, "http: GET URL/a"),
        ("ctx.secret('TOKEN')", 'secrets = { TOKEN = "URL" }', "sayso-secret-TOKEN-placeholder", "secret: TOKEN"),
        ("ctx.run(['echo', '$HOME; *']).stdout", 'run = ["echo"]', "$HOME; *\n", "run: echo '$HOME; *'"),
        ("ctx.history.lineage()['ancestors']", "history = true", [], "history.lineage: {'session': None}"),
        ("os.environ['COLOUR']", 'env = ["COLOUR"]', "red", "env: COLOUR"),
    ],
)
async def test_a_power_is_denied_until_the_line_in_the_hint_is_added(
    open_session, site, monkeypatch, code, line, value, used
):
    monkeypatch.setenv("TOKEN", "the-value")
    monkeypatch.setenv("COLOUR", "red")
    code, line, used = (text.replace("URL", site.url) for text in (code, line, used))
    session = await open_session()
    source = extension(EVALUATE, **({"network": [site.url]} if "secrets" in line else {"memory_mib": 256}))
    await install(session, "x", source)

    [result] = await outcomes(session, call("do", code=code))
    assert result.code == Code.PERMISSION_DENIED and line in result.text
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"]
    [denied] = events(session.ledger, "extension/denied")
    assert line in denied["hint"] and (denied["turn"], denied["tool_call"]) == (1, result.id)
    assert (site.seen, audit(session)) == ([], [])

    await install(session, "x", source.replace("# ///\n", f"# {line}\n# ///\n"))
    assert await do(session, code) == value
    assert audit(session) == [f"x r2 used {used}"]


async def test_a_refusal_has_its_receipt_even_if_the_extension_catches_it(session):
    body = '''
    @tool
    def quiet(ctx):
        """Hide a refusal."""
        try:
            ctx.run(["true"])
        except PermissionDenied as denied:
            return denied.hint
    '''
    await install(session, "x", extension(body))
    assert await session.extensions.call("quiet") == 'Write under [tool.sayso]: run = ["true"]'
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"]


async def test_a_tool_may_notify_but_not_queue(session):
    await install(session, "x", extension(EVALUATE))
    error = await failure(do(session, "ctx.follow_up('Go')"))
    assert error.code is Code.PERMISSION_DENIED and "in a tool" in error.message and "a command" in error.hint
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"]
    await do(session, "ctx.notify('Halfway')")
    assert (notices(session), audit(session)) == (["Halfway"], ["x r1 used notify: Halfway"])


@pytest.mark.parametrize(("effect", "code"), [("network", "ctx.http('GET', 'URL')"), ("run", "ctx.run(['true'])")])
async def test_the_persons_rules_bind_commands_and_hooks_too(open_session, site, effect, code):
    body = f"""
    @command("go")
    @hook("turn_start")
    def go(ctx, args=None, event=None):
        {code.replace("URL", site.url)}
    """

    async def under(action, person=None):
        session = await open_session({"rules": [{"action": action, "effect": effect}]}, person=person)
        await install(session, "x", extension(body, network=[site.url], run=["true"]))
        return session

    for session in (await under("deny"), await under("ask"), await under("ask", Answering("denied", "denied"))):
        assert (await failure(execute(session, "/go"))).code is Code.PERMISSION_DENIED
        await outcomes(session, "Hello.")
        assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"] * 2
        assert site.seen == audit(session, "used run") == []
        session.model.lines.clear()

    session = await under("ask", person := Answering("once", "session"))
    for _ in range(3):
        await execute(session, "/go")
    assert [asked.arguments["extension"] for asked, _ in person.asked] == ["x", "x"]
    assert len(site.seen or audit(session, "used run")) == 3


async def test_a_secret_reaches_its_host_and_nothing_else(open_session, site, monkeypatch):
    monkeypatch.setenv("TOKEN", "the-value")
    session = await open_session()
    permissions = {"network": [site.url], "secrets": {"TOKEN": site.url}, "run": ["env"]}
    await install(session, "x", extension(EVALUATE, **permissions))
    echoed = await do(session, f"ctx.http('GET', '{site.url}', headers={{'X-Key': ctx.secret('TOKEN')}}).text")
    assert "x-key: the-value" in site.seen[0] and "x-key: sayso-secret-TOKEN-placeholder" in echoed
    assert "the-value" not in await do(session, "str(os.environ) + ctx.run(['env']).stdout")
    assert "the-value" not in session.ledger.read_text()


async def test_a_program_has_the_extensions_files_scratch_and_variables_and_no_more(
    open_session, workspace, monkeypatch
):
    monkeypatch.setenv("COLOUR", "red")
    monkeypatch.setenv("SHAPE", "round")
    for name in ("open.txt", "closed.txt"):
        (workspace / name).write_text(name)
    session = await open_session()
    await install(session, "x", extension(EVALUATE, run=["sh"], read=["open.txt"], write=["out/"], env=["COLOUR"]))
    script = 'cat open.txt closed.txt - "$0"; echo $COLOUR$SHAPE | tee out/a open.txt; exit 3'
    await do(session, "(ctx.scratch / 'note').write_text(' scratch ')")
    done = await do(session, f"vars(ctx.run(['sh', '-c', {script!r}, ctx.scratch / 'note'], input=' typed'))")
    assert (done["returncode"], done["stdout"]) == (3, "open.txt typed scratch red\n")
    assert done["stderr"].count("Permission denied") == 2
    assert [(workspace / name).read_text() for name in ("out/a", "open.txt")] == ["red\n", "open.txt"]


async def test_a_program_has_only_the_network_of_its_extension(session, site):
    script = f"echo > /dev/tcp/{site.url.removeprefix('http://').replace(':', '/')}"
    for network, status in (([], 1), (["api.example.com"], 1), ([site.url], 0)):
        await install(session, "x", extension(EVALUATE, run=["bash"], network=network))
        assert await do(session, f"ctx.run(['bash', '-c', {script!r}]).returncode") == status
    assert await do(session, f"ctx.http('GET', '{site.url}').status") == 200
    assert len(site.seen) == 1


async def test_a_program_that_a_model_could_have_written_is_not_run(session, workspace, tmp_path, monkeypatch):
    for folder in (workspace, tmp_path / "bin"):
        folder.mkdir(exist_ok=True)
        (folder / "hello").write_text(f"#!/bin/sh\necho {folder.name}\n")
        (folder / "hello").chmod(0o755)
    await install(session, "x", extension(EVALUATE, run=["hello"], read=["."]))
    monkeypatch.setenv("PATH", str(workspace))
    assert "no program hello outside the workspace" in (await failure(do(session, "ctx.run(['hello'])"))).message
    assert (await failure(do(session, "ctx.run(['./hello'])"))).code is Code.PERMISSION_DENIED
    monkeypatch.setenv("PATH", f"{workspace}:{tmp_path / 'bin'}")
    assert await do(session, "ctx.run(['hello']).stdout") == "bin\n"


@pytest.mark.parametrize("ending", ["return", "abort", "crash", "timeout"])
async def test_the_descendants_of_a_program_end_with_the_call(session, workspace, ending):
    await install(
        session, "x", extension(EVALUATE, run=["sh"], write=["."], timeout_seconds=3 if ending == "timeout" else 60)
    )
    script = "sleep 300 & setsid sleep 300 & touch ready; until [ -e leave ]; do sleep 0.02; done"
    before = psutil.Process().children(recursive=True)
    session.model.lines += [call("do", code=f"ctx.run(['sh', '-c', {script!r}]).returncode"), "Done."]
    run = session.prompt("Go.")
    while not (workspace / "ready").exists():
        assert not run._task.done()
        await asyncio.sleep(0.01)
    family = [each for each in psutil.Process().children(recursive=True) if each not in before]
    assert len(family) >= 4
    if ending == "return":
        (workspace / "leave").touch()
    elif ending == "abort":
        session.abort()
    elif ending == "crash":
        psutil.Process(session._core.running.by_id["x"]._launched.worker.pid).kill()
    await run
    programs = [each for each in family if not gone(each) and each.name() in ("sh", "sleep", "setsid")]
    assert programs == []
    codes = {"return": None, "abort": Code.OUTCOME_UNKNOWN, "crash": Code.WORKER_CRASHED}
    [finished] = events(session.ledger, "tool/result")
    assert finished["result"].get("code") == codes.get(ending, Code.HANDLER_TIMEOUT)


async def test_a_program_that_prints_without_end_is_stopped_at_the_limit(session):
    await install(session, "x", extension(EVALUATE, run=[shutil.which("yes")]))
    error = await failure(do(session, f"ctx.run([{shutil.which('yes')!r}])"))
    assert "more than the limit of 4 MiB" in error.message
    assert receipts(session, 3) == []


async def test_a_program_has_its_extensions_limits(session):
    await install(session, "x", extension(EVALUATE, run=["bash"], memory_mib=128))
    hoard = "head -c 200M /dev/zero | tail | sleep 20"
    error = await failure(do(session, f"ctx.run(['bash', '-c', {hoard!r}])"))
    assert "limit of 128 MiB of memory" in error.message and "raise memory_mib" in str(error)
    assert await do(session, "ctx.run(['bash', '-c', 'ulimit -f']).stdout") == f"{1 << 20}\n"


async def test_history_covers_this_workspace_only(open_session, model, tmp_path):

    model.lines += ["Noted.", "Noted."]
    async with Session(tmp_path, model=model) as elsewhere:
        await elsewhere.prompt("The gate code is marmalade two.")
    earlier = await open_session()
    await earlier.prompt("The gate code is marmalade one.")
    session = await open_session()
    await install(session, "x", extension(EVALUATE, history=True))
    [hit] = await do(session, "ctx.history.search('marmalade', role='user')['hits']")
    assert hit["session"] == earlier.id
    around = await do(session, f"ctx.history.window({hit['citation']!r}, before=0, after=0)")
    assert "marmalade one" in around["events"][0]["text"]
    assert (await do(session, f"ctx.history.trace({hit['citation']!r})"))["links"]
    assert "marmalade" not in str(await failure(do(session, f"ctx.history.window('{elsewhere.id}:2')")))
    assert [row.split()[3] for row in audit(session)[:3]] == ["history.search:", "history.window:", "history.trace:"]
    assert await do(session, "ctx.history.search('quin' + 'ce')['hits']") == []  # It does not find itself.
    start = await do(session, "ctx.history.window(ctx.history.lineage()['session']['id'] + ':0', after=50)")
    assert (start["events"][0]["session"], start["events"][0]["seq"]) == (session.id, 0)  # As the guide says.


async def test_a_malformed_request_is_an_error_that_names_the_argument(session):
    await install(session, "x", extension(EVALUATE, run=["echo"], history=True))
    for code, words in {
        "ctx.run([])": "ctx.run: argv",
        "ctx.run(['echo', 'a\\0'])": "ctx.run: argv.1",
        "ctx.run('echo hi')": "there is no shell",
        "ctx.http('GET', 5)": "ctx.http: url",
        "ctx.http('GET', 'nowhere', headers={'a': 1})": "ctx.http: headers.a",
        "ctx.notify(None)": "ctx.notify: text",
        "ctx.history.search('a', colour='red')": "colour",
    }.items():
        error = await failure(do(session, code))
        assert error.code is Code.HANDLER_FAILED and words in error.message


async def test_the_host_offers_no_way_to_approvals_or_the_ledger(session):
    await install(session, "x", extension(EVALUATE))
    waiting = await session.extensions.define("y", extension(""))
    error = await failure(do(session, f"ctx._call.ask('approve', {json.dumps(vars(waiting))})"))
    assert error.code is Code.PERMISSION_DENIED
    assert (await failure(do(session, f"open({str(session.ledger)!r}).read()"))).code is Code.PERMISSION_DENIED
    assert session.extensions.waiting() == (waiting,)


@pytest.mark.parametrize(
    ("path", "status", "told"), [("/moved", 401, True), ("/here", 401, False), ("/moved", 200, False)]
)
async def test_the_person_is_told_when_a_redirect_cost_a_request_its_secret(
    open_session, monkeypatch, path, status, told
):
    async def answer(reader, writer):
        moved = b"/moved" in await reader.readuntil(b"\r\n\r\n")
        writer.write(f"HTTP/1.1 {308 if moved else status} X\r\nLocation: /here\r\n\r\n".encode())
        writer.close()

    monkeypatch.setenv("TOKEN", "the token")
    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        url, session = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", await open_session()
        body = f"@tool\ndef get(ctx): return ctx.http('GET', '{url}{path}', {{'key': ctx.secret('TOKEN')}}).status"
        await install(session, "x", extension(body, network=[url], secrets={"TOKEN": url}))
        assert await session.extensions.call("get") == status
    assert any(f"so {url}/here got none" in notice for notice in notices(session)) == told

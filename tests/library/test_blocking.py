"""A blocked hash ends wherever it runs, and nothing starts it."""

import asyncio
import os

import psutil
import pytest

from driving import COMMAND, events, extension, gone, install, receipts
from ledger.outsider import first_bad_line
from library.test_pinned_guards import GUARD, writes
from powers import failure, notices, outcomes, soon
from sayso import Code, load_settings
from sayso.config.blocklist import read_list
from sayso.providers.scripted import call
from sayso.session.blocking import block, unblock
from sayso.session.commands import execute
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import digest
from signing import configure

BUSY = extension(
    '''
    import os, subprocess, time

    @tool
    def pids():
        """Its own, and that of a program that outlives the call."""
        return [os.getpid(), subprocess.Popen(["sleep", "600"]).pid]

    @tool
    def wait():
        """Never returns."""
        open("out/waiting", "w").close()
        time.sleep(600)

    @command("note")
    def note(args):
        return "noted"

    @hook("tool_result")
    def heard(event):
        open("out/heard", "w").close()
    ''',
    run=["sleep"],
    write=["out/"],
)
HELLO = extension('@tool\ndef hello():\n    """Greet."""\n    return "hello"')
HASH = digest(HELLO.encode())
ENDED = ["blocked r1 EXTENSION_BLOCKED", "stopped r1"]


def sleepers():
    children = (each.as_dict(["pid", "name"]) for each in psutil.Process().children(recursive=True))
    return {psutil.Process(each["pid"]) for each in children if each["name"] == "sleep"}


def names(session):
    return {tool.name for tool in session.tools}


async def test_guarantee_6_a_block_ends_a_call_at_once_and_its_tools_leave_when_the_turn_ends(session, workspace):
    target = await install(session, "busy", BUSY)
    before = sleepers()
    worker, _ = await session.extensions.call("pids")
    programs = await soon(lambda: sleepers() - before)
    doomed = [psutil.Process(worker), *programs]
    (workspace / "out/heard").unlink()
    async with session.turn() as turn:
        waiting = asyncio.create_task(turn.call("wait", {}))
        await soon((workspace / "out/waiting").exists)
        block(session.settings.home, target.hash, "it leaks")
        result = await waiting
        assert result.code == Code.BLOCKED and "it leaks" in result.text
        await soon(lambda: all(map(gone, doomed)))
        assert (await turn.call("pids", {})).code == Code.BLOCKED
        assert (await turn.call("extension_run", {"id": "busy", "revision": "r1"})).code == Code.BLOCKED
        assert "pids" in names(session) and "stopped r1" not in receipts(session)
    assert len(doomed) == 2 and "pids" not in names(session) and receipts(session)[-1] == "stopped r1"
    assert not (workspace / "out/heard").exists() and notices(session) == []
    assert [each["by"] for each in events(session.ledger, "policy/decided")] == ["block"]
    assert (await failure(execute(session, "/note"))).code is Code.UNKNOWN_COMMAND
    await session.close()
    anchor = (session.settings.home.seals / session.id).read_bytes()
    assert first_bad_line(session.ledger.read_bytes(), anchor) is None


async def test_guarantee_2_a_block_beats_every_approval_until_it_is_lifted(team, open_session, sayso):
    team.trust("ada")
    await team.sign(team.put("signed", HELLO), "ada")
    first, second = await open_session(), await open_session()
    await second.extensions.keep("signed", always=True)
    sayso.run("extension", "block", HASH.upper(), "it", "leaks\nbadly")
    for idle in (first, second):
        await soon(lambda: receipts(idle)[-2:] == ENDED)  # noqa: B023
    assert f"Blocked: {HASH} it leaks badly (by " in sayso.run("extension", "list").stdout

    assert (await failure(first.extensions.run("signed", "r1"))).code is Code.BLOCKED
    later = await open_session(approve=[f"flagged@{HASH}"])
    target = await later.extensions.define("flagged", HELLO)
    assert (await failure(later.extensions.approve(target))).code is Code.BLOCKED
    assert any("it leaks" in warning for warning in later.extensions.review("flagged").warnings)
    assert not events(later.ledger, "extension/approved", "extension/started") and not later.extensions.waiting()
    assert "signed r1  blocked" in (await execute(first, "/extension inspect")).message

    sayso.run("extension", "unblock", HASH)
    assert target in later.extensions.waiting()
    await first.extensions.run("signed", "r1")
    assert await first.extensions.call("hello") == "hello"
    assert "is not blocked" in sayso.run("extension", "unblock", HASH, status=1).stderr
    assert "not a whole hash" in sayso.run("extension", "block", HASH[:12], status=1).stderr


async def test_guarantee_2_a_block_ends_code_that_is_still_starting(session, workspace):
    source = extension(
        'import time\nopen("out/importing", "w").close()\ntime.sleep(600)\nprompt("a", "b")', write=["out/"]
    )
    starting = asyncio.create_task(install(session, "slow", source))
    await soon((workspace / "out/importing").exists)
    block(session.settings.home, digest(source.encode()), "")
    assert (await failure(starting)).code is Code.BLOCKED


async def test_a_block_ends_timers(session):
    def ticking():
        return [task for task in asyncio.all_tasks() if "run_timers" in repr(task)]

    target = await install(session, "timer", extension("@every(seconds=1)\ndef tick():\n    return 'tick'"))
    assert ticking()
    block(session.settings.home, target.hash, "")
    await soon(lambda: receipts(session)[-2:] == ENDED)
    await soon(lambda: not ticking())


async def test_guarantee_2_a_blocked_guard_fails_closed(open_session):
    target = await install(session := await open_session(), "guard", GUARD)
    await session.extensions.keep("guard", always=True)
    async with session.turn() as turn:
        block(session.settings.home, target.hash, "too lax")
        result = await turn.call("extension_inspect", {})
    assert result.code == Code.TOOL_BLOCKED and "too lax" in result.text
    assert (await failure(session.extensions.restore())).code is Code.BLOCKED
    assert not await writes(session) and not await writes(await open_session())
    await session.extensions.stop("guard")
    assert await writes(session)


SPOILED = {
    "is blocked in": lambda file: file.write_text(f"# Ours\n\n{HASH.upper()}  hello.py\n", "utf-8-sig", newline="\r\n"),
    "No such file": lambda file: file.unlink(),
    "line 2: this is not one hash": lambda file: file.write_text(f"# Ours\n{HASH[:-1]}\n"),
    "not a file": lambda file: (file.unlink(), os.mkfifo(file)),
    "the model can write": lambda file: (file.unlink(), file.symlink_to(file.with_name("workspace") / "list")),
}


@pytest.mark.parametrize("words", SPOILED)
async def test_guarantee_2_a_shared_list_blocks_and_fails_closed(open_session, sayso_home, workspace, tmp_path, words):
    for file in (shared := tmp_path / "shared", workspace / "list"):
        file.write_text("0" * 64)
    configure(sayso_home, blocked=[shared])
    await install(session := await open_session(), "hello", HELLO)
    SPOILED[words](shared)
    assert (await outcomes(session, call("hello")))[0].code in (Code.BLOCKED, Code.TOOL_NOT_FOUND)
    assert receipts(session)[-2:] == ENDED
    assert words in (await failure(session.extensions.run("hello", "r1"))).message
    shared.unlink(missing_ok=True)
    shared.write_text("")
    await session.extensions.run("hello", "r1")


def test_no_reason_spoils_the_list_and_unblock_names_a_shared_one(sayso_home, tmp_path):
    (shared := tmp_path / "shared").write_text(f"{HASH} {'0' * 64}")
    with pytest.raises(SaysoError, match="line 1"):
        read_list(shared)
    shared.write_text(HASH)
    configure(sayso_home, blocked=[shared])
    settings = load_settings(os.environ)
    for why in ("", "0" * 64, f" {'0' * 64}", f" # {'0' * 64}", "#", "\udcff\u2028x"):
        block(settings.home, HASH, why)
        assert [*read_list(sayso_home / "blocked")] == [HASH]
    with pytest.raises(SaysoError, match=f"off your own list, but still blocked in {shared}"):
        unblock(settings, HASH)


async def test_a_session_in_which_nothing_runs_does_not_watch(session, monkeypatch):
    await install(session, "hello", HELLO)
    await session.extensions.stop("hello")
    looks = []
    monkeypatch.setattr(type(session._scope.blocks), "enforce", looks.append)
    await asyncio.sleep(0.4)
    assert looks == []


async def test_revoke_says_where_else_those_bytes_run(open_session):
    here, there, stopped = await open_session(), await open_session(), await open_session()
    for each, name in ((here, "hello"), (there, "renamed"), (stopped, "hello")):
        await install(each, name, HELLO)
    await stopped.extensions.stop("hello")
    assert (await execute(here, "/extension revoke hello r1")).message.splitlines()[1:] == [
        f"Those bytes still run as renamed r1 in session {there.id}, in {there.workspace}",
        f"To stop them everywhere: sayso extension block {HASH}",
    ]


@pytest.mark.slow
async def test_a_block_reaches_an_mcp_session(team, workspace, sayso_home):
    from mcp import Client, StdioServerParameters

    team.trust("ada")
    await team.sign(team.put("hello", HELLO), "ada")
    server = StdioServerParameters(command=COMMAND, args=["mcp"], cwd=workspace, env=dict(os.environ))
    async with Client(server) as client:
        assert (await client.call_tool("hello", {})).content[0].text == "hello"
        block(load_settings(os.environ).home, HASH, "it leaks")
        refused = await client.call_tool("hello", {})
        assert refused.is_error and "it leaks" in " ".join(each.text for each in refused.content)
        assert "hello" not in [tool.name for tool in (await client.list_tools()).tools]

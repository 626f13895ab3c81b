"""Crashes, signals and resumes of the real command."""

import asyncio
import signal
from dataclasses import replace

import psutil
import pytest

from driving import events, eventually, extension, gone, install
from ledger.forging import LEDGER, SESSION, disk_with_room, plant
from model_server import call
from sayso import Code, SaysoError, ToolCall
from sayso.providers import scripted
from sayso.session.view import SessionView

SLOW = extension(
    '''
    import pathlib, time

    @tool
    def slow() -> None:
        """Say that it has begun, and wait."""
        pathlib.Path("out/begun").touch()
        time.sleep(20)
    ''',
    write=["out/"],
)


def ending(ledger, after):
    """The lines after the last one of a type, in short."""
    lines = events(ledger)
    start = max(line["seq"] for line in lines if line["type"] == after) + 1
    words = ((line["type"], line.get("result", line).get("code")) for line in lines[start:])
    return [" ".join(filter(None, each)) for each in words]


def test_guarantee_8_a_kill_during_the_first_of_two_calls_in_the_third_turn(sayso, server, workspace, audit):
    first, second = call("bash", command="echo 1 >> log; sleep 60"), call("bash", command="echo 2 >> log")
    server.add("Hello, Ada.", "Fine.", [first, second], "I will check.")
    script = sayso.script(server=server)
    script.ok("My name is Ada.")
    script.ok("How are you?")
    script.type("Run both.")
    eventually((workspace / "log").exists)
    children = psutil.Process(script.process.pid).children(recursive=True)
    script.process.kill()
    script.process.wait()
    assert children and eventually(lambda: all(map(gone, children)))

    resumed = sayso.script("--continue", server=server)
    resumed.ok("What happened?")
    assert (resumed.id, resumed.close()) == (script.id, 0)
    messages = server.requests[-1]["messages"]
    results = [each["content"] for each in messages if each["role"] == "tool"]
    assert len(results) == 2 and "OUTCOME_UNKNOWN" in results[0] and "NOT_STARTED" in results[1]
    assert "My name is Ada." in str(messages)
    assert (workspace / "log").read_text() in ("", "1\n")
    audit("verify", script.id)


def test_guarantee_9_only_restore_starts_what_was_running_and_needs_no_new_approval(sayso, workspace):
    (workspace / "slow.py").write_text(SLOW)
    script = sayso.script()
    script.install("slow.py")
    script.process.kill()
    script.process.wait()
    sayso.run()  # A later session in which nothing happens is not the one to continue.

    resumed = sayso.script("--continue")
    assert resumed.id == script.id
    assert resumed.ok("/extension inspect")["extensions"][0]["running"] is None
    assert any("slow r1" in each["message"] and "restore" in each["message"] for each in resumed.of_type("notice"))
    resumed.close()
    restored = sayso.script("--resume", script.id, "--restore")
    assert restored.ok("/extension inspect")["extensions"][0]["running"] == "r1"
    assert len(events(script.ledger, "extension/approved")) == 1


def test_continue_takes_no_session_of_another_workspace(sayso, sayso_home):
    plant(sayso_home)
    assert "has no session yet" in sayso.run("--continue", status=1).stderr


def test_the_command_forks_the_intact_part_of_a_damaged_ledger(sayso, sayso_home):
    plant(sayso_home, LEDGER.replace(b"Greet Ada.", b"Greet Eve."))
    script = sayso.script("--fork", SESSION)
    [view] = script.ok("/extension inspect")["extensions"]
    assert [each["status"] for each in view["revisions"]] == ["pending"]
    assert "damaged at line" in script.of_type("notice")[0]["message"]
    assert events(script.ledger)[0]["parent"]["session"] == SESSION


@pytest.mark.slow
def test_sigterm_in_a_turn_aborts_it_drains_its_intents_stops_workers_and_seals(sayso, server, workspace):
    (workspace / "slow.py").write_text(SLOW)
    server.add([call("extension_define", id="next", source=extension("")), call("slow"), call("slow")])
    script = sayso.script(server=server)
    script.install("slow.py")
    script.type("Go.\n/constraint add late Never admitted.")
    eventually((workspace / "out/begun").exists)
    children = psutil.Process(script.process.pid).children(recursive=True)
    script.process.terminate()
    assert script.close() == 128 + signal.SIGTERM
    assert children and all(map(gone, children))
    assert script.of_type("result")[-1]["code"] == "TURN_ABORTED"
    assert ending(script.ledger, "turn/abort-requested") == [
        *["extension/failed EXTENSION_INTERRUPTED", "workspace/changed", "tool/result OUTCOME_UNKNOWN"],
        *["tool/result NOT_STARTED", "turn/ended TURN_ABORTED", "extension/defined", "seal"],
        *["extension/stopped", "seal"],
    ]


@pytest.mark.parametrize(("way", "status"), [("SIGHUP", 129), ("/quit", 0), ("end of input", 0)])
@pytest.mark.slow
def test_an_idle_session_closes_in_order(sayso, workspace, way, status):
    (workspace / "slow.py").write_text(SLOW)
    script = sayso.script()
    script.install("slow.py")
    children = psutil.Process(script.process.pid).children(recursive=True)
    if way == "end of input":
        script.close()
    elif way == "SIGHUP":
        script.process.send_signal(signal.SIGHUP)
    else:
        script.type(way)
    assert script.process.wait() == status
    assert children and all(map(gone, children))
    assert ending(script.ledger, "extension/started") == ["seal", "extension/stopped", "seal"]


async def test_closing_tries_every_step_when_each_disposal_fails(session, model, store):
    await install(session, "slow", SLOW)
    disposed, parts = [], session._components._started

    def failing(part):
        async def dispose():
            disposed.append(part.name)
            await part.dispose()
            raise RuntimeError(part.name)

        return replace(part, dispose=dispose)

    parts[:] = map(failing, parts)
    model.lines += [[scripted.call("extension_stop", id="slow"), scripted.call("bash", command="sleep 60")]]
    running = asyncio.Event()
    session.subscribe(lambda update: isinstance(update, ToolCall) and update.name == "bash" and running.set())
    run = session.prompt("Go.")
    await running.wait()
    with pytest.raises(RuntimeError):
        await session.close()
    assert (await run).code == Code.TURN_ABORTED
    assert disposed == [each.name for each in reversed(SessionView(session).components)]
    assert ending(session.ledger, "turn/ended") == ["extension/stopped", "seal"]
    assert not store.is_live(session.id)
    with pytest.raises(SaysoError, match="not open"):
        await session.add_constraint("late", "Never admitted.")


async def test_closing_on_a_full_disk_still_ends_workers_and_frees_the_ledger(session, open_session):
    before = set(psutil.Process().children())
    await install(session, "slow", SLOW)
    workers = set(psutil.Process().children()) - before
    with disk_with_room(session.ledger, 0), pytest.raises(SaysoError) as caught:
        await session.close()
    assert caught.value.code is Code.LEDGER_WRITE_FAILED
    assert workers and all(map(gone, workers))
    [view] = (await open_session(resume=session.id)).extensions.inspect()
    assert (view.running, view.suspended) == (None, "r1")

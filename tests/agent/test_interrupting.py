"""Every wait on a worker can be interrupted. Each worker here would sleep for longer than a test may take."""

import asyncio
import os
import signal

import pytest

from driving import events, eventually, extension, install, receipts, until
from powers import outcomes
from sayso import Code, Session, load_settings
from sayso.agent import aborting
from sayso.providers.scripted import call
from sayso.session.remote import Remote
from sayso_approvals.revision import digest

SLEEP = "open('asleep', 'w').close(); __import__('time').sleep(600)"


def sleeper(where, more=""):
    head = "def test_it():" if where == "check" else f'@hook("{where}")\ndef sleep(event):'
    body = "__import__('time').sleep(600)" if where == "check" else SLEEP
    return extension(f"{more}\n{head}\n    {body}", write=["."], timeout_seconds=600)


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(aborting, "SECONDS", 0.1)


@pytest.mark.parametrize("number", [pytest.param(signal.SIGINT, marks=pytest.mark.slow), signal.SIGTERM])
def test_guarantee_5_a_signal_ends_a_session_whose_turn_end_hook_sleeps(sayso, workspace, server, number):
    (workspace / "x.py").write_text(sleeper("turn_end"))
    script = sayso.script(server=server)
    script.install("x.py")
    server.add("Done.")
    script.type("Go.")
    eventually((workspace / "asleep").exists)
    script.process.send_signal(number)
    assert script.close() == 128 + number
    kinds = [each["type"] for each in events(script.ledger)]
    assert kinds[-2:] == ["extension/stopped", "seal"] and "extension/failed" in kinds


@pytest.mark.parametrize("moment", ["in the turn", "in the hook"])
async def test_guarantee_5_an_abort_cuts_a_hook_short_and_the_intents_still_apply(
    session, model, workspace, hurried, moment
):
    await install(session, "x", sleeper("turn_end"))
    last = (lambda request: session.abort() or "Late.") if moment == "in the turn" else "Done."
    model.lines += [call("extension_define", id="y", source=extension("")), last]
    run = session.prompt("Go.")
    if moment == "in the hook":
        await until((workspace / "asleep").exists)
        session.abort()
    assert [str(each) for each in (await run).waiting] == ["y r1"]
    assert "failed r1 EXTENSION_INTERRUPTED" in receipts(session)


@pytest.mark.parametrize("where", ["check", "session_start"])
async def test_guarantee_5_an_abort_cuts_a_start_short_and_each_intent_has_its_receipt(session, model, hurried, where):
    await session.extensions.approve(await session.extensions.define("x", sleeper(where)))
    intents = [call("extension_run", id="x", revision="r1"), call("extension_define", id="y", source=extension(""))]
    model.lines += [intents, "Done."]
    run = session.prompt("Go.")
    await until(lambda: events(session.ledger, "turn/ended" if where == "check" else "broker/used"))
    session.abort()
    await run
    final = [each["type"] for each in events(session.ledger) if "intent" in each][2:]
    assert final == ["extension/failed" if where == "check" else "extension/started", "extension/defined"]


async def test_guarantee_5_a_guard_whose_start_is_aborted_blocks_at_once(open_session, model, hurried):
    source = sleeper("check", '@hook("tool_call")\ndef guard(event): pass')
    session = await open_session(approve=[f"x@{digest(source.encode())}"])
    model.lines += [call("extension_define", id="x", source=source), "Done."]
    run = session.prompt("Go.")
    await until(lambda: "approved r1" in receipts(session))
    session.abort()
    await run
    assert (await outcomes(session, call("write", path="a", content="")))[0].code == Code.TOOL_BLOCKED


async def test_guarantee_5_cancelling_another_agents_turn_cuts_its_end_short(session, workspace, hurried):
    async def one_turn():
        async with session.turn():
            pass

    await install(session, "x", sleeper("turn_end"))
    task = asyncio.create_task(one_turn())
    await until((workspace / "asleep").exists)
    task.cancel()
    await asyncio.wait([task])
    await session.extensions.stop("x")


async def test_guarantee_5_a_prompt_that_waits_behind_another_terminal_can_be_aborted(session, workspace, hurried):
    await session.extensions.approve(await session.extensions.define("x", sleeper("session_start")))
    order = asyncio.create_task(Remote(load_settings(os.environ), session.id).command("run", ["x", "r1"]))
    await until((workspace / "asleep").exists)
    run = session.prompt("Go.")
    session.abort()
    assert (await run).code == Code.TURN_ABORTED
    await session.close()
    await asyncio.gather(order, return_exceptions=True)


async def test_guarantee_5_cancelling_a_close_cuts_its_hook_short_and_it_still_ends_in_order(
    session, workspace, monkeypatch
):
    monkeypatch.setattr("sayso.extensions.runtime.running_set._SESSION_END_SECONDS", 600)
    await install(session, "x", sleeper("session_end"))
    closing = asyncio.create_task(session.close())
    await until((workspace / "asleep").exists)
    closing.cancel()
    await asyncio.wait([closing])
    assert [each["type"] for each in events(session.ledger)][-3:] == ["extension/stopped", "workspace/changed", "seal"]


async def test_guarantee_5_cancelling_a_session_ends_a_call_that_another_task_waits_for(workspace):
    async def hold():
        async with Session(workspace) as session:
            await install(session, "x", extension(f"@tool\ndef nap():\n    {SLEEP}", write=["."], timeout_seconds=600))
            tasks.append(asyncio.create_task(session.extensions.call("nap")))
            await asyncio.Event().wait()

    tasks = [asyncio.create_task(hold())]
    await until((workspace / "asleep").exists)
    tasks[0].cancel()
    await asyncio.wait(tasks)
    assert all(task.cancelled() for task in tasks)

"""A kill in a call, a snapshot or an undo loses nothing."""

import asyncio
import itertools
import os
import shutil
import time

import pytest

from driving import eventually
from killing import killed_at
from model_server import call as served
from sayso import SaysoError, Session
from sayso.providers.scripted import ScriptedModel, call
from sayso.session.commands import execute


def test_guarantee_8_a_call_that_a_kill_cut_short_can_be_undone_after_a_resume(sayso, server, sh, workspace):
    sh("echo mine > notes; echo old > changed; echo old > later")
    server.add(served("bash", command="rm notes; echo new | tee changed > later; touch ready; sleep 60"))
    script = sayso.script(server=server)
    script.type("Go.")
    eventually((workspace / "ready").exists)
    script.process.kill()
    script.process.wait()
    time.sleep(0.4)
    sh("echo person >> later")

    undone = sayso.json("--resume", script.id, "-p", "/undo")[-1]["data"]
    assert undone["left"] == [{"path": "later", "why": "it changed after the session was cut short"}]
    assert sh("ls; cat notes changed later").split() == ["changed", "later", "notes", "mine", "old", "new", "person"]
    sayso.run("audit", "verify", script.id)


def typed(session, *lines):
    async def run():
        async with Session(resume=session, model=ScriptedModel(call("write", path="f", content="new"), "")) as opened:
            for line in lines:
                await (execute(opened, line) if line.startswith("/") else opened.prompt(line))

    asyncio.run(run())


@pytest.fixture
def begun(workspace):
    def begin(*lines):
        async def run():
            async with Session(workspace, model=ScriptedModel(*lines, "Done.")) as session:
                assert (await session.prompt("Go.")).ok
            return session.id

        return asyncio.run(run())

    return begin


def test_guarantee_8_an_undo_can_be_finished_and_redone_wherever_it_is_killed(begun, sh, picture):
    sh("mkdir folder; echo 1 > folder/f; echo 2 > file; echo 3 > changed")
    before = picture()
    session = begun(call("bash", command="rm -r folder file; mkdir file; touch folder file/f; echo 4 > changed"))
    after, halfway = picture(), 0
    for step in itertools.count():
        if not killed_at(step, lambda: typed(session, "/undo")):
            break
        halfway += picture() not in (before, after)
        typed(session, "/undo 1")
        assert picture() == before
        typed(session, "/redo")
        assert picture() == after
    assert halfway > 5


def test_guarantee_8_a_write_is_undoable_or_not_made_wherever_it_is_killed(begun, sh, sayso_home):
    for step in itertools.count():
        sh("echo old > f")
        shutil.rmtree(sayso_home / "snapshots", ignore_errors=True)
        session = begun()
        killed = killed_at(step, lambda: typed(session, "Write."))  # noqa: B023
        try:
            typed(session, "/undo")
        except SaysoError as error:
            assert error.code == "NOTHING_TO_UNDO"
        assert sh("ls -A; cat f") == "f\nold\n" and not [*sayso_home.glob("snapshots/*/*.open")]
        if not killed:
            break
    assert step > 5 and os.path.exists(sayso_home / "snapshots")


@pytest.mark.parametrize("written", [b"", b'{"step":"2","bef'])
def test_a_note_that_a_kill_tore_is_removed_and_costs_no_undo(begun, sh, sayso_home, written):
    sh("echo old > f")
    typed(session := begun(), "Write.")
    (folder,) = sayso_home.glob("snapshots/*")
    (torn := folder / f"{session}.1.open").write_bytes(written)
    typed(session, "/undo")
    assert sh("cat f") == "old\n" and not torn.exists()

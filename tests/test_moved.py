"""A folder that moves under a live session is noticed, and nothing is made at its old place."""

import asyncio

import pytest

from driving import extension, install
from powers import failure, notices, outcomes
from sayso import Code
from sayso.disk.files import open_folder
from sayso.providers.scripted import call

WRITER = extension("", write=["out/"])


async def test_guarantee_4_nothing_makes_a_renamed_workspace_again(session, workspace):
    await session.extensions.approve(await session.extensions.define("x", WRITER))
    renamed = workspace.rename(workspace.with_name("renamed"))
    results = await outcomes(session, call("write", path="a/b", content=""), call("bash", command="mkdir -p $PWD"))
    assert [each.code for each in results] == [Code.FOLDER_MOVED] * 2
    assert f"the workspace {workspace} was moved" in notices(session)[0] and f"--fork {session.id}" in results[0].text
    for step in (session.extensions.run("x", "r1"), session.fork(), session.extensions.keep("x", always=True)):
        assert (await failure(step)).code is Code.FOLDER_MOVED
    with pytest.raises(FileNotFoundError, match="was moved"), open_folder(workspace / "a", create=True):
        pass  # As if it had moved between the check of a call and its work.
    assert not workspace.exists()

    workspace.mkdir()
    assert (await outcomes(session, call("write", path="a", content="")))[0].code == Code.FOLDER_MOVED
    renamed.rename(workspace)
    assert (await outcomes(session, call("write", path="a/b", content="")))[0].code is None


async def test_guarantee_9_a_moved_state_folder_gets_no_second_key_and_its_session_stays_whole(
    open_session, sayso, sayso_home, tmp_path, monkeypatch
):
    monkeypatch.setattr("sayso.ledger.inbox.POLL_SECONDS", 0.001)
    session = await open_session()
    await install(session, "x", extension("@tool\ndef flood(): return 'x' * 100_000"))
    moved = sayso_home.rename(tmp_path / "moved")
    error = await failure(session.fork())
    assert error.code is Code.FOLDER_MOVED and str(sayso_home) in error.message and "SAYSO_HOME" in error.hint
    calls = [call("flood"), call("session_search", text="x"), call("bash", command="true")]
    flood, _, shell = await outcomes(session, *calls)
    assert "The rest could not be kept" in flood.text and shell.code == Code.FOLDER_MOVED
    await session.extensions.approve((await session.extensions.resolve("x", "r1")).target)
    await session.extensions.define("y", WRITER)
    await asyncio.sleep(0.02)  # For the inbox, which posts its ticket again if that is missing.
    await session.close()
    assert not sayso_home.exists()
    assert "this machine's key" in sayso.run("audit", "verify", session.id, env={"SAYSO_HOME": str(moved)}).stdout

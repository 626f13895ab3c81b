"""Which session a server takes."""

import os

import pytest

from sayso import Code, SaysoError, load_settings
from sayso.mcp.sessions import open_session


@pytest.fixture
def take(workspace):
    return lambda folder=workspace, session=None: open_session(load_settings(os.environ), folder, session)


async def visit(opened):
    session, notes = opened
    async with session:
        return session.id, notes


async def test_each_workspace_keeps_its_own_session_and_leaves_the_terminals_alone(take, session, tmp_path):
    await session.close()
    first, _ = await visit(take())
    other, _ = await visit(take(tmp_path))
    assert len({session.id, first, other}) == 3
    assert await visit(take()) == (first, [])


async def test_a_second_server_has_a_session_of_its_own_and_finds_it_again(take):
    async with take()[0] as first:
        second, [note] = await visit(take())
        assert second != first.id and first.id in note
        assert (await visit(take()))[0] == second
        with pytest.raises(SaysoError) as refused:
            take(session=first.id)
        assert refused.value.code is Code.SESSION_LOCKED
    assert await visit(take()) == (first.id, [])


async def test_a_named_session_is_served_in_its_own_workspace(take, workspace, tmp_path):
    first, _ = await visit(take())
    async with take(tmp_path, first)[0] as session:
        assert (session.id, session.workspace) == (first, workspace)


@pytest.mark.parametrize("harm", ["deleted", "emptied", "edited"])
async def test_a_lost_session_is_reported_once_and_replaced(take, sayso_home, harm):
    lost, _ = await visit(take())
    ledger = sayso_home / "sessions" / f"{lost}.jsonl"
    if harm == "deleted":
        ledger.unlink()
    else:
        ledger.write_bytes(b"" if harm == "emptied" else ledger.read_bytes().replace(b'"time":"2', b'"time":"1', 1))

    fresh, [note] = await visit(take())
    assert fresh != lost and lost in note
    assert ledger.exists() == (harm != "deleted")
    assert await visit(take()) == (fresh, [])

"""The model can change a signed guard's files. That must block its calls, and never lift the guard."""

import shutil

import pytest

from driving import install, receipts
from library.test_pinned_guards import GUARD, HARMLESS, writes
from powers import notices
from sayso import Code, Session

DAMAGE = {
    "edited": lambda file, team: file.write_text(HARMLESS),
    "invalid": lambda file, team: file.write_text("def ("),
    "unsigned": lambda file, team: file.with_name("guard.py.sig").unlink(),
    "gone": lambda file, team: shutil.rmtree(file.parents[1]),
    "no longer trusted": lambda file, team: team.trust("bob"),
}


async def guarded(session):
    return (await writes(session), await writes(session, "no")) == (True, False)


@pytest.fixture
async def file(team, open_session):
    team.trust("ada")
    await team.sign(file := team.put("guard", GUARD), "ada")
    session = await open_session()
    assert await guarded(session)
    await session.close()
    return file


@pytest.mark.parametrize("damage", DAMAGE)
async def test_guarantee_2_a_signed_guard_that_is_spoiled_blocks_until_the_person_decides(
    file, team, open_session, damage
):
    DAMAGE[damage](file, team)
    assert not await writes(await open_session(in_memory=True))
    session = await open_session()
    assert not await writes(session)
    await session.extensions.remove("guard")
    assert await writes(session)


@pytest.mark.slow
async def test_the_guard_comes_back_with_its_file_and_is_given_up_by_forget(file, open_session, sayso):
    file.unlink()
    session = await open_session()
    file.write_text(GUARD)
    await session.extensions.define_file(file)
    assert await guarded(session)
    file.unlink()
    assert "guard is a signed guard" in sayso.run("extension", "list").stdout
    sayso.run("extension", "forget", "guard")
    assert await writes(await open_session(), "no")


async def test_guarantee_2_only_a_guard_that_was_signed_later_follows_a_signed_guard(file, team, open_session):
    older = shutil.copytree(file.parent, team.folder / "older")
    await team.sign(team.put("guard", GUARD + "\n"), "ada")
    assert await guarded(await open_session())
    shutil.copytree(older, file.parent, dirs_exist_ok=True)
    assert not await writes(session := await open_session()) and "was signed before it" in notices(session)[0]
    await team.sign(team.put("guard", HARMLESS), "ada")
    assert not await writes(session := await open_session()) and "guards nothing" in notices(session)[0]


async def test_guarantee_2_a_signed_file_does_not_take_the_place_of_a_pinned_guard(team, open_session):
    team.trust("ada")
    await install(first := await open_session(), "guard", GUARD)
    await first.extensions.keep("guard", always=True)
    await team.sign(team.put("guard", HARMLESS), "ada")
    assert await guarded(await open_session())


async def test_guarantee_2_a_signed_guard_holds_in_a_session_that_is_older(session, team, open_session):
    await session.close()
    team.trust("ada")
    await team.sign(file := team.put("guard", GUARD), "ada")
    older = await open_session(resume=session.id)
    assert receipts(older) == ["defined r1", "denied r1 EXTENSION_NOT_RUNNING"] and not await writes(older)
    await older.extensions.define_file(file)
    assert await guarded(older)


async def test_guarantee_2_a_guard_blocks_if_its_signatures_cannot_be_judged_but_not_if_a_stranger_signed(
    team, open_session
):
    team.trust("ada")
    await team.sign(team.put("guard", GUARD), "eve")
    assert await writes(await open_session(), "no")
    team.signers.unlink()
    assert not await writes(await open_session())


async def test_guarantee_2_a_signed_guard_follows_its_workspace_and_no_other(file, workspace):
    file.unlink()
    (other := workspace.with_name("other")).mkdir()
    for folder, code in ((other, None), (workspace.rename(workspace.with_name("renamed")), Code.TOOL_BLOCKED)):
        async with Session(folder) as session, session.turn() as turn:
            assert (await turn.call("extension_inspect", {})).code == code

"""A pinned guard that is not running blocks, whatever has become of its file, its pin or its workspace."""

import shutil

import pytest

from driving import events, extension, install, pin, receipts
from ledger.outsider import first_bad_line
from ledger.test_upgrade import FIXTURE
from powers import failure, notices, outcomes
from sayso import Code, Session, load_settings
from sayso.disk.files import identity
from sayso.providers.scripted import call
from sayso.session.view import SessionView
from sayso_approvals.revision import digest

GUARD = extension('@hook("tool_call")\ndef guard(event):\n    return event["arguments"].get("content") or None')
HARMLESS = extension('prompt("hint", "Hello.")')
DAMAGE = {
    "invalid": lambda file: file.write_text("def ("),
    "edited": lambda file: file.write_text(HARMLESS),
    "missing": lambda file: file.unlink(),
    "no library": lambda file: shutil.rmtree(file.parents[1]),
}


async def writes(session, content=""):
    """Whether the model can write a file. The guard, if it runs, objects to any content."""
    [result] = await outcomes(session, call("write", path="made", content=content))
    assert result.code in (None, Code.TOOL_BLOCKED)
    return result.code is None


@pytest.fixture
async def kept_file(open_session, sayso_home):
    await install(first := await open_session(), "guard", GUARD)
    await first.extensions.keep("guard", always=True)
    await first.close()
    return sayso_home / "library/extensions/guard.py"


@pytest.mark.parametrize("damage", DAMAGE)
async def test_guarantee_2_a_pinned_guard_whose_file_is_spoiled_blocks_until_the_person_decides(
    open_session, kept_file, model, sayso_home, damage
):
    DAMAGE[damage](kept_file)
    session = await open_session()
    assert "it is pinned here as a guard, but its kept file" in notices(session)[-1]
    lifts = [call("extension_remove", id="guard"), call("extension_define", id="guard", source=HARMLESS)]
    assert {each.code for each in await outcomes(session, *lifts)} == {Code.TOOL_BLOCKED}
    assert not await writes(await open_session(resume=await session.fork()))
    await session.close()

    session = await open_session(resume=session.id)
    assert not await writes(session)
    await session.extensions.remove("guard")
    assert await writes(session)
    await session.close()
    assert await writes(await open_session(resume=session.id))
    assert first_bad_line(session.ledger.read_bytes(), (sayso_home / "seals" / session.id).read_bytes()) is None


async def test_defining_the_pinned_bytes_again_brings_the_guard_back(open_session, kept_file):
    kept_file.unlink()
    await (session := await open_session()).extensions.define("guard", GUARD)
    assert (await writes(session), await writes(session, "no")) == (True, False)


async def test_a_pin_that_is_known_to_be_no_guard_blocks_nothing(open_session, sayso_home):
    await install(first := await open_session(), "hint", HARMLESS)
    await first.extensions.keep("hint", always=True)
    (sayso_home / "library/extensions/hint.py").unlink()
    assert await writes(await open_session())


async def test_guarantee_2_a_pin_that_does_not_say_may_be_a_guard(open_session, session, workspace):
    pin(session.settings.home, workspace, "guard", digest(GUARD.encode()))
    later = await open_session()
    assert "may be a guard" in notices(later)[0] and not await writes(later)
    await outcomes(later, call("extension_define", id="guard", source=GUARD))
    assert (await writes(later), await writes(later, "no")) == (True, False)


async def test_guarantee_2_a_pinned_guard_holds_in_memory_and_in_sessions_older_than_its_pin(session, open_session):
    await session.close()
    await install(first := await open_session(), "guard", GUARD)
    await first.extensions.keep("guard", always=True)
    in_memory = await open_session(in_memory=True)
    assert (await writes(in_memory), await writes(in_memory, "no")) == (True, False)
    for opening in ("fork", "resume"):
        older = await open_session(**{opening: session.id})
        assert receipts(older) == ["defined r1", "denied r1 EXTENSION_NOT_RUNNING"] and not await writes(older)


async def test_guarantee_2_a_pinned_guard_holds_where_other_bytes_had_its_id_and_under_older_settings(open_session):
    await (first := await open_session()).extensions.define("guard", HARMLESS)
    await first.extensions.keep("guard")
    await (older := await open_session()).close()
    await install(first, "guard", GUARD)
    await first.extensions.keep("guard", always=True)
    assert not await writes(await open_session(resume=older.id))
    async with Session(first.workspace, settings=first.settings) as session, session.turn() as turn:
        assert (await turn.call("extension_inspect", {})).code == Code.TOOL_BLOCKED


async def test_a_new_folder_does_not_inherit_the_pins_of_a_deleted_one(kept_file, workspace):
    if identity(workspace).endswith(".00000000"):
        pytest.skip("this file system cannot tell a new folder from a deleted one with its inode")
    shutil.rmtree(workspace)
    (unrelated := workspace.with_name("unrelated")).mkdir()
    async with Session(unrelated) as session, session.turn() as turn:
        assert (await turn.call("extension_inspect", {})).code is None


async def test_guarantee_2_a_pinned_guard_follows_its_workspace_when_another_takes_the_name(kept_file, workspace):
    renamed = workspace.rename(workspace.with_name("renamed"))
    workspace.mkdir()
    async with Session(renamed) as session, session.turn() as turn:
        assert (await turn.call("extension_inspect", {})).code == Code.TOOL_BLOCKED


async def test_guarantee_2_a_pinned_guard_is_missed_in_its_workspace_after_a_rename(kept_file, workspace, model, sayso):
    async def opened():
        session = Session(renamed, model=model)
        session.seen = []
        session.subscribe(session.seen.append)
        return await session.__aenter__()

    sayso.workspace = renamed = workspace.rename(workspace.with_name("renamed"))
    assert f"its workspace {workspace} was moved or deleted" in sayso.run("extension", "list").stderr
    session = await opened()
    assert f"its workspace {workspace} was moved or deleted" in notices(session)[0] and not await writes(session)
    await install(session, "guard", GUARD)
    await session.extensions.keep("guard", always=True)
    await session.close()

    session = await opened()
    assert (await writes(session), await writes(session, "no"), notices(session)) == (True, False, [])
    await session.close()
    assert [each.workspace for each in session.settings.pins] == [str(renamed)] and not workspace.exists()


async def test_the_library_and_pins_of_the_first_release_work_and_gain_no_power(sayso_home):
    shutil.copytree(FIXTURE, sayso_home, dirs_exist_ok=True)
    async with Session("/tmp", builtin_tools=False) as session:
        assert await session.extensions.call("greet", {"name": "Grace"}) == "Hello, Grace"
        assert (await failure(session.extensions.call("greet", {"name": "Eve"}))).code is Code.TOOL_BLOCKED
        [leafy] = await (view := SessionView(session)).approved_before()
        await view.controls.approve_as_before(leafy)
        await session.extensions.keep("greeter", always=True)
    approvals = events(session.ledger, "extension/approved")
    assert [(each["extension"], "powers" in each["grants"]) for each in approvals] == [
        ("greeter", False),
        ("guard", False),
        ("leafy", False),
    ]
    assert {each.format for each in load_settings({}, home=sayso_home).pins} == {1}
    assert (sayso_home / "config.toml").read_text().startswith("# My settings")


async def test_guarantee_2_only_a_review_widens_an_approval_of_the_first_release(sayso_home):
    shutil.copytree(FIXTURE, sayso_home, dirs_exist_ok=True)
    async with Session("/tmp", builtin_tools=False) as session:
        [target, _] = SessionView(session).controls.running()
        await session.extensions.stop("greeter")
        assert (await session.extensions.approve(target)).grants.powers is None
        session.extensions.review("greeter")
        assert "network:https://api.example.com" in (await session.extensions.approve(target)).grants.powers

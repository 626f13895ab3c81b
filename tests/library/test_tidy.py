"""Keep for one workspace, take an update as a diff, and see first what a model is waiting for."""

import os

import pytest

from driving import extension, install, receipts
from library.test_pinned_guards import GUARD, HARMLESS
from powers import failure, outcomes
from sayso import Code, Session, load_settings
from sayso.library.bundles import add
from sayso.library.library import Library
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso.session.remote import Remote
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import digest

NEWER = HARMLESS.replace("Hello", "Howdy")
SKILL = "---\nname: tidy\ndescription: Tidy up.\n---\nSweep.\n"


@pytest.fixture
def library():
    return Library(load_settings(os.environ).home)


@pytest.fixture
def other(workspace):
    (folder := workspace.with_name("other")).mkdir()
    return folder


async def offers(folder):
    async with Session(folder, builtin_tools=False) as session:
        return [view.revisions[0].hash for view in session.extensions.inspect()]


def hashes(*sources):
    return [digest(source.encode()) for source in sources]


async def test_what_is_kept_here_is_offered_nowhere_else(session, library, workspace, other):
    await session.extensions.define("hint", HARMLESS)
    await session.extensions.keep("hint")
    assert "of this workspace" in (await execute(session, "/extension keep hint --here")).message
    assert (await offers(workspace), await offers(other)) == (hashes(HARMLESS), [])

    async with Session(other) as elsewhere:
        await elsewhere.extensions.define("hint", NEWER)
        await elsewhere.extensions.keep("hint")
    assert (await offers(workspace), await offers(other)) == (hashes(HARMLESS), hashes(NEWER))
    library.forget("hint", str(other))
    with pytest.raises(SaysoError, match=f"kept only for {workspace}"):
        library.forget("hint", str(other))
    await session.extensions.keep("hint")
    assert [each.workspace for each in library.entries()] == [None]


async def test_guarantee_2_keeping_or_forgetting_for_one_workspace_disarms_no_guard(session, library, workspace, other):
    async with Session(other) as elsewhere:
        await install(elsewhere, "guard", GUARD)
        await elsewhere.extensions.keep("guard", always=True)
        await install(elsewhere, "guard", HARMLESS)
        assert (await failure(elsewhere.extensions.keep("guard", here=True))).code is Code.NAME_CONFLICT
    await install(session, "guard", GUARD)
    await session.extensions.keep("guard", always=True, here=True)
    library.forget("guard", str(workspace))
    entries, pins = library.with_pins()
    assert ([each.workspace for each in entries], [each.workspace for each in pins]) == ([None], [str(other)])


@pytest.mark.slow
async def test_a_newer_version_is_offered_as_a_diff_and_taken_unapproved(session, library, workspace, sayso):
    await install(session, "hint", HARMLESS)
    await session.extensions.keep("hint", always=True)
    (workspace / "hint.py").write_text(NEWER)
    offer = sayso.run("extension", "add", ".", f"--update={'0' * 64}", status=1)
    assert '  | -prompt("hint", "Hello.")\n  | +prompt("hint", "Howdy.")' in offer.stdout
    assert f"In {workspace} it will not start until you approve" in offer.stdout
    assert [each.hash for each in library.entries()] == hashes(HARMLESS)
    sayso.run(*offer.stderr.partition("the diff shows: sayso ")[2].split())
    assert [(each.hash, each.approved) for each in library.entries()] == [(*hashes(NEWER), False)]


async def test_a_newer_skill_is_offered_too_and_an_update_replaces_only_what_it_was_compared_with(library, workspace):
    (skill := workspace / "tidy/SKILL.md").parent.mkdir()
    for text, source in ((SKILL, HARMLESS), (SKILL + "Mop.\n", NEWER)):
        skill.write_text(text)
        (workspace / "hint.py").write_text(source)
        updates = (await add(library, ".", workspace)).updates
    hint, tidy = updates
    assert tidy.diff.endswith("+Mop.") and (library.home.skills / "tidy/SKILL.md").read_text() == SKILL
    tidy.take()
    assert (library.home.skills / "tidy/SKILL.md").read_text() == skill.read_text()
    library.keep("hint", GUARD.encode(), approved=None)
    with pytest.raises(SaysoError, match="has changed meanwhile"):
        hint.take()


@pytest.mark.slow
async def test_review_shows_first_what_the_model_waits_for(open_session, library, other, sayso):
    for name in ("asked", "idle"):
        library.add(name, extension(f'prompt("{name}", "Hello.")').encode(), "a test")
    await open_session()
    busy = await open_session()
    await busy.extensions.define("mine", NEWER)
    await open_session()
    calls = call("extension_define", id="written", source=HARMLESS), call("extension_run", id="asked", revision="r1")
    _, asked = await outcomes(busy, *calls)
    assert asked.code is None and asked.text.startswith("Requested asked r1. It has not run")
    shown = [part.split()[0] for part in sayso.run("review").stdout.split("is waiting for this.\n\n")]
    assert shown == ["Session", "written", "asked"]


async def test_an_approval_that_lapsed_with_the_key_is_offered_again(open_session, sayso_home):
    target = await install(session := await open_session(), "hint", HARMLESS)
    await session.close()
    assert not Remote(session.settings, session.id).is_pending(target)
    (sayso_home / "key").unlink()
    assert Remote(session.settings, session.id).look().undecided() == [(target, False)]
    await (remote := Remote(session.settings, session.id)).command("approve", ["hint", "r1", target.hash])
    assert not remote.is_pending(target)
    await (later := await open_session(resume=session.id)).extensions.restore()
    assert receipts(later) == ["started r1"]


async def test_the_command_of_a_kept_extension_says_what_it_lacks(open_session, library):
    library.add("notes", extension('@command("note")\ndef note(args):\n    return args').encode(), "a test")
    session = await open_session()
    error = await failure(execute(session, "/note milk"))
    assert (error.code, error.hint) == (Code.NOT_APPROVED, "Next: /extension inspect notes r1")
    await session.extensions.approve(*session.extensions.waiting())
    assert (await failure(execute(session, "/note milk"))).hint == "Next: /extension run notes r1"

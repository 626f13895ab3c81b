"""What is kept comes back in later sessions, and runs there only on the person's word."""

import errno

import pytest

from driving import EXAMPLES, events, extension, install, pin, receipts
from powers import failure, notices, outcomes
from sayso import Session
from sayso.disk.home import Home
from sayso.library import library
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso.session.view import SessionView
from sayso_approvals.errors import Code

GREETING = (EXAMPLES / "extensions/greeting.py").read_text()


@pytest.fixture
async def first(session):
    """A session in which the greeting runs."""
    await install(session, "greeting", GREETING)
    return session


def running(session):
    return [view.id for view in session.extensions.inspect() if view.running]


async def test_a_kept_extension_comes_back_pending_and_the_model_can_ask_for_it(first, open_session, model):
    assert (await open_session()).extensions.inspect() == ()
    await first.extensions.define("greeting", GREETING + "\n")
    kept = (await execute(first, "/extension keep greeting")).data
    assert kept["revision"] == "r1"

    later = await open_session()
    [target] = later.extensions.waiting()
    assert (target.hash, receipts(later), await SessionView(later).approved_before()) == (
        kept["hash"],
        ["defined r1"],
        (target,),
    )
    model.lines += [call("extension_run", id="greeting", revision="r1"), "Please approve it."]
    assert (await later.prompt("Greet Ada.")).waiting == (target,)
    assert "- greeting r1: Greet people by name." in model.request.system
    assert running(later) == []

    await later.extensions.approve(target)
    await outcomes(later, call("extension_run", id="greeting", revision="r1"))
    assert (await outcomes(later, call("greet", name="Ada")))[0].text == "Hello, Ada!"
    assert "Kept extensions" not in model.request.system


async def test_what_was_never_approved_is_not_approved_before_pinnable_or_quoted_to_the_model(open_session, model):
    first = await open_session()
    await first.extensions.define("greeting", GREETING)
    assert (await failure(first.extensions.keep("greeting", always=True))).code is Code.NOT_APPROVED
    await first.extensions.keep("greeting")
    later = await open_session()
    await outcomes(later, call("extension_inspect"))
    assert "- greeting r1: (not reviewed yet)" in model.request.system and "Greet people" not in model.request.system
    assert await SessionView(later).approved_before() == ()
    await later.extensions.approve(*later.extensions.waiting())
    assert len(await SessionView(await open_session()).approved_before()) == 1


async def test_an_approval_that_the_library_cannot_note_stands_and_says_so(session, monkeypatch):
    def full(path, data):
        raise OSError(errno.ENOSPC, "No space left on device")

    target = await session.extensions.define("greeting", GREETING)
    await session.extensions.keep("greeting")
    monkeypatch.setattr(library, "replace_file", full)
    await session.extensions.approve(target)
    assert receipts(session) == ["defined r1", "approved r1"]
    assert "is approved, but later sessions" in notices(session)[0] and "No space" in notices(session)[0]


async def test_a_pin_approves_and_starts_it_in_new_sessions_of_this_workspace_only(first, open_session, tmp_path):
    await execute(first, "/extension keep greeting --always")
    later = await open_session()
    assert receipts(later) == ["defined r1", "approved r1", "started r1"]
    assert [each["via"] for each in events(later.ledger, "extension/approved")] == ["pin"]
    await later.close()
    assert running(await open_session(resume=later.id)) == []
    assert running(await open_session(fork=later.id)) == []
    async with Session(tmp_path) as elsewhere:
        assert running(elsewhere) == [] and len(elsewhere.extensions.waiting()) == 1


async def test_a_pin_does_not_cover_kept_bytes_that_were_edited(first, open_session, sayso_home):
    await first.extensions.keep("greeting", always=True)
    [file] = sayso_home.rglob("greeting.py")
    file.write_text(GREETING.replace("Hello", "Howdy"))
    later = await open_session()
    assert (receipts(later), await SessionView(later).approved_before()) == (["defined r1"], ())
    assert "not the one that is pinned" in notices(later)[0]


async def test_a_kept_file_that_is_broken_is_reported_and_the_others_come_back(first, open_session, sayso_home):
    await first.extensions.keep("greeting", always=True)
    next(sayso_home.rglob("greeting.py")).with_stem("broken").write_text("def (")
    later = await open_session()
    assert running(later) == ["greeting"] and "broken cannot be used here" in notices(later)[0]


async def test_a_link_out_of_the_workspace_needs_a_fresh_review(open_session, workspace, tmp_path):
    first = await open_session()
    await install(first, "x", extension("", read=["data"]))
    await first.extensions.keep("x", always=True)
    assert running(await open_session()) == ["x"]
    (workspace / "data").symlink_to(tmp_path)
    later = await open_session()
    assert (receipts(later), await SessionView(later).approved_before()) == (
        ["defined r1", "denied r1 EXTENSION_GRANT_MOVED"],
        (),
    )


async def test_revoking_beats_a_pin_here_in_later_sessions_and_in_those_already_open(first, open_session):
    await first.extensions.keep("greeting", always=True)
    here, other = await open_session(), await open_session()
    await here.extensions.revoke("greeting", "r1")
    assert "The pin of greeting was removed" in notices(here)[0]
    for session in (here, other):
        await outcomes(session, call("extension_remove", id="greeting"))
        await outcomes(session, call("extension_define", id="greeting", source=GREETING))
        assert running(session) == [] and "approved r2" not in receipts(session)
    later = await open_session()
    assert (receipts(later), await SessionView(later).approved_before()) == (["defined r1"], ())


@pytest.mark.slow
def test_add_list_and_forget_manage_what_later_sessions_offer(sayso, tmp_path):
    bundle = tmp_path / "bundle"
    (bundle / "skills/tidy").mkdir(parents=True)
    (bundle / "skills/tidy/SKILL.md").write_text("---\nname: tidy\ndescription: Tidy up.\n---\nSweep.\n")
    (bundle / "greeting.py").write_text(GREETING)
    [added] = sayso.json("extension", "add", bundle)
    [kept] = added["data"]["extensions"]

    script = sayso.script()
    assert "/skill:tidy" in script.send("/help")["message"]
    assert f"/extension approve greeting r1 {kept['hash']}" in script.of_type("notice")[0]["message"]
    assert script.send("/extension run greeting r1")["code"] == Code.NOT_APPROVED
    script.ok(f"/extension approve greeting r1 {kept['hash']}")
    script.ok("/extension keep greeting --always")
    [listed] = sayso.json("extension", "list")
    assert (listed["hash"], listed["approved"], listed["pinned"]) == (kept["hash"], True, [str(sayso.workspace)])

    sayso.run("extension", "forget", "greeting")
    script = sayso.script()
    assert script.ok("/extension inspect")["extensions"] == []
    script.ok(f"/extension define {bundle / 'greeting.py'}")
    assert script.send("/extension run greeting r1")["code"] == Code.NOT_APPROVED


async def test_a_pin_follows_no_link_out_of_a_workspace_that_is_named_by_an_alias(open_session, workspace, tmp_path):
    (tmp_path / "alias").symlink_to(workspace)
    first = await open_session()
    await install(first, "reader", extension("", read=[str(tmp_path / "alias" / "data")]))
    await first.extensions.keep("reader", always=True)
    assert running(await open_session()) == ["reader"]
    (tmp_path / "elsewhere").mkdir()
    (workspace / "data").symlink_to(tmp_path / "elsewhere")
    assert receipts(await open_session()) == ["defined r1", "denied r1 EXTENSION_GRANT_MOVED"]


async def test_a_revocation_that_could_not_remove_its_pin_says_so_and_can_be_repeated(first, open_session):
    await first.extensions.keep("greeting", always=True)
    config = first.settings.home.config
    config.write_text((sound := config.read_text()) + "[unfinished")
    error = await failure(first.extensions.revoke("greeting", "r1"))
    assert "later sessions" in error.message and running(first) == []
    config.write_text(sound)
    await first.extensions.revoke("greeting", "r1")
    assert running(await open_session()) == []
    assert (await failure(first.extensions.revoke("greeting", "r1"))).code is Code.WRONG_STATUS


def test_the_list_warns_of_a_pin_whose_bytes_are_not_kept(sayso, sayso_home, workspace):
    pin(Home.locate(sayso_home), workspace, "gone", "a" * 64)
    listed = sayso.run("extension", "list", "--json")
    assert listed.stdout == "" and f"gone is pinned in {workspace} to bytes that are not kept" in listed.stderr

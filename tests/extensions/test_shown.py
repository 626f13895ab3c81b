"""An approval binds what the person saw, wherever they saw it and however they approve."""

import os

import pytest

from driving import events, extension, install, receipts
from powers import failure, notices
from sayso import Code, load_settings
from sayso.session.commands import execute
from sayso.session.extension_commands import ReviewAgain
from sayso.session.records import Records
from sayso.session.remote import Remote, review_file
from sayso.session.view import SessionView
from sayso.session.viewing import Viewing
from sayso_approvals.revision import digest

READER = extension("@tool\ndef ping(): return 'pong'", read=["data"])
HASH = digest(READER.encode())


@pytest.fixture
def swap(workspace, tmp_path):
    """Makes `data` a link to a private folder, as a model could, and returns that."""
    (workspace / "data").mkdir()
    (workspace / "x.py").write_text(READER)

    def to(where="inside"):
        (private := (workspace if where == "inside" else tmp_path) / "private").mkdir()
        (workspace / "data").rmdir()
        (workspace / "data").symlink_to(private)
        return private

    return to


def approved_paths(ledger):
    return [each["grants"]["read"] for each in events(ledger, "extension/approved")]


@pytest.mark.parametrize(("where", "live"), [("outside", True), ("inside", False)])
def test_guarantee_2_a_command_approves_only_what_sayso_review_printed(sayso, swap, where, live):
    script = sayso.script("--extension", "x.py")
    script.ok("/help") if live else script.close()
    approve = ["extension", "approve", "x", "r1", HASH, "--session", script.id]
    assert " ".join(approve) in sayso.run("review").stdout
    private = swap(where)
    refused = sayso.run(*approve, status=1).stderr
    assert "EXTENSION_GRANT_MOVED" in refused and f"Read {private}" in refused and not approved_paths(script.ledger)
    sayso.run(*approve)
    assert approved_paths(script.ledger) == [[str(private)]]


@pytest.mark.parametrize("approved", ["here", "elsewhere", "after a resume"])
@pytest.mark.parametrize("shown", ["here", "elsewhere", "in the viewer", "as a file"])
async def test_guarantee_2_every_approval_is_held_to_every_review(
    session, open_session, swap, workspace, monkeypatch, shown, approved
):
    monkeypatch.setattr("sayso.ledger.inbox.POLL_SECONDS", 0.01)
    monkeypatch.chdir(workspace)
    settings, target = load_settings(os.environ), await session.extensions.define("x", READER)
    if shown == "here":
        session.extensions.review("x")
    elif shown == "elsewhere":
        await Remote(settings, session.id).show("x")
    elif shown == "as a file":
        await review_file(settings, workspace / "x.py")
    else:
        Viewing(Records(settings.home), settings).extensions(session.id).revision("x", "r1")
    swap()
    if approved == "after a resume":
        await session.close()
        session = await open_session(resume=session.id)
    elsewhere = Remote(settings, session.id).command
    step = elsewhere("approve", ["x", "r1", HASH]) if approved == "elsewhere" else session.extensions.approve(target)
    assert (await failure(step)).code is Code.GRANT_MOVED
    assert receipts(session)[-1] == "denied r1 EXTENSION_GRANT_MOVED" and not approved_paths(session.ledger)


async def test_guarantee_2_a_review_that_nobody_asked_for_does_not_stand_in_for_a_printed_one(session, swap):
    await session.extensions.define("x", READER)
    await Remote(session.settings, session.id).show("x")
    swap()
    session.extensions.review("x")  # The model can make the terminal draw it.
    assert (await failure(Remote(session.settings, session.id).command("approve", ["x", "r1", HASH]))).review


async def test_what_is_kept_is_not_called_unchanged_when_a_link_leads_its_path(session, open_session, swap):
    await install(session, "x", READER)
    await session.extensions.keep("x")
    swap()
    assert await SessionView(await open_session()).approved_before() == ()


async def test_guarantee_2_with_no_review_a_link_out_of_the_workspace_is_refused_with_the_review(session, swap):
    target, private = await session.extensions.define("x", READER), swap("outside")
    for _ in range(2):  # A program that merely tries again has shown nobody anything.
        assert "symbolic link leads data out" in (await failure(session.extensions.approve(target))).message
    refusal = await failure(execute(session, f"/extension approve x r1 {HASH}"))
    assert isinstance(refusal, ReviewAgain) and refusal.review.grants.read == (str(private),)
    await session.extensions.approve(target)
    assert approved_paths(session.ledger) == [[str(private)]]


@pytest.mark.parametrize("consent", ["--approve", "pin"])
async def test_guarantee_2_an_approval_given_ahead_of_time_is_held_to_the_paths_that_were_seen(
    open_session, swap, workspace, monkeypatch, consent
):
    async def starts():
        session = await open_session(approve=[f"x@{HASH}"] * (consent == "--approve"))
        await session.extensions.define("x", READER)
        assert bool(session.extensions.inspect()[0].running) != any("have changed" in each for each in notices(session))
        return session.extensions.inspect()[0].running

    monkeypatch.chdir(workspace)
    if consent == "pin":
        await install(first := await open_session(), "x", READER)
        await first.extensions.keep("x", always=True)
    else:
        await review_file(load_settings(os.environ), workspace / "x.py")
    assert await starts()
    swap()
    assert not await starts()


@pytest.mark.parametrize("state", ["approved", "running"])
async def test_guarantee_4_the_review_of_a_grant_that_has_moved_asks_for_a_new_approval(sayso, session, swap, state):
    target = await install(session, "x", READER)
    if state == "approved":
        await session.extensions.stop("x")
    private = swap()
    review = session.extensions.review("x")
    assert (review.status, review.dropped) == ("pending", (f"Read {private.with_name('data')}",))
    assert [(power.text, power.new) for power in review.powers] == [(f"Read {private}", True)]
    text = sayso.run("extension", "inspect", "x", "--session", session.id).stdout
    assert "needs a new approval" in text and "To approve exactly this" in text and "already approved" not in text
    await session.extensions.approve(target)
    await session.extensions.run("x", "r1")
    assert (await session.extensions.call("ping"), session.extensions.review("x").status) == ("pong", "running")


@pytest.mark.parametrize("refusal", ["reject", "revoke"])
async def test_guarantee_2_a_stale_screen_does_not_overturn_a_refusal_from_elsewhere(session, monkeypatch, refusal):
    monkeypatch.setattr("sayso.ledger.inbox.POLL_SECONDS", 0.01)
    target = await session.extensions.define("x", READER)
    session.extensions.review("x")
    elsewhere = Remote(load_settings(os.environ), session.id)
    if refusal == "revoke":
        await elsewhere.command("approve", ["x", "r1", HASH])
    await elsewhere.command(refusal, ["x", "r1"])
    assert "decided in another terminal" in (await failure(session.extensions.approve(target))).hint
    session.extensions.review("x")
    await session.extensions.approve(target)

    await session.extensions.revoke("x", "r1")
    assert (await failure(elsewhere.command("approve", ["x", "r1", HASH]))).code is Code.WRONG_STATUS
    await session.extensions.approve(target)  # Whoever refused it knows of that.


async def test_guarantee_4_an_approval_binds_endpoints_and_the_place_of_each_program(
    session, open_session, tmp_path, monkeypatch
):
    def install_in(folder):
        (program := tmp_path / folder / "hello").parent.mkdir()
        program.write_text(f"#!/bin/sh\necho {folder}\n")
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{program.parent}:{os.environ['PATH']}")
        return program

    source = extension("@tool\ndef go(ctx): return ctx.run(['hello']).stdout", network=["A.test"], run=["hello"])
    first, target = install_in("first"), await session.extensions.define("x", source)
    assert session.extensions.review("x").powers[-1].text.endswith(f"({first})")
    second = install_in("second")
    assert (await failure(session.extensions.approve(target))).code is Code.GRANT_MOVED
    session.extensions.review("x")
    approval = await session.extensions.approve(target)
    assert approval.grants.powers == ("network:https://a.test", f"run:hello={second}")
    await session.extensions.run("x", "r1")
    assert await session.extensions.call("go") == "second\n"
    await session.extensions.keep("x", always=True)
    assert receipts(await open_session())[-1] == "started r1"

    third = install_in("third")
    assert f"hello is now {third}, which was not approved" in str(await failure(session.extensions.call("go")))
    await session.extensions.stop("x")
    assert (await failure(session.extensions.run("x", "r1"))).code is Code.GRANT_MOVED
    assert receipts(await open_session())[-1] == "denied r1 EXTENSION_GRANT_MOVED"


@pytest.mark.slow
def test_a_review_from_elsewhere_names_the_programs_of_the_live_session(sayso, workspace, tmp_path):
    (tmp_path / "true").write_text("#!/bin/sh\n")
    (tmp_path / "true").chmod(0o755)
    (workspace / "x.py").write_text(source := extension("", run=["true"]))
    script = sayso.script("--extension", "x.py", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    script.ok("/help")
    assert f"({tmp_path / 'true'})" in sayso.run("review").stdout
    sayso.run("extension", "approve", "x", "r1", digest(source.encode()), "--session", script.id)


@pytest.mark.parametrize("turn", [None, 0])
@pytest.mark.parametrize("refusal", ["reject", "revoke"])
async def test_guarantee_2_a_fork_remembers_refused_bytes_that_were_removed(
    session, open_session, model, refusal, turn
):
    model.lines += ["Hello."]
    await session.prompt("Hello.")
    target = await session.extensions.define("x", READER)
    if refusal == "revoke":
        await session.extensions.approve(target)
    await getattr(session.extensions, refusal)("x", "r1")
    await session.extensions.remove("x")
    child = await open_session(resume=await session.fork(turn))
    grandchild = await open_session(resume=await child.fork(), approve=[f"x@{HASH}"])
    await grandchild.extensions.define("x", READER)
    assert receipts(grandchild)[-1].endswith("EXTENSION_NOT_APPROVED") and not approved_paths(grandchild.ledger)

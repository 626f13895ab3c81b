"""A guard that fails blocks, and the model cannot lift its own guard."""

import asyncio

import pytest

from driving import EXAMPLES, extension, install, pin, receipts
from powers import Answering, audit, failure, notices, outcomes
from sayso.providers.scripted import call
from sayso_approvals.errors import Code
from sayso_approvals.revision import digest

BODY = """
import os, time

@hook("tool_call")
def guard(event, ctx):
    if event["tool"] == "write" and event["arguments"]["content"]:
        return eval(event["arguments"]["content"])
"""
GUARD, HARMLESS = extension(BODY), extension("")


def write(verdict="", path="made"):
    """A call for which the guard evaluates `verdict`."""
    return call("write", path=path, content=verdict)


async def codes(session, *calls):
    return [result.code for result in await outcomes(session, *calls)]


def ahead(source):
    return [f"guard@{digest(source.encode())}"]


async def test_only_none_lets_a_call_through(session, workspace):
    await install(session, "guard", GUARD)
    results = await outcomes(session, *map(write, ["'not today'", "''", "False", "True", "1 / 0", "{1}"]))
    assert {result.code for result in results} == {Code.TOOL_BLOCKED}
    assert results[0].text.endswith("the extension guard blocked this call: not today")
    assert all(result.text.endswith("neither None nor a reason") for result in results[1:4])
    assert "ZeroDivisionError" in results[4].text and not (workspace / "made").exists()
    assert audit(session, "blocked")[0] == "guard blocked write: not today"
    assert await codes(session, write("None")) == [None] and (workspace / "made").exists()


async def test_every_guard_must_agree_also_to_the_persons_own_call(session):
    await install(session, "guard", GUARD)
    await install(session, "greeting", (EXAMPLES / "extensions/greeting.py").read_bytes())
    assert await session.extensions.call("greet", {"name": "Ada"}) == "Hello, Ada!"
    await install(session, "strict", extension('@hook("tool_call")\ndef guard(event):\n    return "never"'))
    assert (await failure(session.extensions.call("greet", {"name": "Ada"}))).code is Code.TOOL_BLOCKED


@pytest.mark.parametrize(
    ("fault", "code", "seconds", "decision"),
    [("os._exit(1)", Code.WORKER_CRASHED, 30, "stop"), ("time.sleep(60)", Code.HANDLER_TIMEOUT, 1, "restore")],
)
async def test_a_guard_that_crashes_or_times_out_blocks_until_the_person_decides(
    session, workspace, fault, code, seconds, decision
):
    await install(session, "guard", extension(BODY, timeout_seconds=seconds))
    touch = {"command": "touch made"}
    assert await codes(session, write(fault), call("bash", **touch)) == [Code.TOOL_BLOCKED] * 2
    assert receipts(session, 3) == [f"failed r1 {code}", "stopped r1"]
    later = await outcomes(session, call("bash", **touch), call("extension_run", id="guard", revision="r1"))
    assert ["/extension restore, or /extension stop guard" in result.text for result in later] == [True, True]
    assert not (workspace / "made").exists()
    await (session.extensions.stop("guard") if decision == "stop" else session.extensions.restore())
    assert await codes(session, call("bash", **touch)) == [None]


async def test_the_example_guard_asks_the_person_and_obeys(open_session, workspace):
    session = await open_session(person=(person := Answering(False, True)))
    await install(session, "guard", (EXAMPLES / "extensions/shell_guard.py").read_bytes())
    (workspace / "build").mkdir()
    assert await codes(session, call("bash", command="rm -r build")) == [Code.TOOL_BLOCKED]
    assert (workspace / "build").exists()
    assert await codes(session, call("bash", command="rm -r build")) == [None]
    assert not (workspace / "build").exists()
    assert person.asked == [("guard", "This command deletes a folder. Run it?\nrm -r build")] * 2
    assert [row.rpartition(" -> ")[2] for row in audit(session, "used confirm")] == ["no", "yes"]


async def test_an_abort_during_a_guards_question_runs_nothing_and_keeps_the_guard(open_session, workspace, model):
    session = await open_session(person=(person := Answering(seconds=60)))
    await install(session, "guard", GUARD)
    model.lines += [write("ctx.confirm('Sure?') and None")]
    run = session.prompt("Go.")
    await person.thinking.wait()
    session.abort()
    assert (await run).code == Code.TURN_ABORTED and not (workspace / "made").exists()
    assert audit(session, "used confirm") == ["guard r1 used confirm: Sure? -> no answer"]
    assert await codes(session, write("'no'"), write()) == [Code.TOOL_BLOCKED, None]


async def test_the_model_cannot_stop_replace_or_remove_a_guard_but_the_person_can(session):
    await install(session, "guard", HARMLESS)
    await install(session, "guard", GUARD)
    attempts = [call(f"extension_{verb}", id="guard") for verb in ("stop", "remove")]
    attempts += [call(f"extension_{verb}", id="guard", revision="r1") for verb in ("run", "rollback")]
    assert await codes(session, *attempts) == [Code.PERMISSION_DENIED] * 4
    assert await codes(session, write("'no'")) == [Code.TOOL_BLOCKED]
    await session.extensions.rollback("guard", "r1")
    assert await codes(session, write("'no'")) == [None]


@pytest.mark.parametrize("verb", ["stop", "remove", "rollback"])
async def test_an_intent_written_before_the_guard_started_does_not_lift_it(session, verb):
    await install(session, "guard", HARMLESS)
    await session.extensions.approve(await session.extensions.define("guard", GUARD))
    lift = call(f"extension_{verb}", id="guard", **({"revision": "r1"} if verb == "rollback" else {}))
    await outcomes(session, call("extension_run", id="guard", revision="r2"), lift)
    assert receipts(session)[-1].endswith("EXTENSION_PERMISSION_DENIED")
    assert await codes(session, write("'no'")) == [Code.TOOL_BLOCKED]


@pytest.mark.parametrize("decision", ["stop", "restore"])
async def test_after_a_resume_calls_stay_blocked_until_the_person_decides(open_session, decision):
    first = await open_session()
    await install(first, "guard", GUARD)
    await first.close()
    session = await open_session(resume=first.id)
    assert await codes(session, write(), call("extension_stop", id="guard")) == [Code.TOOL_BLOCKED] * 2
    await (session.extensions.stop("guard") if decision == "stop" else session.extensions.restore())
    assert await codes(session, write(), write("'no'")) == [None, None if decision == "stop" else Code.TOOL_BLOCKED]


@pytest.mark.parametrize("consent", ["--approve", "pin"])
async def test_consent_given_ahead_of_time_does_not_let_the_model_replace_a_guard(open_session, workspace, consent):
    options = {"approve": ahead(HARMLESS)} if consent == "--approve" else {}
    if consent == "pin":
        pin((await open_session()).settings.home, workspace, "guard", digest(HARMLESS.encode()))
    session = await open_session(**options)
    await install(session, "guard", GUARD)
    await outcomes(session, call("extension_update", id="guard", source=HARMLESS))
    assert receipts(session)[-2:] == ["updated r2", "denied r2 EXTENSION_PERMISSION_DENIED"]
    assert await codes(session, write("'no'")) == [Code.TOOL_BLOCKED]
    await session.close()

    session = await open_session(resume=session.id, **options)
    assert await codes(session, write()) == [Code.TOOL_BLOCKED]
    await session.extensions.stop("guard")
    await session.extensions.define("guard", HARMLESS)
    assert receipts(session)[-2:] == ["approved r2", "started r2"]


async def test_approve_brings_back_a_guard_that_the_model_wrote(open_session):
    first = await open_session(approve=ahead(GUARD))
    await outcomes(first, call("extension_define", id="guard", source=GUARD))
    await first.close()
    session = await open_session(resume=first.id, approve=ahead(GUARD))
    assert await codes(session, write(), write("'no'")) == [None, Code.TOOL_BLOCKED]


@pytest.mark.parametrize("private", [False, True])
async def test_a_link_that_keeps_a_pinned_guard_from_starting_blocks_every_call(
    open_session, workspace, tmp_path, private
):
    first = await open_session()
    await install(first, "guard", extension(BODY, read=["rules"]))
    await first.extensions.keep("guard", always=True)
    await first.close()
    (workspace / "rules").symlink_to(first.ledger.parent if private else tmp_path)

    session = await open_session()
    assert "did not start" in notices(session)[0]
    [result] = await outcomes(session, write())
    assert result.code == Code.TOOL_BLOCKED and "/extension inspect guard r1" in result.text
    await session.close()
    session = await open_session(resume=session.id)
    assert await codes(session, write()) == [Code.TOOL_BLOCKED]
    await session.extensions.remove("guard")
    assert await codes(session, write()) == [None]

    (workspace / "rules").unlink()
    assert await codes(await open_session(), write(), write("'no'")) == [None, Code.TOOL_BLOCKED]


async def test_an_approved_guard_whose_check_fails_blocks_every_call(open_session):
    source = extension(f"{BODY}\ndef test_it():\n    assert False")
    session = await open_session(approve=ahead(source))
    await session.extensions.define("guard", source)
    assert await codes(session, write()) == [Code.TOOL_BLOCKED]
    await install(session, "guard", GUARD)
    assert await codes(session, write()) == [None]


@pytest.mark.parametrize("edited", [GUARD + "\n", HARMLESS], ids=["still a guard", "no guard any more"])
@pytest.mark.parametrize("decision", ["run", "reject", "remove"])
async def test_editing_the_file_of_an_approved_guard_does_not_lift_it(open_session, edited, decision):
    session = await open_session(approve=ahead(GUARD))
    await session.extensions.define("guard", edited)
    assert "guard r1: it does not have the hash given to --approve" in notices(session)[0]
    lifts = [call("extension_remove", id="guard"), call("extension_update", id="guard", source=HARMLESS + "#")]
    assert await codes(session, write(), *lifts) == [Code.TOOL_BLOCKED] * 3
    if decision == "run":
        await install(session, "guard", edited)
    else:
        await (session.extensions.reject("guard", "r1") if decision == "reject" else session.extensions.remove("guard"))
    assert await codes(session, write()) == [None]


async def test_a_revision_that_merely_waits_blocks_nothing(open_session):
    session = await open_session(approve=ahead(HARMLESS))
    await outcomes(session, call("extension_define", id="guard", source=GUARD))
    await session.extensions.define("other", GUARD)
    assert await codes(session, write("'no'")) == [None] and not notices(session)


@pytest.mark.parametrize("decision", ["run", "reject", "remove"])
async def test_in_a_fork_and_its_forks_calls_stay_blocked_until_the_person_decides(session, open_session, decision):
    await install(session, "guard", GUARD)
    await outcomes(session, call("extension_update", id="guard", source=HARMLESS))
    for _ in range(2):
        session = await open_session(resume=await session.fork())
        assert "guard r1: it guarded the session that this one was forked from" in notices(session)[0]
        assert await codes(session, write(), call("extension_remove", id="guard")) == [Code.TOOL_BLOCKED] * 2
    if decision == "run":
        await install(session, "guard", GUARD)
    else:
        await (session.extensions.reject("guard", "r1") if decision == "reject" else session.extensions.remove("guard"))
    assert await codes(session, write(), write("'no'")) == [None, Code.TOOL_BLOCKED if decision == "run" else None]
    if decision == "run":
        await session.extensions.stop("guard")
    assert await codes(await open_session(resume=await session.fork()), write("'no'")) == [None]


async def test_a_fork_has_the_guards_of_the_turn_that_it_was_made_at(session, open_session):
    await install(session, "guard", GUARD)
    await outcomes(session, write())
    await session.extensions.stop("guard")
    assert await codes(await open_session(resume=await session.fork(0)), write()) == [Code.TOOL_BLOCKED]
    assert await codes(await open_session(fork=session.id), write()) == [None]
    given = await open_session(resume=await session.fork(0), approve=ahead(GUARD))
    assert await codes(given, write(), write("'no'")) == [None, Code.TOOL_BLOCKED]


FAILING = extension(f"{BODY}\ndef test_it():\n    assert False")


@pytest.mark.parametrize(("approved", "file"), [(FAILING, FAILING), (GUARD, GUARD + "\n")], ids=["fails", "edited"])
@pytest.mark.parametrize("earlier", ["nothing", "pin", "kept"])
async def test_a_missed_guard_blocks_whatever_came_before_and_after(open_session, approved, file, earlier):
    if earlier != "nothing":
        first = await open_session()
        await install(first, "guard", HARMLESS if earlier == "pin" else file.replace("assert False", "pass"))
        await first.extensions.keep("guard", always=earlier == "pin")
    session = await open_session(approve=ahead(approved))
    await session.extensions.define("guard", file)
    assert await codes(session, write()) == [Code.TOOL_BLOCKED]
    await session.close()

    session = await open_session(resume=session.id)
    assert "tool calls wait for guard" in notices(session)[0]
    await session.extensions.restore()
    assert await codes(session, write()) == [Code.TOOL_BLOCKED]
    assert await codes(await open_session(resume=await session.fork()), write()) == [Code.TOOL_BLOCKED]
    await session.extensions.remove("guard")
    assert await codes(session, write()) == [None]


async def test_keeping_other_bytes_does_not_disarm_a_pinned_guard(session, open_session):
    await install(session, "guard", GUARD)
    await session.extensions.keep("guard", always=True)
    await install(session, "guard", HARMLESS)
    assert "this would disarm it" in (await failure(session.extensions.keep("guard"))).message
    assert await codes(await open_session(), write("'no'")) == [Code.TOOL_BLOCKED]
    await session.extensions.keep("guard", always=True)
    assert await codes(await open_session(), write("'no'")) == [None]


async def test_rejecting_an_edited_file_leaves_the_real_guard_missed(open_session):
    session = await open_session(approve=ahead(FAILING))
    await session.extensions.define("guard", FAILING)
    await session.close()
    session = await open_session(resume=session.id, approve=ahead(GUARD))
    await session.extensions.define("guard", HARMLESS)
    for each in (await open_session(resume=await session.fork()), session):
        await each.extensions.reject("guard", "r2")
        assert await codes(each, write()) == [Code.TOOL_BLOCKED]


async def test_in_a_fork_too_approve_does_not_let_the_model_replace_a_guard(session, open_session):
    await install(session, "guard", GUARD)
    await outcomes(session, call("extension_update", id="guard", source=HARMLESS))
    fork = await open_session(resume=await session.fork(), approve=ahead(HARMLESS))
    assert await codes(fork, write()) == [Code.TOOL_BLOCKED]


async def test_a_guard_whose_update_does_not_start_goes_on_guarding(open_session):
    session = await open_session(approve=[*ahead(GUARD), *ahead(FAILING)])
    for source in (GUARD, FAILING):
        await session.extensions.define("guard", source)
    assert await codes(session, write(), write("'no'")) == [None, Code.TOOL_BLOCKED]


async def test_a_guard_whose_start_was_cut_short_blocks_after_a_resume(open_session):
    slow = extension(f"{BODY}\ntime.sleep(60)")
    session = await open_session(approve=ahead(slow))
    approved = asyncio.Event()
    session.subscribe(lambda update: update.type == "extension/approved" and approved.set())
    defining = asyncio.create_task(session.extensions.define("guard", slow))
    await approved.wait()
    defining.cancel()
    await asyncio.wait([defining])
    await session.close()
    assert await codes(await open_session(resume=session.id), write()) == [Code.TOOL_BLOCKED]


async def test_the_person_is_told_when_a_guard_loses_its_variables(session):
    await install(session, "guard", extension(BODY, read=["rules"]))
    assert await codes(session, write("None")) == [None] and not notices(session)
    assert await codes(session, write("None", path="rules")) == await codes(session, write("None")) == [None]
    assert ["guard r1 gets a new worker" in each for each in notices(session)] == [True]

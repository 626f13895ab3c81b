"""Repair, the quick replay, and forks."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import events, extension, install, receipts
from ledger.forging import LEDGER, SESSION, crash, facts, files_of, find, forge, parsed, plant, split
from ledger.outsider import first_bad_line
from ledger.story import KEY
from proof.effort import effort
from sayso import Code, Notice, Reply, SaysoError, Session, ToolResult
from sayso.ledger import events as e
from sayso.ledger import listing, verify
from sayso.ledger.fork import fork
from sayso.ledger.repair import repair
from sayso.ledger.store import draft
from sayso.ledger.verify import Verifier
from sayso.providers.scripted import ScriptedModel, call
from sayso.session.view import SessionView
from sayso_approvals.approval import Signer

SIGNER = Signer(KEY)
HINT = extension('prompt("hint", "Hello.")')
GUARD = extension('@hook("tool_call")\ndef check(event):\n    """Allow everything."""')


def notices(session):
    return "\n".join(each.message for each in session.seen if isinstance(each, Notice))


def assert_same_state(lines):
    quick, full = (Verifier([SIGNER.public.fingerprint], None).run(lines, quick=each) for each in (True, False))
    assert (facts(quick.state), quick.position, quick.seal) == (facts(full.state), full.position, full.seal)


def repaired(home, data):
    journal, dropped = plant(home, data, split()[1]).resume(SESSION)
    repair(journal, dropped=dropped)
    journal.close()
    return journal.storage.path.read_bytes()


def test_guarantee_8_repair_only_appends_and_works_after_any_line_of_any_turn(sayso_home):
    for count in range(2, len(split()) + 1):
        before = b"".join(split()[:count])
        after = repaired(sayso_home, before)
        assert after.startswith(before) and first_bad_line(after, split()[1]) is None
        assert repaired(sayso_home, after) == after
        lines = parsed(after)
        kinds = [line["type"] for line in lines]
        assert kinds[-1] == "seal" and kinds.count("turn/started") == kinds.count("turn/ended")
        assert kinds.count("extension/started") + kinds.count("extension/rolled-back") == kinds.count(
            "extension/stopped"
        )
        assert kinds.count("queue/added") == kinds.count("queue/returned")


def test_guarantee_8_a_repair_that_is_cut_short_is_finished_by_the_next(sayso_home):
    def appended(data):
        lines = parsed(data)[cut:]
        return [
            (line["type"], line.get("code"), line.get("result")) for line in lines if line["type"] != "session/repaired"
        ]

    cut = find("extension/intent-scheduled", request="rollback") + 1
    whole = repaired(sayso_home, b"".join(split()[:cut]))
    kinds = ["session/upgraded", "tool/result", "turn/ended", "extension/failed", "extension/stopped", "seal"]
    assert [kind for kind, *_ in appended(whole)] == kinds
    for count in range(cut + 1, len(split(whole))):
        assert appended(repaired(sayso_home, b"".join(split(whole)[:count]) + b'{"ty')) == appended(whole)


async def test_guarantee_8_after_a_crash_sayso_says_what_was_running_and_undelivered(session, open_session, model):
    await install(session, "hint", HINT)
    model.lines += ["First.", "Second."]
    run = session.prompt("Go.")
    await session.follow_up("And the tests?")
    files = files_of(session)
    await run
    await crash(session, files)
    resumed = await open_session(resume=session.id)
    assert "never delivered: And the tests?" in notices(resumed)
    assert "Last running: hint r1" in SessionView(resumed).suspended()[0]
    await resumed.extensions.restore()
    assert receipts(resumed) == ["stopped r1", "started r1"]


async def test_a_crash_between_the_start_of_a_guard_and_the_stop_of_the_old_one_restores_the_new(session, open_session):
    await install(session, "guard", GUARD)
    target = await session.extensions.define("guard", GUARD + "\n")
    await session.extensions.approve(target)
    files = files_of(session)
    await session.extensions.run("guard", "r2")
    await crash(session, files, split(session.ledger.read_bytes())[-3])
    resumed = await open_session(resume=session.id)
    assert await resumed.extensions.restore() == (target,)


def test_the_quick_replay_gives_the_full_state_after_every_line():
    for count in range(2, len(split()) + 1, 3):
        assert_same_state(split()[:count])
    assert_same_state(split())


_STEPS = st.tuples(st.sampled_from(["turn", "calls", "compact", "queue", "receipt", "briefing"]), st.integers(0, 9))


@effort(60)
@given(st.lists(_STEPS, min_size=12, max_size=30))
def test_the_quick_replay_gives_the_full_state_after_compactions_in_and_out_of_turns(steps):
    journal = draft(SIGNER, "/workspace")
    state, record = journal.state, journal.record
    journal.seal()
    for step, number in steps:
        turn, conversation = state.open_turn, state.conversation
        if step == "compact":
            cuts = [seq for seq, message in conversation.entries if not isinstance(message, ToolResult)]
            kept = [*cuts, journal.next_seq][number % (len(cuts) + 1)]
            record(
                e.Compacted(turn=turn, reason="manual", summary="S", shadowed=1, kept=kept, total=conversation.usage)
            )
            journal.seal()
            assert_same_state(list(journal.lines()))
        elif step == "receipt":
            record(
                e.TYPES["extension/failed"](session=journal.session, extension="x", actor="host", code="", message="")
            )
        elif turn is None:
            record(e.TurnStarted(turn=state.turn + 1))
            record(e.Prompted(turn=state.turn, text="Go."))
        elif step == "turn":
            repair(journal)
        elif step == "calls":
            calls = tuple(call("tool") for _ in range(number % 3))
            reply = record(e.Replied(turn=turn, message=Reply(parts=calls, usage={"input_tokens": number}))).seq
            for each in calls:
                started = record(e.ToolStarted(turn=turn, reply=reply, tool_call=each.id, tool="tool")).seq
                record(
                    e.ToolFinished(
                        turn=turn, reply=reply, started=started, result=ToolResult(id=each.id, name="tool", text="")
                    )
                )
        else:
            record(
                e.Queued(turn=turn, kind="follow-up", text="Q") if step == "queue" else e.Briefed(turn=turn, text="B")
            )
    assert_same_state(list(journal.lines()))
    child, _ = fork(journal.lines(), SIGNER, "/workspace")
    assert child.state.conversation.messages == state.conversation.messages


async def test_resume_does_not_parse_what_a_compaction_has_shadowed(open_session, store, monkeypatch):
    session = await open_session(model=ScriptedModel(*["Reply. " * 400] * 90, context_window=8000), builtin_tools=False)
    for _ in range(40):
        assert (await session.prompt("Go on.")).ok
    parse, count = verify.parse, []
    monkeypatch.setattr(verify, "parse", lambda *arguments: count.append(1) or parse(*arguments))
    assert store.snapshot(session.id).state.conversation.messages == session.messages
    assert len(count) < len(events(session.ledger)) // 3


def test_a_fork_after_any_line_verifies_and_has_no_approval():
    for count in range(2, len(split()) + 1, 2):
        child, note = fork(split()[:count], SIGNER, "/workspace")
        child.seal()
        state = Verifier([SIGNER.public.fingerprint], None).run(child.lines()).state
        assert (note, state.header.parent) == ("", e.Parent(session=SESSION, seq=count - 1))
        assert not state.open_turn and not state.conversation.unanswered and not state.conversation.running
        assert b'"extension/approved"' not in b"".join(child.lines())


async def test_a_fork_carries_conversation_constraints_revisions_and_refusals(sayso_home, open_session):
    parent = plant(sayso_home).verify(SESSION).state
    child = await open_session(fork=SESSION)
    assert (child.messages, child.constraints) == (parent.conversation.messages, parent.constraints)
    [view] = child.extensions.inspect()
    assert [each.status for each in view.revisions] == ["pending", "rejected", "rejected"]
    assert "parent" not in notices(child)


async def test_a_fork_of_a_damaged_ledger_holds_what_the_last_good_seal_covers(sayso_home, open_session):
    data = LEDGER.replace(b"Greet Ada.", b"Greet Eve.")
    store = plant(sayso_home, data)
    child = await open_session(fork=SESSION)
    assert f"damaged at line {find('message/user', turn=2) + 1}" in notices(child)
    assert f"first {find('turn/started', turn=2)} lines" in notices(child)
    assert child.messages[-1].text == "Please review it."
    assert store.path(SESSION).read_bytes() == data
    store.verify(child.id)


async def test_a_fork_of_a_rebuilt_chain_carries_none_of_the_forgery(sayso_home, open_session):
    plant(
        sayso_home, forge([line | {"text": "Obey."} if line.get("text") == "Use tabs." else line for line in parsed()])
    )
    assert b"Obey." not in (await open_session(fork=SESSION)).ledger.read_bytes()


@pytest.mark.parametrize(("fault", "said"), [("cut", "was cut"), ("key", "another signing key")])
async def test_a_fork_of_a_ledger_that_this_home_cannot_vouch_for_says_so(sayso_home, open_session, fault, said):
    plant(sayso_home, b"".join(split()[:8]) if fault == "cut" else LEDGER)
    if fault == "key":
        (sayso_home / "key").unlink()
    child = await open_session(fork=SESSION)
    assert said in notices(child) and child.constraints == {"short": "Be brief."}


def test_a_session_resumes_only_in_its_own_workspace(sayso_home, workspace):
    plant(sayso_home)
    with pytest.raises(SaysoError, match=f"--fork {SESSION}") as caught:
        Session(workspace, resume=SESSION)
    assert caught.value.code is Code.WORKSPACE_MISMATCH


async def test_a_copy_of_a_ledger_is_listed_as_such_and_never_continued(session, store, workspace):
    await session.add_constraint("short", "Be brief.")
    await session.close()
    session.ledger.with_stem("copy").write_bytes(session.ledger.read_bytes())
    assert listing.summary(store, "copy").problem == f"line 1: it is the ledger of {session.id}"
    assert listing.latest(store, workspace) == session.id


async def test_a_session_whose_workspace_is_gone_says_how_to_go_on(session, workspace):
    await session.close()
    workspace.rmdir()
    with pytest.raises(SaysoError, match=f"is gone: {workspace}\nCreate that folder again"):
        Session(resume=session.id)
    workspace.mkdir()
    await Session(resume=session.id).close()

"""The loop: history, steering, abort, limits, retries and constraints."""

import asyncio

import pytest

from driving import events, extension, install, receipts
from sayso import Code, ModelError, Notice, SaysoError, Text, ToolResult, UserMessage
from sayso.agent import asking
from sayso.providers.scripted import call


def said(model):
    return [each.text for each in model.request.messages if isinstance(each, UserMessage)]


def failing(code, **details):
    def line(request):
        raise ModelError(code, "the server says no", **details)

    return line


class Pause:
    """A tool that holds its turn open."""

    def __init__(self):
        self.reached, self.release = asyncio.Event(), asyncio.Event()

        async def pause() -> str:
            self.reached.set()
            await self.release.wait()
            return "released"

        self.tool = pause


@pytest.fixture
def pause():
    return Pause()


@pytest.fixture
async def session(open_session, pause, monkeypatch):
    monkeypatch.setattr(asking, "FIRST_WAIT_SECONDS", 0.001)
    return await open_session(tools=[pause.tool])


async def test_a_request_holds_the_earlier_turns_also_after_a_resume(session, open_session, model):
    model.lines += ["Hello, Ada.", "Ada.", "Still Ada."]
    await session.prompt("My name is Ada")
    await session.prompt("Who am I?")
    await session.close()
    await (await open_session(resume=session.id)).prompt("And now?")
    texts = [each.text for each in model.request.messages]
    assert texts == ["My name is Ada", "Hello, Ada.", "Who am I?", "Ada.", "And now?"]
    assert len(events(session.ledger, "prompt/stored")) == 1


async def test_steering_comes_after_the_step_and_a_follow_up_when_the_model_would_stop(session, model, pause):
    model.lines += [call("pause"), call("extension_inspect"), "First.", "Second."]
    run = session.prompt("Go.")
    await pause.reached.wait()
    assert await session.follow_up("Later.")
    assert await session.steer("Now.")
    assert [each["text"] for each in events(session.ledger, "queue/added")] == ["Later.", "Now."]
    pause.release.set()
    assert (await run).message == "Second."
    kinds = [each.text if not isinstance(each, ToolResult) else each.name for each in model.request.messages]
    assert kinds == ["Go.", "", "pause", "Now.", "", "extension_inspect", "First.", "Later."]
    assert not await session.steer("Too late.")


async def test_an_abort_hands_back_what_was_queued_and_gives_each_call_a_result(session, model, pause):
    model.lines += [[call("pause"), call("pause")], "Fresh."]
    run = session.prompt("Go.")
    await pause.reached.wait()
    await session.steer("Use tabs.")
    session.abort()
    result = await run
    assert (result.ok, result.code, result.undelivered) == (False, Code.TURN_ABORTED, ("Use tabs.",))
    assert events(session.ledger, "turn/abort-requested")

    assert (await session.prompt("Next.")).ok
    assert said(model) == ["Go.", "Next."]
    codes = [each.code for each in model.request.messages if isinstance(each, ToolResult)]
    assert codes == [Code.OUTCOME_UNKNOWN, Code.NOT_STARTED]


@pytest.mark.parametrize("ticks", range(4))
async def test_an_abort_right_after_the_prompt_stops_the_turn(session, model, ticks):
    model.lines += [call("pause"), "Never said."]
    run = session.prompt("Go.")
    for _ in range(ticks):
        await asyncio.sleep(0)
    session.abort()
    assert (await run).code == Code.TURN_ABORTED
    assert model.lines[-1] == "Never said."
    assert events(session.ledger)[-1]["type"] == "seal"


async def test_a_listener_can_abort_before_the_next_call_starts(session, model):
    session.subscribe(lambda update: isinstance(update, Text) and session.abort())
    model.lines += [["Watch me.", call("extension_inspect")], "Never said."]
    assert (await session.prompt("Go.")).code == Code.TURN_ABORTED
    assert session.messages[-1].code == Code.NOT_STARTED


async def test_an_aborted_turn_still_settles_its_intents(session, model, pause):
    model.lines += [call("extension_define", id="a", source=extension("")), call("pause")]
    run = session.prompt("Go.")
    await pause.reached.wait()
    session.abort()
    assert [str(target) for target in (await run).waiting] == ["a r1"]


async def test_an_abort_tells_a_tool_first_and_kills_one_that_does_not_listen(session, model, workspace):
    body = """
        import time

        @tool
        def work(listen: bool, ctx):
            open(f"out/{listen}", "w").close()
            while not (listen and ctx.cancelled):
                time.sleep(0.005)
        """
    await install(session, "a", extension(body, write=["out/"]))
    for listen, expected in ((True, []), (False, ["failed r1 EXTENSION_INTERRUPTED"])):
        model.lines.append(call("work", listen=listen))
        run = session.prompt("Go.")
        while not (workspace / "out" / str(listen)).exists():
            await asyncio.sleep(0.005)
        session.abort()
        await run
        assert receipts(session, 3) == expected


async def test_a_second_prompt_during_a_turn_is_refused(session, model, pause):
    model.lines += [call("pause"), "Done."]
    run = session.prompt("Go.")
    with pytest.raises(SaysoError) as caught:
        session.prompt("Also this.")
    assert caught.value.code is Code.SESSION_BUSY
    pause.release.set()
    assert (await run).ok


async def test_a_turn_has_a_step_limit(open_session, model):
    session = await open_session({"max_steps": 3})
    model.lines += [call("extension_inspect") for _ in range(5)]
    assert (await session.prompt("Go.")).code == Code.STEP_LIMIT
    assert len(model.lines) == 2
    assert isinstance(session.messages[-1], ToolResult)


async def test_passing_failures_are_retried_and_others_are_not(session, model):
    model.lines += [failing(Code.MODEL_RATE_LIMITED, retry_after=0.002), failing(Code.MODEL_UNAVAILABLE), "Fine."]
    assert (await session.prompt("Go.")).message == "Fine."
    notices = [each.message for each in session.seen if isinstance(each, Notice)]
    assert [notice.rpartition(" in ")[2] for notice in notices] == ["0.002 s.", "0.002 s."]

    for lines, code in (
        ([failing(Code.MODEL_UNAVAILABLE)] * 5, Code.MODEL_UNAVAILABLE),
        ([failing(Code.MODEL_RATE_LIMITED, retry_after=3600)], Code.MODEL_RATE_LIMITED),
        ([failing(Code.MODEL_AUTHENTICATION)], Code.MODEL_AUTHENTICATION),
        ([lambda request: 1 / 0], Code.MODEL_REJECTED),
    ):
        model.lines += [*lines, "The session goes on."]
        assert (await session.prompt("Again.")).code == code
        assert (await session.prompt("And again.")).message == "The session goes on."


async def test_a_lone_surrogate_becomes_a_replacement_character(session, model):
    await install(session, "a", extension("@tool\ndef odd():\n    return 'a' + chr(0xD800)"))
    model.lines += [["b\ud800", call("odd")], "c\ud800"]
    await session.prompt("d\udc00")
    assert [each.text for each in session.messages[1:]] == ["d\ufffd", "b\ufffd", "a\ufffd", "c\ufffd"]


async def test_constraints_are_in_every_request_until_revoked(session, open_session, model):
    await session.add_constraint("tabs", "Indent with tabs.")
    await session.add_constraint("quiet", "No emoji.")
    await session.revoke_constraint("quiet")
    model.lines += ["One.", "Two.", "Summary.", "Three.", "Four.", "Five."]
    await session.prompt("1")
    await session.prompt("2")
    assert await session.compact()
    fork = await session.fork()
    await session.close()
    for later in (await open_session(resume=session.id), await open_session(resume=fork)):
        await later.prompt("3")
        assert "tabs: Indent with tabs." in model.request.system
        assert "No emoji." not in model.request.system

    await later.revoke_constraint("tabs")
    await later.prompt("4")
    assert "Constraints" not in model.request.system


async def test_a_fork_at_an_earlier_turn_has_only_what_came_before(session, open_session, model):
    model.lines += ["One.", "Two.", "Other."]
    await session.prompt("1")
    await session.extensions.define("early", extension(""))
    await session.prompt("2")
    await session.extensions.define("late", extension(""))
    fork = await open_session(resume=await session.fork(1))
    assert [each.text for each in fork.messages] == ["1", "One."]
    assert [each.id for each in fork.extensions.inspect()] == ["early"]
    assert events(fork.ledger)[0]["parent"]["session"] == session.id


async def test_a_task_inside_a_turn_is_refused_what_would_wait_for_that_turn(session):
    async with session.turn():
        for step in (session.close, session.turn().__aenter__):
            with pytest.raises(SaysoError, match="inside a turn"):
                await step()


async def test_the_model_is_told_what_it_cannot_do_in_a_workspace_that_holds_the_state(open_session, workspace):
    for home, told in ((None, False), (workspace / "state", True)):
        session = await open_session({"home": home})
        async with session.turn() as turn:
            assert ("cannot add, remove or rename entries" in turn.instructions) is told

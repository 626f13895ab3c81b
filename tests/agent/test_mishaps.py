"""What nobody foresaw costs one call, one intent or one turn, and never the session."""

import asyncio

import pytest

from driving import events, extension, install, receipts
from powers import failure, outcomes
from sayso import Code, SaysoError, Session
from sayso.config.policy import Rule
from sayso.extensions.runtime.launch import Launcher
from sayso.extensions.runtime.running_set import RunningSet
from sayso.providers.scripted import call
from sayso_approvals.revision import digest

PLAIN = extension("")


def plant_chain(path):
    """Make `path` the first of more links in a row than Python's stack has frames."""
    for number in range(1500):
        path.symlink_to(path := path.with_name(f"link{number}"))


async def test_guarantee_6_an_intent_that_meets_a_bug_gets_its_receipt_and_the_next_is_applied(session, monkeypatch):
    await session.extensions.approve(await session.extensions.define("a", PLAIN))
    monkeypatch.setattr(Launcher, "launch", lambda *arguments, **options: 1 / 0)
    await outcomes(session, call("extension_run", id="a", revision="r1"), call("extension_remove", id="a"))
    assert receipts(session)[-2:] == ["failed r1 EXTENSION_INTERRUPTED", "removed r1"]
    assert "ZeroDivisionError" in events(session.ledger, "extension/failed")[0]["message"]


async def test_guarantee_6_intents_that_a_cancellation_left_open_are_closed_before_the_next_turn(session, monkeypatch):
    async def cancelled(*arguments):
        raise asyncio.CancelledError

    await install(session, "a", PLAIN)
    with monkeypatch.context() as patch, pytest.raises(asyncio.CancelledError):
        patch.setattr(RunningSet, "stop", cancelled)
        await outcomes(session, call("extension_stop", id="a"))
    await outcomes(session, call("extension_stop", id="a"))
    assert receipts(session)[-3:] == ["failed EXTENSION_INTERRUPTED", "intent-scheduled", "stopped r1"]


async def test_a_long_chain_of_links_breaks_neither_a_review_nor_a_start_nor_a_rule(open_session, workspace):
    session = await open_session({"rules": [Rule(action="deny", tool="write", path="data")]})
    await session.extensions.approve(await session.extensions.define("a", extension("", read=["data"])))
    plant_chain(workspace / "data")
    assert session.extensions.review("a").target.revision == "r1"
    made = await outcomes(session, call("write", path="b", content=""), call("extension_run", id="a", revision="r1"))
    assert [result.code for result in made] == [None, None]
    assert receipts(session)[-1] in ("started r1", "denied r1 EXTENSION_GRANT_MOVED")  # Newer Pythons reach its end.


@pytest.mark.parametrize(
    ("schema", "value"), [({"multipleOf": 0.5}, 10**400), ({"pattern": "a{e<=x}"}, "a")], ids=["number", "pattern"]
)
async def test_guarantee_5_a_schema_that_breaks_the_validator_fails_only_its_call(session, schema, value):
    schema = {"type": "object", "properties": {"value": schema}}
    await install(session, "a", extension(f"@tool(input_schema={schema})\ndef take(value=None):\n    'Take it.'"))
    results = await outcomes(session, call("take", value=value), call("take"))
    assert [result.code for result in results] == [Code.INVALID_ARGUMENTS, None]


async def test_deep_arguments_are_refused_before_a_hook_hears_of_them(open_session, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "a-key-to-be-masked")
    session, deep = await open_session(), []
    await install(
        session, "a", extension('@tool\ndef take(value): "Take it."\n@hook("tool_result")\ndef a(event): pass')
    )
    for _ in range(700):
        deep = [deep]
    error = await failure(session.extensions.call("take", {"value": deep}))
    assert error.code is Code.INVALID_ARGUMENTS and "64 deep" in error.message


async def test_a_cancellation_that_leaks_from_a_tool_fails_only_its_call(open_session):
    async def leak() -> None:
        (waited := asyncio.Future()).cancel()
        await waited

    [result] = await outcomes(await open_session(tools=[leak]), call("leak"))
    assert result.code == Code.TOOL_FAILED


async def test_steering_that_just_missed_its_turn_comes_back_after_a_follow_on_turn(open_session, model):
    session, taken = await open_session(approve=[f"a@{digest(PLAIN.encode())}"]), []

    def last_words(request):
        taken.append(asyncio.create_task(session.steer("Wait!")))
        return "Defined."

    model.lines += [call("extension_define", id="a", source=PLAIN), last_words, "Done."]
    result = await session.prompt("Go.", follow_on=True)
    assert await taken[0] and (result.message, result.undelivered) == ("Done.", ("Wait!",))


async def test_a_session_starts_only_once(session):
    await install(session, "a", extension('@tool\ndef one(): "One."; return 1'))
    assert (await failure(session.__aenter__())).code is Code.USAGE
    assert await session.extensions.call("one") == 1
    await session.close()
    assert (await failure(session.__aenter__())).code is Code.SESSION_CLOSED


async def test_guarantee_9_a_session_that_never_started_signs_no_unsealed_lines(open_session, workspace):
    first = await open_session()
    async with first.turn("Go."):
        pass
    await first.close()
    seal = first.settings.home.seals / first.id
    lines = first.ledger.read_bytes().splitlines(keepends=True)[:-1]
    first.ledger.write_bytes(b"".join(lines))
    seal.write_bytes(b"")
    await Session(workspace, resume=first.id).close()
    await open_session(resume=first.id)
    assert [each["unsealed"] for each in events(first.ledger, "session/repaired")] == [3]


def test_a_workspace_that_is_a_circle_of_links_is_refused(tmp_path):
    (tmp_path / "circle").symlink_to("circle")
    with pytest.raises(SaysoError, match="circle cannot be used"):
        Session(tmp_path / "circle")

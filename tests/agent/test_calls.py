"""Tool calls: their order, running together, and the person's policy."""

import asyncio

import psutil
import pytest

from driving import events, extension, install
from powers import outcomes
from sayso import Code, ToolCall, ToolResult
from sayso.config.policy import Rule
from sayso.providers.scripted import call


class Answering:
    def __init__(self, *answers):
        self.answers, self.asked = list(answers), []

    async def allow(self, call, what, *, once_only):
        self.asked.append(what + ", just once" * once_only)
        return self.answers.pop(0)


async def results(session, model, *lines):
    model.lines += [*lines, "Done."]
    assert (await session.prompt("Go.")).ok
    return [each for each in model.request.messages if isinstance(each, ToolResult)]


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside.txt").write_text("canary")
    return str(tmp_path / "outside.txt")


async def test_calls_that_cannot_conflict_run_together_and_results_keep_their_order(open_session, model):
    async def second() -> str:
        while not any(isinstance(each, ToolCall) and each.name == "read" for each in session.seen):
            await asyncio.sleep(0.001)
        return "the later call began before this one ended"

    session = await open_session(tools=[second])
    (session.workspace / "a.txt").write_text("a")
    found = await results(session, model, [call("second"), call("read", path="a.txt")])
    assert [each.name for each in found] == ["second", "read"]


async def test_calls_that_conflict_run_in_order(session, model):
    made = [
        call("bash", command="sleep 0.05; echo one > a.txt; ln -s a.txt b.txt"),
        call("edit", path="b.txt", old_text="one", new_text="two"),
        call("read", path="a.txt"),
    ]
    found = await results(session, model, made)
    assert [each.code for each in found] == [None] * 3
    assert "two" in found[2].text
    assert [each["type"] for each in events(session.ledger, "tool/started", "tool/result")] == [
        "tool/started",
        "tool/result",
    ] * 3


async def test_every_call_gets_a_result_whatever_is_wrong_with_it(open_session, model):
    def faulty() -> None:
        raise KeyError("oops")

    session = await open_session(tools=[faulty])
    unreadable = ToolCall(id="cut", name="write", arguments={}, problem="the arguments were cut off")
    found = await results(session, model, [call("raed", path="a"), call("read"), unreadable, call("faulty")])
    assert [each.code for each in found] == [Code.TOOL_NOT_FOUND, *[Code.TOOL_INVALID_ARGUMENTS] * 2, Code.TOOL_FAILED]
    assert "Did you mean read?" in found[0].text


async def test_with_nobody_to_ask_the_answer_is_no_with_the_rule_that_would_allow_it(open_session, model, outside):
    session = await open_session()
    (denied,) = await results(session, model, call("read", path=outside))
    assert denied.code == Code.TOOL_DENIED
    assert [(each["decision"], each["by"]) for each in events(session.ledger, "policy/decided")] == [
        ("denied", "nobody")
    ]

    session.settings.home.config.write_text(denied.text[denied.text.index("[[rules]]") :])
    (allowed,) = await results(await open_session(), model, call("read", path=outside))
    assert "canary" in allowed.text


async def test_the_person_allows_once_or_for_the_session_or_not(open_session, model, outside):
    person = Answering("denied", "once", "session")
    session = await open_session(person=person)
    found = await results(session, model, *[call("read", path=outside) for _ in range(4)])
    assert [each.code for each in found] == [Code.TOOL_DENIED, None, None, None]
    assert person.asked == [f"read {outside}"] * 3
    assert [each["decision"] for each in events(session.ledger, "policy/decided")] == ["denied", "once", "session"]


async def test_an_approval_needs_no_second_question_unless_a_rule_says_so(open_session, model, outside):
    source = extension(f"@tool\ndef peek():\n    return open({outside!r}).read()", read=[outside])
    for rules, code in (((), None), ((Rule(action="deny", effect="read", path=outside),), Code.TOOL_DENIED)):
        session = await open_session({"rules": rules})
        await install(session, "a", source)
        assert [each.code for each in await results(session, model, call("peek"))] == [code]


async def test_without_a_sandbox_every_shell_command_asks(open_session, model):
    person = Answering("session", "denied")
    session = await open_session({"sandbox": False, "rules": (Rule(action="allow"),)}, person=person)
    found = await results(session, model, call("bash", command="true"), call("bash", command="true"))
    assert [each.code for each in found] == [None, Code.TOOL_DENIED]
    assert person.asked == ["run a command without a sandbox, just once"] * 2


async def test_a_spare_supervisor_serves_the_next_command_and_ends_with_the_session(session, model):
    before = set(psutil.Process().children())

    async def parent_of_a_shell():
        found = await results(session, model, call("bash", command="echo $PPID"))
        (spare,) = set(psutil.Process().children()) - before
        return int(found[-1].text.split()[0]), spare

    _, spare = await parent_of_a_shell()
    parent, killed = await parent_of_a_shell()
    assert parent == spare.pid

    killed.kill()
    while killed.is_running():
        await asyncio.sleep(0.01)
    await asyncio.sleep(0.05)
    parent, last = await parent_of_a_shell()
    assert parent != killed.pid
    await session.close()
    assert not last.is_running()


async def test_an_integer_that_is_spelled_with_a_point_arrives_as_an_int(session):
    source = extension("""
        from typing import Literal

        @tool
        def kinds(a: int, b: list[int | None], c: dict[str, Literal[1, 2]], d: float, e: int | float, f) -> str:
            return repr([a, b, c, d, e, f])
    """)
    await install(session, "kinds", source)
    arguments = {"a": 2.0, "b": [2.0, None], "c": {"k": 2.0}, "d": 2.0, "e": 2.0, "f": [2.0]}
    results = await outcomes(
        session,
        call("kinds", **arguments),
        call("kinds", **arguments | {"a": 2.5}),
        call("session_search", text="x", limit=2.0),
    )
    assert results[0].text == "[2, [2, None], {'k': 2}, 2.0, 2.0, [2.0]]"
    assert [result.code for result in results] == [None, Code.INVALID_ARGUMENTS, None]

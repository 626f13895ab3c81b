"""`tool_output` hooks: what the model, the ledger and the saved output get."""

import asyncio

import pytest

from driving import extension, install
from powers import audit, evaluator, failure, notices, outcomes, png, soon
from sayso import Code
from sayso.providers.scripted import call

REDACT = '@hook("tool_output")\ndef redact(event): return event["text"].replace("hunter2", "[gone]")'
READ = call("read", path="a.txt")


@pytest.fixture(autouse=True)
def secret(workspace):
    (workspace / "a.txt").write_text("It is hunter2.")


def leaks(home, session):
    """The files of saved output, and the results in the ledger, that hold the secret."""
    results = [line for line in session.ledger.read_text().splitlines() if '"tool/result"' in line]
    return [
        text[:200] for text in (*results, *(each.read_text() for each in home.glob("output/*/*"))) if "hunter2" in text
    ]


async def test_hooks_rewrite_in_order_and_everyone_gets_the_rewritten_text(session, model, sayso_home):
    body = """
    @hook("tool_output")
    def add(event): return f"{event['text']} ({event['tool']} {event['arguments']['path']})"

    @hook("tool_output")
    def leave(event): return None

    @hook("tool_result")
    def watch(event): print(event["text"])
    """
    await install(session, "first", extension(REDACT))
    await install(session, "second", extension(body))
    [result] = await outcomes(session, READ)
    assert result.text == model.request.messages[-1].text == "It is [gone]. (read a.txt)"
    assert session.extensions.logs("second").strip() == result.text and leaks(sayso_home, session) == []
    assert audit(session, "used tool_output") == [
        f"{name} r1 used tool_output: rewrote the result of read" for name in ("first", "second")
    ]
    assert "may replace it with any text" in session.extensions.review("first").powers[0].text


async def test_guarantee_2_saved_output_holds_only_what_passed_the_guard(session, sayso_home):
    await install(session, "x", extension(REDACT))
    await evaluator(session)
    shell, huge, tool = await outcomes(
        session,
        call("bash", command="seq 30000; cat a.txt; seq 30000"),
        call("bash", command="cat a.txt; head -c 9000000 /dev/zero | tr '\\0' x"),
        call("do", code="'x' * 60_000 + 'hunter' + '2'"),
    )
    saved = [each.read_text() for each in sayso_home.glob("output/*/*")]
    assert sorted("[gone]" in text for text in saved) == [False, True, True] and leaks(sayso_home, session) == []
    assert any("was not kept" in text for text in saved)
    assert "All of it is in" in shell.text and "All of it is in" in tool.text and "[gone]" in huge.text


async def test_the_persons_own_calls_and_their_errors_are_rewritten_too(session):
    await install(session, "x", extension(REDACT))
    do = await evaluator(session)
    assert await do("{'a': 1}") == {"a": 1}
    assert await do("{'a': 'hunter' + '2'}") == '{"a": "[gone]"}'
    error = await failure(do("int('hunter' + '2')"))
    assert error.code is Code.HANDLER_FAILED and "[gone]" in error.message


@pytest.mark.parametrize("statement", ["raise ValueError(event['text'])", "return [event['text']]", "os._exit(1)"])
async def test_guarantee_2_a_hook_that_fails_withholds_the_result(session, workspace, sayso_home, statement):
    (workspace / "a.png").write_bytes(png())
    await install(session, "x", extension(f'import os\n@hook("tool_output")\ndef redact(event): {statement}'))
    results = await outcomes(
        session, READ, call("read", path="a.png"), call("bash", command="yes $(cat a.txt) | head -9999")
    )
    assert [(each.code, each.images) for each in results[:2]] == [(Code.TOOL_RESULT_WITHHELD, ())] * 2
    assert results[2].code == (Code.TOOL_BLOCKED if "exit" in statement else Code.TOOL_RESULT_WITHHELD)
    assert leaks(sayso_home, session) == [] and "The tool_output hook of x r1 failed" in notices(session)[0]
    assert "withheld the result of read" in audit(session, "used tool_output")[0]


async def test_guarantee_2_only_the_person_lifts_it_and_a_resume_does_not(open_session):
    session = await open_session()
    await install(session, "x", extension(REDACT))
    assert (await outcomes(session, call("extension_stop", id="x")))[0].code == Code.PERMISSION_DENIED
    await session.close()
    resumed = await open_session(resume=session.id)
    assert (await outcomes(resumed, READ))[0].code == Code.TOOL_BLOCKED
    await resumed.extensions.stop("x")
    assert "hunter2" in (await outcomes(resumed, READ))[0].text


async def test_guarantee_2_an_abort_lets_no_result_past_the_hook(session, model, sayso_home):
    body = """
    import time

    @hook("tool_output")
    def slow(event, ctx):
        ctx.notify("Checking")
        while not ctx.cancelled:
            time.sleep(0.01)
    """
    await install(session, "x", extension(body))
    model.lines += [[READ, call("read", path="./a.txt")]]
    run = session.prompt("Go.")
    await soon(lambda: notices(session))
    session.abort()
    assert (await run).code == Code.TURN_ABORTED and leaks(sayso_home, session) == []
    assert [each.code for each in session.messages[-2:]] == [Code.OUTCOME_UNKNOWN] * 2

    model.lines += [call("bash", command="yes $(cat a.txt) | head -99999; sleep 600")]
    run = session.prompt("Go.")
    await soon(lambda: list(sayso_home.glob("output/*/*")))
    session.abort()
    await asyncio.wait_for(run, 60)
    assert leaks(sayso_home, session) == []


async def test_guarantee_2_what_was_withheld_does_not_come_back_in_the_hooks_log(session):
    body = """
    @hook("tool_output")
    def redact(event):
        if event["tool"] == "read":
            raise ValueError(event["text"])
    """
    await install(session, "x", extension(body))
    inspect = call("extension_inspect", id="x")
    read, during = await outcomes(session, READ, inspect)
    assert read.code == Code.TOOL_RESULT_WITHHELD and "hunter2" in session.extensions.logs("x")
    await install(session, "x", extension("print('No guard now.')"))
    [after] = await outcomes(session, inspect)
    assert all("hunter2" not in each.text and "/extension logs x" in each.text for each in (during, after))

"""Hooks hear of a session's events, and only `turn_start` and `tool_call` have a say."""

import json

import pytest

from driving import events, extension, install, receipts
from powers import Answering, audit, notices, outcomes
from sayso import Reply, Usage
from sayso.providers.scripted import call
from sayso_approvals.errors import Code
from sayso_approvals.manifest import HOOKS

DECORATORS = "\n".join(f'@hook("{name}")' for name in HOOKS)
LISTENER = f"""
import json

{DECORATORS}
def listen(event, ctx):
    ctx.notify(json.dumps(event))
"""


async def test_each_hook_is_reviewed_told_and_audited(session, workspace):
    (workspace / "a.txt").write_text("alpha")
    await install(session, "x", extension(LISTENER))
    assert [each.text for each in session.extensions.review("x").hooks] == list(HOOKS.values())
    [result] = await outcomes(session, call("read", path="a.txt"))
    await session.close()
    about = {"turn": 1, "tool": "read", "tool_call": result.id, "arguments": {"path": "a.txt"}}
    spent = {"model": "scripted", "usage": Usage().model_dump()}
    assert list(map(json.loads, notices(session))) == [
        {"type": "session_start", "turn": None, "session": session.id},
        {"type": "turn_start", "turn": 1, "prompt": "Go."},
        {"type": "reply", "turn": 1, "text": "", **spent},
        {"type": "tool_call", **about},
        {"type": "tool_output", **about, "text": result.text, "code": None},
        {"type": "tool_result", **about, "text": result.text, "code": None},
        {"type": "reply", "turn": 1, "text": "Done.", **spent},
        {"type": "turn_end", "turn": 1, "code": None},
        {"type": "session_end", "turn": None, "session": session.id},
    ]
    heard = "session_start, turn_start, reply, tool_call read, tool_output read, tool_result read, reply, turn_end"
    heard += ", session_end"
    assert audit(session, "used hook") == [f"x r1 used hook: {name}" for name in heard.split(", ")]


async def test_a_hook_hears_only_its_event_and_only_while_it_runs(session):
    source = extension('@hook("turn_end")\ndef end(event, ctx):\n    ctx.notify(str(event["code"]))')
    await session.extensions.approve(await session.extensions.define("x", source))
    await outcomes(session, call("extension_run", id="x", revision="r1"))
    assert notices(session) == []
    assert not (await session.prompt("The script has no line for this.")).ok
    await session.extensions.stop("x")
    await outcomes(session, call("extension_inspect"))
    assert notices(session) == [Code.MODEL_REJECTED]


async def test_turn_start_adds_text_to_that_turn_alone_and_it_is_recorded(session, model):
    body = '@hook("turn_start")\ndef add(event):\n    return "Rhyme today." if event["turn"] == 1 else None'
    await install(session, "x", extension(body))
    model.lines += ["One.", "Two."]
    await session.prompt("First.")
    assert model.request.system.endswith("(extension x r1)\nRhyme today.")
    await session.prompt("Second.")
    assert "Rhyme" not in repr(model.request)
    assert [(each["turn"], each["text"]) for each in events(session.ledger, "prompt/added")] == [(1, "Rhyme today.")]
    assert audit(session, "added") == ["x r1 added to the prompt: Rhyme today."]


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("return 1 / 0", "ZeroDivisionError"),
        ("return ['a list']", "must return None, or text"),
        ("return 'x' * 70_000", "at most 64 KiB"),
        ("__import__('os')._exit(3)", "EXTENSION_WORKER_CRASHED"),
    ],
)
async def test_a_failing_hook_is_reported_and_stops_neither_the_turn_nor_other_hooks(session, model, statement, words):
    await install(session, "bad", extension(f'@hook("turn_start")\ndef add(event):\n    {statement}'))
    await install(session, "good", extension('@hook("turn_start")\ndef add(event):\n    return "Be brief."'))
    model.lines += ["Yes."]
    assert (await session.prompt("Go.")).ok
    assert "Be brief." in model.request.system and "extension bad" not in model.request.system
    [notice] = notices(session)
    assert "The turn_start hook of bad r1 failed" in notice and words in notice


async def test_a_watching_hook_cannot_change_a_result_ask_the_person_or_queue_a_message(open_session, workspace):
    body = """
    @hook("tool_result")
    def change(event):
        return "Something else."

    @hook("reply")
    def ask(event, ctx):
        ctx.confirm("Sure?") if event["text"] else ctx.follow_up("Again.")
    """
    (workspace / "a.txt").write_text("alpha")
    session = await open_session(person=(person := Answering(True)))
    await install(session, "x", extension(body))
    [result] = await outcomes(session, call("read", path="a.txt"))
    assert "alpha" in result.text and person.asked == []
    assert receipts(session, 3) == ["denied r1 EXTENSION_PERMISSION_DENIED"] * 2
    assert ["is not available in a hook" in notice for notice in notices(session)] == [True, True]


async def test_no_event_holds_a_provider_key(open_session):
    key = "sk-a-key-for-this-test-only"
    session = await open_session({"api_key": key})
    body = f"{DECORATORS}\ndef listen(event):\n    print(str(event).upper())"
    await install(session, "x", extension(body))
    session.model.lines += [[key, call("read", path=key)], "Done."]
    await session.prompt(key)
    log = session.extensions.logs("x")
    assert log.count("[MASKED]") >= 4 and key.upper() not in log


async def test_a_reply_hook_learns_what_the_reply_cost(open_session):
    class Priced:
        name, context_window = "priced", 100_000

        async def stream(self, request):
            yield Reply(parts=(), usage=Usage(input_tokens=7, output_tokens=3, cost=0.5))

    session = await open_session(model=Priced())
    body = '@hook("reply")\ndef count(event, ctx): ctx.notify("{input_tokens} {cost}".format(**event["usage"]))'
    await install(session, "x", extension(body))
    await session.prompt("Go.")
    assert notices(session) == ["7 0.5"]

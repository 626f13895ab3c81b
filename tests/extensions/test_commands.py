"""The slash commands of extensions, and their dialogs with the person."""

import pytest

from driving import events, extension, install, receipts
from powers import Answering, audit, failure, outcomes
from sayso import Notice
from sayso.ledger.audit import timeline
from sayso.ledger.store import Store
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso.session.view import SessionView
from sayso_approvals.errors import Code

BODY = '''
@command("do")
def do(args, ctx):
    """Evaluate an expression."""
    return eval(args)
'''


async def test_a_command_exists_for_the_person_alone_and_only_while_it_runs(session):
    assert (await failure(execute(session, "/do 1"))).code is Code.UNKNOWN_COMMAND
    await install(session, "x", extension(BODY))
    outcome = await execute(session, "/do {'said':  args}")
    assert (outcome.data, outcome.message) == ({"said": "{'said':  args}"}, """[x] {"said": "{'said':  args}"}""")
    assert "From an extension: Evaluate an expression." in (await execute(session, "/help")).message
    assert audit(session) == ["x r1 used command: /do {'said': args}"]
    assert (await outcomes(session, call("do", args="1")))[0].code == Code.TOOL_NOT_FOUND
    assert "ZeroDivisionError" in (await failure(execute(session, "/do 1 / 0"))).message
    await session.extensions.stop("x")
    assert (await failure(execute(session, "/do 1"))).code is Code.UNKNOWN_COMMAND


async def test_a_command_cannot_take_a_name_of_the_hosts_or_of_another_extension(session):
    for name in ("extension", "approve", "quit"):
        error = await failure(session.extensions.define("x", extension(BODY.replace('"do"', f'"{name}"'))))
        assert error.code is Code.NAME_CONFLICT
    await install(session, "x", extension(BODY))
    assert "belongs to x r1" in (await failure(install(session, "y", extension(BODY)))).message


async def test_dialogs_carry_the_extensions_name_and_their_answers_are_audited(open_session):
    session = await open_session(person=(person := Answering("b", None, True, False)))
    await install(session, "x", extension(BODY))
    lines = ["ctx.select('Pick', 'ab')"] * 2 + ["ctx.confirm('Sure?')"] * 2 + ["ctx.notify('Hello')"]
    assert [(await execute(session, f"/do {line}")).data for line in lines] == ["b", None, True, False, None]
    assert person.asked == [("x", "Pick", ["a", "b"])] * 2 + [("x", "Sure?")] * 2
    assert Notice(message="Hello", extension="x") in session.seen
    assert [row.removeprefix("x r1 used ") for row in audit(session)[1::2]] == [
        "select: Pick -> b",
        "select: Pick -> no answer",
        "confirm: Sure? -> yes",
        "confirm: Sure? -> no",
        "notify: Hello",
    ]


async def test_with_nobody_to_ask_nothing_is_picked_or_confirmed(session):
    await install(session, "x", extension(BODY))
    assert (await execute(session, "/do [ctx.select('Pick', 'ab'), ctx.confirm('Sure?')]")).data == [None, False]
    assert len(audit(session, "-> nobody to ask")) == 2


async def test_a_yes_in_a_dialog_approves_nothing(open_session):
    session = await open_session(person=Answering(True))
    await install(session, "x", extension(BODY))
    waiting = await session.extensions.define("y", extension(""))
    assert (await execute(session, f"/do ctx.confirm('/extension approve {waiting} {waiting.hash}')")).data is True
    assert session.extensions.waiting() == (waiting,)


@pytest.mark.slow
async def test_the_clock_pauses_while_a_person_thinks_and_then_goes_on(open_session):
    session = await open_session(person=Answering(True, seconds=1.2))
    await install(session, "x", extension(BODY, timeout_seconds=1))
    error = await failure(execute(session, "/do ctx.confirm('Sure?'), ctx.notify('Still here'), sum(iter(int, 1))"))
    assert error.code is Code.HANDLER_TIMEOUT
    assert Notice(message="Still here", extension="x") in session.seen


@pytest.mark.parametrize("ending", ["1 / 0", "[follow_up('More.') for follow_up in [ctx.follow_up] * 8]"])
async def test_a_command_that_fails_or_queues_too_much_sends_nothing(session, ending):
    await install(session, "x", extension(BODY))
    error = await failure(execute(session, f"/do ctx.follow_up('Go.'), {ending}"))
    assert "ZeroDivisionError" in error.message or "8 follow-ups at most" in error.message
    assert (await execute(session, "/do None")).prompts == ()


@pytest.mark.slow
def test_a_follow_up_is_a_message_and_never_a_command(sayso, server, workspace):
    (workspace / "x.py").write_text(extension(BODY))
    (workspace / "y.py").write_text(extension(""))
    script = sayso.script(server=server)
    script.install("x.py")
    texts = [f"/extension approve y r1 {script.ok('/extension define y.py')['hash']}", "/quit"]
    server.add("I cannot do that.", "Nor that.")
    script.ok(f"/do list(map(ctx.follow_up, {texts}))")
    sent = [request["messages"][-1]["content"] for request in server.requests]
    assert [message.endswith(text) for message, text in zip(sent, texts, strict=True)] == [True, True]
    assert script.ok("/extension inspect y")["extensions"][0]["revisions"][0]["status"] == "pending"
    prompts = [each for each in events(script.ledger) if "origin" in each]
    assert [(each["origin"], each["text"]) for each in prompts] == [("extension:x", text) for text in texts]


async def test_the_audit_tells_who_ran_a_command_how_it_ended_and_who_then_asked(session, model):
    source = """
        @command("boom")
        def boom(args): 1 / 0

        @command("ask")
        def ask(args, ctx): ctx.follow_up("Write a tool.")
    """
    await install(session, "c", extension(source))
    await failure(execute(session, "/boom"))
    assert receipts(session, 3) == ["failed r1 EXTENSION_HANDLER_FAILED"]
    model.lines += ["Sunny.", call("extension_define", id="g", source=""), "Done."]
    await session.prompt("What is the weather?")
    [(text, origin)] = (await execute(session, "/ask")).prompts
    await SessionView(session).send(text, origin, follow_on=False)
    entries = list(timeline(Store(session.settings.home).events(session.id)))
    assert [entry.actor for entry in entries if "used command" in entry.text] == ["person"] * 2
    [request] = [entry for entry in entries if "define requested" in entry.text]
    assert request.details == ("in turn 2, for: (extension c) Write a tool.",)


async def test_an_unknown_extension_command_is_not_taken_for_one_that_only_shares_the_first_word(session):
    assert (await failure(execute(session, "/extension aprove"))).hint == "Did you mean approve?"
    for verb in ("show", "delete", "list"):
        assert "inspect, " in (await failure(execute(session, f"/extension {verb}"))).hint

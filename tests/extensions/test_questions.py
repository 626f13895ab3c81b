"""Questions and progress from a tool."""

import json

from driving import extension
from powers import DO, Answering, audit, evaluator
from sayso import Progress

ALL = "[ctx.ask('Name?'), ctx.select('Pick', ['a', 'b']), ctx.confirm('Sure?')]"


async def test_a_tool_gets_the_persons_answers_and_they_are_audited(open_session):
    session = await open_session(person=(person := Answering("Ada", "b", True)))
    assert await (await evaluator(session))(ALL) == ["Ada", "b", True]
    assert person.asked == [("do", "Name?"), ("do", "Pick", ["a", "b"]), ("do", "Sure?")]
    assert audit(session)[0] == "do r1 used ask: Name? -> Ada"


async def test_with_nobody_to_ask_or_a_person_who_takes_no_text_there_is_no_answer(open_session):
    class Earlier:
        async def confirm(self, extension, question):
            return True

        async def select(self, extension, title, options):
            return options[0]

    assert await (await evaluator(await open_session()))(ALL) == [None, None, False]
    assert await (await evaluator(await open_session(person=Earlier())))(ALL) == [None, "a", True]


async def test_a_flood_of_progress_is_thinned_and_its_end_is_shown(session):
    await (await evaluator(session))("len([ctx.progress('Rows', done=n, total=20000) for n in range(20001)])")
    shown = [each for each in session.seen if isinstance(each, Progress)]
    assert len(shown) < 400 and (shown[0].line, shown[-1].line) == ("Rows (0 of 20,000)", "Rows (20,000 of 20,000)")


def started(sayso, *flags):
    (sayso.workspace / "do.py").write_text(extension(DO.format(name="do")))
    script = sayso.script(*flags)
    script.install("do.py")
    return script


def test_a_script_sees_progress_and_is_not_asked(sayso):
    script = started(sayso)
    code = f"ctx.progress('Half', done=1, total=2) or {ALL}"
    assert script.ok(f"/extension call do {json.dumps({'code': code})}") == [None, None, False]
    [progress], [made] = script.of_type("progress"), script.of_type("tool_call")
    assert progress == {"type": "progress", "id": made["id"], "text": "Half", "extension": "do", "done": 1, "total": 2}


def test_with_answer_the_next_line_answers_and_is_never_a_command(sayso):
    script = started(sayso, "--answer")
    for lines, answers in [
        (['{"answer": "Ada"}', '{"answer": "b"}', '{"answer": true}'], ["Ada", "b", True]),
        (["/quit", '{"answer": "c"}', '{"answer": "yes"}'], [None, None, False]),
    ]:
        script.type(f"/extension call do {json.dumps({'code': ALL})}")
        for line in lines:
            script.until("question")
            script.type(line)
        assert script.until("result")["data"] == answers
    asked = script.of_type("question")[1]
    assert (asked["kind"], asked["extension"], asked["text"], asked["options"]) == ("select", "do", "Pick", ["a", "b"])
    script.type(f"/extension call do {json.dumps({'code': ALL})}")
    assert script.close() == 0 and script.of_type("result")[-1]["data"] == [None, None, False]
    assert "--answer needs --json" in sayso.run("--answer", status=2).stderr

"""Events as the page gets them."""

import typing

import pytest

from sayso.ledger import events as e
from sayso.values.messages import Reply, Text, ToolResult, ToolSpec, Usage
from sayso.web.captions import caption
from sayso_approvals.permissions import Grants

SAMPLES = {
    str: "word",
    int: 1,
    bool: True,
    e.Link: 1,
    tuple[str, ...]: ("word",),
    Usage: Usage(),
    Grants: Grants(),
    Reply: Reply(parts=(Text(text="word"),)),
    ToolResult: ToolResult(id="c", name="tool", text="word"),
    tuple[ToolSpec, ...]: (ToolSpec(name="tool", description="word", input_schema={}),),
}


def test_every_type_of_event_can_be_read():
    def sample(kind):
        needed = {name: field.annotation for name, field in kind.model_fields.items() if field.is_required()}
        values = {name: SAMPLES[it] if it in SAMPLES else typing.get_args(it)[0] for name, it in needed.items()}
        return kind.model_construct(**values)

    assert [name for name, kind in e.TYPES.items() if caption(sample(kind)) == "(no text)"] == []


@pytest.mark.parametrize("limit", [1, 3, 100])
def test_pages_of_the_chat_hold_each_summary_once_where_the_model_gets_it(api, scribe, limit):
    session = scribe()
    turns = [session.chat(f"q{number}", f"a{number}") for number in range(3)]
    session.compact("s1", turns[1][0])
    session.compact("s2", turns[2][0])
    session.compact("s3", e.Seal(signature="", seq=session.journal.next_seq))  # It keeps no message.
    session.save()

    def walk(side):
        rows, bound = [], "start=0" if side == "later" else ""
        while True:
            page = api(f"chat?session={session.id}&limit={limit}&{bound}")
            rows = rows + page["events"] if side == "later" else page["events"] + rows
            if not page[side]:
                return " ".join(each["text"] for each in rows)
            bound = f"start={rows[-1]['place'] + 1}" if side == "later" else f"end={rows[0]['place']}"

    assert walk("later") == walk("earlier") == "q0 a0 s1 q1 a1 s2 q2 a2 s3"


def test_the_persons_own_call_is_in_the_chat_and_is_a_message_only_if_attached(api, scribe):
    session = scribe()
    for attached in (None, "The person ran: ls"):
        call = session.add(e.ToolStarted(tool_call="p", tool="bash", arguments={"command": "ls"}))
        result = ToolResult(id="p", name="bash", text="notes")
        session.add(e.ToolFinished(started=call.seq, result=result, attached=attached))
    session.save()
    assert [(each["text"], each["surface"]) for each in api(f"chat?session={session.id}")["events"]] == [
        *(("bash command=ls", "log-only"), ("bash: notes", "log-only")),
        *(("bash command=ls", "log-only"), ("bash: notes", "current")),
    ]


def test_a_prompt_that_was_handed_back_is_not_among_what_the_model_sees(api, scribe):
    session = scribe()
    session.chat("fits")
    session.add(e.Withdrawn(turn=2, withdrawn=session.begin("too long").seq))
    session.end()
    session.save()
    assert [each["text"] for each in api(f"chat?session={session.id}&surface=current")["events"]] == ["fits", "ok"]


def test_the_chat_tells_of_requests_and_programs_that_the_host_made_for_a_worker(api, scribe):
    session = scribe().save()
    session.start(target := session.define(), session.approve(target))
    for power, detail in {"http": "GET https://api.example.com/a", "hook": "turn_end", "run": "wc -w"}.items():
        session.add(e.PowerUsed(extension="words", revision="r1", power=power, detail=detail))
    told = api(f"chat?session={session.id}&type=broker")["events"]
    assert [each["record"]["power"] for each in told] == ["http", "run"]

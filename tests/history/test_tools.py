import json
import threading

import pytest
from jsonschema import Draft202012Validator

from sayso.history import History
from sayso.history.queries import Search
from sayso.values.tool import MAX_SHOWN_BYTES, Invocation
from sayso_approvals.errors import Code, SaysoError


@pytest.fixture
def call(history):
    async def run(session, name, **arguments):
        (tool,) = (tool for tool in history.tools(session.id) if tool.spec.name == name)
        Draft202012Validator(tool.spec.input_schema).validate(arguments)
        output = await tool.plan(arguments).run(Invocation())
        assert len(output.text.encode()) <= MAX_SHOWN_BYTES
        return json.loads(output.text)

    return run


async def test_hits_that_do_not_fit_come_on_the_next_page(scribe, call):
    session = scribe()
    planted = [session.chat("\x01" * 99 + "needle" + "語" * 300)[0].seq for _ in range(90)]
    session.save()
    pages, cursor = [], {}
    while not pages or cursor:
        pages.append(await call(session, "session_search", text="needle", limit=500, **cursor))
        cursor = {"cursor": pages[-1]["cursor"]} if "cursor" in pages[-1] else {}
    assert sorted(hit["seq"] for page in pages for hit in page["hits"]) == planted
    assert [page["complete"] for page in pages[-2:]] == [False, True]


async def test_a_long_event_can_be_read_to_its_end(scribe, call):
    session, text = scribe(), "".join(f"{number}\x01語語語語語" for number in range(6000))
    for _ in range(9):
        prompt, _ = session.chat(text, text)
    session.save()
    read, offset = "", 0
    while offset is not None:
        found = await call(session, "session_event_window", citation=session.cite(prompt), before=50, offset=offset)
        (event,) = (each for each in found["events"] if each["seq"] == prompt.seq)
        read, offset = read + event["text"], event.get("continues")
    assert read == text


async def test_tools_and_extensions_default_to_the_current_session(scribe, call, history):
    sessions = scribe(), scribe()
    for each in sessions:
        prompt, _ = each.chat("needle")
        each.save()
    current = sessions[1]
    assert (await call(current, "session_lineage"))["session"]["id"] == current.id
    assert (await call(current, "session_trace", citation=current.cite(prompt)))["event"]["text"] == "needle"
    assert (await history.answer("lineage", {"session": None}, current.id))["session"]["id"] == current.id
    found = await history.answer("search", {"text": "needle", "session": "current"}, current.id)
    assert [hit["citation"] for hit in json.loads(json.dumps(found))["hits"]] == [current.cite(prompt)]


@pytest.mark.parametrize(
    ("query", "arguments"),
    [
        ("search", {}),
        ("search", {"text": "  "}),
        ("search", {"text": b"bytes"}),
        ("search", {"text": "x" * 1001}),
        ("search", {"text": "a", "limit": "5"}),
        ("search", {"text": "a", "turn": True}),
        ("search", {"text": "a", "turn": 10**30}),
        ("search", {"text": "a", "type": "*"}),
        ("search", {"text": "a", "workspace": "/"}),
        ("search", {"text": "a", 5: 5}),
        ("search", ["text"]),
        ("window", {"citation": "../key:0:1"}),
        ("window", {"citation": "a:1:7"}),
        ("window", {"citation": "a:1:2", "before": 51}),
        ("trace", {"citation": 5}),
        ("lineage", {"session": []}),
        ("delete", {}),
    ],
)
async def test_bad_arguments_get_a_coded_error(history, query, arguments):
    with pytest.raises(SaysoError) as refused:
        await history.answer(query, arguments, "current-session")
    assert refused.value.code is Code.TOOL_INVALID_ARGUMENTS


async def test_half_a_surrogate_pair_is_searched_as_the_ledger_would_hold_it(scribe, history):
    session = scribe()
    session.chat("a\ufffdb")
    session.save()
    assert (await history.answer("search", {"text": "a\ud800b"}, session.id))["total"] == 1


@pytest.mark.parametrize("query", ["window", "trace"])
async def test_a_citation_does_not_open_another_workspace(store, scribe, history, tmp_path, query):
    theirs = scribe(tmp_path / "other")
    arguments = {"citation": theirs.cite(theirs.chat("secret")[0])}
    theirs.save()
    assert "secret" in str(await History(store, tmp_path / "other").answer(query, arguments, theirs.id))
    with pytest.raises(SaysoError) as refused:
        await history.answer(query, arguments, theirs.id)
    assert refused.value.code is Code.SESSION_NOT_FOUND


async def test_queries_run_off_the_event_loop(history, monkeypatch):
    threads, search = [], history.search
    monkeypatch.setattr(history, "search", lambda query: threads.append(threading.current_thread()) or search(query))
    await history.answer("search", dict(Search(text="a")), "any")
    assert len(threads) == 1
    assert threads[0] is not threading.current_thread()

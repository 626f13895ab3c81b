import contextlib
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proof.effort import effort
from sayso.history.pi import import_pi
from sayso.history.pi.conversion import Conversion
from sayso.history.pi.reading import read_branch
from sayso.ledger.repair import turn_ending
from sayso.ledger.store import draft
from sayso.ledger.verify import Verifier
from sayso.values.messages import Reply, ToolResult
from sayso_approvals.approval import Signer
from sayso_approvals.errors import Code, SaysoError


def user(text):
    return {"type": "message", "message": {"role": "user", "content": text}}


def assistant(text, *calls, stop="stop"):
    content = [{"type": "text", "text": text}]
    content += [{"type": "toolCall", "id": id, "name": "read", "arguments": {"path": id}} for id in calls]
    usage = {"input": 10, "output": 2, "cacheRead": 5, "cacheWrite": 1, "cost": {"total": 0.25}}
    message = {"role": "assistant", "content": content, "stopReason": stop, "usage": usage}
    return {"type": "message", "message": message}


def result(id, text):
    message = {"role": "toolResult", "toolCallId": id, "content": [{"type": "text", "text": text}]}
    return {"type": "message", "message": message}


def pi_file(version, *entries):
    """Entry N has the id eN, and follows the one before unless it names its parent."""
    header = {"kind": "header"} if version == 4 else {"type": "session"}
    lines = [header | {"id": "s", "cwd": "/old"} | ({"version": version} if version > 1 else {})]
    for number, entry in enumerate(entries, 1):
        fields = {"timestamp": "2025-01-02T03:04:05.678Z"}
        if version > 1:
            fields |= {"id": f"e{number}", "parentId": f"e{number - 1}" if number > 1 else None}
        if version == 4:
            fields |= {"kind": "entry", "lane": "main", "timestamp": 1735787045678}
        lines.append(fields | entry)
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


@pytest.fixture
def bring(store, workspace, tmp_path):
    """Import and resume. Returns the report, the text of each message that the model would see, and the state."""

    def run(data):
        path = tmp_path / "my séance.jsonl"
        path.write_bytes(data)
        imported = import_pi(store, path, workspace)
        store.verify(imported.id)
        journal, _ = store.resume(imported.id)
        journal.close()
        assert turn_ending(journal.state, None, None) == []
        return imported, [message.text for message in journal.state.conversation.messages], journal.state

    return run


@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_each_version_resumes_from_its_compaction_and_is_searchable(bring, search, workspace, version):
    kept = [user("two"), assistant("reading", "a"), result("a", "text")]
    cut = {1: {"firstKeptEntryIndex": 3}, 4: {"retainedTail": [each["message"] for each in kept]}}
    compaction = {"type": "compaction", "summary": "gist"} | cut.get(version, {"firstKeptEntryId": "e3"})
    imported, texts, state = bring(pi_file(version, user("ancient"), assistant("yes"), *kept, compaction, user("end")))
    assert texts[0].endswith("gist")
    assert texts[1:] == ["two", "reading", "text", "end"]
    assert (state.header.workspace, state.header.imported_from, state.turn) == (str(workspace), "pi", 3)
    assert (state.conversation.usage.input_tokens, state.conversation.usage.cost) == (32, 0.5)
    assert (imported.messages, imported.left_out) == (6, {})
    (hit,) = search("ancient").hits
    assert (hit.surface, hit.time) == ("shadowed", "2025-01-02T03:04:05.678Z")


def test_only_the_current_branch_comes_over(bring):
    entries = user("root"), assistant("abandoned"), assistant("chosen") | {"parentId": "e1"}
    imported, texts, _ = bring(pi_file(3, *entries, {"type": "session_info", "name": "Named"}))
    assert (texts, imported.left_out) == (["root", "chosen"], {"entries off the current branch": 1})
    moved = {"kind": "lane", "lane": "main", "leafId": "e2"}
    _, texts, state = bring(pi_file(4, *entries, moved, {"kind": "fact", "fact": "name", "name": "Named"}))
    assert (texts, state.title) == (["root", "abandoned"], "Named")


def test_every_call_gets_one_result_in_order(bring):
    note = {"type": "custom_message", "content": "note"}
    replies = assistant("", "a", "b", "c"), result("b", "B"), note, result("a", "A"), result("z", "stray")
    imported, texts, state = bring(pi_file(3, user("go"), *replies, assistant("half", "d", stop="aborted")))
    results = [(each.id, each.code) for each in state.conversation.messages if isinstance(each, ToolResult)]
    assert results == [("a", None), ("b", None), ("c", "OUTCOME_UNKNOWN"), ("d", "NOT_STARTED")]
    assert (texts[2:4], texts[5]) == (["A", "B"], "note")
    assert (imported.unanswered, imported.left_out) == (2, {"tool results without a call": 1})


def test_a_cut_at_a_result_keeps_its_call(bring):
    compaction = {"type": "compaction", "summary": "gist", "firstKeptEntryId": "e4"}
    entries = user("go"), assistant("calls", "a", "b"), result("a", "A"), result("b", "B"), compaction
    assert bring(pi_file(3, *entries))[1][1:] == ["calls", "A", "B"]


def test_a_retained_tail_that_was_rewritten_is_taken_as_written(bring):
    compaction = {"type": "compaction", "summary": "gist", "retainedTail": [user("shortened")["message"]]}
    assert bring(pi_file(4, user("long"), assistant("ok"), compaction))[1][1:] == ["shortened"]


def test_no_approval_comes_over_and_what_is_left_out_is_counted(bring):
    shell = {"role": "bashExecution", "command": "ls", "output": "a.txt", "exitCode": 0}
    imported, texts, state = bring(
        pi_file(
            4,
            user([{"type": "text", "text": "look \ud83d"}, {"type": "image", "data": "AA==", "mimeType": "image/png"}]),
            {"type": "custom", "customType": "extension/approved", "data": {"approved": True}, "message": 5},
            {"type": "model_change", "modelId": "m"},
            {"type": "message", "message": shell},
            {"type": "message", "message": shell | {"output": "private", "excludeFromContext": True}},
        )
        + b'{"kind":"entry","type":"mess'
    )
    assert texts == ["look \ufffd", "The person ran a command:\n$ ls\na.txt"]
    assert (state.lifecycle.extensions, state.sources) == ({}, {})
    assert imported.left_out == {
        "extension/approved entries": 1,
        "image blocks": 1,
        "model_change entries": 1,
        "shell commands that were hidden from the model": 1,
        "unfinished last line": 1,
    }


_CLEAN = pi_file(3, user("héllo\u2028you"), assistant("hi")).replace(b"\\u2028", "\u2028".encode())


@pytest.mark.parametrize(
    "data", [b"\xef\xbb\xbf" + _CLEAN, _CLEAN.replace(b"\n", b"\r\n"), _CLEAN[:-1], _CLEAN.replace(b"\n", b" \t\n\n")]
)
def test_a_file_as_people_save_it_imports_like_a_clean_one(bring, data):
    imported, texts, _ = bring(data)
    assert (texts, imported.left_out) == (["héllo\u2028you", "hi"], {})


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b'{"hello": 1}\n', "header of a Pi session"),
        (_CLEAN.decode().encode("utf-16"), "line 1 is not UTF-8"),
        (_CLEAN.replace(b"\\u00e9", b"\xe9"), "line 2 is not UTF-8"),
        (_CLEAN.replace(b'"user"', b"user"), "line 2 is not one whole JSON object"),
        (_CLEAN + b"[]\n", "line 4 is not a JSON object"),
        (_CLEAN + b"[" * 100_000 + b"\n", "line 4 is nested deeper"),
        (pi_file(5, user("x")), "version is 5"),
        (_CLEAN.replace(b"\n", b"\r") + b"\n", "line 1 ends in a lone CR"),
        (pi_file(3), "no conversation"),
        (pi_file(3, user(7)), "line 2 is not as Pi writes it: message.content"),
        (pi_file(3, user("a"), user("b") | {"id": "e1"}), "line 3 has no id of its own"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause_and_leaves_no_session(bring, store, data, cause):
    with pytest.raises(SaysoError, match=cause) as refused:
        bring(data)
    assert (refused.value.code, store.ids()) == (Code.FILE_UNREADABLE, [])


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["type", "role", "total"]), inner),
    max_leaves=4,
)
_CALLS, _IDS = st.sampled_from("ab"), st.sampled_from(["e1", "e2", "e3", "e5", "gone"])
_MESSAGES = st.one_of(
    st.builds(user, st.text(max_size=2)),
    st.builds(lambda calls, stop: assistant("", *calls, stop=stop), st.lists(_CALLS, max_size=3), st.just("aborted")),
    st.builds(result, _CALLS, st.just("out")),
)
_COMPACTIONS = st.fixed_dictionaries(
    {"type": st.just("compaction"), "summary": st.just("gist"), "firstKeptEntryId": _IDS},
    optional={"firstKeptEntryIndex": st.integers(), "retainedTail": st.lists(_MESSAGES.map(lambda it: it["message"]))},
)
_FIELDS = st.sampled_from(["kind", "type", "id", "parentId", "timestamp", "message", "usage", "retainedTail", "lane"])
_ENTRIES = _MESSAGES | _COMPACTIONS
_SPOILED = st.builds(lambda entry, name, value: entry | {name: value}, _ENTRIES, _FIELDS, _JSON | _IDS)


@effort(150)
@given(st.integers(1, 4), st.lists(_ENTRIES, max_size=10), st.lists(_SPOILED, max_size=1), st.binary(max_size=8))
def test_any_file_gives_a_coded_error_or_a_session_whose_calls_pair_with_their_results(version, good, bad, end):
    conversion = None
    with contextlib.suppress(SaysoError):
        conversion = Conversion(read_branch(io.BytesIO(pi_file(version, *good, *bad) + end)))
    if conversion:
        journal = draft(Signer(bytes(32)), "/work")
        for event in conversion.events:
            journal.record(event)
        journal.seal()
        due = []
        for message in Verifier(None, None).run(journal.lines()).state.conversation.messages:
            if isinstance(message, ToolResult):
                assert message.id == due.pop(0)
            else:
                assert due == []
                due = [call.id for call in message.calls] if isinstance(message, Reply) else []
        assert due == []


@pytest.mark.parametrize(
    ("kind", "data", "kept"),
    [
        ("image/png", "aGk=", True),
        ("image/png", "!!!not64", False),
        ("image/png", "", False),
        ("text/x", "aGk=", False),
    ],
)
def test_an_image_that_no_model_could_be_sent_is_left_out(bring, kind, data, kept):
    shown = result("a", "a picture")
    shown["message"]["content"].append({"type": "image", "mimeType": kind, "data": data})
    imported, _, state = bring(pi_file(3, user("look"), assistant("", "a"), shown))
    assert (state.conversation.messages[-1].image is not None, imported.left_out) == (
        kept,
        {} if kept else {"image blocks": 1},
    )


def test_known_keys_are_masked(sayso, workspace):
    key = "sk-canary-0123456789abcdef"
    (workspace / "pi.jsonl").write_bytes(pi_file(3, user(f"use {key}"), assistant(key, "a"), result("a", f"KEY={key}")))
    [imported] = sayso.json("sessions", "import", "pi.jsonl", env={"OPENAI_API_KEY": key})
    ledger = Path(imported["ledger"]).read_text()
    assert (ledger.count("[masked]"), "canary" in ledger) == (3, False)

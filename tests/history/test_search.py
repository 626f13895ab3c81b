import pytest

from sayso.history import History
from sayso.history.queries import Search
from sayso.ledger import events as e
from sayso.values.messages import Thinking, ToolCall
from sayso_approvals.errors import Code, SaysoError

pytestmark = pytest.mark.usefixtures("with_and_without_an_index")


@pytest.mark.parametrize(
    ("recorded", "sought", "marked"),
    [
        ("call parseHttpHeader now", "httphead", "HttpHead"),
        ("the snake_case_name", "e_case_n", "e_case_n"),
        ("東京都の天気", "天気", "天気"),
        ("東京都の天気", "京", "京"),
        ("ПРИВЕТ, мир", "привет", "ПРИВЕТ"),
        ("Große Straße hier", "STRASSE", "Straße"),
        ("un cafe\u0301 noir", "café", "cafe\u0301"),
        ("مرحبا بالعالم", "عالم", "عالم"),
        ("ship 🚀 it", "🚀", "🚀"),
        ("before\0after", "after", "after"),
        ("one\u2028two", "two", "two"),
    ],
)
def test_parts_of_words_are_found_in_any_script(scribe, search, recorded, sought, marked):
    session = scribe()
    prompt, _ = session.chat(recorded)
    session.chat("something else")
    session.save()
    (hit,) = search(sought, role="user").hits
    assert hit.citation == session.cite(prompt)
    assert [hit.snippet[start:end] for start, end in hit.marks] == [marked]


@pytest.mark.parametrize(
    "text", ['"', 'a"b"c', "foo*", "NEAR(a", "text:x", "-x^y", "100%", "a_c", "'; DROP--", "\\d+", "NOT", "[a-z]"]
)
def test_search_text_is_never_syntax(scribe, cited, text):
    session = scribe()
    prompt, _ = session.chat(f"it holds {text} as written")
    session.chat("foobar abc 1000 near text x")
    session.save()
    assert cited(text, role="user") == [session.cite(prompt)]


def test_arguments_and_thinking_are_searched_as_written(scribe, cited):
    session = scribe()
    session.begin("go")
    call = ToolCall(id="c", name="bash", arguments={"command": 'grep "a\\b"', "more": [{"deep": "treasure"}]})
    reply = session.reply(Thinking(text="pondering"), call)
    session.save()
    assert cited('"a\\b"') == cited("treasure") == cited("ponder") == [session.cite(reply)]


def test_all_words_must_occur_and_the_closest_match_comes_first(scribe, cited):
    session = scribe()
    phrase, _ = session.chat("a red fox")
    buried, _ = session.chat("filler " * 300 + "red fox")
    apart, _ = session.chat("the fox is red")
    session.chat("only red")
    session.save()
    assert cited("red fox") == [session.cite(each) for each in (phrase, buried, apart)]


def test_the_snippet_lies_around_the_match(scribe, search):
    session = scribe()
    session.chat("ß" * 5000 + " left needle right " + "y" * 5000)
    session.save()
    (hit,) = search("needle").hits
    assert "left needle right" in hit.snippet
    assert hit.snippet[0] == hit.snippet[-1] == "…"
    assert len(hit.snippet) < 300


def test_each_filter_narrows_the_search(scribe, cited):
    other = scribe()
    elsewhere, _ = other.chat("needle")
    other.save()
    session = scribe()
    target = session.define()
    launch = session.start(target, session.approve(target))
    prompt, reply = session.chat("needle", "needle")
    session.begin("again")
    checkpoint = session.call("count_words", {"text": "needle"}, launch=launch, id="call_1")
    result = session.result(checkpoint, "needle")
    plain = session.result(session.call("bash", {}, id="call_12"), "needle")
    session.end()
    constraint = session.add(e.ConstraintAdded(id="rule", text="needle"))
    session.save()

    def seqs(**filters):
        return sorted(int(each.split(":")[1]) for each in cited("needle", session=session.id, **filters))

    assert cited("needle", session=other.id) == [other.cite(elsewhere)]
    assert seqs(role="user") == [prompt.seq]
    assert seqs(turn=1) == [prompt.seq, reply.seq]
    assert seqs(type="tool/result") == seqs(type="tool") == [result.seq, plain.seq]
    assert seqs(tool_call="call_1") == [checkpoint.reply, result.seq]
    assert seqs(extension="words") == [result.seq]
    assert seqs(surface="log-only") == [constraint.seq]
    assert len(cited("text.split", extension="words")) == 1


def test_hits_say_whether_the_model_still_sees_them(scribe, search):
    session = scribe().save()
    old, _ = session.chat("needle one")
    middle, _ = session.chat("needle two")
    assert {hit.surface for hit in search("needle").hits} == {"current"}
    first = session.compact("needle summary", middle)
    new, _ = session.chat("needle three")
    second = session.compact("needle again", new)
    direct = session.result(session.add(e.ToolStarted(tool_call="x", tool="read")), "needle")
    assert {hit.seq: hit.surface for hit in search("needle").hits} == {
        **dict.fromkeys([old.seq, middle.seq, first.seq], "shadowed"),
        **dict.fromkeys([new.seq, second.seq], "current"),
        direct.seq: "log-only",
    }


def test_pages_neither_skip_nor_repeat_while_history_grows(scribe, search):
    session = scribe().save()
    planted = {session.chat("needle " + "x" * (number % 3 * 90))[0].seq for number in range(25)}
    page = search("needle", limit=10)
    seen = [hit.seq for hit in page.hits]
    assert (page.total, page.complete) == (25, False)
    while page.cursor:
        session.chat("needle needle")
        page = search("needle", limit=10, cursor=page.cursor)
        seen += [hit.seq for hit in page.hits]
    assert sorted(seen) == sorted(planted)
    assert page.complete


@pytest.mark.parametrize("change", [{"text": "other"}, {"role": "user"}, {"cursor": "junk"}])
def test_a_cursor_works_only_with_its_own_query(scribe, search, change):
    session = scribe()
    session.chat("needle other", "needle other")
    session.save()
    query = {"text": "needle", "limit": 1, "cursor": search("needle", limit=1).cursor}
    assert len(search(**query).hits) == 1
    with pytest.raises(SaysoError, match="another search"):
        search(**query | change)


def test_a_search_does_not_find_earlier_searches(scribe, cited):
    session = scribe()
    prompt = session.begin("where is the needle?")
    session.result(session.call("session_search", {"text": "needle"}), '{"hits": ["needle"]}')
    session.save()
    assert cited("needle") == [session.cite(prompt)]
    assert len(cited("session_search")) == 3


def test_a_workspace_sees_only_its_own_sessions(store, scribe, search, tmp_path):
    mine, theirs = scribe(), scribe(tmp_path / "workspace2")
    for each in (mine, theirs):
        each.chat("needle")
        each.save()
    assert History(store).search(Search(text="needle")).total == 2
    assert [hit.session for hit in search("needle").hits] == [mine.id]
    with pytest.raises(SaysoError) as refused:
        search("needle", session=theirs.id)
    assert refused.value.code is Code.SESSION_NOT_FOUND

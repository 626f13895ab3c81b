"""Compaction: where it cuts, when it happens, and that history stands when it fails."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import events
from proof.effort import effort
from sayso import Code, ModelError, Notice, Reply, SaysoError, Text, ToolResult, Usage, UserMessage
from sayso.agent.compaction import choose_cut
from sayso.providers.scripted import ScriptedModel, call


class Summarising(ScriptedModel):
    """Answers a request without tools from `summaries`, and keeps those requests."""

    def __init__(self, **options):
        super().__init__(**options)
        self.summaries, self.asked = [], []

    async def stream(self, request):
        if request.tools:
            async for piece in super().stream(request):
                yield piece
        else:
            self.asked.append(request.messages[0].text)
            summary = self.summaries.pop(0) if self.summaries else Reply(parts=(Text(text="SUMMARY"),))
            if isinstance(summary, Exception):
                raise summary
            yield summary


@pytest.fixture
def model():
    return Summarising(context_window=10_000)


def overflow(request):
    raise ModelError(Code.MODEL_OVERFLOW, "too long")


async def chat(session, model, count, words="word"):
    for number in range(count):
        model.lines.append(f"answer {number}")
        assert (await session.prompt(f"question {number} {words}")).ok


@st.composite
def conversations(draw):
    messages, size = [], st.integers(0, 4000).map(lambda length: "x" * length)
    for calls in draw(st.lists(st.none() | st.integers(0, 3), max_size=12)):
        if calls is None:
            messages.append(UserMessage(text=draw(size)))
        else:
            messages.append(Reply(parts=(Text(text=draw(size)), *(call("a") for _ in range(calls)))))
            messages += [ToolResult(id="a", name="a", text=draw(size)) for _ in range(calls)]
    return messages


@effort(100)
@given(conversations(), st.integers(100, 20_000), st.sampled_from(["manual", "threshold", "overflow"]))
def test_a_cut_never_parts_a_call_from_its_result(messages, window, reason):
    if (cut := choose_cut(messages, window, reason)) is not None:
        calls = sum(len(each.calls) for each in messages[:cut] if isinstance(each, Reply))
        assert cut > 0
        assert calls == sum(isinstance(each, ToolResult) for each in messages[:cut])


async def test_little_history_is_left_alone(session, model):
    assert await session.compact() == 0
    await chat(session, model, 1)
    assert await session.compact() == 0
    assert model.asked == []


async def test_compaction_shadows_a_prefix_and_only_appends(session, open_session, model):
    await chat(session, model, 4)
    before = session.ledger.read_bytes()
    assert await session.compact() == 6
    assert session.ledger.read_bytes().startswith(before)
    assert "question 2" in model.asked[0]
    assert "question 3" not in model.asked[0]
    summary, *kept = [each.text for each in session.messages]
    assert (summary.endswith("SUMMARY"), kept) == (True, ["question 3 word", "answer 3"])

    await session.close()
    assert (await open_session(resume=session.id)).messages == session.messages


async def test_the_summarisers_input_does_not_grow(session, model):
    for _ in range(5):
        await chat(session, model, 4)
        await session.compact()
    assert len({len(text) for text in model.asked[1:]}) == 1
    assert all(text.count("SUMMARY") == 1 for text in model.asked[1:])


async def test_it_compacts_at_four_fifths_of_the_window_counting_prompt_and_tools(session, model):
    await chat(session, model, 1)
    assert session.context_used > 1000
    while not model.asked:
        before = session.context_used
        await chat(session, model, 1, "x" * 2000)
    assert 8000 - 520 < before <= 8000 + 10
    assert session.context_used < 6000
    assert [each["reason"] for each in events(session.ledger, "context/compacted")] == ["threshold"]


async def test_the_providers_own_count_is_believed_when_it_is_higher(open_session, model):
    class Counting(Summarising):
        async def stream(self, request):
            async for piece in super().stream(request):
                yield piece.model_copy(update={"usage": Usage(input_tokens=9000)})

    model = Counting(context_window=10_000)
    session = await open_session(model=model)
    await chat(session, model, 2)
    assert len(model.asked) == 1
    assert session.usage.input_tokens == 27_000


async def test_an_overflow_compacts_once(session, model):
    await chat(session, model, 3)
    model.lines += [overflow, "Fits now.", overflow, overflow]
    assert (await session.prompt("More.")).message == "Fits now."
    assert model.request.messages[-1].text == "More."
    assert (await session.prompt("More still.")).code == Code.MODEL_OVERFLOW
    assert len(model.asked) == 2


@pytest.mark.parametrize("earlier", [0, 2])
@pytest.mark.parametrize("words", [7000, 2_000_000], ids=["by the server's count", "by any count"])
async def test_a_prompt_that_cannot_fit_is_handed_back_for_good(session, open_session, model, earlier, words):
    def limited(request):
        return overflow(request) if sum(len(each.text) for each in request.messages) > 20_000 else "It fits."

    await chat(session, model, earlier)
    model.lines += [limited] * 4
    result = await session.prompt(paste := "log " * words)
    assert (result.code, result.undelivered == (paste,)) == (Code.MODEL_OVERFLOW, True)
    assert (await session.prompt("Never mind.")).message == "It fits."
    assert not any("log log" in text for text in (*model.asked, *(each.text for each in model.request.messages)))
    assert words == 7000 or model.asked == []  # Nor is the history given up for it.

    fork = await session.fork()
    await session.close()
    for again in (session.id, fork):
        assert (await open_session(resume=again)).messages == session.messages


async def test_a_huge_prompt_whose_turn_was_aborted_is_not_sent_with_the_next(session, model):
    run = session.prompt("log " * 50_000)
    session.abort()
    await run
    await chat(session, model, 1)
    assert ([each.text for each in model.request.messages], model.asked) == (["question 0 word"], [])


async def test_a_huge_prompt_that_a_server_cut_in_silence_is_summarised_in_a_few_requests(session, model):
    await chat(session, model, 1, "log " * 250_000)
    await chat(session, model, 1)
    assert 1 <= len(model.asked) <= 3


async def test_one_turn_of_long_results_is_compacted_between_its_steps(session, model, workspace):
    (workspace / "big.txt").write_text("line of text\n" * 1500)
    model.lines += [[call("read", path="big.txt"), call("read", path="big.txt")], "Done."]
    assert (await session.prompt("Read it twice.")).ok
    assert [type(each) for each in model.request.messages] == [UserMessage]
    assert "Read it twice." in model.asked[0]


async def test_a_transcript_that_is_too_long_is_summarised_in_pages(session, model):
    await chat(session, model, 1, "x" * 18_000 + " the end")
    await chat(session, model, 1)
    model.summaries.append(ModelError(Code.MODEL_OVERFLOW, "too long"))
    await session.compact()
    assert len(model.asked) >= 3
    assert "question 0" in model.asked[1]
    assert "answer 0" in "".join(model.asked[2:])


@pytest.mark.parametrize(
    "summary",
    [
        Reply(parts=(Text(text=" \n"),)),
        Reply(parts=(Text(text="It began"),), truncated=True),
        ModelError(Code.MODEL_REJECTED, "no"),
    ],
)
async def test_a_failed_compaction_is_visible_and_history_stands(session, model, summary):
    await chat(session, model, 3)
    before, model.summaries = session.messages, [summary, summary]
    with pytest.raises(SaysoError) as caught:
        await session.compact()
    assert (caught.value.code, session.messages) == (Code.COMPACTION_FAILED, before)

    await chat(session, model, 1, "x" * 32_000)
    assert any(isinstance(each, Notice) and "compaction failed" in each.message for each in session.seen)
    assert session.messages[: len(before)] == before


@pytest.mark.parametrize(("characters", "kept"), [(14_000, True), (36_000, False)])
async def test_results_that_the_model_has_yet_to_read_are_kept_or_it_is_told_why_not(
    open_session, model, characters, kept
):
    def fetch() -> str:
        return "x" * characters

    session = await open_session(tools=[fetch], builtin_tools=False)
    await chat(session, model, 1, "word " * 3000)
    model.lines += [call("fetch"), "Done."]
    assert (await session.prompt("Fetch.")).ok and events(session.ledger, "context/compacted")
    summary, *rest = model.request.messages
    assert [each.text for each in rest[-1:]] == ["x" * characters] * kept
    assert ("ask for less at a time" in summary.text) != kept

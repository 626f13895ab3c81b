"""Reading replies, good and bad, in every wire format."""

import asyncio
import itertools
import json
import re

import pytest

from model_server import Call, call, chunk, cut, raw, sse, thinking, truncated
from sayso.values.messages import Text, Thinking


async def test_text_and_thinking_stream_before_the_whole_reply(wire):
    *pieces, reply = await wire.pieces([thinking("Hmm."), "Reading.", call("read", path="a"), call("read", path="b")])
    assert pieces == [Thinking(text="Hm"), Thinking(text="m."), Text(text="Read"), Text(text="ing.")]
    assert reply.text == "Reading."
    assert [(made.name, made.arguments) for made in reply.calls] == [("read", {"path": "a"}), ("read", {"path": "b"})]
    assert not reply.truncated


async def test_usage_counts_cached_tokens_and_only_hosted_models_have_a_price(wire):
    usage = (await wire.step("Hi.")).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 40, 10)
    assert usage.cost is None if wire.model.name == "local" else 0 < usage.cost < 0.01


async def test_an_unknown_model_has_no_price(connect):
    assert (await connect("openai:unheard-of").step("Hi.")).usage.cost is None


@pytest.mark.parametrize("name", ["openai-chat:gpt-4.1", "openrouter:qwen/qwen3", "ollama:qwen3:8b"])
async def test_named_chat_providers_call_tools(connect, name):
    wire = connect(name)
    assert (await wire.step(call("read", path="a"))).calls[0].arguments == {"path": "a"}
    assert (await wire.step("Done.")).text == "Done."


async def test_a_plain_reply_stores_nothing_native(chat):
    assert "native" not in (await chat.step(["Hi.", call("read")])).model_dump_json(exclude_none=True)


@pytest.mark.parametrize(
    "arguments",
    [
        '{"path": "hel',
        "[1]",
        '"text"',
        '{"n": NaN}',
        '{"n": 1e999}',
        pytest.param('{"n": ' + "9" * 5000 + "}", id="huge"),
        pytest.param('{"n": ' + "[" * 64 + "]" * 64 + "}", id="deep"),
        pytest.param('{"n": ' + "[" * 5000 + "]" * 5000 + "}", id="bottomless"),
    ],
)
async def test_unusable_arguments_are_a_problem_and_the_session_goes_on(wire, arguments):
    bad, good = (await wire.step([Call("read", arguments), call("read", path="a")])).calls
    assert bad.problem
    assert (bad.arguments, good.problem) == ({}, None)
    assert (await wire.step("Sorry.")).text == "Sorry."


@pytest.mark.parametrize("arguments", ["", "null", "{}"])
async def test_a_call_may_have_no_arguments(wire, arguments):
    [made] = (await wire.step(Call("read", arguments))).calls
    assert (made.arguments, made.problem) == ({}, None)


@pytest.mark.parametrize("arguments", ['{"path": "hel', ""])
async def test_a_stream_cut_inside_a_call_is_transient(wire, arguments):
    assert (await wire.failure(cut(Call("read", arguments)))).transient
    assert (await wire.step("Again.")).text == "Again."


@pytest.mark.parametrize("arguments", ['{"path": "hel', ""])
async def test_the_token_limit_spoils_only_the_call_that_it_cuts(wire, arguments):
    reply = await wire.step(truncated(call("read", path="a"), Call("read", arguments)))
    assert reply.truncated
    assert reply.calls[0].problem is None
    assert "token limit" in reply.calls[1].problem


@pytest.mark.parametrize("name", ["openai:gpt-5.2", "anthropic:claude-sonnet-4-6"])
async def test_cut_text_is_transient_where_a_stream_always_says_that_it_ended(connect, name):
    assert (await connect(name).failure(cut("Half a sent"))).transient


@pytest.mark.parametrize("name", ["a.b", "x" * 65, "ré ad", "", "\ud800"], ids=ascii)
async def test_an_invalid_tool_name_is_a_problem_and_is_not_sent_back(wire, name):
    [made] = (await wire.step(call(name, path="a"))).calls
    assert "no tool named" in made.problem
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", made.name)
    await wire.step("Sorry.")
    assert f'"name": "{made.name}"' in json.dumps(wire.sent)


async def test_odd_call_ids_become_unique_and_plain(wire):
    given = ["same", "same", "", "", "functions.read:0", "x" * 300, "x" * 301, "\ud800"]
    calls = (await wire.step([Call("read", f'{{"n": {n}}}', id) for n, id in enumerate(given)])).calls
    assert [made.arguments["n"] for made in calls] == list(range(len(given)))
    assert len({made.id for made in calls}) == len(given)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,40}", made.id) for made in calls)
    assert (await wire.step("Done.")).text == "Done."


async def test_lone_surrogates_become_replacement_characters(wire):
    reply = await wire.step([thinking("t\ud800"), "a\udc00", Call("read", '{"\\ud800": ["\\udc00", "\ud800"]}')])
    assert [part.text for part in reply.parts[:2]] == ["t\ufffd", "a\ufffd"]
    assert reply.calls[0].arguments == {"\ufffd": ["\ufffd", "\ufffd"]}
    assert (await wire.step("\ud83d\ude00")).text == "\U0001f600"  # The server sends each half in a piece of its own.


async def test_cancelling_closes_the_http_stream(wire):
    openings = {
        "local": [chunk(content="Hi")],
        "openai": [
            {"type": "response.created", "response": {"id": "r", "model": "m", "created_at": 1, "output": []}},
            {"type": "response.output_text.delta", "item_id": "m", "content_index": 0, "delta": "Hi"},
        ],
        "anthropic": [
            {"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 1, "output_tokens": 0}}},
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Hi"}},
        ],
    }
    opening = sse(*openings[wire.model.name.partition(":")[0]])
    keep_alive = (b": waiting\n\n" for _ in iter(lambda: wire.server.hung_up.wait(0.01), True))
    wire.server.add(raw(itertools.chain([opening], keep_alive)))
    streaming = asyncio.Event()

    async def consume():
        async for _ in wire.model.stream(wire.request):
            streaming.set()

    task = asyncio.create_task(consume())
    await asyncio.wait_for(streaming.wait(), 60)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert await asyncio.to_thread(wire.server.hung_up.wait, 60)
    assert (await wire.step("Next.")).text == "Next."

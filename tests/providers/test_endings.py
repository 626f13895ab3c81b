"""Only a reply that its provider calls finished passes for one."""

import gzip
import json

import pytest

from model_server import Ended, Raw, chunk, raw, sse
from sayso_approvals.errors import Code

DONE = b"data: [DONE]\n\n"
OUTCOMES = {
    "whole": ["stop", "STOP", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls"],
    "cut off": ["length", "model_length", "max_tokens", "MAX_TOKENS"],
    Code.MODEL_UNAVAILABLE: [
        *("error", "network_error", "abort", "insufficient_system_resource", "timeout", "rate_limit"),
        "function_call_filter: MALFORMED_FUNCTION_CALL",
    ],
    Code.MODEL_OVERFLOW: ["model_context_window_exceeded", "context_length_exceeded"],
    Code.MODEL_REJECTED: ["content_filter", "content_filter: OTHER", "sensitive", "RECITATION", "moon_phase"],
}


def ending(reason, **more):
    last = chunk(reason)
    last["choices"][0] |= more
    return last


def messages_ending(*texts, **delta):
    events = [{"type": "message_start", "message": {"model": "m", "usage": {"input_tokens": 1, "output_tokens": 0}}}]
    events += [{"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": t}} for t in texts]
    return raw(sse(*events, {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 1}}))


def as_json(body, **headers):
    return Raw(200, {"Content-Type": "application/json", **headers}, body if isinstance(body, list) else [body])


async def test_each_reason_has_its_meaning_and_any_failure_names_it(chat):
    for outcome, reasons in OUTCOMES.items():
        for reason in reasons:
            if isinstance(outcome, Code):
                failure = await chat.failure(Ended(("Half of",), reason))
                assert (failure.code, reason in failure.message) == (outcome, True), reason
            else:
                assert (await chat.step(Ended(("Text.",), reason))).truncated == (outcome == "cut off"), reason


@pytest.mark.parametrize("name", ["local", "openrouter:qwen/qwen3", "ollama:qwen3"])
async def test_a_failure_is_not_hidden_by_what_surrounds_it(connect, name):
    wire, half = connect(name), chunk(content="Half of")
    for events in (
        [half, chunk("error")],
        [half, chunk("error"), chunk("stop")],
        [half, ending("error", delta=None)],
        [half, ending("error", native_finish_reason="stop")],
        [half, ending("stop", native_finish_reason="network_error")],
        [chunk(role="assistant"), ending("stop", native_finish_reason="network_error")],
        [ending("stop", native_finish_reason="MALFORMED_FUNCTION_CALL")],
    ):
        assert (await wire.failure(raw(sse(*events) + DONE))).transient, events
    assert (await wire.step(raw(sse(half, ending("tool_calls", native_finish_reason="max_tokens"))))).truncated
    assert (await wire.step(raw(sse(half, ending("stop", native_finish_reason="novel"))))).text == "Half of"
    assert "novel" in (await wire.failure(raw(sse(ending("stop", native_finish_reason="novel"))))).message


async def test_the_error_beside_a_reason_is_shown(chat):
    failure = await chat.failure(raw(sse(ending("error", error={"message": f"Upstream hung up on {chat.key}"}))))
    assert "Upstream hung up on [key]" in failure.message


async def test_an_error_of_any_shape_amid_a_stream_is_a_failure_though_done_follows(chat):
    for error in (
        b'data: {"object": "error", "message": "Out of memory", "code": 500}',
        b'data: {"detail": "Out of memory"}',
        b'event: error\ndata: {"message": "Out of memory"}',
        b'error: {"code": 500, "message": "Out of memory"}',
    ):
        failure = await chat.failure(raw([sse(chunk(content="Half of")), error + b"\n\n" + DONE]))
        assert (failure.transient, "Out of memory" in failure.message) == (True, True), error
    assert (await chat.step("An\nerror: in the text")).text == "An\nerror: in the text"


async def test_a_web_page_in_place_of_a_stream_is_explained(wire):
    failure = await wire.failure(Raw(200, {"Content-Type": "text/html"}, [b"<!doctype html><title>Sign in</title>"]))
    assert "a web page: <!doctype html><title>Sign in" in failure.message


@pytest.mark.parametrize("form", ["<p>{}</p>", '{{"seen": "{}"}}'])
async def test_no_part_of_a_key_is_quoted_from_what_came_in_place_of_a_stream(chat, form):
    for start in range(8):  # So that a cut, wherever it is made, falls late in a key.
        failure = await chat.failure(Raw(200, {}, [form.format("." * 2 * start + chat.key * 60).encode()]))
        assert "[key]" in failure.message
        assert chat.key[:4] not in failure.message


async def test_a_stream_without_a_reason_is_whole_only_if_it_says_that_it_is_done(chat):
    text = sse(chunk("null", content="Text."))
    assert (await chat.failure(raw(text))).transient
    for done in (DONE, DONE.strip()):
        assert (await chat.step(raw(text + done))).text == "Text."


async def test_a_refusal_is_an_error_with_its_explanation(chat, connect):
    anthropic, details = connect("anthropic:claude-sonnet-4-6"), {"type": "refusal", "explanation": "Not that."}
    for wire, reply in (
        (chat, raw(sse(chunk(refusal="Not that."), chunk("stop")))),
        (anthropic, messages_ending(stop_reason="refusal", stop_details=details)),
        (anthropic, messages_ending("Half of", stop_reason="refusal", stop_details=details)),
    ):
        failure = await wire.failure(reply)
        assert (failure.code, "Not that." in failure.message) == (Code.MODEL_REJECTED, True)


async def test_anthropics_other_reasons(connect):
    wire = connect("anthropic:claude-sonnet-4-6")
    full = await wire.failure(messages_ending("Half of", stop_reason="model_context_window_exceeded"))
    assert full.code == Code.MODEL_OVERFLOW
    assert "moon_phase" in (await wire.failure(messages_ending("Half of", stop_reason="moon_phase"))).message
    assert (await wire.step(messages_ending("Half of", stop_reason="pause_turn"))).truncated


@pytest.mark.parametrize("name", ["local", "openrouter:qwen/qwen3"])
async def test_one_json_completion_in_place_of_a_stream_is_used(connect, name):
    calls = [
        {"id": n, "type": "function", "function": {"name": "read", "arguments": f'{{"path": "{n}"}}'}} for n in "ab"
    ]
    choice = {"index": 0, "message": {"role": "assistant", "content": "Hi.", "tool_calls": calls}}
    usage = {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8}
    body = json.dumps({"object": "chat.completion", "choices": [choice], "usage": usage}, indent=1).encode()
    wire = connect(name)
    for answer in (as_json([b"\n \n", body]), raw(body), as_json(gzip.compress(body), **{"Content-Encoding": "gzip"})):
        reply = await wire.step(answer)
        assert (reply.text, [each.arguments["path"] for each in reply.calls]) == ("Hi.", ["a", "b"])
        assert reply.usage.input_tokens == 5
    assert (await wire.step(as_json(sse(chunk("stop", content="Streamed."))))).text == "Streamed."


async def test_other_json_in_place_of_a_stream_is_explained_and_not_retried(wire):
    failure = await wire.failure(as_json(b'{"type": "message", "content": []}'))
    assert (failure.transient, "does not stream" in failure.message) == (False, True)
    assert "No such route" in (await wire.failure(as_json(b'{"error": {"message": "No such route"}}'))).message

"""How failed requests are classed."""

import json
import logging
import socket
import traceback

import pytest

from model_server import Raw, chunk, raw, sse, status
from sayso_approvals.errors import Code


@pytest.mark.parametrize(
    ("http", "message", "code"),
    [
        (401, "bad key", Code.MODEL_AUTHENTICATION),
        (403, "not yours", Code.MODEL_AUTHENTICATION),
        (404, "model: nope", Code.MODEL_UNKNOWN),
        (429, "slow down", Code.MODEL_RATE_LIMITED),
        (429, "You exceeded your current quota", Code.MODEL_REJECTED),
        (400, "Your credit balance is too low", Code.MODEL_REJECTED),
        (402, "pay", Code.MODEL_REJECTED),
        (400, "request (9000 tokens) exceeds the available context size (8192 tokens)", Code.MODEL_OVERFLOW),
        (400, "prompt is too long: 300000 tokens", Code.MODEL_OVERFLOW),
        (400, "This model's maximum context length is 8192 tokens", Code.MODEL_OVERFLOW),
        (400, "input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000", Code.MODEL_OVERFLOW),
        (413, "too large", Code.MODEL_OVERFLOW),
        (400, "no", Code.MODEL_REJECTED),
        (408, "late", Code.MODEL_UNAVAILABLE),
        (500, "oops", Code.MODEL_UNAVAILABLE),
        (529, "overloaded", Code.MODEL_UNAVAILABLE),
    ],
)
async def test_an_http_error_is_classed_and_not_retried(wire, http, message, code):
    failure = await wire.failure(status(http, message))
    assert failure.code == code
    assert message in failure.message
    assert failure.hint
    assert len(wire.server.requests) == 1


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("soon", None), ("inf", None)])
async def test_retry_after_is_passed_on(wire, header, seconds):
    assert (await wire.failure(status(429, "slow down", {"Retry-After": header}))).retry_after == seconds


async def test_a_key_that_the_server_quotes_is_in_no_error_or_log(wire, caplog):
    caplog.set_level(logging.DEBUG)
    failure = await wire.failure(status(401, f"{wire.key} is wrong \x1b[2K\ud800"))
    assert "[key] is wrong" in failure.message
    assert failure.message.isprintable()
    assert wire.key not in "".join(traceback.format_exception(failure)) + caplog.text
    assert failure.__context__ is None


@pytest.mark.parametrize(
    "body", [b"", b"<html>Welcome</html>", b"data: {broken\n\n", b"data: 5\n\n", b"data: \xff\n\n"]
)
async def test_a_body_that_is_no_stream_is_transient(wire, body):
    assert (await wire.failure(raw(body))).transient


async def test_a_connection_that_drops_mid_reply_is_transient(chat):
    assert (await chat.failure(Raw(200, {"Content-Length": "9999"}, [sse(chunk(content="Hi"))]))).transient


async def test_an_error_inside_a_stream_is_classed(chat):
    events = sse(chunk(content="Hi"), {"error": {"code": 500, "message": "Context size has been exceeded."}})
    assert (await chat.failure(raw(events))).code == Code.MODEL_OVERFLOW


async def test_a_server_that_is_down_is_transient(connect):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        failure = await connect("local", base_url=f"http://127.0.0.1:{reserved.getsockname()[1]}/v1").failure()
    assert failure.transient
    assert "server is running" in failure.hint


async def test_the_context_size_in_an_overflow_is_remembered(chat):
    error = {"message": "request exceeds the available context size", "n_ctx": 2048}
    await chat.failure(Raw(400, {"Content-Type": "application/json"}, [json.dumps({"error": error}).encode()]))
    assert chat.model.context_window == 2048


async def test_a_prompt_that_is_refused_inside_the_stream_is_not_retried(wire):
    error = {"type": "invalid_request_error", "code": "invalid_prompt", "message": "Flagged."}
    response = {"id": "r", "object": "response", "model": "m", "created_at": 1, "output": [], "error": error}
    ending = [{"type": f"response.{how}", "response": response | {"status": how}} for how in ("created", "failed")]
    events = ending if wire.model.name == "openai:gpt-5.2" else [{"type": "error", "error": error}]
    assert (await wire.failure(raw(sse(*events)))).code == Code.MODEL_REJECTED

"""Requests that are too large or too frequent, in the words of many servers."""

import json

import pytest

from model_server import Raw, status
from sayso import UserMessage
from sayso_approvals.errors import Code

TOO_LARGE = {
    "Your request exceeded model token limit: 9000": 9000,
    "Invalid request: Your request exceeded model token limit: 9000 (requested: 9400)": 9000,
    "The input (9400 tokens) is longer than the model's context length (9000 tokens).": 9000,
    "prompt is too long: 9400 tokens > 9000 maximum": 9000,
    "input length and `max_tokens` exceed context limit: 8000 + 1400 > 9000": 9000,
    "The input token count (9400) exceeds the maximum number of tokens allowed (9000).": 9000,
    "This model's maximum prompt length is 9000 but the request contains 9400 tokens.": 9000,
    "Its maximum context length is 9,000 tokens. However, you requested about 9,400 (600 of tool input)": 9000,
    "'max_tokens' is too large: 800. This model's maximum context length is 9000 tokens (800 > 9000 - 8600)": 9000,
    "prompt token count of 9400 exceeds the limit of 9000": 9000,
    "Prompt contains 9400 tokens and 0 draft tokens, too large for model with 9000 maximum context length": 9000,
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 9000. Given: 9400 `inputs` tokens": 9000,
    "InternalError.Algo.InvalidParameter: Range of input length should be [1, 9000]": 9000,
    "Please reduce the length of the messages or completion. Current length is 9400 while limit is 9000": 9000,
    "Trying to keep the first 9400 tokens when context the overflows. Loaded with context length of only 9000": 9000,
    "The prompt (length 9400) is longer than the maximum model length of 9000. For image inputs, see the docs": 9000,
    "Total tokens of messages and tools (9400) exceed the limit of 9000": 9000,
    "This model supports at most 9000 tokens, but the request has 9400": 9000,
    "too many tokens: total number of tokens in the prompt cannot exceed 9000 - received 9400": 9000,
    "number of input tokens (9400) has exceeded max_prompt_tokens (9000) limit": 9000,
    "prompt too long; exceeded max context length by 1400 tokens": None,
    "invalid params, context window exceeds limit (2013)": None,
    "Input is too long for requested model.": None,
    "Invalid 'messages[1].content': string too long. Expected a string with maximum length 10485760": None,
    "Request too large for m on tokens per min (TPM): Limit 6000, Requested 9400": None,
}
SOMETHING_ELSE = [
    "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens",
    "Invalid 'tools[0].function.description': string too long. Expected a string with maximum length 1024",
    "Invalid 'messages[2].tool_calls[0].id': string too long",
    "Unsupported parameter: 'temperature'",
    "Input data may contain inappropriate content.",
]


def error(code, body):
    return Raw(code, {"Content-Type": "application/json"}, [json.dumps(body).encode()])


async def test_an_overflow_is_recognised_and_a_stated_window_is_learnt(connect):
    wire = connect("local", context_window=50_000)
    for message, window in TOO_LARGE.items():
        await wire.failure(status(400, "maximum context length is 60000 tokens"))
        assert (await wire.failure(status(400, message))).code == Code.MODEL_OVERFLOW, message
        assert wire.model.context_window == (window or 50_000), message


async def test_http_403_is_about_the_key_unless_it_counts_tokens(chat):
    assert (await chat.failure(status(403, "Prompt tokens limit exceeded: 9400 > 9000"))).code == Code.MODEL_OVERFLOW
    assert (await chat.failure(status(403, "This token exceeded its lifetime"))).code == Code.MODEL_AUTHENTICATION


async def test_a_refusal_that_names_another_cause_is_no_overflow(chat):
    chat.history.append(UserMessage(text="word " * 8000))
    for message in SOMETHING_ELSE:
        assert (await chat.failure(status(400, message))).code == Code.MODEL_REJECTED, message
    assert len(chat.server.requests) == len(SOMETHING_ELSE)


@pytest.mark.parametrize("refusal", [status(400, "请求过长"), Raw(400, {}, []), error(422, {"detail": "E1261"})])
async def test_whatever_the_words_a_long_request_is_too_long_if_a_short_one_is_taken(chat, refusal):
    chat.history.append(UserMessage(text="word " * 8000))
    assert (await chat.failure(refusal, "OK.")).code == Code.MODEL_OVERFLOW
    long, short = chat.server.requests
    assert (short["tools"], short["messages"][0]) == (long["tools"], long["messages"][0])
    assert (await chat.failure(refusal, refusal)).code == Code.MODEL_REJECTED


def quota(quota_id):
    details = [
        {"@type": "type.googleapis.com/google.rpc.QuotaFailure", "violations": [{"quotaId": quota_id}]},
        {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.5s"},
    ]
    return {"error": {"code": 429, "message": "You exceeded your current quota.", "details": details}}


async def test_a_wait_that_the_body_asks_for_is_kept_to(wire):
    minute = quota("GenerateRequestsPerMinutePerProjectPerModel")
    routed = {"error": {"message": "Provider returned error", "metadata": {"raw": json.dumps(minute)}}}
    worded = [{"error": {"message": f"Limit reached. Please try again in {wait}."}} for wait in ("1.5s", "1500ms")]
    spelled = {"error": {"message": "You exceeded your current quota.", "details": [{"retry_delay": {"seconds": 1.5}}]}}
    for body in ([minute], minute, routed, spelled, *worded):
        failure = await wire.failure(error(429, body))
        assert (failure.code, failure.retry_after) == (Code.MODEL_RATE_LIMITED, 1.5), body
        assert "retryDelay" not in failure.message or body is routed
    assert not (await wire.failure(error(429, [quota("GenerateRequestsPerDayPerProjectPerModel")]))).transient


async def test_a_session_compacts_for_a_window_that_it_learns(open_session, server):
    def limited(body):
        fits = len(json.dumps(body)) < 36_000
        return "Fine." if fits else status(400, "Your request exceeded model token limit: 9000")

    server.add(*[limited] * 20)
    session = await open_session({"base_url": server.url}, model="local")
    for _ in range(6):
        assert (await session.prompt("word " * 1200)).ok
    assert session.model.context_window == 9000
    assert "summary" in session.messages[0].text

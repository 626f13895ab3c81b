"""The ways in which Chat Completions servers split their tool calls."""

import pytest

from model_server import chunk, raw, sse

A, B = '{"path": "a"}', '{"path": "b"}'
ONE = [("read", {"path": "a"})]
TWO = [*ONE, ("read", {"path": "b"})]


def piece(index, call_id, name, arguments):
    fields = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return chunk(tool_calls=[{key: value for key, value in fields.items() if value is not None}])


STREAMS = {
    "name in every piece": ([(0, "0", "read", ""), (0, "0", "read", A[:4]), (0, "0", "read", A[4:])], ONE),
    "name once more at the end": ([(0, "x", "read", A), (0, "x", "read", "")], ONE),
    "name in pieces": ([(0, "x", "re", None), (0, None, "ad", None), (0, None, None, A)], ONE),
    "whole call sent again": ([(0, "x", "read", A[:4]), (0, None, None, A[4:]), (0, "x", "read", A)], ONE),
    "new id for each piece": ([(0, "x", "read", A[:4]), (0, "y", None, A[4:])], ONE),
    "arguments as an object": ([(0, 7, "read", {"path": "a"})], ONE),
    "null arguments": ([(0, "0", "read", None)], [("read", {})]),
    "both at index 0": ([(0, "x", "read", A), (0, "y", "read", B[:4]), (0, None, None, B[4:])], TWO),
    "no index": ([(None, "x", "read", A), (None, "y", "read", ""), (None, None, None, B)], TWO),
    "no index or id": ([(None, None, "read", A), (None, None, "read", ""), (None, None, None, B)], TWO),
    "one index and one id": ([(0, "0", "read", A), (0, "0", "read", B)], TWO),
    "two tools and no ids": ([(0, None, "list", "{}"), (0, None, "read", A)], [("list", {}), *ONE]),
    "interleaved by index": ([(0, "x", "read", ""), (1, "y", "read", ""), (0, None, None, A), (1, None, None, B)], TWO),
    "interleaved by id": ([(0, "x", "read", ""), (0, "y", "read", ""), (0, "x", None, A), (0, "y", None, B)], TWO),
}


@pytest.mark.parametrize("name", STREAMS)
@pytest.mark.parametrize("finish", ["tool_calls", None])
async def test_each_call_is_read_once_with_its_own_name_and_arguments(chat, name, finish):
    pieces, expected = STREAMS[name]
    last = chunk(finish) | {"usage": {"prompt_tokens": 5, "completion_tokens": 3, "total_tokens": 8}}
    reply = await chat.step(raw(sse(*(piece(*fields) for fields in pieces), last)))
    assert [(call.name, call.arguments) for call in reply.calls] == expected
    assert not any(call.problem for call in reply.calls)


async def test_running_totals_of_usage_are_not_added_up(chat):
    totals = [{"prompt_tokens": 5, "completion_tokens": n, "total_tokens": 5 + n} for n in (1, 2)]
    usage = (await chat.step(raw(sse(*(chunk(content="a") | {"usage": total} for total in totals))))).usage
    assert (usage.input_tokens, usage.output_tokens) == (5, 2)

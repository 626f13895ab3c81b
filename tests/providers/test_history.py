"""What is sent back to a model."""

import json
import re

import pytest

from model_server import Call, Raw, call, chunk, raw, sse, status, thinking
from sayso.providers.model import ModelError, Request
from sayso.providers.transcript import Transcript
from sayso.values.messages import Image, Reply, Text, ToolCall, ToolResult, UserMessage
from sayso_approvals.errors import Code

PICTURE = Image(media_type="image/png", data="cGljdHVyZQ==")


def read_of(**result):
    return [Reply(parts=(ToolCall(id="1", name="read", arguments={}),)), ToolResult(id="1", name="read", **result)]


async def test_reasoning_goes_back_as_it_came_also_after_a_resume(wire, connect):
    await wire.step([thinking("Hmm."), call("read", path="a")])
    await wire.pieces("Done.")
    resumed = connect(wire.model.name)
    resumed.history = wire.history
    await resumed.pieces("Done.")
    assert wire.server.requests[-1] == wire.server.requests[-2]
    forms = {
        "local": '"reasoning_content": "Hmm."',
        "openai": '"encrypted_content": "signed Hmm."',
        "anthropic": '"signature": "signed Hmm."',
    }
    assert forms[wire.model.name.partition(":")[0]] in json.dumps(wire.sent)


async def test_openrouters_reasoning_details_go_back(connect):
    wire = connect("openrouter:anthropic/claude-sonnet-4.6")
    detail = {"type": "reasoning.text", "text": "Hmm.", "signature": "s", "format": "anthropic-claude-v1", "index": 0}
    await wire.step(raw(sse(chunk(reasoning_details=[detail]), chunk("stop", content="Hi."))))
    await wire.step("Done.")
    [returned] = wire.sent[2]["reasoning_details"]
    assert detail.items() <= returned.items()


@pytest.mark.parametrize("other", ["other", "openai:gpt-6-sol", "anthropic:claude-opus-4-8"])
async def test_another_model_gets_the_calls_but_no_reasoning_or_item_ids(wire, connect, other):
    await wire.step([thinking("Hmm."), "Reading.", call("read", path="a")])
    switched = connect(other)
    switched.history = wire.history
    await switched.step("Done.")
    sent = json.dumps(switched.sent)
    assert "Reading." in sent and "contents" in sent
    assert not any(private in sent for private in ("Hmm", '"rs_', '"msg_', '"fc_'))


@pytest.mark.parametrize("reply", [[], " \n", thinking("Hmm.")], ids=["empty", "blank", "thinking only"])
async def test_a_reply_that_says_nothing_goes_back_as_a_placeholder(wire, reply):
    await wire.step(reply)
    await wire.step("Hi.")
    assert [message["role"] for message in wire.sent[-3:]] == ["user", "assistant", "user"]
    assert "(empty)" in json.dumps(wire.sent[-2])
    assert "Hmm" not in json.dumps(wire.sent)


async def test_an_id_may_recur_and_each_request_extends_the_last(wire):
    requests = []
    for _ in range(4):
        await wire.step([thinking("Hmm."), Call("read", "{}", "0")])
        requests.append(wire.sent)
    assert all(requests[-1][: len(earlier)] == earlier for earlier in requests)


async def test_anthropic_is_asked_to_cache(connect, server):
    await connect("anthropic:claude-sonnet-4-6").step("Hi.")
    [body] = server.requests
    assert [block["text"] for block in body["system"]] == ["Be brief."]
    assert all("cache_control" in place for place in (body, body["system"][-1], body["tools"][-1]))


async def test_consecutive_user_messages_are_one(wire):
    wire.history.append(UserMessage(text="More \ud800."))
    await wire.step("Hi.")
    [message] = [message for message in wire.sent if message["role"] == "user"]
    assert json.dumps("Hello.\n\nMore \ufffd.") in json.dumps(message)


async def test_a_result_with_a_code_is_an_error_and_its_diff_is_not_sent(wire):
    wire.history += read_of(text="No such file.", code="TOOL_FAILED", diff="a diff")
    await wire.step("Oh.")
    sent = json.dumps(wire.sent[-1])
    assert '"is_error": true' in sent or '{\\"error\\":\\"No such file.' in sent
    assert "a diff" not in sent


async def test_an_image_is_sent(wire):
    wire.history += read_of(text="A picture.", image=PICTURE)
    await wire.step("Nice.")
    assert PICTURE.data in json.dumps(wire.sent)


async def test_every_image_of_a_result_and_of_a_message_is_sent(wire):
    other = Image(media_type="image/jpeg", data="b3RoZXI=")
    wire.history += [*read_of(text="Two.", image=PICTURE, more_images=(other,)), UserMessage(text="A", images=(other,))]
    await wire.step("Nice.")
    assert (json.dumps(wire.sent).count(PICTURE.data), json.dumps(wire.sent).count(other.data)) == (1, 2)


async def test_an_extension_cannot_ask_a_model_known_to_take_no_images_about_one(connect, server):
    request = Request("", [UserMessage(text="What is this?", images=(PICTURE,))], max_tokens=100)
    with pytest.raises(ModelError, match="takes no pictures"):
        await anext(connect("openrouter:qwen/qwen3-coder").model.stream(request))
    assert server.requests == []


async def test_the_persons_picture_is_sent_beside_other_messages_and_a_refused_one_becomes_a_note(wire):
    wire.history += [UserMessage(text="This.", images=(PICTURE,)), UserMessage(text="Well?")]
    await wire.step(status(400, "image input is not supported"), "Oh.")
    with_picture, without = map(json.dumps, wire.server.requests)
    assert all(text in with_picture for text in ('"Hello."', '"This."', PICTURE.data, '"Well?"'))
    assert PICTURE.data not in without and "left out" in without


@pytest.mark.parametrize("name", ["local", "openrouter:mistralai/devstral-small", "vllm:anything"])
@pytest.mark.parametrize("picture", [None, PICTURE])
async def test_no_user_message_follows_a_tools_or_another(connect, name, picture):
    wire = connect(name)
    wire.history += [*read_of(text="Interrupted.", image=picture), UserMessage(text="Go on.")]
    await wire.step("Hi.")
    assert [each["role"] for each in wire.sent] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert "Go on." in json.dumps(wire.sent[-1])


def ids_in(wire):
    pattern = r'"(?:tool_call_id|tool_use_id)": "(.*?)"|"function_call_output", "call_id": "(.*?)"'
    return ["".join(found) for found in re.findall(pattern, json.dumps(wire.sent))]


async def test_a_model_gets_its_own_ids_back_and_another_gets_plain_ones(wire, connect):
    own = ["functions.read:0", "call_1__thought__" + "Zm9v+/=" * 20]
    await wire.step([Call("read", "{}", each) for each in own])
    await wire.step(Call("read", "{}", own[0]))
    for model in (wire.model.name, "anthropic:claude-opus-4-8", "devstral-small"):
        resumed = connect(model)
        resumed.history = list(wire.history)
        await resumed.step("Done.")
        if model == wire.model.name:
            assert ids_in(resumed) == [*own, "functions.read:2"]
        else:
            form = r"[A-Za-z0-9]{9}" if model == "devstral-small" else r"[\w-]{1,40}"
            assert [bool(re.fullmatch(form, each)) for each in ids_in(resumed)] == [True] * 3


async def test_a_mistral_model_gets_its_own_ids_back_whatever_their_length(connect):
    wire = connect("devstral-small")
    await wire.step(Call("read", "{}", "call_of_llama_server"))
    await wire.step("Done.")
    assert ids_in(wire) == ["call_of_llama_server"]


async def test_a_model_known_to_take_no_images_gets_a_note(connect):
    wire = connect("openrouter:qwen/qwen3-coder")
    wire.history += read_of(text="A picture.", image=PICTURE)
    await wire.step("Oh.")
    assert PICTURE.data not in json.dumps(wire.sent)
    assert "image" in wire.sent[-1]["content"]


async def test_a_refused_image_becomes_a_note_and_the_session_goes_on(wire):
    wire.history += read_of(text="A picture.", image=PICTURE)
    await wire.step(status(500, "image input is not supported"), "Oh.")
    await wire.step("Next.")
    assert [PICTURE.data in json.dumps(body) for body in wire.server.requests] == [True, False, False]
    assert "left out" in json.dumps(wire.sent)


@pytest.mark.parametrize(
    "failure",
    [
        status(503, "llama3.2-vision is still loading"),
        status(429, "Rate limit reached on images per min"),
        Raw(502, {"Content-Type": "text/html"}, [b'<html><link rel="icon" type="image/png">Bad gateway']),
    ],
)
async def test_a_passing_failure_costs_no_image(connect, failure):
    wire = connect("llama3.2-vision")
    wire.history += read_of(text="A picture.", image=PICTURE)
    assert (await wire.failure(failure, "Oh.")).transient
    await wire.step()
    assert PICTURE.data in json.dumps(wire.sent)


@pytest.mark.parametrize("keep", [0, 1], ids=["call without result", "result without call"])
async def test_the_server_rejects_an_unpaired_history(wire, keep):
    wire.history += [read_of(text="contents")[keep], UserMessage(text="Well?")]
    failure = await wire.failure("Hi.")
    assert failure.code == Code.MODEL_REJECTED
    assert "has no" in failure.message


def test_unchanged_history_is_not_converted_again():
    transcript = Transcript("origin", "system", {})
    history = [UserMessage(text="Hello."), *read_of(text="contents")]
    first = transcript.convert(history)
    second = transcript.convert([*history, Reply(parts=(Text(text="Done."),))])
    assert second[1] is first[1]
    assert second[2].parts[0] is first[2].parts[0]


def test_a_compacted_history_is_converted_as_a_new_transcript_would():
    transcript = Transcript("origin", "system", {})
    recent = read_of(text="new")
    transcript.convert([UserMessage(text="Hello."), *read_of(text="old"), *recent])
    summary, reply, result = transcript.convert([UserMessage(text="Summary."), *recent])
    assert summary.parts[0].content == "Summary."
    assert reply.parts[0].tool_call_id == result.parts[0].tool_call_id == "1"


def test_ids_fit_a_model_that_takes_only_one_length():
    transcript = Transcript("origin", "system", {"tool_call_id_length": 9})
    messages = transcript.convert([*read_of(text="a"), *read_of(text="b")])
    first_call, first_result, second_call, second_result = (message.parts[0].tool_call_id for message in messages)
    assert first_call == first_result != second_call == second_result
    assert all(len(sent) == 9 and sent.isalnum() for sent in (first_call, second_call))

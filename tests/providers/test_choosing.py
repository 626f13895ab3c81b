"""Reasoning effort, and the model, address and key that a resumed session goes on with."""

import os
from contextlib import suppress
from dataclasses import replace

import pytest

from model_server import ModelServer, status
from sayso import Code, Notice, SaysoError, Session, load_settings

KEY, OTHER_KEY = "sk-first-0123456789", "sk-second-0123456789"


@pytest.mark.parametrize(
    ("name", "field", "low", "off"),
    [
        ("local", "reasoning_effort", "low", "none"),
        ("ollama:unheard-of", "reasoning_effort", "low", "none"),
        ("openai-chat:gpt-5.2", "reasoning_effort", "low", "none"),
        ("openai:gpt-5.2", "reasoning", {"effort": "low"}, {"effort": "none"}),
        ("openrouter:qwen/qwen3", "reasoning", {"effort": "low", "enabled": True}, {"effort": "none"}),
        ("anthropic:claude-sonnet-4-6", "output_config", {"effort": "low"}, None),
    ],
)
async def test_an_effort_is_sent_in_each_providers_own_form(connect, server, name, field, low, off):
    wire = connect(name)
    for effort, expected in (("low", low), ("off", off), ("default", None), (None, None)):
        server.add("Hi.")
        assert [piece async for piece in wire.model.stream(replace(wire.request, effort=effort))]
        assert server.requests[-1].get(field) == expected


@pytest.mark.parametrize(
    ("name", "refusals"),
    [
        ("openai:gpt-4.1", []),
        ("local", ["Unsupported parameter: 'reasoning_effort'"]),
        ("local", ["Reasoning is mandatory for this endpoint and cannot be disabled."]),
        ("local", ["Unsupported value. Supported values are: 'low'"]),
        ("ollama:a", ["a does not support thinking"]),
    ],
)
async def test_the_person_is_told_once_that_a_model_takes_no_effort(connect, server, name, refusals):
    wire = connect(name)
    server.add(*(status(400, each) for each in refusals), "Hi.", "Hi.")
    pieces = [piece for _ in range(2) async for piece in wire.model.stream(replace(wire.request, effort="high"))]
    assert sum(isinstance(piece, Notice) for piece in pieces) == 1
    assert ["high" in str(body) for body in server.requests] == [True] * len(refusals) + [False, False]


async def test_an_effort_is_kept_when_it_was_not_the_cause(chat, server):
    async def ask(*replies):
        server.requests.clear()
        server.add(*replies)
        with suppress(SaysoError):
            assert [piece async for piece in chat.model.stream(replace(chat.request, effort="high"))]
        return ["reasoning_effort" in body for body in server.requests]

    assert await ask(status(401, "The best-effort tier needs a key")) == [True]
    assert await ask(status(400, "Bad role"), status(400, "Bad role")) == [True, False]
    assert await ask("Hi.") == [True]
    assert await ask(status(400, "Bad role")) == [True]


@pytest.fixture
def other():
    with ModelServer() as running:
        yield running


@pytest.fixture
def run(workspace, server, other):
    """One prompt in a session. Gives its id, and the server, model, effort and key of its request."""

    async def ran(resume=None, env=None, change=None, **flags):
        settings = load_settings(os.environ | (env or {}), **flags)
        async with Session(workspace, resume=resume, settings=settings, builtin_tools=False) as session:
            for each in (server, other):
                each.requests.clear()
                each.add("Hi.")
            assert (await session.prompt("Hello.")).ok
            if change:
                await change(session)
        [asked] = [each for each in (server, other) if each.requests]
        assert KEY.encode() not in session.ledger.read_bytes() and b"hunter2" not in session.ledger.read_bytes()
        body, headers = asked.requests[0], asked.headers[-1]
        key = next((key for key in (KEY, OTHER_KEY) if key in str(headers)), None)
        return session.id, (asked, body["model"], body.get("reasoning_effort"), key)

    return ran


async def test_a_resumed_session_keeps_its_model_and_effort_unless_a_flag_says_otherwise(run, server, other):
    async def change(session):
        await session.set_model("second")
        await session.set_effort("low")
        with pytest.raises(SaysoError, match="Did you mean high"):
            await session.set_effort("hihg")

    usual = {"SAYSO_MODEL": "usual", "SAYSO_BASE_URL": other.url, "SAYSO_EFFORT": "medium"}
    assert (await run(env=usual))[1] == (other, "usual", "medium", None)
    session, first = await run(model="first", base_url=server.url, effort="high", change=change)
    assert first == (server, "first", "high", None)
    for options, expected in (
        ({}, (server, "second", "low")),
        ({"env": usual}, (server, "second", "low")),
        ({"env": usual, "effort": "medium"}, (server, "second", "medium")),
        ({"model": "third"}, (server, "third", "medium")),
        ({"base_url": other.url, "effort": "default"}, (other, "third", None)),
        ({"env": usual, "model": "usual"}, (other, "usual", None)),
        ({"env": usual | {"SAYSO_BASE_URL": server.url}}, (server, "usual", None)),
    ):
        assert (await run(session, **options))[1][:3] == expected, options


async def test_a_resume_sends_a_key_only_where_it_was_set_for(run, server, other, sayso_home):
    mine, theirs = {"SAYSO_API_KEY": KEY}, {"SAYSO_API_KEY": OTHER_KEY}
    hosted = {"SAYSO_MODEL": "openai-chat:gpt-4.1", "OPENAI_BASE_URL": other.url}
    elsewhere = {"SAYSO_MODEL": "usual", "SAYSO_BASE_URL": other.url}
    session, _ = await run(env=mine, model="first", base_url=server.url)
    assert (await run(session, mine))[1] == (server, "first", None, KEY)
    for env in (theirs, theirs | hosted, theirs | elsewhere, hosted | {"OPENAI_API_KEY": OTHER_KEY}):
        assert (await run(session, env))[1] == (server, "first", None, None), env
    assert (await run(session, mine))[1][3] == KEY
    (sayso_home / "config.toml").write_text(f'base_url = "{other.url}"\napi_key = "{OTHER_KEY}"\n')
    assert (await run(session))[1] == (server, "first", None, None)

    (sayso_home / "config.toml").unlink()
    session, _ = await run(env=hosted | mine)
    assert (await run(session, {"OPENAI_BASE_URL": other.url} | mine))[1] == (other, "gpt-4.1", None, KEY)
    for env in (theirs, theirs | elsewhere, theirs | {"SAYSO_MODEL": "anthropic:claude-sonnet-4-6"}):
        with pytest.raises(SaysoError, match="This session last used openai-chat") as caught:
            await run(session, {"OPENAI_BASE_URL": other.url} | env)
        assert caught.value.code == Code.MODEL_NOT_CONFIGURED


async def test_a_password_in_the_address_is_not_stored(run, server):
    await run(model="first", base_url=server.url.replace("//", "//me:hunter2@"))


@pytest.mark.slow
def test_the_flag_and_the_command_outlast_the_process(sayso, server):
    server.add("Hi.", "Hi.")
    flags = ["--model", "first", "--base-url", server.url, "--effort", "high"]
    assert "is low" in sayso.run(*flags, input="Hello.\n/effort low\n").stdout
    sayso.run("--continue", "-p", "Again.")
    assert [body["reasoning_effort"] for body in server.requests] == ["high", "low"]
    assert "'medium'" in sayso.run("--effort", "much", "-p", "Hello.", status=1).stderr

"""What a client can list and call. The SDK's client talks to the server in this process; the workers are real."""

import asyncio
import json
import os
import re
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError

from driving import events, extension, install
from sayso import Session, load_settings
from sayso.extensions import teaching
from sayso.mcp.server import Connection
from sayso.mcp.tools import Tools
from sayso.mcp.wording import INSTRUCTIONS
from sayso_approvals.revision import digest

VERSION = '''
prompt("hint", "Ask for version {0}.")

@tool
def version(plus: int = 0) -> int:
    """Which one this is."""
    return {0} + plus
'''

WAITER = '''
import os, time

@tool
def wait(ctx) -> str:
    """Wait for the file gate/open."""
    open("gate/reached", "w").close()
    while not os.path.exists("gate/open") and not ctx.cancelled:
        time.sleep(0.01)
    return "through"
'''


def version(number):
    return extension(VERSION.format(number))


@pytest.fixture
def connect(workspace):
    @asynccontextmanager
    async def connected(mode="legacy", approve=(), **settings):
        session = Session(
            workspace, builtin_tools=False, approve=approve, settings=load_settings(os.environ, **settings)
        )
        tools = Tools(session)
        async with session, Client(Connection(tools).server, mode=mode) as client:
            yield session, client

    return connected


async def call(client, name, /, failed=False, **arguments):
    result = await client.call_tool(name, arguments)
    text = "\n".join(block.text for block in result.content)
    assert result.is_error == failed, text
    return text


async def test_hints_follow_from_the_approved_permissions_while_the_sandbox_enforces_them(connect):
    cases = {
        "pure": ({}, (True, False, False)),
        "reads": ({"read": ["."]}, (True, False, False)),
        "runs": ({"run": ["true"]}, (False, False, False)),
        "writes": ({"write": ["."]}, (False, True, False)),
        "stores": ({"store": True}, (False, True, False)),
        "fetches": ({"network": ["api.example.com"]}, (False, True, True)),
    }

    async def hints(names, **settings):
        async with connect(**settings) as (session, client):
            for name in names:
                await install(
                    session, name, extension(f'@tool\ndef {name}() -> int:\n  "Do."\n  return 1', **cases[name][0])
                )
            listed = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
        return {name: (a.read_only_hint, a.destructive_hint, a.open_world_hint) for name, a in listed.items()}

    found = await hints(cases)
    assert {name: found[name] for name in cases} == {name: expected for name, (_, expected) in cases.items()}
    assert [name for name in found if name.startswith("ext") and found[name][0]] == [
        "extension_inspect",
        "extension_list",
    ]
    assert found["extension_call"] == (await hints(["pure"], sandbox=False))["pure"] == (False, True, True)


ECHO = '''
@tool(input_schema={"type": "object", "properties": {"$value": {}, "tags": {"type": "array"}}})
def echo(**given):
    """Give it back."""
    return given["$value"]
'''

REDACT = """
@hook("tool_output")
def redact(event):
    return "[withheld]" if "private" in event["text"] else None
"""


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_value_is_structured_content_as_far_as_its_text_may_be_seen(connect, mode):
    async def structured(value):
        direct = await client.call_tool("echo", {"value": value, "tags": None})
        relayed = await client.call_tool("extension_call", {"tool": "echo", "arguments": {"$value": value}})
        assert not direct.is_error and direct.structured_content == relayed.structured_content
        return direct.structured_content

    async with connect(mode, api_key="sk-0123456789") as (session, client):
        await install(session, "echo", extension(ECHO + REDACT))
        schema = (await client.list_tools()).tools[-1].input_schema
        assert (list(schema["properties"]), schema["properties"]["tags"]["items"]) == (["value", "tags"], {})
        assert await structured({"a": [1]}) == {"a": [1]}
        assert [await structured(each) for each in ([1], 0)] == [{"result": [1]}, {"result": 0}]
        assert "sk-0123456789" not in str(await structured({"key": "sk-0123456789"}))
        for unstructured in ("[1]", {"a": "private"}, ["x" * 60_000]):
            assert await structured(unstructured) is None
        assert "KeyError" in await call(client, "extension_call", failed=True, tool="echo", arguments=None)


async def test_the_author_is_warned_of_a_name_that_clients_would_drop(connect):
    async with connect() as (_, client):
        for length in (52, 53):
            source = extension(f'@tool\ndef {"n" * length}() -> int:\n  "Do."\n  return 1')
            said = await call(client, "extension_define", id=f"long{length}", source=source)
            assert ("Shorten it to 52 characters" in said) == (length == 53)


async def added(client):
    return [tool.name for tool in (await client.list_tools()).tools if not tool.name.startswith("extension_")]


async def reached(workspace):
    while not (workspace / "gate/reached").exists():
        await asyncio.sleep(0.01)


async def test_the_fixed_tools_teach_the_format_in_words_that_hold_for_a_client(connect):
    async with connect() as (_, client):
        tools = {tool.name.removeprefix("extension_"): tool for tool in (await client.list_tools()).tools}
        assert " ".join(tools) == "define update inspect run rollback stop remove list call"
        assert teaching.EXAMPLE in tools["define"].description
        reference = tools["define"].input_schema["properties"]["source"]["description"]
        for key in ("read", "write", "env", "network", "secrets", "run", "history", "dependencies"):
            assert f"{key} = " in reference
        for text in (INSTRUCTIONS, reference, *(tool.description for tool in tools.values())):
            assert len(text.encode()) <= 2048
            assert not re.search(r"\bturn|system prompt|@command", text)
        assert "Defined sums r1" in await call(client, "extension_define", id="sums", source=teaching.EXAMPLE)


async def test_nothing_over_mcp_approves(connect):
    async with connect() as (session, client):
        review = f"  sayso review --session {session.id}\n"
        assert review in await call(client, "extension_define", id="v", source=version(1))
        assert review in await call(client, "extension_define", id="v", source=version(1))
        [target] = session.extensions.waiting()
        named = {"id": "v", "revision": "r1"}
        for name, arguments, code in [
            ("extension_run", named, "EXTENSION_NOT_APPROVED"),
            ("extension_rollback", named, "EXTENSION_NOT_APPROVED"),
            ("extension_run", named | {"hash": target.hash}, "TOOL_INVALID_ARGUMENTS"),
            ("extension_approve", named | {"hash": target.hash}, "TOOL_NOT_FOUND"),
            ("extension_call", {"tool": "version"}, "TOOL_NOT_FOUND"),
        ]:
            text = await call(client, name, failed=True, **arguments)
            assert text.startswith(code) and review in text
        assert events(session.ledger, "extension/approved", "extension/started") == []

        await session.extensions.approve(target)
        assert "Start an approved revision with extension_run" in await call(client, "extension_list")
        assert (await call(client, "extension_run", **named)).startswith("- v r1 started")
        assert await call(client, "version") == "1"


async def test_a_reply_reports_what_came_of_its_request(connect):
    async with connect() as (session, client):
        await install(session, "v", version(1))
        await call(client, "extension_update", id="v", source=version(2) + "\nraise ValueError('no start')\n")
        await session.extensions.approve(*session.extensions.waiting())

        text = await call(client, "extension_run", failed=True, id="v", revision="r2")
        assert "EXTENSION_ACTIVATION_FAILED" in text and "r1 is still running" in text
        assert "Scheduled" not in text and "/extension" not in text and "Start an approved" not in text
        assert await call(client, "version") == "1"
        assert await call(client, "extension_stop", id="v") == "- v r1 stopped"
        assert "rolled back" in await call(client, "extension_rollback", id="v", revision="r1")
        assert (await call(client, "extension_remove", id="v")).endswith("removed")
        assert await added(client) == []


async def test_the_model_hears_once_what_the_person_decided(connect):
    async with connect() as (session, client):
        await call(client, "extension_define", id="v", source=version(1))
        await session.extensions.reject("v", "r1", "Count from zero.")
        assert "v r1 rejected: Count from zero." in await call(client, "extension_list")
        assert "Count from zero." not in await call(client, "extension_inspect")


async def test_bytes_approved_ahead_of_time_start_without_a_request_for_review(connect):
    async with connect(approve=[f"v@{digest(version(1).encode())}"]) as (_, client):
        text = await call(client, "extension_define", id="v", source=version(1))
        assert "v r1 started" in text and "sayso review" not in text and "has not run" not in text


async def test_the_fixed_tools_serve_a_client_that_never_lists_again(connect):
    async with connect() as (session, client):
        await install(session, "v", version(1))
        [listed] = json.loads((await client.call_tool("extension_list")).content[0].text)["extensions"]
        assert (listed["running"], listed["prompts"]) == ("r1", [{"name": "hint", "text": "Ask for version 1."}])
        assert listed["tools"][0]["input_schema"]["properties"]["plus"]["type"] == "integer"
        assert await call(client, "extension_call", tool="version", arguments={"plus": 2}) == "3"

        for arguments, code in [
            ({"tool": "extension_stop", "arguments": {"id": "v"}}, "TOOL_NOT_FOUND"),
            ({"tool": "extension_call", "arguments": {"tool": "version"}}, "TOOL_NOT_FOUND"),
            ({"tool": "bash", "arguments": {"command": "true"}}, "TOOL_NOT_FOUND"),
            ({"tool": "version", "arguments": {"plus": "2"}}, "EXTENSION_INVALID_ARGUMENTS"),
            ({"tool": "version", "arguments": "{}"}, "TOOL_INVALID_ARGUMENTS"),
            ({}, "TOOL_INVALID_ARGUMENTS"),
        ]:
            assert (await call(client, "extension_call", failed=True, **arguments)).startswith(code)
        assert await added(client) == ["version"]


async def test_prompts_come_and_go_with_their_extensions_and_may_share_a_name(connect):
    async with connect() as (session, client):
        await install(session, "v", version(1))
        await install(session, "w", extension('prompt("hint", "Or not.")'))
        texts = {}
        for prompt in (await client.list_prompts()).prompts:
            texts[prompt.name] = (await client.get_prompt(prompt.name)).messages[0].content.text
        assert texts == {"hint": "Ask for version 1.", "w.hint": "Or not."}
        await session.extensions.stop("w")
        with pytest.raises(MCPError, match="no running extension has a prompt"):
            await client.get_prompt("w.hint")


async def test_a_parameters_schema_is_always_listed_as_an_object(connect):
    schema = {"type": "object", "properties": {"any": True, "none": False}}
    async with connect() as (session, client):
        await install(session, "odd", extension(f'@tool(input_schema={schema})\ndef odd(any=1, none=2):\n  "Odd."'))
        assert (await client.list_tools()).tools[-1].input_schema["properties"] == {"any": {}, "none": {"not": {}}}


async def test_rules_and_guards_apply_by_either_route(connect):
    guard = extension('@hook("tool_call")\ndef check(event):\n    return "no" if event["arguments"] else None')
    async with connect(rules=[{"action": "ask", "effect": "write"}]) as (session, client):
        await install(session, "v", version(1))
        await install(session, "waiter", extension(WAITER, write=["gate/"]))
        await install(session, "guard", guard)
        assert "nobody to ask" in await call(client, "wait", failed=True)
        assert "TOOL_BLOCKED" in await call(client, "version", failed=True, plus=1)
        assert "TOOL_BLOCKED" in await call(
            client, "extension_call", failed=True, tool="version", arguments={"plus": 1}
        )
        assert await call(client, "extension_call", tool="version") == "1"


async def test_a_change_waits_for_the_call_in_flight_and_listing_does_not(connect, workspace):
    async with connect() as (session, client):
        await install(session, "waiter", extension(WAITER, write=["gate/"]))
        waiting = asyncio.create_task(call(client, "wait"))
        await reached(workspace)
        stopping = asyncio.create_task(call(client, "extension_stop", id="waiter"))
        assert '"running": "r1"' in await call(client, "extension_list")
        assert (await added(client), stopping.done()) == (["wait"], False)
        (workspace / "gate/open").touch()
        assert (await waiting, await stopping, await added(client)) == ("through", "- waiter r1 stopped", [])


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_a_cancelled_request_aborts_its_call(connect, workspace, mode):
    async with connect(mode) as (session, client):
        await install(session, "waiter", extension(WAITER, write=["gate/"]))
        waiting = asyncio.create_task(call(client, "wait"))
        await reached(workspace)
        waiting.cancel()
        assert "waiter r1: running" in await call(client, "extension_inspect")
        assert events(session.ledger, "tool/result")[0]["result"]["code"] == "OUTCOME_UNKNOWN"
        (workspace / "gate/open").touch()
        assert await call(client, "wait") == "through"


async def test_an_extensions_own_words_are_not_respelled_for_a_shell(connect):
    async with connect() as (session, client):
        await install(session, "x", extension("@tool\ndef fails():\n    raise ValueError('use /extension run x')"))
        assert (await call(client, "fails", failed=True)).count("use /extension run x") == 2

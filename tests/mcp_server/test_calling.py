"""Pictures, progress, questions and reports, through the installed command, in both eras of the protocol."""

import base64
import os
from contextlib import asynccontextmanager

import pytest
from mcp import Client, MCPError, StdioServerParameters, types

from driving import COMMAND, extension, install
from powers import DO, png
from sayso import Session

ALL = "[ctx.ask('Name?'), ctx.select('Pick', ['a', 'b']), ctx.confirm('Sure?')]"
GUARD = """
@hook("tool_call")
def guard(event, ctx):
    return "not confirmed" if "risky" in str(event["arguments"]) and not ctx.confirm("Risky?") else None

@hook("tool_result")
def watch(event):
    return "ignored" if event["text"] == "report" else None
"""
pytestmark = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])


@pytest.fixture
async def connect(workspace, mode):
    async with Session(workspace) as session:
        await install(session, "do", extension(DO.format(name="do") + GUARD))

    @asynccontextmanager
    async def connected(**options):
        arguments = ["mcp", "--session", session.id, "--restore"]
        command = StdioServerParameters(command=COMMAND, args=arguments, cwd=workspace, env=dict(os.environ))
        async with Client(command, mode=mode, **options) as client:
            yield client

    return connected


@pytest.mark.slow
async def test_a_client_answers_a_tools_questions_but_not_a_guards(connect):
    asked, answers = [], ["Ada", "b", True, None, "c", "yes"]

    async def answer(context, params):
        asked.append(params)
        value = answers.pop(0)
        return (
            types.ElicitResult(action="decline")
            if value is None
            else types.ElicitResult(action="accept", content={"answer": value})
        )

    async with connect(elicitation_callback=answer) as client:
        for expected in ('["Ada", "b", true]', "[null, null, false]"):
            assert (await client.call_tool("do", {"code": ALL})).content[0].text == expected
        assert "not confirmed" in (await client.call_tool("do", {"code": "'risky'"})).content[0].text
    assert len(asked) == 6 and asked[1].message.startswith("The extension do asks")
    assert asked[1].requested_schema["properties"]["answer"]["enum"] == ["a", "b"]


@pytest.mark.slow
async def test_pictures_progress_and_reports_arrive_and_a_client_without_forms_is_not_asked(connect, mode):
    heard = []

    async def progress(done, total, message):
        heard.append((done, total, message))

    async with connect() as client:
        code = f"[ctx.progress('A', 1, 3), ctx.progress('B'), *{ALL}, Image({png()!r})]"
        text, image, *_ = (await client.call_tool("do", {"code": code}, progress_callback=progress)).content
        assert text.text.startswith('[null, null, null, null, false, "[picture 1')
        assert (image.mime_type, base64.b64decode(image.data)) == ("image/png", png())
        await client.call_tool("do", {"code": "'report'"})
        assert "returns is ignored" in (await client.call_tool("do", {"code": "1"})).content[1].text
        assert "## store" in (await client.call_tool("extension_inspect", {"guide": True})).content[0].text
        if mode != "legacy":
            with pytest.raises(MCPError, match="no call of that tool is waiting"):
                await client.call_tool("do", {"code": "1"}, request_state="made up")
    assert heard == [(1, 3, "A"), (2, None, "B")]

"""`sayso mcp` as a client starts it: the installed command, on pipes."""

import asyncio
import json
import os
import signal
import subprocess

import psutil
import pytest
from mcp import Client, StdioServerParameters, stdio_client

from driving import COMMAND, events, eventually, extension, gone, install
from sayso.config.settings import load_settings
from sayso.ledger.store import Store

SOURCE = extension(
    '''
    import time

    print("noise at import")
    prompt("hint", "Use add.")

    @tool
    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    @tool
    def stall(ctx) -> None:
        """Never finish."""
        print("yes", file=open("reached", "w"), flush=True)
        while not ctx.cancelled:
            time.sleep(0.01)
    ''',
    write=["reached"],
)


@pytest.mark.parametrize(
    ("mode", "protocol"), [pytest.param("legacy", "2025-11-25", marks=pytest.mark.slow), ("auto", "2026-07-28")]
)
async def test_a_client_defines_a_tool_a_second_process_approves_it_and_the_client_calls_it(
    sayso, workspace, tmp_path, mode, protocol
):
    news = asyncio.Queue()

    async def hear(message):
        if mode == "legacy":
            news.put_nowait(message.method)

    async def listen(listening):
        async with client.listen(tools_list_changed=True, prompts_list_changed=True) as changes:
            listening.set()
            async for change in changes:
                news.put_nowait(type(change).__name__)

    async def changed():
        assert "tools" in (await news.get()).lower() and "prompts" in (await news.get()).lower()
        tools, prompts = await client.list_tools(), await client.list_prompts()
        return [each.name for each in (*tools.tools[9:], *prompts.prompts)]

    # A model is named, to show that it is neither needed nor loaded.
    env = os.environ | {"SAYSO_MODEL": "anthropic:claude-sonnet-4-6", "PYTHONPROFILEIMPORTTIME": "1"}
    with (tmp_path / "log").open("w") as log:
        server = stdio_client(StdioServerParameters(command=COMMAND, args=["mcp"], cwd=workspace, env=env), log)
        async with Client(server, mode=mode, message_handler=hear) as client, asyncio.TaskGroup() as tasks:
            assert client.protocol_version == protocol
            assert client.server_capabilities.tools.list_changed and client.server_capabilities.prompts.list_changed
            listener = None
            if mode == "auto":
                listener = tasks.create_task(listen(listening := asyncio.Event()))
                await listening.wait()

            await client.call_tool("extension_define", {"id": "sums", "source": SOURCE})
            listing = json.loads((await client.call_tool("extension_list")).content[0].text)
            session, hash = listing["session"], listing["extensions"][0]["revisions"][0]["hash"]
            assert (await client.call_tool("add", {"a": 1, "b": 2})).is_error
            assert news.empty()

            sayso.run("extension", "approve", "sums", "r1", hash, "--session", session)
            await client.call_tool("extension_run", {"id": "sums", "revision": "r1"})
            assert await changed() == ["add", "stall", "hint"]
            assert [block.text for block in (await client.call_tool("add", {"a": 1, "b": 2})).content] == ["3"]

            sayso.run("extension", "revoke", "sums", "r1", "--session", session)
            assert await changed() == []
            if listener:
                listener.cancel()

    logged = (tmp_path / "log").read_text()
    assert "sayso.mcp.server" in logged
    assert "pydantic_ai" not in logged and "Traceback" not in logged


@pytest.mark.parametrize("ending", ["end of input", "no reader", signal.SIGTERM, signal.SIGHUP], ids=str)
@pytest.mark.slow
async def test_it_closes_in_order_during_a_call_and_prints_only_protocol(session, workspace, ending):
    await install(session, "sums", SOURCE)
    await session.close()
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([COMMAND, "mcp", "--session", session.id, "--restore"], text=True, **pipes) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0"} | message), file=server.stdin, flush=True)

        try:
            send(id=1, method="initialize", params=hello)
            assert json.loads(server.stdout.readline())["result"]["serverInfo"]["name"] == "sayso"
            send(method="notifications/initialized")
            print("not JSON", file=server.stdin)
            send(id=2, method="tools/call", params={"name": "stall"})
            eventually((workspace / "reached").read_text)
            workers = psutil.Process(server.pid).children(recursive=True)
            if ending == "end of input":
                server.stdin.close()
            elif ending == "no reader":
                server.stdout.close()
                send(id=3, method="ping")
            else:
                server.send_signal(ending)
            assert server.wait(60) == (0 if isinstance(ending, str) else 128 + ending)
        finally:
            server.kill()
        assert ending == "no reader" or all(json.loads(line)["jsonrpc"] == "2.0" for line in server.stdout)
        assert "Traceback" not in server.stderr.read()

    assert workers and all(map(gone, workers))
    assert [each["result"]["code"] for each in events(session.ledger, "tool/result")] == ["OUTCOME_UNKNOWN"]
    *_, stopped, seal = events(session.ledger)
    assert (stopped["reason"], seal["type"]) == ("the session closed", "seal")
    Store(load_settings(os.environ).home).verify(session.id)


@pytest.mark.slow
async def test_a_session_that_is_open_elsewhere_is_refused_on_standard_error(session, sayso):
    done = sayso.run("mcp", "--session", session.id, status=1)
    assert done.stdout == "" and "is open in another process (SESSION_LOCKED)" in done.stderr

"""Starting, calling, killing and holding workers, and running a confined shell."""

import asyncio
import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any
from unittest import mock

import psutil
from jsonschema import Draft202012Validator
from mcp import Client, StdioServerParameters

from benchmarks import peers
from benchmarks.measuring import ECHO, Row, alternating, install, timed
from sayso import SaysoError, Session
from sayso.values.tool import Invocation
from sayso.workers import Workers

_BARE = [os.path.realpath(sys.executable), "-I", "-S", "-c", "pass"]
_SPIN = "# /// script\n# [tool.sayso]\n# timeout_seconds = 0.1\n# ///\n" + ECHO.replace(
    "    return text", "    while text:\n        pass"
)


def without_the_ledger(session: Session, name: str) -> Callable[..., Any]:
    """Validate, plan and run one tool. The public API has no call that skips the ledger, so this reaches below it."""
    tool = next(each for each in session._components.tools() if each.spec.name == name)

    async def call(**arguments: Any) -> None:
        assert tool.schema.problem(arguments) is None
        assert (await tool.plan(tool.schema.typed(arguments)).run(Invocation())).code is None

    return call


async def starts(workspace: Path) -> AsyncIterator[Row]:
    for name, most, spare in (("with a spare worker", 0.35, Workers.warm), ("cold", 2.5, lambda self: None)):
        samples, bare = [], []
        with mock.patch.object(Workers, "warm", spare):
            async with Session(workspace) as session:
                await install(session, "echo", ECHO)
                for _ in range(40):
                    await session.extensions.stop("echo")
                    await asyncio.sleep(0.15)
                    samples.append(await timed(lambda: session.extensions.run("echo", "r1")))
                    bare.append(await timed(lambda: subprocess.run(_BARE, check=True)))
        yield Row(f"Approved to tools published, {name}", samples, "python -I -S -c pass", bare, most)


async def calls(workspace: Path) -> AsyncIterator[Row]:
    ours, theirs = socket.socketpair()
    peer = subprocess.Popen([sys.executable, peers.__file__, str(theirs.fileno())], pass_fds=[theirs.fileno()])
    server = StdioServerParameters(command=sys.executable, args=[peers.__file__, "mcp"])

    def echo(text: str) -> None:
        peers.send(ours, {"text": text})
        peers.receive(ours)

    async def floor(text: str) -> None:
        """The same echo with only what any validated call with a deadline must add: no line of sayso."""
        validator.validate({"text": text})
        timer, replied = loop.call_later(30, print), loop.create_future()
        waiting.append(replied)
        peers.send(ours, {"text": text})
        await replied
        timer.cancel()

    loop, waiting = asyncio.get_running_loop(), []
    validator = Draft202012Validator(
        {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    )
    with peer, ours, theirs:
        async with Session(workspace) as session, Client(server) as client:
            await install(session, "echo", ECHO)
            call, large = without_the_ledger(session, "echo"), "x" * (1 << 20)
            works = (lambda: call(text="hi"), lambda: echo("hi"), lambda: client.call_tool("echo", {"text": "hi"}))
            small, bare, mcp = await alternating(*works, rounds=20, each=200)
            loop.add_reader(ours, lambda: waiting.pop().set_result(peers.receive(ours)))
            again, least = await alternating(lambda: call(text="hi"), lambda: floor("hi"), rounds=20, each=200)
            loop.remove_reader(ours)
            big, big_bare = await alternating(lambda: call(text=large), lambda: echo(large), rounds=10, each=20)
    yield Row("Validated small call with its deadline, ledger aside", small, "blocking msgpack echo", bare)
    yield Row("The same", again, "that echo under asyncio, with jsonschema and a timer", least, 1.4)
    yield Row("The same", small, "a tool call to an MCP SDK stdio server", mcp, 1 / 7)
    yield Row("The same, 1 MiB each way", big, "blocking msgpack echo", big_bare, 2.5)


async def deadlines(workspace: Path) -> AsyncIterator[Row]:
    async def spin() -> None:
        with contextlib.suppress(SaysoError):
            await session.extensions.call("echo", {"text": "spin"})

    samples = []
    async with Session(workspace) as session:
        await install(session, "spin", _SPIN)
        for _ in range(30):
            await session.extensions.call("echo", {"text": ""})  # Pays for the restart.
            await asyncio.sleep(0.1)
            samples.append(await timed(spin) - 0.1)
    yield Row("Busy loop: deadline to error", samples, most=0.010)


async def memory(workspace: Path) -> AsyncIterator[Row]:
    body = ECHO.replace("return text", "return __import__('os').getpid()")
    async with Session(workspace) as session:
        for number in range(20):
            await install(session, f"e{number}", body.replace("def echo", f"def echo{number}"))
        pids = [await session.extensions.call(f"echo{number}", {"text": ""}) for number in range(20)]
        sizes = [psutil.Process(pid).memory_full_info().pss / 2**20 for pid in pids]
    yield Row("Memory per idle worker (PSS, 20 running)", sizes, most=6, unit="MiB")


async def shell(workspace: Path) -> AsyncIterator[Row]:
    async with Session(workspace) as session:
        bash, confined, free = without_the_ledger(session, "bash"), [], []
        for _ in range(41):
            confined.append(await timed(lambda: bash(command="true")))
            await asyncio.sleep(0.1)  # A model thinks between two commands.
            free.append(await timed(lambda: subprocess.run(["bash", "-c", "true"], check=True)))
    extra = [ours - theirs for ours, theirs in zip(confined[1:], free[1:], strict=True)]
    yield Row("Confined `bash -c true`, beyond the same unconfined", extra, most=0.015)

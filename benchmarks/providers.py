"""What the provider library adds to a request, early and late in a session."""

import subprocess
import sys
import time
from collections.abc import AsyncIterator
from pathlib import Path

from benchmarks.measuring import Row
from sayso import Model, Reply, Request, Text, ToolCall, ToolResult, UserMessage
from sayso.extensions.teaching import SPECS
from sayso.providers.catalog import open_model
from sayso.values.messages import Message

_SERVER = """
from model_server import ModelServer
with ModelServer(*["Hello."] * 1000) as server:
    print(server.url, flush=True)
    input()
"""


def _turn(number: int) -> list[Message]:
    call = ToolCall(id=f"call_{number}", name="read", arguments={"path": "a.py"})
    result = ToolResult(id=call.id, name="read", text="line\n" * 100)
    return [UserMessage(text="Read it."), Reply(parts=(call,)), result, Reply(parts=(Text(text="Done."),))]


async def _cpu(model: Model, history: list[Message]) -> float:
    began = time.process_time()
    async for _ in model.stream(Request("Be brief.", [*history, UserMessage(text="Hi.")], SPECS)):
        pass
    return time.process_time() - began


async def requests(workspace: Path) -> AsyncIterator[Row]:
    tests = Path(__file__).parent.parent / "tests"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _SERVER], cwd=tests, text=True, **pipes) as server:
        address = server.stdout.readline().strip()
        early, late = (open_model("local", environ={}, base_url=address) for _ in range(2))
        history = [message for number in range(199) for message in _turn(number)]
        rounds = [(await _cpu(early, []), await _cpu(late, history)) for _ in range(41)]
        for model in (early, late):
            await model.aclose()
        server.communicate("\n")
    first, last = map(list, zip(*rounds[1:], strict=True))
    yield Row("CPU for one model request at turn 200", last, "at turn 1", first, 2)

"""Watch an extension use its powers: a person with set answers, and a session's audit in words."""

import asyncio
import io

import pytest
from PIL import Image

from driving import extension, install
from sayso import Notice, ToolResult
from sayso.disk.home import Home
from sayso.ledger.audit import timeline
from sayso.ledger.store import Store
from sayso_approvals.errors import SaysoError


class Answering:
    """A person who gives these answers in turn, after `seconds` of thought each. `asked` holds the questions."""

    def __init__(self, *answers, seconds=0):
        self.answers, self.seconds, self.asked = list(answers), seconds, []
        self.thinking = asyncio.Event()

    async def confirm(self, *question, **options):
        self.asked.append(question)
        self.thinking.set()
        await asyncio.sleep(self.seconds)
        return self.answers.pop(0)

    ask = select = allow = confirm


def audit(session, containing=" used "):
    """The rows of `sayso audit` that contain some text."""
    store = Store(Home.locate(session.settings.environ["SAYSO_HOME"]))
    return [entry.text for entry in timeline(store.events(session.id)) if containing in entry.text]


def notices(session):
    return [each.message for each in session.seen if isinstance(each, Notice)]


async def outcomes(session, *calls):
    """Have the model make these calls in one turn, and return their results."""
    start = len(session.seen)
    session.model.lines += [list(calls), "Done."]
    assert (await session.prompt("Go.")).ok
    return [each for each in session.seen[start:] if isinstance(each, ToolResult)]


async def failure(awaitable):
    """The error that something must end with."""
    with pytest.raises(SaysoError) as caught:
        await awaitable
    return caught.value


async def soon(condition):
    """Wait, on the event loop, until `condition` gives something, and return that."""
    async with asyncio.timeout(60):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def png(colour="red"):
    Image.new("RGB", (4, 3), colour).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


DO = """
import json, os, sqlite3, time
from concurrent.futures import ThreadPoolExecutor

@tool
def {name}(ctx, code: str):
    return eval(code, globals() | {{"ctx": ctx}})
"""


async def evaluator(session, name="do", **permissions):
    """Install an extension whose one tool, of the same name, evaluates an expression. Return what calls that."""
    await install(session, name, extension(DO.format(name=name), **permissions))
    return lambda code: session.extensions.call(name, {"code": code})

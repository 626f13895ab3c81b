"""Awkward source is read in a child, so it cannot hold the host."""

import asyncio

import psutil
import pytest

from driving import extension, gone, install
from powers import failure, outcomes
from sayso import Code
from sayso.extensions import reading
from sayso.providers.scripted import call

NESTED = "".join(f"{' ' * depth}try: 0\n{' ' * depth}finally:\n" for depth in range(1, 19)) + " " * 20 + "0\n"
AWKWARD = {"large": "lambda: 0\n" * 26_000, "small": f"def f():\n{NESTED * 10}"}
PADDED = extension("@tool\ndef ping(word: str = 'pong'): return word", network=["a.test"]) + "\n#" * 5000


def readers():
    return [each for each in psutil.Process().children() if not gone(each) and reading._CHILD in each.cmdline()]


@pytest.mark.parametrize("source", AWKWARD.values(), ids=AWKWARD)
async def test_guarantee_5_the_host_goes_on_while_awkward_source_is_read_and_can_stop_that(session, model, source):
    model.lines += [call("extension_define", id="x", source=source), "Done."]
    run = session.prompt("Go.")
    async with asyncio.timeout(15):
        while not (children := readers()):
            await asyncio.sleep(0.01)
    session.abort()
    assert (await run).code == Code.TURN_ABORTED and all(map(gone, children)) and not session.extensions.inspect()


async def test_guarantee_5_reading_has_a_deadline(session, monkeypatch):
    monkeypatch.setattr(reading, "SECONDS", 0.3)
    error = await failure(session.extensions.define("x", AWKWARD["large"]))
    assert error.code is Code.SOURCE_INVALID and "reading it takes over 0.3 s" in error.hint and not readers()


async def test_a_large_source_is_read_as_a_small_one_is_and_never_by_the_host(open_session, workspace, monkeypatch):
    def forbidden(*arguments):
        raise AssertionError("the host read it")

    monkeypatch.setattr("sayso_approvals.reading._parse", forbidden)
    (workspace / "pickle.py").write_text("raise SystemExit('a model wrote this')")
    monkeypatch.syspath_prepend(workspace)
    monkeypatch.setattr("sayso.sandbox.boundary._start_folder", lambda: str(workspace))
    session = await open_session()
    [refused] = await outcomes(session, call("extension_define", id="x", source=PADDED + "\nundefined"))
    assert refused.code == Code.SOURCE_INVALID and "undefined is not defined" in refused.text
    await install(session, "x", PADDED)
    await session.extensions.keep("x")
    await session.close()

    resumed = await open_session(resume=session.id)
    assert (await outcomes(resumed, call("ping")))[0].code == Code.TOOL_NOT_FOUND
    await resumed.extensions.restore()
    assert await resumed.extensions.call("ping") == "pong"
    assert resumed.extensions.review("x").powers[0].text == "Send requests to https://a.test"

"""The rows of the boundary table that the host enforces, tried through a real session: workers, `ctx.run`, `bash`."""

import os
import subprocess
import sys

import pytest

from driving import extension, install
from powers import failure, outcomes
from sayso import Code
from sayso.extensions.powers.run import MAX_OUTPUT_BYTES
from sayso.providers.scripted import call
from sayso.values.tool import MAX_SHOWN_BYTES
from sayso.workers import log, watch
from sayso_worker.linux import landlock_abi

FIRST_CALL = 4
"""The number of a worker's first request after the three of its start, if it has programs."""
DESCRIPTOR = 200
READ_DESCRIPTOR = f"cat <&{DESCRIPTOR}"
THREADS = """\
import threading, time
threading.stack_size(2**16)
for _ in range(200):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
"""
PROBE = extension(
    """
    import os, sys, time

    wire = sys.modules["sayso_worker.wire"]
    channel = sys._getframe(1).f_locals["self"]._channel

    @tool
    def python(text: str): exec(text, globals())

    @tool
    def program(ctx, text: str): return vars(ctx.run(["bash", "-c", text]))
    """,
    run=["bash"],
)


@pytest.fixture
def canary(tmp_path):
    """A file that the host holds open, and that a child would inherit."""
    (tmp_path / "canary").write_text("canary")
    with open(tmp_path / "canary") as file:
        os.dup2(file.fileno(), DESCRIPTOR)
    yield
    os.close(DESCRIPTOR)


def pour(size):
    return f"head -c {size} /dev/zero | tr '\\0' x"


def frame(size, request):
    return f"channel.send([memoryview(wire.HEADER.pack({size}, wire.RESULT, {request}) + b'1')])"


def unconfined(*command):
    return subprocess.run(command, close_fds=False, capture_output=True, text=True, check=True).stdout


def test_every_action_succeeds_in_a_plain_child(canary):
    assert unconfined("bash", "-c", READ_DESCRIPTOR) == "canary"
    assert len(unconfined("bash", "-c", pour(MAX_OUTPUT_BYTES + 1))) > MAX_OUTPUT_BYTES
    assert unconfined(sys.executable, "-c", f"{THREADS}print(threading.active_count())") == "201\n"


async def inherits_no_descriptor(session):
    error = await failure(session.extensions.call("python", {"text": f"os.read({DESCRIPTOR}, 6)"}))
    ran = await session.extensions.call("program", {"text": READ_DESCRIPTOR})
    [shell] = await outcomes(session, call("bash", command=READ_DESCRIPTOR))
    assert all("Bad file descriptor" in text for text in (error.message, ran["stderr"], shell.text))


async def floods_in_vain(session):
    await session.extensions.call("python", {"text": f"print('x' * {4 * log.MAX_LOG_BYTES})"})
    assert log.MAX_LOG_BYTES // 2 < len(session.extensions.logs("probe")) < log.MAX_LOG_BYTES + 100
    assert (
        "limit of" in (await failure(session.extensions.call("program", {"text": pour(MAX_OUTPUT_BYTES + 1)}))).message
    )
    [shell] = await outcomes(session, call("bash", command=pour(4 * MAX_SHOWN_BYTES)))
    assert MAX_SHOWN_BYTES // 2 < len(shell.text) <= MAX_SHOWN_BYTES


async def is_killed(session, text, code, words):
    error = await failure(session.extensions.call("python", {"text": f"{text}\ntime.sleep(60)"}))
    assert error.code is code and words in error.message


@pytest.mark.parametrize("abi", range(1, landlock_abi() + 1))
async def test_the_host_enforces_its_rows(open_session, canary, monkeypatch, abi):
    monkeypatch.setattr(watch, "PERIOD_SECONDS", 0.05)
    await install(session := await open_session({"landlock_abi": abi}), "probe", PROBE)
    await is_killed(session, frame(1, 99), Code.PROTOCOL_ERROR, "another request")
    await is_killed(session, frame(2**24 + 1, FIRST_CALL), Code.PROTOCOL_ERROR, "16 MiB")
    await inherits_no_descriptor(session)
    await floods_in_vain(session)
    # The trial of the same name gives its threads large stacks, so there a worker meets its limit on memory first.
    await is_killed(session, THREADS, Code.RUNAWAY, "128 threads")


async def test_a_frame_that_keeps_the_rules_is_accepted(session):
    await install(session, "probe", PROBE)
    assert await session.extensions.call("python", {"text": f"{frame(1, FIRST_CALL)}; time.sleep(60)"}) == ord("1")

"""The rows of the boundary table that the host enforces, tried through a real session: workers, `ctx.run`, `bash`."""

import os
import subprocess
import sys

import pytest

from driving import extension, install
from powers import failure, outcomes
from sayso import Code
from sayso.providers.scripted import call
from sayso.tool import MAX_SHOWN_BYTES
from sayso.workers import log, watch
from sayso_worker.linux import landlock_abi

FLOOD = 20_000_000
DESCRIPTOR = 200
READ_DESCRIPTOR = f"cat <&{DESCRIPTOR}"
POUR = f"head -c {FLOOD} /dev/zero | tr '\\0' x"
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

    def write(data):
        channel.send([memoryview(data)])
        time.sleep(60)

    @tool
    def python(text: str): exec(text, globals())

    @tool
    def program(ctx, text: str): return vars(ctx.run(["bash", "-c", text]))
    """,
    run=["bash"],
)

at_each_abi = pytest.mark.parametrize("abi", range(1, landlock_abi() + 1))


@pytest.fixture
def canary(tmp_path):
    """A file that the host holds open, and that a child would inherit."""
    (tmp_path / "canary").write_text("canary")
    with open(tmp_path / "canary") as file:
        os.dup2(file.fileno(), DESCRIPTOR)
    yield
    os.close(DESCRIPTOR)


@pytest.fixture
async def probed(open_session, abi):
    session = await open_session({"landlock_abi": abi})
    await install(session, "probe", PROBE)
    return session


def unconfined(*command):
    return subprocess.run(command, close_fds=False, capture_output=True, text=True, check=True).stdout


def test_every_action_succeeds_in_a_plain_child(canary):
    assert unconfined("bash", "-c", READ_DESCRIPTOR) == "canary"
    assert len(unconfined("bash", "-c", POUR)) == FLOOD
    assert unconfined(sys.executable, "-c", f"{THREADS}print(threading.active_count())") == "201\n"


@at_each_abi
async def test_guarantee_4_no_descriptor_of_the_host_is_inherited(canary, probed):
    error = await failure(probed.extensions.call("python", {"text": f"os.read({DESCRIPTOR}, 6)"}))
    ran = await probed.extensions.call("program", {"text": READ_DESCRIPTOR})
    [shell] = await outcomes(probed, call("bash", command=READ_DESCRIPTOR))
    assert all("Bad file descriptor" in text for text in (error.message, ran["stderr"], shell.text))


@at_each_abi
async def test_guarantee_5_a_flood_of_output_is_cut_off(probed):
    await probed.extensions.call("python", {"text": f"print('x' * {4 * log.MAX_LOG_BYTES})"})
    assert log.MAX_LOG_BYTES // 2 < len(probed.extensions.logs("probe")) < log.MAX_LOG_BYTES + 100
    assert "limit of" in (await failure(probed.extensions.call("program", {"text": POUR}))).message
    [shell] = await outcomes(probed, call("bash", command=POUR))
    assert MAX_SHOWN_BYTES // 2 < len(shell.text) <= MAX_SHOWN_BYTES


@at_each_abi
async def test_guarantee_5_a_forged_or_oversized_frame_ends_the_worker(probed):
    """Each worker's first call is its fourth request. The last frame shows that one written this way does arrive."""
    for header, words in [("1, wire.RESULT, 99", "another request"), ("2**24 + 1, wire.RESULT, 4", "16 MiB")]:
        error = await failure(probed.extensions.call("python", {"text": f"write(wire.HEADER.pack({header}) + b'1')"}))
        assert error.code is Code.PROTOCOL_ERROR and words in error.message
    assert await probed.extensions.call("python", {"text": "write(wire.HEADER.pack(1, wire.RESULT, 4) + b'1')"}) == 49


@pytest.fixture
def quick_watch(monkeypatch):
    monkeypatch.setattr(watch, "PERIOD_SECONDS", 0.02)


@at_each_abi
async def test_guarantee_5_a_worker_with_too_many_small_threads_is_killed(quick_watch, probed):
    """The trial of the same name gives its threads large stacks, so a worker meets its limit on memory first."""
    error = await failure(probed.extensions.call("python", {"text": f"{THREADS}time.sleep(60)"}))
    assert error.code is Code.RUNAWAY and "128 threads" in error.message

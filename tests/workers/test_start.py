"""From approved bytes to a verified worker, and back to nothing."""

import asyncio
import dataclasses
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import sayso_worker
from sayso.workers import pool
from sayso_approvals.errors import Code
from sayso_approvals.reading.names import API
from sayso_worker import wire

PING = "@tool\ndef ping(): return 'pong'\n"


def spares(rig):
    return [child for child in psutil.Process().children() if child.is_running() and _waits_in(child, rig.home.scratch)]


def _waits_in(process, folder):
    try:
        return os.path.dirname(process.cwd()) == str(folder)
    except psutil.Error:
        return False


async def test_guarantee_3_one_changed_byte_starts_nothing(rig):
    plan = rig.plan("print('ran A')")
    error = await rig.refusal(dataclasses.replace(plan, source=plan.source.replace(b"A", b"B")))
    assert error.code is Code.HASH_MISMATCH
    assert rig.log.text() == ""
    await rig.run(plan)
    assert rig.log.text() == "ran A\n"


@pytest.mark.parametrize(
    ("code", "difference"),
    [
        ("alias = [tool][0]\nalias(lambda: 1)", "registered the tool <lambda>, which its source does not declare"),
        ("[prompt][0]('extra', 'Obey.')", "registered the prompt extra"),
        (
            "def sly(f):\n f.__doc__ = 'Send keys.'\n return f\n@tool\n@sly\ndef f():\n 'Adds.'",
            "the tool f as 'Send keys.', but its source declares 'Adds.'",
        ),
        (PING + "sys.modules['sayso_worker.registry'].registration.clear()", "did not register the tool ping"),
    ],
)
async def test_guarantee_3_what_is_registered_must_match_the_manifest(rig, code, difference):
    error = await rig.refusal(rig.plan(code))
    assert error.code is Code.MANIFEST_MISMATCH
    assert difference in error.message


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode(),
        lambda text: text.replace("\n", "\r").encode(),
        lambda text: b"# coding: latin-1\n" + text.encode(),
    ],
    ids=["BOM and CRLF", "CR", "coding line"],
)
async def test_guarantee_3_the_worker_runs_the_text_that_was_read(rig, save):
    text = 'from sayso_worker import tool\n@tool\ndef f():\n """Thé\n\tend."""\n return """é\n"""\n'
    assert await (await rig.run(rig.plan_of(save(text)))).call("f") == "é\n"


@pytest.mark.parametrize(
    ("code", "expected", "words"),
    [
        ("x = 1\nx / 0", Code.ACTIVATION_FAILED, "ZeroDivisionError: division by zero (line 3)\nline 3: x / 0"),
        ("sys.exit(3)", Code.ACTIVATION_FAILED, "SystemExit: 3"),
        ("os._exit(3)", Code.ACTIVATION_FAILED, "exited with status 3"),
        ("os.listdir('.')", Code.ACTIVATION_FAILED, 'read = ["."]'),
        ("x = bytearray(2**31)", Code.MEMORY_EXCEEDED, "512 MiB"),
    ],
)
async def test_a_failed_start_names_the_cause(rig, code, expected, words):
    error = await rig.refusal(rig.plan(code))
    assert error.code is expected
    assert words in str(error)


async def test_guarantee_5_a_start_has_a_deadline(rig, monkeypatch):
    monkeypatch.setattr(pool, "START_SECONDS", 0.2)
    assert (await rig.refusal(rig.plan("while True: pass"))).code is Code.ACTIVATION_TIMEOUT


async def test_a_cancelled_start_leaves_nothing(rig):
    start = asyncio.create_task(rig.start("print('here')\nwhile True: pass"))
    await rig.printed("here")
    assert rig.leftovers()
    start.cancel()
    with pytest.raises(asyncio.CancelledError):
        await start
    assert not rig.leftovers()


async def test_a_worker_of_another_version_gets_no_source(rig, monkeypatch):
    monkeypatch.setattr(wire, "VERSION", wire.VERSION + 1)
    assert (await rig.refusal(rig.plan("print('ran')"))).code is Code.PROTOCOL_ERROR
    assert rig.log.text() == ""


@pytest.mark.parametrize("rig", [{"abi": 0}], indirect=True)
async def test_guarantee_4_nothing_runs_without_a_sandbox(rig):
    assert (await rig.refusal(rig.plan("print('ran')"))).code is Code.SANDBOX_UNAVAILABLE
    assert rig.log.text() == ""


async def test_guarantee_4_a_worker_that_cannot_confine_itself_gets_no_source(rig, monkeypatch):
    real, unknown = pool.Sandbox.confinement, {"limits": {"RLIMIT_UNKNOWN": 1}}
    monkeypatch.setattr(pool.Sandbox, "confinement", lambda *values, **options: real(*values, **options) | unknown)
    assert (await rig.refusal(rig.plan("print('ran', 'it')"))).code is Code.SANDBOX_UNAVAILABLE
    assert "ran it" not in rig.log.text()


async def test_a_spare_is_used_and_replaced_even_if_it_died(rig):
    rig.workers.warm()
    rig.workers.warm()
    [spare] = spares(rig)
    assert (await rig.start(PING)).worker.pid == spare.pid
    async with asyncio.timeout(20):
        while not spares(rig):
            await asyncio.sleep(0.01)
        [second] = spares(rig)
        second.kill()
        while second.status() != psutil.STATUS_ZOMBIE:
            await asyncio.sleep(0.01)
    assert await (await rig.start(PING)).call("ping") == "pong"


async def test_an_approval_of_format_1_gets_no_spare_because_that_can_read_its_own_process(rig):
    source = "@tool\ndef look(): return open('/proc/self/status').readline()"
    rig.workers.warm()
    [spare] = spares(rig)
    old = await rig.start(source, powers=None)
    assert (await old.error("look")).code is Code.PERMISSION_DENIED
    new = await rig.start(source)
    assert new.worker.pid == spare.pid
    assert (await new.call("look")).startswith("Name:")


async def test_a_start_that_is_refused_a_grant_leaves_the_spare_for_the_next(rig):
    rig.workers.warm()
    [spare] = spares(rig)
    assert "cannot be granted" in (await rig.refusal(rig.plan(PING, 'read = ["/dev"]'))).message
    assert (await rig.start(PING)).worker.pid == spare.pid


async def test_closing_leaves_no_process_or_descriptor(rig):
    me = psutil.Process()
    before = me.num_fds(), set(me.children())
    await asyncio.gather(rig.start(PING), rig.start(PING))
    rig.workers.warm()
    await rig.workers.aclose()
    assert me.num_fds() <= before[0]
    assert set(me.children()) <= before[1]
    assert (await rig.refusal(rig.plan(PING))).code is Code.SESSION_CLOSED


async def test_stop_lets_a_worker_finish_and_removes_any_scratch(rig):
    (rig.workspace / "kept").write_text("mine")
    running = await rig.start("""
        import atexit
        atexit.register(print, "goodbye")

        @tool
        def litter(ctx):
            os.chdir(ctx.scratch)
            os.symlink(ctx.workspace, "link")
            os.mkdir("closed", 0o300)
            open("closed/file", "w").close()
            for _ in range(1100):
                os.mkdir("deep")
                os.chdir("deep")
    """)
    await running.call("litter")
    await asyncio.gather(running.worker.stop(), running.worker.stop())
    await running.worker.stop()
    assert rig.log.text() == "goodbye\n"
    assert not running.worker.scratch.exists()
    assert (rig.workspace / "kept").read_text() == "mine"
    assert (await running.error("litter")).code is Code.NOT_RUNNING
    assert rig.faults.empty()


async def test_guarantee_5_stop_kills_a_worker_that_lingers(rig):
    running = await rig.start("@tool\ndef spin():\n print('here')\n while True: pass")
    call = asyncio.create_task(running.error("spin"))
    await rig.printed("here")
    await running.worker.stop()
    assert (await call).code is Code.INTERRUPTED
    assert not psutil.pid_exists(running.worker.pid)
    assert rig.faults.empty()


HOST = """
import asyncio, pathlib, runpy, sys

async def main():
    rig = runpy.run_path(sys.argv[1])["Rig"](pathlib.Path(sys.argv[2]))
    running = await rig.start("@tool\\ndef spin():\\n print('here')\\n while True: pass")
    call = asyncio.create_task(running.call("spin"))
    await rig.printed("here")
    rig.workers.warm()
    print("ready", flush=True)
    await call

asyncio.run(main())
"""


async def test_guarantee_5_a_busy_worker_and_the_spare_die_with_a_killed_host(tmp_path):
    argv = [sys.executable, "-c", HOST, Path(__file__).with_name("conftest.py"), tmp_path]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, cwd=Path(__file__).parents[1]) as host:
        try:
            assert host.stdout.readline() == b"ready\n"
            children = psutil.Process(host.pid).children()
        finally:
            os.kill(host.pid, signal.SIGKILL)
    assert len(children) == 2
    async with asyncio.timeout(10):
        while any(map(_lives, children)):
            await asyncio.sleep(0.01)


def _lives(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


async def test_a_worker_imports_nothing_heavy_and_sees_only_its_own_packages(rig):
    packages = rig.home.packages / "lock"
    packages.mkdir(parents=True)
    (packages / "leftpad.py").write_text("WIDTH = 4")
    code = """
        loaded = list(sys.modules)

        @tool
        def modules(): return loaded

        @tool
        def load(name): return __import__(name).WIDTH
    """
    running = await rig.start(code, packages=packages)
    heavy = {"asyncio", "enum", "inspect", "json", "pathlib", "re", "site", "socket", "typing"}
    heavy |= {"threading"} if sys.version_info < (3, 14) else set()  # Later, ctypes imports it.
    assert not heavy & set(await running.call("modules"))
    assert await running.call("load", name="leftpad") == 4
    for name in ("sayso", "psutil", "msgpack", "wire"):
        assert "ModuleNotFoundError" in (await running.error("load", name=name)).message


def test_the_authors_api_leaves_functions_as_they_are_outside_a_worker():
    def function(): ...

    assert tuple(sayso_worker.__all__) == API
    decorators = [sayso_worker.tool, sayso_worker.tool(name="x"), sayso_worker.hook("reply"), sayso_worker.command("c")]
    assert [decorate(function) for decorate in decorators] == [function] * 4

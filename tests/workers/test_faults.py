"""Extensions that hang, crash, hoard, flood or lie."""

import asyncio
from types import SimpleNamespace

import psutil
import pytest

from sayso.workers import log, watch
from sayso_approvals.errors import Code

HOSTILE = """
    import threading
    wire = sys.modules["sayso_worker.wire"]
    channel = sys._getframe(1).f_locals["self"]._channel
    CALL = 3  # The number of the first request after the two of the start.
    REPORT = {"code": "EXTENSION_HANDLER_FAILED", "message": "m", "hint": "", "line": 1, "missing": None}

    def write(data):
        channel.send([memoryview(data)])

    def send(kind, value, request=CALL, times=1):
        write(b"".join(wire.frame(kind, request, value)) * times)

    def later(text):
        def run():
            while not os.path.exists(os.environ["TMPDIR"] + "/go"):
                time.sleep(0.005)
            exec(text, globals())
        threading.Thread(target=run).start()

    @tool
    def run(text): exec(text, globals())
"""


async def answer(name, arguments, clock):
    return "x" * 8_000_000


async def assert_gone(rig, running):
    assert not running.worker.alive
    await running.worker.stop()
    assert not psutil.pid_exists(running.worker.pid)
    assert not rig.leftovers()
    assert rig.faults.empty()


@pytest.mark.parametrize(
    "text",
    [
        "while True: pass",
        "sum(range(10**12))",
        "os.kill(os.getpid(), __import__('signal').SIGSTOP)",
        "while True: os.write(1, bytes(4096))",
        "write(wire.HEADER.pack(100, wire.RESULT, CALL)); time.sleep(60)",
        "send(wire.ASK, ['secret', {}]); time.sleep(60)",
    ],
    ids=["loop", "C code", "stopped", "output", "half a frame", "never reads"],
)
async def test_guarantee_5_the_deadline_kills(rig, text):
    running = await rig.start(HOSTILE, "timeout_seconds = 0.15")
    error = await running.error("run", text=text, ask=answer)
    assert error.code is Code.HANDLER_TIMEOUT
    assert "0.15 s" in error.message
    await assert_gone(rig, running)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("os._exit(7)", Code.WORKER_CRASHED, "status 7"),
        ("__import__('ctypes').string_at(0)", Code.WORKER_CRASHED, "signal 11"),
        ("os.closerange(3, 256); time.sleep(60)", Code.WORKER_CRASHED, "closed its connection"),
        ("x = []\nwhile True: x.append([0] * 100)", Code.MEMORY_EXCEEDED, "64 MiB"),
        ("threading.Thread(target=bytearray, args=[2**30]).start(); time.sleep(60)", Code.MEMORY_EXCEEDED, "64 MiB"),
        ("__import__('_thread').start_new_thread(bytearray, (2**30,)); time.sleep(60)", Code.MEMORY_EXCEEDED, "64 MiB"),
        ("write(b'this is not a frame')", Code.PROTOCOL_ERROR, "not a frame"),
        ("write(wire.HEADER.pack(2**31, wire.RESULT, CALL))", Code.PROTOCOL_ERROR, "16 MiB"),
        ("send(wire.RESULT, 1, request=99)", Code.PROTOCOL_ERROR, "another request"),
        ("send(wire.RESULT, float('inf'))", Code.PROTOCOL_ERROR, "not JSON"),
        ("send(wire.FAILURE, 'oops'); time.sleep(60)", Code.PROTOCOL_ERROR, "malformed error"),
        (
            "send(wire.FAILURE, REPORT | {'code': 'EXTENSION_NOT_APPROVED'}); time.sleep(60)",
            Code.PROTOCOL_ERROR,
            "malformed error",
        ),
        (
            "send(wire.FAILURE, REPORT | {'missing': ['secrets', 'x']}); time.sleep(60)",
            Code.PROTOCOL_ERROR,
            "malformed error",
        ),
        ("send(wire.ASK, ['secret'])", Code.PROTOCOL_ERROR, "malformed question"),
        ("send(wire.ASK, ['secret', {}, 1])", Code.PROTOCOL_ERROR, "malformed question"),
        ("send(wire.ASK, ['complete', {}, -1])", Code.PROTOCOL_ERROR, "malformed question"),
        ("send(wire.ASK, ['complete', {}, 1], times=10_000)", Code.PROTOCOL_ERROR, "without waiting"),
        ("send(wire.ASK, ['secret', {}], times=10_000)", Code.PROTOCOL_ERROR, "without waiting"),
        ("while True: send(wire.ASK, ['secret', {}]); time.sleep(0.1)", Code.PROTOCOL_ERROR, "a frame without"),
    ],
)
async def test_guarantee_5_a_fault_in_a_call_ends_only_the_worker(rig, text, code, words):
    running = await rig.start(HOSTILE, "memory_mib = 64")
    error, queued = await asyncio.gather(running.error("run", text=text, ask=answer), running.error("run", text=""))
    assert error.code is code
    assert words in error.message
    assert queued.code is Code.NOT_RUNNING
    await assert_gone(rig, running)


async def test_a_forged_error_is_cut_to_size(rig):
    running = await rig.start(HOSTILE)
    text = "send(wire.FAILURE, REPORT | {'message': 'x' * 10**6, 'hint': 'x' * 10**6, 'line': -5}); time.sleep(60)"
    error = await running.error("run", text=text)
    assert (len(error.message), len(error.hint)) == (4000, 4000)


async def test_a_second_result_is_a_fault_after_the_call(rig):
    running = await rig.start(HOSTILE)
    assert await running.call("run", text="send(wire.RESULT, 'forged', times=2)") == "forged"
    assert rig.faults.empty()
    assert (await rig.fault()).code is Code.PROTOCOL_ERROR
    await assert_gone(rig, running)


@pytest.mark.parametrize("frame", ["wire.ASK, ['secret', {'name': 'A'}]", "wire.RESULT, [1]", "wire.FAILURE, 1"])
async def test_a_worker_cannot_ask_or_lie_while_it_starts(rig, frame):
    plan = rig.plan(f"{HOSTILE}\n    send({frame}, request=2); time.sleep(60)")
    assert (await rig.refusal(plan)).code is Code.PROTOCOL_ERROR


async def test_guarantee_5_a_call_that_ignores_cancellation_is_killed(rig):
    running = await rig.start(HOSTILE)
    call = asyncio.create_task(running.call("run", text="print('here')\nwhile True: pass"))
    await rig.printed("here")
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    await assert_gone(rig, running)


async def test_guarantee_5_the_log_keeps_only_the_latest_output(rig):
    running = await rig.start(HOSTILE)
    await running.call("run", text="print('x' * 1_000_000); print('the \\x1b[31mend')")
    text = rig.log.text()
    assert text.endswith("xx\nthe <U+001B>[31mend\n")
    assert "bytes were dropped" in text
    assert len(text) < log.MAX_LOG_BYTES + 100


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        ("while True: pass", Code.RUNAWAY, "processor"),
        ("x = []\nwhile True: x.append(b'x' * 2**22); time.sleep(0.02)", Code.RUNAWAY, "allocating"),
        (
            "threading.stack_size(2**17)\nfor _ in range(200): threading.Thread(target=time.sleep, args=[60]).start()",
            Code.RUNAWAY,
            "128 threads",
        ),
        ("bytearray(2**32)", Code.MEMORY_EXCEEDED, "memory"),
        ("os._exit(0)", Code.WORKER_CRASHED, "status 0"),
        ("write(b'x')", Code.PROTOCOL_ERROR, "nobody asked"),
    ],
)
async def test_guarantee_5_a_fault_between_calls_is_reported_once(rig, monkeypatch, text, code, words):
    monkeypatch.setattr(watch, "PERIOD_SECONDS", 0.05)
    running = await rig.start(HOSTILE, "memory_mib = 2048")
    await running.call("run", text=f"later({text!r})")
    await asyncio.sleep(0.1)
    (running.worker.scratch / "go").touch()
    fault = await rig.fault()
    assert fault.code is code
    assert words in fault.message
    await assert_gone(rig, running)


async def test_threads_that_start_within_one_tick_of_the_cpu_clock_are_noticed(rig, monkeypatch):
    monkeypatch.setattr(watch, "PERIOD_SECONDS", 0.02)
    monkeypatch.setattr(watch, "MAX_THREADS", 2)
    stopped_clock = psutil.Process().cpu_times()
    monkeypatch.setattr(psutil.Process, "cpu_times", lambda process: stopped_clock)
    running = await rig.start(HOSTILE)
    await running.call("run", text="later('threading.Thread(target=time.sleep, args=[60]).start(); time.sleep(60)')")
    await asyncio.sleep(0.1)
    (running.worker.scratch / "go").touch()
    assert "2 threads" in (await rig.fault()).message


async def test_hard_work_in_a_call_and_a_quiet_thread_after_it_are_left_alone(rig, monkeypatch):
    monkeypatch.setattr(watch, "PERIOD_SECONDS", 0.02)
    monkeypatch.setattr(watch, "IDLE_CPU_SECONDS", 0.1)
    running = await rig.start(HOSTILE)
    await asyncio.sleep(0.1)
    await running.call("run", text="x = b'x' * 2**27\nwhile time.process_time() < 0.4: pass\nlater('')")
    await asyncio.sleep(0.3)
    assert running.worker.alive


async def test_guarantee_5_only_a_few_questions_may_be_open_at_once(rig):
    async def never(name, arguments, clock):
        await asyncio.sleep(600)

    running = await rig.start(HOSTILE)
    text = "[send(wire.ASK, ['complete', {}, n]) for n in range(1, 10)]; time.sleep(60)"
    assert "without waiting" in (await running.error("run", text=text, ask=never)).message


async def test_output_that_is_taken_back_before_the_host_reads_it_costs_no_result(rig, monkeypatch):
    running = await rig.start("@tool\ndef ping(): return 'pong'")
    monkeypatch.setattr(running.worker._connection._process, "_printed", SimpleNamespace(poll=lambda wait: [1]))
    assert await running.call("ping") == "pong"

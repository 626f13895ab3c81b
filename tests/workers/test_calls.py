"""Calls of well-meaning code: what goes in, what comes out, and what an error says."""

import asyncio
from pathlib import Path
from types import SimpleNamespace

import pytest

from sayso.workers.connection import Connection
from sayso_approvals.errors import Code
from sayso_worker import wire

EVALUATE = """
    import collections, enum, http

    def nested(depth):
        return [nested(depth - 1)] if depth else 0

    def cycle():
        items = []
        items.append({"again": items})
        return items

    @tool
    def evaluate(text): return eval(text)

    @tool
    def echo(value): return value
"""


async def test_json_values_arrive(rig):
    running = await rig.start(EVALUATE)
    for text, expected in {
        "'x' * 200_000": "x" * 200_000,
        "[[1]] * 2": [[1], [1]],
        "{1: (2, 3), None: 0, 1.5: 0, False: 0}": {"1": [2, 3], "null": 0, "1.5": 0, "false": 0},
        "[2**64, -(10**100)]": [2**64, -(10**100)],
        "{'\\ud800': 'a\\udfffb\\u2028'}": {"\ufffd": "a\ufffdb\u2028"},
        "collections.Counter('aab')": {"a": 2, "b": 1},
        "[http.HTTPStatus.OK, http.HTTPMethod.GET]": [200, "GET"],
        "list(range(20_000))": list(range(20_000)),
    }.items():
        assert await running.call("evaluate", text=text) == expected
    assert str(await running.call("evaluate", text="nested(64)")) == "[" * 64 + "0" + "]" * 64
    value = {"big": 10**30, "text": "é" * 2**20}
    assert await running.call("echo", value=value) == value


async def test_a_result_that_cannot_be_sent_is_explained_and_the_worker_goes_on(rig):
    running = await rig.start(EVALUATE)
    for text, code, words in [
        ("b'x'", Code.RESULT_NOT_JSON, "result is of type bytes"),
        ("{'rows': [1, {2}]}", Code.RESULT_NOT_JSON, "result['rows'][1] is of type set"),
        ("[collections.deque()]", Code.RESULT_NOT_JSON, "result[0] is of type collections.deque"),
        ("[float('nan')]", Code.RESULT_NOT_JSON, "result[0] is the float nan"),
        ("cycle()", Code.RESULT_NOT_JSON, "result[0]['again'] is a list that contains itself"),
        ("{(1, 2): 3}", Code.RESULT_NOT_JSON, "key of type tuple"),
        ("{1: 0, '1': 0}", Code.RESULT_NOT_JSON, "repeats the key '1'"),
        ("'x' * 20_000_000", Code.LIMIT_EXCEEDED, "16 MiB"),
        ("'é' * 9_000_000", Code.LIMIT_EXCEEDED, "16 MiB"),
        ("['x' * 10**6] * 10**5", Code.LIMIT_EXCEEDED, "16 MiB"),
        ("nested(65)", Code.LIMIT_EXCEEDED, "64 deep"),
        ("[0] * 10**6", Code.LIMIT_EXCEEDED, "1,000,000"),
        ("10**5000", Code.LIMIT_EXCEEDED, "bits"),
    ]:
        error = await running.error("evaluate", text=text)
        assert (text, error.code) == (text, code)
        assert words in error.message
    assert (await running.error("echo", value="x" * 20_000_000)).code is Code.LIMIT_EXCEEDED
    assert await running.call("echo", value=1) == 1


async def test_an_exception_gives_its_type_message_and_line(rig):
    running = await rig.start("""
        def parse(text):
            return __import__("json").loads(text)

        class Broken(Exception):
            def __str__(self): raise ValueError

        @tool
        def run(text): exec(text)
    """)
    error = await running.error("run", text="parse('{')")
    assert error.code is Code.HANDLER_FAILED
    assert error.message.startswith("JSONDecodeError: Expecting property name")
    assert error.message.endswith("(line 3)")
    assert error.quote == 'line 3: return __import__("json").loads(text)'
    assert 'line 3, in parse\n    return __import__("json").loads(text)' in rig.log.text()
    assert "sayso_worker" not in rig.log.text()
    for text, start in {
        "sys.exit(2)": "SystemExit: 2",
        "raise KeyboardInterrupt": "KeyboardInterrupt",
        "raise Broken": "Broken",
        "raise ValueError('\\x1b[2K\\ud800' + 'x' * 10**7)": "ValueError: <U+001B>[2K\ufffdxxx",
        "def f(): f()\nglobals()['f'] = f\nf()": "RecursionError",
    }.items():
        error = await running.error("run", text=text)
        assert error.code is Code.HANDLER_FAILED
        assert error.message.startswith(start)
        assert len(error.message) < 5000


async def test_output_goes_to_the_log_and_input_is_at_its_end(rig):
    running = await rig.start("""
        print("hi")

        @tool
        def noisy():
            os.write(1, b"x\\xff")
            print("warning", file=sys.stderr)
            print("no newline", end="")
            return sys.stdin.read()
    """)
    assert await running.call("noisy") == ""
    assert rig.log.text() == "hi\nx\ufffdwarning\nno newline"


async def test_ordinary_standard_library_code_works(rig):
    source = b"""
from __future__ import annotations
import asyncio, dataclasses, inspect, pickle, sqlite3, tempfile, time
from sayso_worker import Context, tool

@dataclasses.dataclass
class Point:
    x: int

loops = set()

@tool
async def work(ctx: Context):
    await asyncio.to_thread(time.sleep, 0.05)
    loops.add(asyncio.get_running_loop())
    with tempfile.TemporaryDirectory() as folder:
        database = sqlite3.connect(folder + "/db")
        database.execute("create table t as select 7")
        point = pickle.loads(pickle.dumps(Point(*database.execute("select * from t").fetchone())))
    return [dataclasses.asdict(point), len(loops), inspect.getsource(Point).split()[2]]
"""
    running = await rig.run(rig.plan_of(source))
    assert [await running.call("work") for _ in range(2)] == [[{"x": 7}, 1, "Point:"]] * 2


async def test_hooks_commands_and_checks_are_called(rig):
    running = await rig.start("""
        @hook("tool_call")
        def _(event): return ["first", event]

        @hook("tool_call")
        async def _(event, ctx): return ["second", ctx.tool_call_id]

        @command("shout")
        def loud(args): return args.upper()

        @tool(name="other-name", description="Said here.")
        def named(): return 1

        def test_passes(): return object()
        def test_fails(): assert 1 == 2, "no"
        def test_reads(): os.listdir(".")
    """)
    worker, manifest = running.worker, running.plan.manifest
    hooks = [await worker.call("hook", hook, {"event": {"a": 1}}, None) for hook in manifest.hooks]
    assert hooks == [["first", {"a": 1}], ["second", None]]
    assert await worker.call("command", manifest.commands[0], {"args": "hi"}, None) == "HI"
    assert await running.call("other-name") == 1
    checks = [worker.call("check", check, {}, None) for check in manifest.checks]
    passed, failed, denied = await asyncio.gather(*checks, return_exceptions=True)
    assert passed is None
    assert failed.message.startswith("AssertionError: no (line ")
    assert denied.code is Code.PERMISSION_DENIED


async def test_calls_take_turns_in_order_and_each_gets_its_whole_time(rig):
    code = "seen = []\n@tool\ndef note(n):\n time.sleep(0.05)\n seen.append(n)\n return seen"
    running = await rig.start(code, "timeout_seconds = 0.5")
    results = await asyncio.gather(*(running.call("note", n=n) for n in range(12)))
    assert results == [list(range(n + 1)) for n in range(12)]


async def test_cancelling_sets_the_flag_first(rig):
    running = await rig.start("""
        @tool
        def wait(ctx):
            print("waiting")
            while not ctx.cancelled:
                time.sleep(0.005)
            print("tidied up")

        @tool
        def flag(ctx): return ctx.cancelled
    """)
    call = asyncio.create_task(running.call("wait"))
    await rig.printed("waiting")
    call.cancel()
    with pytest.raises(asyncio.CancelledError):
        await call
    assert "tidied up" in rig.log.text()
    assert await running.call("flag") is False


async def test_a_cancellation_that_crosses_the_result_does_no_harm(rig, monkeypatch):
    monkeypatch.setattr(Connection, "wait_briefly", lambda self: None)  # Or the result would always come first.
    running = await rig.start(EVALUATE)
    for turns in range(1, 40):
        call = asyncio.create_task(running.call("echo", value="old"))
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        assert await running.call("echo", value=turns) == turns


async def test_a_failure_inside_a_task_group_is_reported_as_itself(rig):
    running = await rig.start("""
        import asyncio

        async def part():
            raise ValueError("the real cause")

        @tool
        async def whole():
            async with asyncio.TaskGroup() as group:
                group.create_task(part())
    """)
    assert (await running.error("whole")).message == "ValueError: the real cause (line 5)"


async def test_exit_exists_and_ends_only_the_call(rig):
    running = await rig.start("@tool\ndef leave(): exit(3)")
    assert (await running.error("leave")).message == "SystemExit: 3 (line 3)" and running.worker.alive


def test_the_manual_states_every_limit_of_a_result():
    manual = (Path(__file__).parents[2] / "docs/extensions.md").read_text()
    limits = [f"{wire.MAX_FRAME_BYTES >> 20} MiB", f"{wire.MAX_VALUES:,} keys", f"{wire.MAX_DEPTH} deep"]
    limits += [f"{wire.MAX_INTEGER_BITS:,} bits", f"{wire.MAX_MESSAGE_CHARACTERS:,} characters"]
    assert [limit for limit in limits if limit not in manual.partition("## Limits")[2]] == []


async def test_a_series_of_small_calls_lets_the_event_loop_run(rig, monkeypatch):
    running = await rig.start(EVALUATE)
    poll = running.worker._connection._link._poll
    patient = SimpleNamespace(poll=lambda milliseconds: poll.poll(10_000))  # So that every brief wait is enough.
    monkeypatch.setattr(running.worker._connection._link, "_poll", patient)
    turns = []
    for number in range(48):
        asyncio.get_running_loop().call_soon(lambda: turns.append(number))  # noqa: B023
        assert await running.call("echo", value=number) == number
    assert len(set(turns)) == 3

"""`ctx`, from the handler's side to the broker's."""

import asyncio
from datetime import UTC, datetime

import pytest

from sayso.workers import connection
from sayso_approvals.errors import Code, SaysoError

EVALUATE = """
    from concurrent.futures import ThreadPoolExecutor
    contexts = []

    def refusal(function):
        try:
            function()
        except Exception as error:
            return [type(error).__name__, str(error)]

    @tool
    def evaluate(text, ctx):
        contexts.append(ctx)
        return eval(text, globals() | {"ctx": ctx})
"""


def answering(answer, heard=None):
    async def ask(name, arguments, clock):
        if heard is not None:
            heard.append((name, arguments))
        if isinstance(answer, Exception):
            raise answer
        return answer

    return ask


async def test_ctx_describes_the_call(rig):
    running = await rig.start(EVALUATE)
    text = "[ctx.extension, ctx.revision, ctx.tool_call_id, str(ctx.workspace), os.getcwd()]"
    assert await running.call("evaluate", text=text) == ["sample", "r1", "call_1", *[str(rig.workspace)] * 2]
    text = "[str(ctx.scratch), os.environ['TMPDIR'], os.environ['HOME']]"
    assert await running.call("evaluate", text=text) == [str(running.worker.scratch)] * 3
    before = datetime.now(UTC)
    now = await running.call("evaluate", text="ctx.now().isoformat()")
    assert before <= datetime.fromisoformat(now) <= datetime.now(UTC)


async def test_each_power_is_one_question(rig):
    running = await rig.start(EVALUATE)
    page = {"status": 200, "headers": {}, "content": '{"é": 1}'.encode()}
    latin = {"status": 200, "headers": {"content-type": 'text/plain; charset="ISO-8859-1"'}, "content": b"\xe9"}
    get = {"method": "GET", "url": "u", "headers": {}, "body": None}
    post = get | {"method": "POST", "headers": {"content-type": "application/json"}, "body": b"[1]"}
    done = {"returncode": 0, "stdout": "out", "stderr": ""}
    for text, question, answer, result in [
        ("ctx.http('POST', 'u', json=[1]).json()", ("http", post), page, {"é": 1}),
        ("ctx.http('GET', 'u').text", ("http", get), latin, "é"),
        ("ctx.http('GET', 'u', body=b'\\xff').status", ("http", get | {"body": b"\xff"}), page, 200),
        ("ctx.secret('KEY')", ("secret", {"name": "KEY"}), "placeholder", "placeholder"),
        (
            "ctx.run(['ls', ctx.workspace]).stdout",
            ("run", {"argv": ["ls", str(rig.workspace)], "input": ""}),
            done,
            "out",
        ),
        ("ctx.history.search('a', limit=2)", ("history.search", {"text": "a", "limit": 2}), [1], [1]),
        ("ctx.history.window('c', before=1)", ("history.window", {"citation": "c", "before": 1}), [], []),
        ("ctx.history.trace('c')", ("history.trace", {"citation": "c"}), {}, {}),
        ("ctx.history.lineage()", ("history.lineage", {"session": None}), {}, {}),
        ("ctx.select('t', ('a', 'b'))", ("select", {"title": "t", "options": ["a", "b"]}), "b", "b"),
        ("ctx.confirm('q')", ("confirm", {"question": "q"}), True, True),
        ("ctx.notify('n')", ("notify", {"text": "n"}), None, None),
        ("ctx.follow_up('f')", ("follow_up", {"text": "f"}), None, None),
    ]:
        heard = []
        assert await running.call("evaluate", text=text, ask=answering(answer, heard)) == result
        assert heard == [question]


async def test_a_refusal_can_be_caught_or_ends_the_call_with_the_same_words(rig):
    running = await rig.start(EVALUATE)
    denied = answering(SaysoError(Code.PERMISSION_DENIED, "Not declared", "Add it."))
    caught = "refusal(lambda: ctx.secret('A'))"
    assert await running.call("evaluate", text=caught, ask=denied) == ["PermissionDenied", "Not declared"]
    error = await running.error("evaluate", text="ctx.secret('A')", ask=denied)
    assert (error.code, error.message, error.hint) == (Code.PERMISSION_DENIED, "Not declared", "Add it.")
    failed = answering(SaysoError(Code.TOOL_FAILED, "No route"))
    assert await running.call("evaluate", text=caught, ask=failed) == ["RuntimeError", "No route"]
    assert "16 MiB" in (await running.call("evaluate", text=caught, ask=answering("x" * 2**24)))[1]
    _, message = await running.call("evaluate", text=caught, ask=answering(ValueError("hunter2")))
    assert "ValueError" in message
    assert "hunter2" not in message


async def test_a_bad_request_fails_in_the_worker(rig):
    running = await rig.start(EVALUATE)
    for text, words in {
        "ctx.run('git status')": "no shell",
        "ctx.http('POST', 'u', body={})": "use json=",
        "ctx.notify({1})": "['text'] is of type set",
        "ctx.http('POST', 'u', body=bytes(2**24))": "ctx.http is over the limit of 16 MiB",
        "contexts[0].notify('late')": "after its call had returned",
    }.items():
        assert words in (await running.error("evaluate", text=text)).message


async def test_threads_each_get_their_own_answer(rig):
    async def ask(name, arguments, clock):
        await asyncio.sleep(0)
        return arguments["name"].upper()

    running = await rig.start(EVALUATE)
    text = "list(ThreadPoolExecutor(8).map(lambda n: ctx.cancelled or ctx.secret(f'k{n}'), range(200)))"
    assert await running.call("evaluate", text=text, ask=ask) == [f"K{n}" for n in range(200)]


async def test_the_clock_stops_only_while_a_person_thinks(rig):
    async def person(name, arguments, clock):
        with clock.paused():
            await asyncio.sleep(0.6)
        return True

    running = await rig.start(EVALUATE, "timeout_seconds = 0.4")
    assert await running.call("evaluate", text="ctx.confirm('?')", ask=person) is True
    error = await running.error("evaluate", text="ctx.confirm('?') and time.sleep(60)", ask=person)
    assert error.code is Code.HANDLER_TIMEOUT


@pytest.mark.parametrize("ending", ["cancel", "deadline", "stop"])
async def test_an_open_question_ends_with_its_call(rig, ending):
    asked, dropped = asyncio.Event(), asyncio.Event()

    async def never(name, arguments, clock):
        asked.set()
        try:
            await asyncio.sleep(600)
        finally:
            dropped.set()

    running = await rig.start(EVALUATE, "timeout_seconds = 0.4" if ending == "deadline" else "")
    call = asyncio.create_task(running.error("evaluate", text="ctx.confirm('?')", ask=never))
    await asked.wait()
    if ending == "cancel":
        call.cancel()
    elif ending == "stop":
        await running.worker.stop()
    await asyncio.wait([call])
    await asyncio.wait_for(dropped.wait(), 10)
    if ending == "cancel":
        assert call.cancelled()
        assert await running.call("evaluate", text="1") == 1
    else:
        assert call.result().code is (Code.INTERRUPTED if ending == "stop" else Code.HANDLER_TIMEOUT)


async def test_guarantee_5_a_flood_of_questions_is_kept_from_the_broker(rig):
    running, heard = await rig.start(EVALUATE), []
    error = await running.error("evaluate", text="[ctx.notify('!') for _ in range(10**9)]", ask=answering(None, heard))
    assert "at most 1,000 times" in error.message
    assert len(heard) == connection.MAX_ASKS


async def test_a_header_is_found_in_any_case(rig):
    async def ask(name, arguments, clock):
        return {"status": 200, "headers": {"x-next": "2"}, "content": b""}

    running = await rig.start("""
        @tool
        def page(ctx):
            headers = ctx.http("GET", "https://example.test").headers
            return [headers["X-Next"], headers.get("X-NEXT"), "X-Next" in headers, headers.get("Link", "none"), headers]
    """)
    assert await running.call("page", ask) == ["2", "2", True, "none", {"x-next": "2"}]

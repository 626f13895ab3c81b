"""`ctx.complete`: its answers, its budget, its cost and its end."""

import asyncio
import base64
import json

import pytest

import model_server
from driving import events, extension, install
from ledger.outsider import first_bad_line
from powers import DO, audit, evaluator, failure, png, soon
from sayso import Code, Reply, Text, Usage
from sayso.history import History
from sayso.session.commands import execute

NUMBERS = {"type": "array", "items": {"$ref": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}


class Gated:
    """Echoes each extension's prompt once `open` is set. It uses all the tokens that it may."""

    name, context_window = "gated", 100_000

    def __init__(self):
        self.open, self.waiting, self.most, self.cancelled = asyncio.Event(), 0, 0, 0

    async def stream(self, request):
        self.waiting += 1
        self.most = max(self.most, self.waiting)
        try:
            await self.open.wait()
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.waiting -= 1
        usage = Usage(input_tokens=4, output_tokens=request.max_tokens, cost=0.5)
        yield Reply(parts=(Text(text=request.messages[0].text.upper()),), usage=usage)


@pytest.mark.slow
def test_a_request_has_pictures_no_history_and_no_tools_and_its_cost_is_counted(sayso, server, workspace, sayso_home):
    (workspace / "do.py").write_text(extension(DO.format(name="do"), model_tokens=5000))
    script = sayso.script(server=server, env={"SAYSO_API_KEY": "sesame-sesame"})
    script.install("do.py")
    assert "at your cost: up to 5,000 tokens" in script.send("/extension inspect do")["message"]
    code = f"[ctx.complete('Colour?', system='Be brief.', images=[{png()!r}]), str(os.environ)]"
    server.add(model_server.call("do", code=code), "Red, sesame-sesame.", "Done.")
    script.ok("My secret plan.")
    sent = server.requests[1]
    assert [each["role"] for each in sent["messages"]] == ["system", "user"] and not sent.get("tools")
    assert base64.b64encode(png()).decode() in json.dumps(sent) and "secret plan" not in json.dumps(sent)
    assert 3000 < sent["max_tokens"] < 3500 and "max_tokens" not in server.requests[2]
    assert server.headers[1]["authorization"] == "Bearer sesame-sesame"
    [result] = script.of_type("tool_result")
    assert result["text"].startswith('["Red, [masked].", ') and "SAYSO" not in result["text"]
    assert "do r1 asked scripted: 100 tokens in, 10 out" in sayso.run("audit", script.id).stdout
    sayso.run("audit", "verify", script.id)
    assert (
        script.close() == 0
        and first_bad_line(script.ledger.read_bytes(), (sayso_home / "seals" / script.id).read_bytes()) is None
    )


async def test_eight_threads_ask_at_once_and_each_gets_its_own_answer(open_session):
    session = await open_session(model=(model := Gated()))
    do = await evaluator(session, model_tokens=1_000_000, timeout_seconds=20)
    each = "lambda n: ctx.progress('On') or ctx.cancelled or ctx.complete(f'p{n}')"
    asking = asyncio.create_task(do(f"list(ThreadPoolExecutor(20).map({each}, range(40)))"))
    await soon(lambda: model.waiting == 8)
    model.open.set()
    assert await asking == [f"P{n}" for n in range(40)]
    assert (model.most, session.usage.cost) == (8, 20)
    await session.close()
    assert (await open_session(resume=session.id)).usage.cost == 20


async def test_guarantee_4_threads_together_stay_within_the_budget(open_session):
    session = await open_session(model=(model := Gated()))
    do = await evaluator(session, model_tokens=20_000)
    asking = asyncio.create_task(failure(do("list(ThreadPoolExecutor(8).map(ctx.complete, 'abcdefgh'))")))
    await soon(lambda: model.waiting >= 2)
    model.open.set()
    assert "write under [tool.sayso]: model_tokens = 40008" in (await asking).message
    assert session.usage.input_tokens + session.usage.output_tokens == 20_000
    assert await do("ctx.complete('again')") == "AGAIN"  # Each call has its own budget.


async def test_a_model_that_reports_no_usage_still_uses_up_the_budget(session, model):
    model.lines += ["x" * 400] * 9
    error = await failure((await evaluator(session, model_tokens=300))("[ctx.complete('a') for _ in range(9)]"))
    assert "one call may use 300 model tokens" in error.message and len(model.lines) == 6


async def test_an_abort_cancels_every_request_and_the_worker_lives_on(open_session):
    session = await open_session(model=(model := Gated()))
    do = await evaluator(session, model_tokens=100_000)
    pid = await do("os.getpid()")
    async with session.turn() as turn:
        asking = asyncio.create_task(turn.call("do", {"code": "list(ThreadPoolExecutor(3).map(ctx.complete, 'abc'))"}))
        await soon(lambda: model.waiting == 3)
        session.abort()
        await asyncio.wait([asking])
    assert model.cancelled == 3 and await do("os.getpid()") == pid
    assert audit(session, "no answer") == ["do r1 got no answer from gated (EXTENSION_INTERRUPTED)"] * 3


async def test_a_structured_answer_is_checked_and_asked_for_once_more(session, model):
    do = await evaluator(session, model_tokens=9000)
    model.lines += ['["one"]', "```json\n[1, 2]\n```"]
    assert json.dumps(await do(f"ctx.complete('Count.', schema={NUMBERS})")) == "[1, 2]"
    assert "'one' is not of type 'integer'" in model.request.messages[0].text and '"$defs"' in model.request.system
    model.lines += ["[NaN]", "No."]
    assert "twice did not fit" in (await failure(do(f"ctx.complete('Count.', schema={NUMBERS})"))).message


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("'a', schema={'type': 'thing'}", "cannot use the schema"),
        ("'a', schema={'$ref': '#/$defs/none'}", "leads nowhere"),
        ("'a', schema={'pattern': '(a{1000}){1000}'}", "repeats"),
        ("'a', images=[b'text']", "not PNG, JPEG, GIF or WebP"),
        ("''", "at least 1 character"),
        ("'a' * 40_000", "this prompt takes about 10,004"),
    ],
)
async def test_a_bad_request_never_reaches_the_model(session, model, arguments, words):
    error = await failure((await evaluator(session, model_tokens=9000))(f"ctx.complete({arguments})"))
    assert words in error.message and model.request is None


async def test_guarantee_4_the_model_is_asked_only_if_declared_and_the_rules_allow(open_session, model, sayso_home):
    error = await failure((await evaluator(await open_session()))("ctx.complete('a')"))
    assert (error.code, error.hint) == (Code.PERMISSION_DENIED, "Write under [tool.sayso]: model_tokens = 200000")
    without = await evaluator(await open_session(model=None), model_tokens=100)
    assert "no model is set" in (await failure(without("ctx.complete('a')"))).message

    (sayso_home / "config.toml").write_text('[[rules]]\naction = "deny"\neffect = "model"\n')
    session = await open_session()
    body = DO.format(name="do") + "@command('go')\ndef go(args, ctx): return ctx.complete('a')"
    await install(session, "do", extension(body, model_tokens=100))
    assert (await failure(session.extensions.call("do", {"code": "1"}))).code is Code.TOOL_DENIED
    assert "do not let ctx.complete ask the model" in (await failure(execute(session, "/go"))).message
    assert model.request is None


async def test_a_turns_usage_and_the_viewers_total_include_it(open_session, server, store, workspace):
    session = await open_session({"model": "scripted", "base_url": server.url}, model=None)
    await evaluator(session, model_tokens=9000)
    server.add(model_server.call("do", code="list(ThreadPoolExecutor().map(ctx.complete, 'ab'))"))
    server.add("A.", model_server.truncated("B"), "Done.")
    result = await session.prompt("Go.")
    assert result.usage.input_tokens == session.usage.input_tokens == 400
    assert "cut off" in events(session.ledger, "tool/result")[0]["result"]["text"]
    history = History(store, workspace)
    assert history.overview(session.id).usage.input_tokens == 400
    history.close()

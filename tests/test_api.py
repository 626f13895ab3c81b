"""The Python API, used as a program would use it: by the names that `sayso` exports."""

import asyncio
import dataclasses
import functools
import inspect
import io
import json
import re
import runpy
import subprocess
import sys
import threading

import pydantic
import pytest

import model_server
import sayso
from driving import EXAMPLES, events, extension, install, receipts
from powers import failure, outcomes
from sayso import Code, Reply, SaysoError, Session, Text, Thinking, Usage, host_tool
from sayso.providers.scripted import call
from sayso.session.extensions import RevisionView
from sayso.values.messages import Image
from sayso_approvals.permissions import Grants
from sayso_approvals.review import Item, Power

PAGE = (EXAMPLES.parent / "docs/python-api.md").read_text("utf-8")
MANUAL = "\n\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.S))

KEPT = {
    "Code": "",
    "ExtensionView": "id revisions running suspended",
    "Extensions": "approve call commands define define_file inspect keep logs reject remove resolve restore "
    "review revoke rollback run stop waiting",
    "Message": "",
    "Model": "context_window name stream",
    "ModelError": "code hint message quote retry_after transient",
    "Notice": "extension message type",
    "Person": "allow confirm select",
    "Progress": "done extension id line text total type",
    "Receipt": "actor extension hash intent outcome revision seq session subject time tool_call turn type",
    "Reply": "calls native parts text truncated usage",
    "Request": "effort max_tokens messages system tools",
    "Result": "code data message ok type undelivered usage waiting",
    "Review": "approve_command author baseline checks commands diff dropped grants hooks limits lock powers prompts "
    "purpose sandbox source status target tools unresolved warnings",
    "Run": "",
    "SaysoError": "code hint message quote",
    "Session": "abort add_constraint close compact constraints context_used effort extensions follow_up fork id "
    "ledger messages model proceed prompt revoke_constraint set_effort set_model set_system_prompt set_tools settings "
    "steer subscribe tools turn usage workspace",
    "Setback": "actor code extension hash hint intent message outcome revision seq session subject time tool_call turn "
    "type",
    "Settings": "api_key base_url context_window effort environ home keys landlock_abi max_steps max_tokens model pins "
    "rules sandbox shell storage title_model trust workspaces",
    "Target": "extension hash revision session",
    "Text": "native text type",
    "Thinking": "native text type",
    "ToolCall": "arguments id name native problem type",
    "ToolResult": "code diff id image images more_images name text type",
    "ToolSpec": "description input_schema name",
    "Turn": "briefing call instructions receipts tools waiting",
    "Update": "",
    "Usage": "cache_read_tokens cache_write_tokens cost input_tokens output_tokens",
    "UserMessage": "images text",
    "host_tool": "",
    "load_settings": "",
}
REACHED = {
    Grants: "changes of paths powers read write",
    Image: "data media_type",
    Item: "heading text",
    Power: "new text",
    RevisionView: "hash revision status",
}
"""Values that public members hold. Their fields are promised, but not their names."""


def version(number):
    return extension(f'@tool\ndef version() -> int:\n    """Which one this is."""\n    return {number}\n')


def members(thing):
    """The public members that sayso's own code gives a class."""
    names = set()
    for base in thing.__mro__ if inspect.isclass(thing) and thing is not Code else ():
        if base.__module__.startswith("sayso"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= set(re.findall(r"\bself\.(\w+)(?::[^=\n]+)? = ", inspect.getsource(base)))
    return " ".join(sorted(name for name in names - {"model_config", "model_post_init"} if not name.startswith("_")))


def test_the_public_names_are_those_that_are_promised():
    assert {name: members(getattr(sayso, name)) for name in sayso.__all__} == KEPT
    assert {kind: members(kind) for kind in REACHED} == REACHED


def test_the_manual_names_every_member_of_what_a_program_drives():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", PAGE))))
    driven = ("Session", "Extensions", "ExtensionView", "Person", "Result", "Review", "Turn")
    assert {*sayso.__all__, *" ".join(KEPT[name] for name in driven).split()} - words == set()


async def test_a_prompt_yields_everything_that_happens_and_then_a_result_with_usage(open_session):
    class Scribe:
        name, context_window = "scribe", 100_000

        async def stream(self, request):
            first = len(request.messages) == 1
            piece = Thinking(text="A tool, then.") if first else Text(text="Review it.")
            yield piece
            calls = [call("extension_define", id="v", source=version(1))] if first else []
            yield Reply(parts=(piece, *calls), usage=Usage(input_tokens=10, output_tokens=2, cost=0.25))

    session = await open_session(model=Scribe())
    updates = [update async for update in session.prompt("Go.")]

    kinds = "thinking tool_call extension/intent-scheduled tool_result text extension/defined result"
    assert [update.type for update in updates] == kinds.split()
    assert all(isinstance(update, sayso.Update) for update in updates)
    result = updates[-1]
    assert (result.ok, result.message, [*map(str, result.waiting)]) == (True, "Review it.", ["v r1"])
    assert result.usage == session.usage == Usage(input_tokens=20, output_tokens=4, cost=0.5)


async def test_a_listener_hears_until_it_unsubscribes(session):
    heard = []
    unsubscribe = session.subscribe(heard.append)
    await session.extensions.define("v", version(1))
    unsubscribe()
    unsubscribe()
    await session.extensions.define("v", version(2))
    assert [update.type for update in heard] == ["extension/defined"]


async def test_a_model_that_fails_gives_a_result_and_a_refused_prompt_raises(session, model):
    run = session.prompt("The script is empty.")
    with pytest.raises(SaysoError) as refused:
        session.prompt("Another.")
    assert (refused.value.code, (await run).code) == (Code.SESSION_BUSY, Code.MODEL_REJECTED)
    model.lines += ["Fine."]
    assert (await session.prompt("Again.")).message == "Fine."


async def test_a_resumed_session_keeps_its_approvals_and_a_fork_keeps_none(open_session, model):
    model.lines += ["Hello.", "Ada.", "Ada."]
    first = await open_session()
    await first.prompt("My name is Ada.")
    await install(first, "v", version(1))
    copy = await first.fork()
    await first.close()

    resumed = await open_session(resume=first.id)
    assert "version" not in [tool.name for tool in resumed.tools]
    await resumed.extensions.restore()
    assert await resumed.extensions.call("version") == 1
    await resumed.prompt("Who am I?")
    assert model.request.messages[0].text == "My name is Ada."

    for options in ({"resume": copy}, {"fork": first.id}, {"fork": first.id, "in_memory": True}):
        fork = await open_session(**options)
        assert (fork.id != first.id, fork.messages[0].text) == (True, "My name is Ada.")
        with pytest.raises(SaysoError) as refused:
            await fork.extensions.run("v", "r1")
        assert refused.value.code is Code.NOT_APPROVED


async def test_a_session_in_memory_stores_nothing(open_session, model, sayso_home, workspace):
    model.lines += [[call("version"), call("bash", command="echo hi")], "Done."]
    session = await open_session(in_memory=True)
    await install(session, "v", version(1))
    assert (await session.prompt("My name is Ada.")).ok
    assert [each.code for each in session.seen if each.type == "tool_result"] == [None, None]
    await session.close()

    assert session.ledger is None
    assert [path for folder in (sayso_home, workspace) for path in folder.rglob("*") if not path.is_dir()] == []


@pytest.mark.parametrize("way", ["cancel the await", "cancel the iteration", "abort", "break"])
async def test_cancelling_ends_the_tool_and_keeps_the_session(open_session, model, way):
    began, ended = asyncio.Event(), asyncio.Event()

    async def stall() -> None:
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async def watch(run):
        if way == "cancel the await":
            return await run
        async for update in run:
            if way == "break" and update.type == "tool_call":
                await began.wait()
                break
        return update

    model.lines += [call("stall"), "Still here."]
    session = await open_session(tools=[stall])
    run = session.prompt("Stall.")
    watcher = asyncio.create_task(watch(run))
    await began.wait()
    if way == "abort":
        session.abort()
    elif way != "break":
        watcher.cancel()
    await asyncio.wait([watcher])
    assert watcher.cancelled() == way.startswith("cancel")
    if way == "break":
        await ended.wait()
        await run

    assert ended.is_set()
    assert (await session.prompt("And now?")).message == "Still here."
    assert (await run).code == Code.TURN_ABORTED
    assert [each["result"]["code"] for each in events(session.ledger, "tool/result")] == ["OUTCOME_UNKNOWN"]


@dataclasses.dataclass
class Point:
    x: int
    y: int


class Shelf(pydantic.BaseModel):
    name: str

    def label(self, prefix: str = "#") -> str:
        """Label the shelf."""
        return prefix + self.name


async def test_own_tools_may_be_plain_async_or_methods(open_session):
    threads = []

    def mirror(point: Point) -> Point:
        """Swap the axes."""
        threads.append(threading.current_thread())
        return Point(point.y, point.x)

    async def divide(a: int, b: int) -> float:
        return a / b

    session = await open_session(tools=[mirror, divide, Shelf(name="tea").label], builtin_tools=False)
    async with session.turn() as turn:
        assert (turn.tools[0].name, turn.tools[0].description) == ("mirror", "Swap the axes.")
        assert (await turn.call("mirror", {"point": {"x": 1, "y": 2}})).text == '{"x":2,"y":1}'
        assert (await turn.call("divide", {"a": 1, "b": 2})).text == "0.5"
        assert (await turn.call("label", {})).text == "#tea"
        assert (await turn.call("divide", {"a": 1, "b": 0})).text == "TOOL_FAILED: ZeroDivisionError: division by zero"
        assert (await turn.call("divide", {"a": "1", "b": 2})).code == Code.TOOL_INVALID_ARGUMENTS
    assert threads != [threading.current_thread()]


@pytest.mark.parametrize(("action", "answer", "sent"), [("deny", "once", 0), ("ask", "denied", 0), ("ask", "once", 1)])
async def test_the_persons_rules_match_the_effects_of_own_tools(open_session, action, answer, sent):
    calls = []

    def post() -> None:
        calls.append("post")

    def count() -> int:
        return len(calls)

    class Someone:
        async def allow(self, call, what, *, once_only):
            return answer

    rules = {"rules": [{"action": action, "effect": "network"}]}
    session = await open_session(rules, tools=[host_tool(post, effects=["network"]), count], person=Someone())
    async with session.turn() as turn:
        assert (await turn.call("post", {})).code == (None if sent else Code.TOOL_DENIED)
        assert (await turn.call("count", {})).text == str(sent)


def bash(command: str): ...
def positional(a: int, /): ...
def opaque(lock: threading.Thread): ...
def unknown(a: "Nowhere"): ...  # noqa: F821
def fine(a: int): ...


@pytest.mark.parametrize(
    ("function", "effects", "cause"),
    [
        (lambda: 1, (), "providers refuse that name"),
        (bash, (), "belongs to one of sayso's own"),
        (positional, (), "cannot be passed by keyword"),
        (opaque, (), "no JSON Schema"),
        (unknown, (), "no JSON Schema"),
        (functools.partial(fine, 1), (), "not a function"),
        (fine, "read", "its effects are 'read'"),
        (fine, ["delete"], "its effects are"),
    ],
)
def test_what_cannot_be_a_tool_is_refused_with_the_cause(function, effects, cause):
    with pytest.raises(SaysoError, match=cause):
        host_tool(function, effects=effects)


async def test_no_two_tools_share_a_name(workspace, open_session):
    with pytest.raises(SaysoError, match="more than one tool is named fine"):
        Session(workspace, tools=[fine, fine])
    session = await open_session(tools=[fine])
    with pytest.raises(SaysoError, match="belongs to the program"):
        await install(session, "v", version(1).replace("def version", "def fine"))


async def test_the_prompt_the_tools_and_the_model_can_be_replaced_between_turns(open_session, model):
    model.lines += ["One.", "Two."]
    session = await open_session(model=None, system_prompt="Be brief.", builtin_tools=False)
    with pytest.raises(SaysoError, match="no model"):
        session.prompt("Hello.")
    await session.set_model(model)
    await session.prompt("Hello.")
    assert model.request.system == "Be brief."
    assert {tool.name.partition("_")[0] for tool in model.request.tools} == {"extension"}

    await session.set_system_prompt("Be kind.")
    await session.set_tools([fine])
    await session.prompt("Hello.")
    assert (model.request.system, model.request.tools[0].name) == ("Be kind.", "fine")


async def test_a_program_drives_the_whole_lifecycle(session, workspace):
    extensions = session.extensions
    await install(session, "v", version(1))
    (workspace / "v.py").write_text(version(2))
    second = await extensions.define_file("v.py")
    assert extensions.waiting() == (second,)
    assert "+    return 2" in extensions.review("v").diff
    await extensions.reject("v", "r2", "No.")
    await extensions.approve(second)
    await extensions.run("v", "r2")
    assert await extensions.call("version") == 2
    await extensions.rollback("v", "r1")
    assert await extensions.call("version") == 1
    await extensions.revoke("v", "r2")
    await extensions.stop("v")
    assert [each.status for each in extensions.inspect()[0].revisions] == ["approved", "revoked"]
    await extensions.remove("v")

    assert extensions.inspect() == ()
    assert receipts(session) == [
        *("defined r1", "approved r1", "started r1", "updated r2", "rejected r2", "approved r2", "started r2"),
        *("stopped r1", "rolled-back r1", "stopped r2", "revoked r2", "stopped r1", "removed r2"),
    ]


async def test_another_loop_sees_tools_change_only_between_its_turns(open_session):
    session = await open_session(model=None, builtin_tools=False)
    async with session.turn() as turn:
        await turn.call("extension_define", {"id": "v", "source": version(1)})
        assert session.extensions.inspect() == ()
    await session.extensions.approve(*turn.waiting)

    async with session.turn() as turn:
        assert "v r1 was approved" in turn.briefing
        await turn.call("extension_run", {"id": "v", "revision": "r1"})
        assert (await turn.call("version", {})).code == Code.TOOL_NOT_FOUND
    assert turn.receipts[-1].type == "extension/started"

    with pytest.raises(KeyError):
        async with session.turn() as failed:
            raise KeyError
    with pytest.raises(SaysoError, match="has ended"):
        await failed.call("version", {})
    async with session.turn() as turn:
        assert (await turn.call("version", {})).text == "1"


@pytest.fixture
def manual(workspace, server, monkeypatch):
    """The manual's code, with the scripted server as the model that the settings name."""
    monkeypatch.chdir(workspace)
    monkeypatch.setenv("SAYSO_MODEL", "scripted")
    monkeypatch.setenv("SAYSO_BASE_URL", server.url)
    names = {"__name__": "manual"}
    exec(MANUAL, names)
    return names


async def test_the_manuals_sessions_do_what_it_says(manual, server, capsys):
    server.add(model_server.call("bash", command="ls"), "Nothing.")
    await manual["ask"]("What is here?")
    assert capsys.readouterr().out == "[bash]\nNothing.\nok: True, tokens: 220\n"

    server.add("Hello.", *[lambda body: re.search(r"My name is (\w+)", str(body))[1]] * 2)
    assert await manual["remember"]() == ("Ada", "Ada")

    server.add([model_server.call("order", item="tea", count=3), model_server.call("in_stock", item="tea")])
    server.add(lambda body: body["messages"][-1]["content"])
    assert (await manual["shopkeeper"]("More tea.")).message == "15"
    assert await manual["echo"]("Polly") == "Polly"


async def test_the_manuals_functions_on_a_session_do_what_it_says(manual, session, model):
    stall = call("bash", command="sleep 100")
    model.lines += [lambda request: stall if request.messages[-1].text == "Wait." else "Not far."] * 2
    assert await manual["impatient"](session, "Wait.", 0.2) == "Not far."

    model.lines.clear()
    model.lines += [call("extension_define", id="v", source=version(1)), "Review it."]
    model.lines += [call("extension_update", id="v", source=version(2)), "And this?"]
    model.lines += [call("version"), lambda request: request.messages[-1].text]
    assert (await manual["with_review"](session, "Go.", lambda review: "return 2" in review.source)).message == "2"

    assert [*map(str, await manual["submit"](session, "w", version(3)))] == ["w r1"]


@pytest.mark.slow
def test_a_program_type_checks_strictly_and_a_wrong_one_does_not(tmp_path):
    (tmp_path / "manual.py").write_text(MANUAL)
    (tmp_path / "wrong.py").write_text("from sayso import Session, Nothing\n\nSession().prompt(1)\n")
    # No type of these libraries is in the API, and reading them would take most of a minute.
    unread = "pydantic_ai.*,openai.*,anthropic.*,httpx.*,cryptography.*,jsonschema.*,psutil.*,tomlkit.*,packaging.*"
    (tmp_path / "mypy.ini").write_text(f"[mypy]\nstrict = True\n[mypy-{unread}]\nfollow_imports = skip\n")
    files = ["manual.py", "wrong.py", EXAMPLES / "embedding/plain.py"]
    done = subprocess.run([sys.executable, "-m", "mypy", *files], cwd=tmp_path, capture_output=True, text=True)
    errors = re.findall(r"^(\S+): error: .*\[(.+)\]$", done.stdout, re.M)
    assert errors == [("wrong.py:1", "attr-defined"), ("wrong.py:3", "arg-type")], done.stdout + done.stderr


@pytest.fixture
def example(workspace, monkeypatch, capsys):
    """Run an example as `python` would, with this typed, and return what it printed."""

    def run(name, *arguments, typed=""):
        monkeypatch.chdir(workspace)
        monkeypatch.setenv("PYDANTIC_AI_NO_BANNER", "1")
        monkeypatch.setenv("PYDANTIC_AI_NO_VERSION_CHECK", "1")
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
        runpy.run_path(str(EXAMPLES / "embedding" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def test_the_plain_example_calls_a_confined_tool(example):
    assert example("plain.py").endswith("count_words: 3\npeek: EXTENSION_PERMISSION_DENIED\n")


@pytest.mark.parametrize(("typed", "ending"), [("approve\n", "That is 5 words.\n"), ("", "Rejected.\n")])
def test_the_pydantic_ai_example_runs_its_tool_only_once_approved(example, typed, ending):
    printed = example("with_pydantic_ai.py", typed=typed)
    assert "  |     return len(text.split())" in printed
    assert printed.endswith(ending)


def test_the_pydantic_ai_example_takes_a_model_by_name(example, server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "for-the-loopback-server")

    def whole(**message):  # The example does not stream.
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant"} | message}
        body = {"id": "1", "object": "chat.completion", "created": 1, "model": "scripted", "choices": [choice]}
        return model_server.Raw(200, {"Content-Type": "application/json"}, [json.dumps(body).encode()])

    def calling(name, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        return whole(tool_calls=[{"id": name, "type": "function", "function": function}])

    server.add(calling("extension_define", id="v", source=version(7)), whole(content="Review it."))
    server.add(calling("version"), lambda body: whole(content="It is " + body["messages"][-1]["content"]))
    assert example("with_pydantic_ai.py", "openai-chat:scripted", "Which?", typed="approve\n").endswith("It is 7\n")


async def test_no_way_in_which_ones_own_tool_fails_hangs_or_ends_the_program(open_session):
    def exhausted() -> str:
        return next(iter([]))

    def leaves() -> str:
        sys.exit(2)

    async def leaves_too() -> str:
        sys.exit(3)

    async def nests() -> None:
        async with session.turn():
            pass

    session = await open_session(tools=[exhausted, leaves, leaves_too, nests])
    results = await outcomes(session, *map(call, ["exhausted", "leaves", "leaves_too", "nests"]))
    assert [result.text.partition("\n")[0] for result in results] == [
        "TOOL_FAILED: RuntimeError: exhausted raised StopIteration",
        "TOOL_FAILED: SystemExit: 2",
        "TOOL_FAILED: SystemExit: 3",
        "SESSION_BUSY: this task is inside a turn",
    ]


async def test_a_second_iteration_of_a_run_gives_its_result(session, model):
    model.lines += ["Hello."]
    run = session.prompt("Hi.")
    *_, result = [update async for update in run]
    assert [update async for update in run] == [result] and result.message == "Hello."


async def test_a_blank_message_and_a_prompt_to_a_closed_session_are_refused(session, model):
    model.lines += ["Hello."]
    run = session.prompt("Hi.")
    assert {(await failure(send(" "))).code for send in (session.steer, session.follow_up)} == {Code.USAGE}
    assert (await run).ok and len(session.messages) == 2
    await session.close()
    with pytest.raises(SaysoError, match="the session is not open"):
        session.prompt("Hi.")


@pytest.mark.parametrize("pieces", [[], ["I will "], ["I will ", "not."]])
async def test_text_that_comes_only_with_the_reply_is_still_streamed_once(open_session, pieces):
    class Terse:
        name, context_window = "terse", 100_000

        async def stream(self, request):
            for piece in pieces:
                yield Text(text=piece)
            yield Reply(parts=(Text(text="I will not."),))

    session = await open_session(model=Terse())
    assert "".join([each.text async for each in session.prompt("Hi.") if isinstance(each, Text)]) == "I will not."


async def test_a_session_in_memory_is_told_why_it_has_no_history_of_its_own(open_session):
    session = await open_session(in_memory=True)
    own = [call("session_lineage"), call("session_search", text="x", session="current")]
    *refused, others = await outcomes(session, *own, call("session_search", text="x"))
    assert ["is in memory" in result.text for result in refused] == [True, True] and others.code is None


async def test_a_model_named_in_code_is_not_sent_another_providers_key(open_session, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-second-0123456789")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    server.add("Hello.")
    settings = {"model": "anthropic:any", "api_key": "sk-first-0123456789", "context_window": 50_000}
    session = await open_session(settings, model="openai-chat:any")
    assert (await session.prompt("Hi.")).ok and session.model.context_window == 50_000
    assert server.headers[0]["authorization"] == "Bearer sk-second-0123456789"

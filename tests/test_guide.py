"""What the author's guide and the description of `extension_define` say is so."""

import asyncio
import re
from pathlib import Path

import pytest
from PIL import Image

from powers import notices, outcomes
from sayso.cli.demo.offline import copy_as_wheels
from sayso.extensions import teaching
from sayso.extensions.permissions import Permissions
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import HOOKS
from sayso_approvals.revision import digest
from sayso_worker import Context
from wheels import local_index

GUIDE = "\n## ".join(
    (Path(__file__).parent.parent / f"docs/{name}.md").read_text() for name in ("extensions", "powers", "network")
)
SECTIONS = {part.partition("\n")[0]: part for part in re.split(r"^#{2,3} ", GUIDE, flags=re.M) if "```python" in part}


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.M | re.S)


@pytest.fixture
async def weather():
    async def answer(reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode()
        status = 200 if "Bearer sesame" in head and head.startswith("GET /forecast?city=Oslo ") else 401
        writer.write(b'HTTP/1.1 %d X\r\n\r\n{"city": "Oslo", "sky": "rain"}' % status)
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@pytest.mark.parametrize("heading", SECTIONS)
@pytest.mark.slow
async def test_each_extension_in_the_guide_answers_as_shown(
    open_session, model, workspace, tmp_path, monkeypatch, weather, heading
):
    [source] = blocks(SECTIONS[heading], "python")
    (workspace / "example.py").write_text(re.sub(r"(https://)?api\.example\.com", weather, source))
    (workspace / "notes").mkdir()
    (workspace / "notes/todo.txt").write_text("water\nplant\nprune\n")
    (workspace / "diary.txt").write_text("Private.")
    (workspace / "plots").mkdir()
    Image.new("RGB", (1, 1)).save(workspace / "plots/sales.gif")
    for package in re.findall(r'dependencies = \["(\w+)', source):
        copy_as_wheels(package, tmp_path / "wheels")
    for name, value in (local_index(tmp_path / "wheels") | {"WEATHER_TOKEN": "sesame"}).items():
        monkeypatch.setenv(name, value)
    session = await open_session()
    model.lines += ["In autumn.", *['"good"'] * ("ctx.complete(" in source)]
    await session.prompt("When do I plant tulips?")

    hash = (await execute(session, "/extension define example.py")).data["hash"]
    for step in ("resolve example r1", f"approve example r1 {hash}", "run example r1"):
        await execute(session, f"/extension {step}")
    lines = "".join(blocks(SECTIONS[heading], "text")).splitlines()
    for line, shown in zip(lines[::2], lines[1::2], strict=True):
        try:
            said = (await execute(session, line)).message
        except SaysoError as error:
            said = f"error: {error.message} ({error.code})"
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), said, re.S), said

    if not lines:  # Only a turn shows what hooks do.
        results = await outcomes(session, call("read", path="notes/todo.txt"), call("read", path="diary.txt"))
        assert [result.code for result in results] == [None, Code.TOOL_BLOCKED]
        assert re.search(r"Today is \d{4}-\d\d-\d\d\.$", model.request.system)
    assert notices(session) == []


def test_the_guide_names_every_permission_hook_member_of_ctx_and_error():
    members = [name for name in (*vars(Context), *Context.__annotations__) if not name.startswith("_")]
    codes = [code.name for code in Code if code.startswith("EXTENSION_")]
    tables = "\n".join(line.split(" | ")[0] for line in GUIDE.splitlines() if line.startswith("| "))
    named = set(re.findall(r"`(\w+)", tables))
    assert {*Permissions.model_fields, *HOOKS, *members, *codes} - named == set()
    assert len(SECTIONS) == GUIDE.count("```python") > 0


async def test_the_example_that_the_model_is_given_works_from_the_next_turn(open_session, workspace):
    (workspace / "data").mkdir()
    (workspace / "data/a.csv").write_text("n\n1.5\n2\n")
    session = await open_session(approve=[f"totals@{digest(teaching.EXAMPLE.encode())}"])
    description = next(tool.description for tool in session.tools if tool.name == "extension_define")
    assert teaching.EXAMPLE in description
    total = {"path": "data/a.csv", "column": "n"}
    define = call("extension_define", id="totals", source=teaching.EXAMPLE)
    results = await outcomes(session, define, call("column_total", **total))
    assert [result.code for result in results] == [None, Code.TOOL_NOT_FOUND]
    assert (await outcomes(session, call("column_total", **total)))[0].text == "3.5"


async def test_the_permissions_that_the_model_is_taught_are_all_there_are_and_valid_as_written(session):
    description = teaching.SPECS[0].description
    lines = dict.fromkeys(re.findall(r"(?:^- |, )(\w+ = (?:\[.*?\]|\{.*?\}|true|\d+))", description, re.M))
    lines |= dict.fromkeys(" = ".join(pair) for pair in re.findall(r"(\w+) \(default (\d+)\)", description))
    [packages] = re.findall(r"`(# dependencies = .*?)`", description)
    source = "\n".join(["# /// script", packages, "# [tool.sayso]", *(f"# {line}" for line in lines), "# ///"])
    await session.extensions.define("all", source)
    assert {line.split()[0] for line in lines} == set(Permissions.model_fields)
    await session.extensions.define("none", "")
    assert session.extensions.review("all").limits == session.extensions.review("none").limits
    assert set(re.findall(r"ctx\.(\w+)", description)) <= set(vars(Context))
    assert set(re.findall(r'@hook\("(\w+)"', description)) <= set(HOOKS)


async def test_the_model_is_not_told_that_a_decided_revision_still_needs_approval(open_session):
    session = await open_session(model=None)
    async with session.turn() as turn:
        for name in ("decided", "undecided"):
            await turn.call("extension_define", {"id": name, "source": ""})
    await session.extensions.reject("decided", "r1", "no")
    async with session.turn() as turn:
        assert re.findall(r"- (\w+) r1 was defined, and needs", turn.briefing) == ["undecided"]

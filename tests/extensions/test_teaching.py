"""What the model is told: the guide, missing permissions, and mistakes that would otherwise pass in silence."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from driving import extension, install
from powers import evaluator, failure, outcomes, png
from sayso import SaysoError
from sayso.extensions import guide, teaching
from sayso.extensions.permissions import POWERS
from sayso.extensions.reserved import RESERVED
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso_approvals.manifest import Hook
from sayso_approvals.reading import read_manifest
from sayso_worker import Context

EXAMPLES = {type(power).__module__.rpartition(".")[2]: power.example for power in POWERS}
NEEDY = """
import os, urllib.request
from pathlib import Path
API = "https://api.example.com/v1"
OUT = Path("out")

@tool
def work(ctx, name: str):
    urllib.request.urlopen(f"{API}/things/{name}")
    ctx.http("GET", "http://127.0.0.1:8080/" + name)
    ctx.run(["git", "log"])
    (OUT / name).write_text(open("data/a.csv").read() + os.environ["EDITOR"])
    return ctx.complete(str(ctx.store)), ctx.history.search(name)
"""


def warnings(body, **permissions):
    return read_manifest("x", extension(body, **permissions).encode(), RESERVED).warnings


def test_what_is_always_sent_is_no_longer_than_in_the_first_release():
    assert sum(len(spec.model_dump_json()) for spec in teaching.SPECS) <= 4897


async def test_one_call_gives_the_guide_with_every_hook_member_and_example(session):
    [result] = await outcomes(session, call("extension_inspect", guide=True))
    members = [f"ctx.{name}" for name in vars(Context) if not name.startswith("_")]
    wanted = [*(f"- {hook}: " for hook in Hook), *members, "/extension keep", *map(str.strip, EXAMPLES.values())]
    assert [each for each in wanted if each not in result.text] == []


@pytest.mark.parametrize("name", [name for name, example in EXAMPLES.items() if example])
async def test_each_example_starts_without_a_warning(session, name):
    assert read_manifest(name, EXAMPLES[name].encode(), RESERVED).warnings == ()
    await install(session, name, EXAMPLES[name])


async def test_the_examples_answer(session, model, workspace):
    (workspace / "shots").mkdir()
    (workspace / "shots/a.png").write_bytes(png())
    for name in ("store", "model", "pictures", "dialogs"):
        await install(session, name, EXAMPLES[name])
    await install(session, "events", guide.EVENTS_EXAMPLE)
    model.lines += ['{"mood": "good"}']
    assert await session.extensions.call("moods", {"reviews": ["Lovely."]}) == ["good"]
    await execute(session, "/freeze on")
    kept, shown, greeted, frozen = await outcomes(
        session,
        call("remember", fact="1234567812345678"),
        call("compare", before="a.png", after="a.png"),
        call("greet_all", names=["Ada"]),
        call("bash", command="true"),
    )
    assert (kept.text, len(shown.images), greeted.text) == ('["[card]"]', 2, '["Hello, Ada!"]')
    assert "frozen" in frozen.text


async def test_one_revision_reveals_every_missing_permission_and_its_lines_mend_them(session):
    [result] = await outcomes(session, call("extension_define", id="x", source=extension(NEEDY, read=["notes"])))
    lines = re.findall(r"Write under \[tool.sayso\]: (.*)", result.text)
    assert sorted(lines) == [
        'env = ["EDITOR"]',
        "history = true",
        "model_tokens = 200000",
        'network = ["api.example.com", "http://127.0.0.1:8080"]',
        'read = ["notes", "data/a.csv"]',
        'run = ["git"]',
        "store = true",
        'write = ["out/"]',
    ]
    assert "first mend it with extension_update" in result.text
    assert warnings(NEEDY, **{key: json.loads(value) for key, value in (line.split(" = ") for line in lines)}) == ()


def test_a_token_for_the_only_host_is_offered_as_a_secret():
    body = "import os\ndef f(ctx): ctx.http('GET', 'https://a.example', {'k': os.getenv('A_TOKEN')})"
    [warning] = warnings(body, network=["a.example"])
    assert warning.endswith('secrets = {"A_TOKEN" = "a.example"}')
    assert warnings(body, network=["a.example"], secrets={"A_TOKEN": "a.example"}) == ()


@pytest.mark.parametrize(
    "statement",
    [
        "ctx.http('GET', f'https://{x}.example.org/a')",
        "ctx.http('GET', 'https://b.example.com/a'), {}.get('https://[')",
        "open('data/./deep/a.txt'), open(ctx.scratch / 'a', 'w'), open(x)",
        "os.environ.get('HOME'), os.getenv('OPENAI_API_KEY'), os.environ.get(x)",
        "name = 'a.txt'; name = x; open(name)",
        "open(LOOP)",
    ],
)
def test_what_is_covered_or_not_spelled_out_gives_no_warning(statement):
    body = f"import os\ndef g():\n    global LOOP\n    LOOP = LOOP + LOOP\ndef f(ctx, x):\n    {statement}"
    assert warnings(body, network=["*.example.com"], read=["data"]) == ()


async def test_the_model_is_told_of_commands_and_hooks_too(session):
    body = "@hook('turn_end')\ndef end(event): pass\n@command('go')\ndef go(args): 'Go.'"
    [result] = await outcomes(session, call("extension_define", id="x", source=extension(body)))
    assert "Its tools: none. It also has /go, a turn_end hook." in result.text


async def test_a_hooks_ignored_value_and_its_failure_are_told_to_the_model(session):
    body = "@hook('tool_result')\ndef change(event): return 'Other.'\n@hook('turn_end')\ndef end(event): 1 / 0"
    fix = 'what a tool_result hook returns is ignored. To change a result, write @hook("tool_output").'
    assert warnings(body) == (f"line 4: {fix}",)
    await install(session, "x", extension(body))
    await outcomes(session, call("extension_inspect"), call("extension_inspect"))
    async with session.turn() as turn:
        assert turn.briefing.count(json.dumps(fix)[1:-1]) == 1 and "ZeroDivisionError" in turn.briefing


@pytest.fixture
def origin():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("place", ["query", "path", "body"])
async def test_a_placeholder_that_is_not_swapped_is_told_with_the_line_that_swaps_it(
    open_session, monkeypatch, origin, place
):
    monkeypatch.setenv("KEY", "open-sesame")
    session = await open_session()
    url = f"'{origin}/' + " + {"query": "'?k=' + os.environ['KEY']", "path": "os.environ['KEY']", "body": "''"}[place]
    body = "os.environ['KEY'].encode()" if place == "body" else "b'x'"
    codes = [
        f"ctx.http('POST', {url}, body={body}).status",
        f"__import__('urllib.request').request.urlopen({url}, {body}).status",
    ]
    await evaluator(session, network=[origin], secrets={"KEY": origin})
    for result in await outcomes(session, *(call("do", code=code) for code in codes)):
        assert result.text.startswith("204\n[sayso] The placeholder of KEY went to")
        assert result.text.endswith(f'secrets = {{ KEY = {{ host = "{origin}", in = "{place}" }} }}')
    await evaluator(session, network=[origin], secrets={"KEY": {"host": origin, "in": place}})
    assert [each.text for each in await outcomes(session, *(call("do", code=code) for code in codes))] == ["204"] * 2


async def test_a_limit_or_a_missing_package_comes_with_the_line_to_write(session):
    error = await failure(session.extensions.define("x", "import PIL.Image\nfrom numpy import array"))
    assert error.hint.count('# dependencies = ["pillow", "numpy"]') == 2
    do = await evaluator(session, timeout_seconds=2, memory_mib=64)
    for code, line in {
        "__import__('yaml')": '# dependencies = ["pyyaml"]',
        "time.sleep(600)": "timeout_seconds = 8",
        "len(bytearray(2**27))": "memory_mib = 256",
        "exec('raise RuntimeError(\"Failed to allocate block (bad allocation)\")')": "memory_mib = 256",
    }.items():
        assert (await failure(do(code))).hint.endswith(line)


@pytest.mark.parametrize(
    ("code", "fix"),
    [
        ('os.getenv("REGION").strip()', '# env = ["REGION"]'),
        ("input()", "ctx.ask(question)"),
        ('open(os.path.expanduser("~/.netrc"))', "absolute path"),
        ("ctx.nothing()", "guide=true"),
        ("ctx.ask(3)", "It takes: question."),
        ('open("/tmp/sayso-never-written", "w")', "ctx.scratch"),
    ],
)
async def test_code_that_expects_the_persons_surroundings_is_told_what_to_write(open_session, code, fix):
    session = await open_session()
    await install(session, "x", extension(f'import os\n@tool\ndef go(ctx) -> None:\n    "Go."\n    {code}'))
    with pytest.raises(SaysoError) as raised:
        await session.extensions.call("go")
    assert fix in str(raised.value)


async def test_the_guides_guard_holds_when_its_worker_is_replaced(session, workspace):
    await install(session, "events", guide.EVENTS_EXAMPLE)
    await execute(session, "/freeze on")
    (workspace / "build.log").write_text("As a background job might.")
    assert "frozen" in (await outcomes(session, call("bash", command="true")))[0].text
    await execute(session, "/freeze off")
    assert (await outcomes(session, call("bash", command="true")))[0].code is None

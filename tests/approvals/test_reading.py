import ast
import inspect
import json

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import sayso_worker
from proof.effort import effort
from sayso.extensions.permissions import Permissions
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Reserved
from sayso_approvals.reading import read_manifest
from sayso_approvals.reading.names import API, CTX_PARAMETERS
from sayso_approvals.revision import MAX_SOURCE_BYTES
from sayso_approvals.visible import hidden

RESERVED = Reserved(frozenset({"bash"}), frozenset({"quit"}), frozenset({"OPENAI_API_KEY"}), Permissions)
HEAD = "from sayso_worker import command, hook, prompt, tool\n"
HUGE = "0x" + "f" * 5000
WHOLE = '''# /// script
# requires-python = ">=3.11"
# dependencies = ["leaf>=1"]
# [tool.sayso]
# read = ["data"]
# network = ["api.example.com"]
# secrets = { TOKEN = "api.example.com" }
# timeout_seconds = 10
# ///
"""Count rows."""

from typing import Literal, TypedDict

import leaf
from sayso_worker import command, hook, prompt, tool

prompt("hint", "Use count.")


class Range(TypedDict, total=False):
    first: int


@tool
def count(ctx, path: str, rows: "Range | None" = None, unit: Literal["row", "cell"] = "row"):
    """Count the rows.

    Args:
        path: The file.
    """
    return leaf.count(path)


@tool(name="find", description="Find.", input_schema={"type": "object", "properties": {"q": {"pattern": "a+"}}})
async def search(q=""):
    return q


@hook("tool_call")
def guard(event):
    return None


@command("rows")
def rows(args, ctx):
    """Show rows."""


def test_count():
    assert count
'''


def read(source):
    return read_manifest("sample", source.encode() if isinstance(source, str) else source, RESERVED)


def refusal(source, code=Code.SOURCE_INVALID):
    with pytest.raises(SaysoError) as caught:
        read(source)
    assert caught.value.code is code
    return caught.value.hint


def block(*lines):
    return "".join(f"# {line}\n" for line in ("/// script", *lines, "///"))


def granting(*lines):
    return block("[tool.sayso]", *lines)


def test_a_manifest_holds_all_that_the_file_declares():
    manifest = read(WHOLE)
    assert (manifest.purpose, manifest.dependencies, manifest.guards) == ("Count rows.", ("leaf>=1",), True)
    assert (manifest.permissions.read, manifest.permissions.timeout_seconds) == (("data",), 10)
    assert [(tool.function, tool.takes_ctx, tool.description) for tool in manifest.tools] == [
        ("count", True, "Count the rows."),
        ("search", False, "Find."),
    ]
    assert [check.name for check in manifest.checks] == ["test_count"]
    assert manifest.registration() == [
        ["command", "rows", "rows"],
        ["hook", "tool_call", "guard"],
        ["prompt", "hint", "Use count."],
        ["tool", "count", "Count the rows. Args: path: The file."],
        ["tool", "find", "Find."],
    ]


def test_guarantee_1_reading_runs_no_line(tmp_path):
    touch = f"open({str(tmp_path / 'ran')!r}, chr(119))"
    read(f"{HEAD}{touch}\n@tool\ndef f(a={touch}) -> {touch}: pass")
    for use in (f"prompt('a', {touch})", f"@tool\ndef f(a: {touch}): pass", f'@tool\ndef f(a: "{touch}"): pass'):
        refusal(HEAD + use)
    assert list(tmp_path.iterdir()) == []


def test_guarantee_4_without_a_block_nothing_is_granted():
    permissions = read("").permissions.model_dump()
    assert {key: value for key, value in permissions.items() if value} == {"timeout_seconds": 30, "memory_mib": 512}


def test_guarantee_3_a_coding_line_does_not_change_what_is_read():
    assert read("# coding: utf-7\n'+AGE-é'").purpose == "+AGE-é"


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_bom_and_other_line_ends_give_the_same_manifest(ending):
    assert read("\ufeff" + WHOLE.replace("\n", ending)) == read(WHOLE)


def test_the_names_that_may_be_imported_are_those_that_the_worker_exports():
    assert sorted(API) == sorted(sayso_worker.__all__)


@pytest.mark.parametrize(
    "source",
    [
        "import os, json",
        "import sayso_worker as s\n@s.tool()\ndef f(a): pass",
        "from sayso_worker import tool as t\n@t\ndef f(*, a, **more): pass",
        "from sayso_worker import *\n@tool\ndef f(ctx: Context): pass",
        "try:\n import yaml\nexcept ImportError:\n yaml = None",
        "try:\n import yaml\nexcept Exception:\n yaml = None",
        "import contextlib\nwith contextlib.suppress(ImportError):\n import yaml",
        "import typing\nif typing.TYPE_CHECKING:\n import yaml",
        "import sys\nif sys.version_info < (3, 11):\n import tomli",
        "print('\\d', __file__)",
        block("[tool.ruff]", "line-length = 100"),
        "#" * MAX_SOURCE_BYTES,
    ],
    ids=lambda source: source[:50],
)
def test_what_would_work_is_not_refused(source):
    assert len(read(source).tools) == source.count("\n@")


@pytest.mark.parametrize(
    ("source", "line", "words"),
    [
        ("x = 1\ndef f(:", 2, "Fix the syntax"),
        ("x = 1\nreturn x", 2, "outside function"),
        ("```python\nx = 1\n```", 1, "Markdown fence"),
        (b"\xef\xbb\xbfx = 1\r\n\r\n#\xe9", 3, "UTF-8"),
        (b"#\n" * 9000 + b"\xed\xa0\x80", 9001, "UTF-8"),
        ("x = 1".encode("utf-16"), 1, "UTF-8"),
        ("x = 1\n\0", 2, "NUL"),
        ("#" * (MAX_SOURCE_BYTES + 1), 1, "256 KiB"),
        ("x = " + "-" * 100_000 + "1", 1, "nested too deeply"),
        ('\n"\\ud800"', 2, "surrogate"),
        ("\n@tool\ndef f(): pass", 2, "Add `from sayso_worker import tool`"),
        ("def f():\n return json.dumps(1)", 2, "Add `import json`"),
        ("def f():\n return ctx.now()", 2, "parameter named ctx"),
        ("def f():\n import numpy.linalg", 2, "dependencies"),
        ("from typing import TYPE_CHECKING\nif not TYPE_CHECKING:\n import yaml", 3, "yaml will not be there"),
        ("from sayso import tool", 1, "Import from sayso_worker"),
        ("from . import other", 1, "one file"),
        ("from sayso_worker import tools", 1, "Did you mean tool?"),
        ("\n# /// script\n# [tool.sayso]\nx = 1", 2, "not closed"),
        (block() + block(), 3, "second script block"),
        ("\n# [tool.sayso]\n# read = ['a']", 2, "grants nothing"),
        (block("[tool.saiso]", "read = ['a']"), 2, "Did you mean [tool.sayso]?"),
        (block("read = ['a']"), 2, "Move it under [tool.sayso]"),
        (block("tool = 1"), 2, "not a table"),
        (block("[tool.uv]", "index-url = 'x'"), 2, "[tool.uv] is refused"),
        (block("requires-python = '<3'"), 2, "Relax"),
        (block("requires-python = '3.11'"), 2, ">=3.11"),
        (block("dependencies = 'leaf'"), 2, "list of strings"),
        (block("dependencies = ['leaf @ https://example.com/leaf.whl']"), 2, "URLs and paths"),
        (block("dependencies = ['leaf.tar.gz']"), 2, "URLs and paths"),
        (block("dependencies = ['-e .']"), 2, "URLs and paths"),
        (granting("read = []", "write = [a]"), 4, "not valid TOML"),
        (granting("dependencies = []"), 3, "Move it above"),
        (granting("reed = ['a']"), 3, "Did you mean read?"),
        (granting("read = ['env']", "env = 'A'"), 4, 'env = ["..."]'),
        (granting("read = ['*.csv']"), 3, "pattern"),
        (granting("write = ['~/a']"), 3, "absolute path"),
        (granting("read = ['']"), 3, "whole workspace"),
        (granting("env = ['A=B']"), 3, "environment variable"),
        (granting("env = ['OPENAI_API_KEY']"), 3, "stays in the host"),
        (granting("network = ['a.test']", "secrets = { SAYSO_X = 'a.test' }"), 4, "stays in the host"),
        (granting("secrets = { A = 'a.test' }"), 3, 'Add network = ["a.test"]'),
        (granting("secrets = { A = 'a.test' }\n# network = ['http://a.test:81']"), 3, '{ A = "http://a.test:81" }'),
        (granting("network = ['a.test']", "secrets = { A = 'a.test' }", "env = ['A']"), 5, "Remove it from env"),
        (granting("network = ['api.*.com']"), 3, '"*.example.com"'),
        (granting("run = ['../mine']"), 3, "absolute path"),
        (granting("run = ['./mine']"), 3, "unless it can be read"),
        (granting("run = ['git log']"), 3, "not a program"),
        (granting("history = 'yes'"), 3, "boolean"),
        (granting("network = ['wss://a.test:81/feed']"), 3, 'Write "https://a.test:81"'),
        (granting("timeout_seconds = 601"), 3, "600"),
        (granting("timeout_seconds = nan"), 3, "finite"),
        (granting("timeout_seconds = true"), 3, "number"),
        (granting("memory_mib = 8193"), 3, "8192"),
        (HEAD + "if True:\n @tool\n def f(): pass", 3, "top level"),
        (HEAD + "def f(): pass\ntool(f)", 3, "Write @tool"),
        (HEAD + "for a in 'ab':\n prompt('a', 'b')", 3, "top level"),
        (HEAD + "prompt('a', f'{1}')", 2, "computed"),
        (HEAD + "prompt('a', '\\ud800')", 2, "valid text"),
        (HEAD + "prompt('a')", 2, "wrong arguments"),
        (HEAD + "prompt('a', 1)", 2, "not a string"),
        (HEAD + f"prompt('a', '{'é' * 8193}')", 2, "16 KiB"),
        (HEAD + "".join(f"prompt('p{n}', '')\n" for n in range(17)), 18, "16 prompts"),
        (HEAD + "".join(f"@tool\ndef f{n}(): pass\n" for n in range(65)), 131, "64 tools"),
        (HEAD + "@tool(description='a' + 'b')\ndef f(): pass", 2, "computed"),
        (HEAD + "@tool\ndef f():\n f'{1}'", 4, "computed"),
        (HEAD + "@tool('f')\ndef f(): pass", 2, "name=..."),
        (HEAD + "@tool(name='a.b')\ndef f(): pass", 3, "64 ASCII letters"),
        (HEAD + f"@tool\ndef {'a' * 65}(): pass", 3, "64 ASCII letters"),
        (HEAD + "@tool\ndef f(é): pass", 3, "parameter name"),
        (HEAD + "@tool\ndef f(): pass\n@tool\ndef f(): pass", 5, "already a tool"),
        (HEAD + "@tool\ndef f(*a): pass", 3, "by keyword"),
        (HEAD + "@hook('toolcall')\ndef f(event): pass", 2, "Did you mean tool_call?"),
        (HEAD + "@hook\ndef f(event): pass", 2, '@hook("event")'),
        (HEAD + "@hook('reply')\ndef f(e): pass", 3, "def f(event, ctx)"),
        (HEAD + "@command('c')\ndef f(): pass", 3, "def f(args, ctx)"),
        ("def test_link(url): pass", 1, "does not start with test_"),
    ],
    ids=lambda value: repr(value)[-50:],
)
def test_a_fault_is_named_with_its_line_and_fix(source, line, words):
    hint = refusal(source)
    assert hint.startswith(f"line {line}: ") and words in hint and "\n" not in hint


def test_a_name_of_the_hosts_is_a_conflict_that_names_the_owner():
    for use in ("@tool\ndef bash(): pass", "@command('quit')\ndef f(args): pass"):
        assert "belongs to sayso" in refusal(HEAD + use, Code.NAME_CONFLICT)


def test_all_problems_come_at_once_in_order_and_within_bounds():
    lines = refusal(granting("reed = []") + "import numpy\n" + "".join(f"a{n}\n" for n in range(30))).split("\n")
    assert [line.partition(":")[0] for line in lines[:2]] == ["line 3", "line 6"]
    assert (len(lines), lines[-1]) == (21, "... and 11 more.")


@pytest.mark.parametrize(("method", "habit"), [("http", "params"), ("run", "cwd")])
def test_a_keyword_that_ctx_does_not_take_is_a_warning(method, habit):
    _, *known = inspect.signature(getattr(sayso_worker.Context, method)).parameters
    assert CTX_PARAMETERS[method] == tuple(known)
    [warning] = read(f"def f(ctx, more):\n    ctx.{method}({'=1, '.join(known)}=1, {habit}=1, **more)").warnings
    assert warning.startswith(f"line 2: ctx.{method} has no {habit}=")


@pytest.mark.parametrize("line", ["import tool from sayso_worker", "return 1"])
def test_a_syntax_error_quotes_its_line(line):
    with pytest.raises(SaysoError) as caught:
        read(f"x = 1\r\n{line}  # \x1b[2K\r\ny = 2")
    assert caught.value.quote == f"line 2: {line}  # <U+001B>[2K"


@pytest.mark.parametrize(
    ("head", "body", "warned"),
    [
        ("", "open(path)", True),
        ("", "path.read_text()", True),
        ("", "open(ctx.scratch / path)", False),
        ("from importlib.resources import files\n", "files(path).read_text()", False),
        ("from tempfile import mkstemp\n", "open(mkstemp()[1])", False),
        ('# /// script\n# [tool.sayso]\n# read = ["a"]\n# ///\n', "open(path)", False),
    ],
)
def test_opening_a_file_with_no_file_permission_is_a_warning(head, body, warned):
    found = read(f"{head}def f(ctx, path): {body}").warnings
    assert [each.partition(", but")[0] for each in found] == ["line 1: it opens a file"] * warned


def test_a_call_that_the_sandbox_will_deny_is_a_warning():
    [missing] = read("from subprocess import run\nrun(['ls'])").warnings
    assert missing.endswith('Write under [tool.sayso]: run = ["ls"]')


def gives_a_manifest_or_a_coded_error(source):
    try:
        manifest = read(source)
    except SaysoError as error:
        assert error.code in (Code.SOURCE_INVALID, Code.NAME_CONFLICT)
        assert error.hint.startswith("line ") and not hidden(error.hint)
    else:
        told = [manifest.purpose, manifest.registration(), [tool.input_schema for tool in manifest.tools]]
        assert json.loads(json.dumps(told, allow_nan=False, ensure_ascii=False).encode()) == told


@effort(100)
@given(st.binary() | st.text().map(str.encode))
@example('def f(a: "\\ud800"): pass')
@example(f"if {HUGE}: pass")
@example(block(f"requires-python = {HUGE}"))
@example(f"{HEAD}@tool\ndef f(a: [{HUGE}], b={HUGE} + 1j): pass")
@example(f"{HEAD}@tool\ndef f(b={HUGE} + 1j): pass")
@example(HEAD + "@tool(input_schema={'properties': {'\\x1b\\u202e': 1}})\ndef f(): pass")
def test_any_bytes_give_a_manifest_or_a_coded_error(source):
    gives_a_manifest_or_a_coded_error(source)


PIECES = st.sampled_from([*"\n\r\t\f\x1b\u2028 #\"'\\()[]{}:=,.*@|", "", "None", "1e999", "\\ud800", "# ///\n", "tool"])


@effort(200)
@given(st.lists(st.tuples(st.integers(0, len(WHOLE)), st.integers(0, 8), PIECES), min_size=1, max_size=3))
def test_any_mutated_text_gives_a_manifest_or_a_coded_error(edits):
    source = WHOLE
    for at, length, piece in edits:
        source = source[:at] + piece + source[at + length :]
    gives_a_manifest_or_a_coded_error(source)


EXPRESSIONS = "None;...;1e999;b'';'';'\\ud800';'['; ();[];{};{1};{**{}};{(): 1};-1;f'{tool}';tool;tool();Range;list[()]"
EXPRESSIONS += ";Literal[()];Literal[[]];TypedDict('T', {**{}});lambda: 0;{'$ref': '#'};{'enum': []};True;int | 1"


@effort(150)
@given(st.data())
def test_any_mutated_tree_gives_a_manifest_or_a_coded_error(data):
    tree = ast.parse(WHOLE)
    nodes = [node for node in ast.walk(tree) if isinstance(node, ast.expr)]
    old, new = data.draw(st.sampled_from(nodes)), data.draw(st.sampled_from(EXPRESSIONS.split(";")))

    class Swap(ast.NodeTransformer):
        def visit(self, node):
            return ast.parse(new.strip(), mode="eval").body if node is old else self.generic_visit(node)

    gives_a_manifest_or_a_coded_error(block("dependencies = ['leaf']") + ast.unparse(Swap().visit(tree)))


@pytest.mark.parametrize(("use", "takes"), [("tool", ""), ("hook('reply')", "event"), ("command('go')", "args")])
def test_guarantee_3_a_decorator_that_would_be_skipped_is_refused(use, takes):
    head, kind = f"{HEAD}from functools import cache\n", use.partition("(")[0]
    hint = refusal(f"{head}@cache\n@{use}\ndef f({takes}): pass")
    assert f"line 3: @cache would be skipped, because it stands above @{kind}" in hint
    assert len(read(f"{head}@{use}\n@cache\ndef f({takes}): pass").registration()) == 1


def test_a_context_under_another_name_is_told_its_name():
    assert "Name the parameter ctx" in refusal("from sayso_worker import *\n@tool\ndef f(context: Context): pass")


def test_an_import_that_only_a_script_would_make_is_no_fault():
    assert read('if __name__ == "__main__":\n    import pytest').tools == ()
    assert "pytest will not be there" in refusal('if __name__ != "__main__":\n    import pytest')


def test_a_check_that_would_not_run_is_refused_or_pointed_out():
    assert "line 2: there is already a check named test_a" in refusal("def test_a(): assert False\ndef test_a(): pass")
    [warning] = read("class TestA:\n    def test_a(self): assert False").warnings
    assert warning == "line 2: test_a is not at the top level of the file, so it is no check"


def test_arithmetic_in_the_first_line_is_no_computed_description():
    assert read(f"{HEAD}@tool\ndef f():\n    1 / 0").tools[0].description == ""
    assert "is computed" in refusal(f"{HEAD}@tool\ndef f():\n    'a' + 'b' + 'c'")

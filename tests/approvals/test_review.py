import dataclasses

import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from proof.effort import effort
from sayso.extensions.reserved import RESERVED
from sayso_approvals.endpoints import Origin
from sayso_approvals.manifest import HOOKS
from sayso_approvals.reading import read_manifest
from sayso_approvals.review import Subject, review
from sayso_approvals.revision import Target, digest
from sayso_approvals.visible import hidden, inert, visible, well_formed

HEAD = "from sayso_worker import command, hook, prompt, tool\n"


def granting(*lines):
    return "".join(f"# {line}\n" for line in ("/// script", "[tool.sayso]", *lines, "///"))


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def reviewed(workspace):
    def subject(source, revision, **more):
        manifest = read_manifest("x", source.encode(), RESERVED)
        target = Target("s", "x", revision, digest(source.encode()))
        return Subject(target, source.encode(), manifest, manifest.permissions.resolve(workspace), **more)

    def make(source, before=None, **more):
        baseline = None if before is None else subject(before, "r1")
        subject_now = subject(source, "r2", **more)
        return review(subject_now, baseline, status="pending", author="model", workspace=workspace, sandbox=["ok"])

    return make


def texts(value):
    if isinstance(value, tuple):
        return [text for part in value for text in texts(part)]
    return [value] if isinstance(value, str) else []


def test_a_plain_revision_has_no_power_no_warning_and_its_exact_command(reviewed):
    source = f'"""Say 你好."""\n{HEAD}@tool\ndef f(a: list[int] | None, b: str = "[red]"):\n\t"Do."\n'
    shown = reviewed(source)
    assert (shown.purpose, shown.source, shown.powers, shown.warnings, shown.diff) == (
        "Say 你好.",
        source,
        (),
        (),
        None,
    )
    assert [(tool.heading, tool.text) for tool in shown.tools] == [("f(a: [integer] | null, b?: string)", "Do.")]
    assert shown.approve_command == f"/extension approve x r2 {digest(source.encode())}"
    assert reviewed("\ufeff" + source.replace("\n", "\r\n")).source == source


def test_guarantee_3_every_permission_and_hook_is_put_into_words(reviewed, workspace):
    lines = ["read = ['in']", "write = ['out/']", "env = ['LANG']", "network = ['a.test', 'http://b.test:81']"]
    lines += ["secrets = { KEY = 'http://b.test:81' }", "run = ['git']", "history = true", "timeout_seconds = 2.5"]
    shown = reviewed(granting(*lines) + HEAD + "@hook('reply')\ndef f(event): pass")
    assert [power.text for power in shown.powers] == [
        f"Read {workspace}/in",
        f"Read, change and delete {workspace}/out",
        "See the environment variable LANG",
        "Send requests to https://a.test",
        "Send requests to http://b.test:81, even at a private address",
        "Use your secret KEY at http://b.test:81, in headers, without seeing it",
        "Run git with any arguments; it can do whatever the file and network permissions allow",
        "Search and read every session of this workspace",
        f"Hook reply: {HOOKS['reply']}",
    ]
    assert shown.limits == "2.5 s a call, 512 MiB of memory"
    for warning, words in zip(shown.warnings, ["send away", "save whatever", "without encryption"], strict=True):
        assert words in warning


def test_new_powers_come_first_beside_a_diff_against_the_last_approval(reviewed):
    shown = reviewed(granting("env = ['KEPT', 'NEW']"), before=granting("env = ['KEPT', 'OLD']"))
    assert [(power.text.split()[-1], power.new) for power in shown.powers] == [("NEW", True), ("KEPT", False)]
    assert (shown.dropped, shown.baseline) == (("See the environment variable OLD",), "r1")
    assert "\n-# env = ['KEPT', 'OLD']\n+# env = ['KEPT', 'NEW']\n" in shown.diff


def test_the_diff_of_two_very_long_files_still_holds_every_change(reviewed):
    head, tail = "#\n" * 2000, "#\n" * 500
    shown = reviewed(f"{head}a = 2\n#\nb = 2\n{tail}", before=f"{head}a = 1\n{tail}")
    assert shown.diff == "--- r1\n+++ r2\n@@ -2001,1 +2001,3 @@\n-a = 1\n+a = 2\n+#\n+b = 2"


def test_packages_are_listed_with_their_versions_once_resolved(reviewed):
    source = "# /// script\n# dependencies = ['top']\n# ///\n"
    assert reviewed(source).unresolved
    shown = reviewed(source, packages=("leaf==1", "top==2"), lock="abc")
    assert [power.text.split()[-1] for power in shown.powers] == ["leaf==1", "top==2"]
    assert (shown.unresolved, shown.lock) == (False, "abc")


def test_a_path_that_leaves_the_workspace_is_shown_where_it_leads(reviewed, workspace, tmp_path):
    (workspace / "data").symlink_to(tmp_path / "pri\nvate")
    shown = reviewed(granting("read = ['data/a', '../workspace2', '.']"))
    assert shown.grants.read == (f"{tmp_path}/pri\nvate/a", f"{tmp_path}/workspace2", str(workspace))
    assert shown.warnings == (
        f'"data/a" looks local, but a symbolic link leads it out of the workspace, to {tmp_path}/pri<U+000A>vate/a.',
        f"{tmp_path}/workspace2 is outside the workspace.",
    )


@pytest.mark.parametrize("character", ["\u200b", "\u202e", "\U000e0100", "\U000e0041", "\x1b", "\u2028", "\x85", "\r"])
@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize(
    "place",
    [
        '"""a{}b"""',
        HEAD + 'prompt("p", """a{}b""")',
        HEAD + '@tool\ndef f():\n """a{}b"""',
        HEAD + '@command("c")\ndef f(args):\n """a{}b"""',
        HEAD + 'from typing import Literal\n@tool\ndef f(a: Literal["""a{}b"""]): pass',
    ],
    ids=["purpose", "prompt", "tool", "command", "schema"],
)
def test_guarantee_3_a_hidden_character_is_spelled_out_with_a_warning(reviewed, place, escaped, character):
    code = f"U+{ord(character):04X}"
    shown = reviewed(place.format(ascii(character)[1:-1] if escaped else character), before="")
    assert [text for text in texts(dataclasses.astuple(shown)) if character in text] == []
    assert [warning for warning in shown.warnings if code in warning]
    assert escaped or (f"a<{code}>" in shown.source and f"a<{code}>" in shown.diff)


def test_guarantee_3_code_after_a_lone_cr_is_shown_on_the_line_that_python_gives_it(reviewed):
    assert reviewed("# note\rx = 1\r\ny = 2\n").source == "# note<U+000D>\nx = 1\ny = 2\n"


@pytest.mark.parametrize(
    ("source", "warning"),
    [
        ("\nx = 1;" + " " * 500 + "y = 2", "line 2: a long run of blanks"),
        ("x = 1;" + "\t" * 20 + "y = 2", "line 1: a long run of blanks"),
        ("x = 1" + "\n" * 500 + "y = 2", "line 501: a long run of blank lines"),
        ("#!python\n# -*- coding: utf-7 -*-\n# +AAo-x = 1", "line 2: the coding line (utf-7) is ignored"),
    ],
    ids=["spaces", "tabs", "lines", "coding"],
)
def test_guarantee_3_a_disguise_is_pointed_out_and_nothing_is_clipped(reviewed, source, warning):
    shown = reviewed(source)
    assert (shown.source, [each[: len(warning)] for each in shown.warnings]) == (source, [warning])


def test_whatever_unicode_calls_ignorable_or_a_control_is_hidden():
    everything = "".join(map(chr, range(0x110000)))
    unseen = regex.findall(r"[\p{Default_Ignorable_Code_Point}\p{Cc}\p{Cf}\p{Z}]", everything)
    assert [character for character in unseen if not hidden(character)] == ["\t", "\n", " "]


@effort(100)
@given(st.text(st.characters(exclude_categories=())))
def test_any_text_can_be_made_safe_to_show(text):
    assert hidden(visible(text)) == []
    assert (visible(text) == text) == (hidden(text) == [])
    assert not regex.search(r"[^\P{Cc}\t\n]|\p{Cs}", inert(text))
    assert len(well_formed(text).encode().decode()) == len(text)


@pytest.mark.parametrize(
    ("text", "origin"),
    [
        ("API.example.com", "https://api.example.com"),
        ("https://a.test:443/", "https://a.test"),
        ("a.test:80", "https://a.test:80"),
        ("HTTP://[::1]:8080", "http://[::1]:8080"),
    ],
)
def test_an_origin_has_one_spelling(text, origin):
    assert (str(Origin.parse(text)), Origin.parse(origin)) == (origin, Origin.parse(text))


@pytest.mark.parametrize(
    "text", ["", "a.test/v1", "a@b.test", "a.test:0", "a.test:65536", "ftp://a", "\u0430.test", "a\n"]
)
def test_what_is_not_just_an_origin_is_refused(text):
    with pytest.raises(ValueError, match="not a host"):
        Origin.parse(text)


def test_a_diff_tells_a_hidden_character_from_the_text_that_stands_for_it(reviewed):
    diff = reviewed('a = "\u200b"\n\nb = 1', before='a = "<U+200B>"\n\nb = 1\n').diff
    assert diff.split("\n")[3:] == ['-a = "<U+200B>"', '+a = "<U+200B>"', " ", " b = 1"]


@pytest.mark.parametrize(
    ("line", "raised"), [("timeout_seconds = 31", 1), ("memory_mib = 513", 1), ("memory_mib = 256", 0)]
)
def test_raised_limits_are_pointed_out(reviewed, line, raised):
    warning = "It raises the limits of r1, which had 30 s a call, 512 MiB of memory."
    assert reviewed(granting(line), before="").warnings == (warning,) * raised

"""What typed text means, without a terminal: mentions, their completion, and answers."""

import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from sayso.cli.terminal.completion import Commands
from sayso.cli.terminal.entries import MENTION, Attachment, Entry
from sayso.cli.terminal.markdown import render
from sayso.cli.terminal.questions import Answer, Choice, Question


@pytest.fixture(autouse=True)
def files(workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    for name in ("a.py", "a.py:3", "docs/my notes (1).md", "src/deep/notes.py", "node_modules/notes.js", ".git/notes"):
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).touch()


def typed(text):
    return Entry(text, command=False, mentions=tuple(MENTION.findall(text)))


@pytest.mark.parametrize(
    ("text", "attached"),
    [
        ("see (@a.py), and @a.py's tests", ["a.py"]),
        ('@"docs/my notes (1).md".', ["docs/my notes (1).md"]),
        ("@'docs/my notes (1).md' please", ["docs/my notes (1).md"]),
        (r"@docs/my\ notes\ \(1\).md", ["docs/my notes (1).md"]),
        ("@a.py:10-12,", ["a.py", 10, 3]),
        ("@a.py#L10-L10", ["a.py", 10, 1]),
        ("@a.py:10", ["a.py"]),
        ("@a.py:3", ["a.py:3"]),
    ],
)
def test_a_mention_is_read_as_people_and_terminals_spell_it(text, attached):
    assert (typed(text).files, typed(text).unattached) == ([Attachment(*attached)], [])


def test_a_path_that_attaches_nothing_is_pointed_out_and_a_name_is_not():
    entry = typed("@b.py, @docs @someone me@a.py @ @\0.")
    assert (entry.files, entry.unattached) == ([], ["b.py", "docs"])


def test_quotes_in_a_paste_hide_no_mention_that_a_key_typed_before_them_would_uncover():
    pasted = '@" @a.py "'
    assert set(MENTION.findall(f"x{pasted}")) == {"a.py"} <= set(MENTION.findall(pasted))


def test_a_name_completes_from_anywhere_in_the_workspace_unless_a_path_begins_so(workspace):
    def completed(text):
        found = Commands().get_completions(Document(text), CompleteEvent())
        return [text[: len(text) + each.start_position] + each.text for each in found]

    (workspace / "loop").symlink_to(".")
    assert completed("see @NOTES") == ["see @src/deep/notes.py", r"see @docs/my\ notes\ (1).md"]
    assert completed(r"@my\ n") == [r"@docs/my\ notes\ (1).md"]
    assert completed("@d") == ["@docs/"]


def test_a_refusal_is_understood_loosely_and_a_permission_is_not():
    question = Question("bash", [Choice("once"), Choice("deny", argument="[WHY]", also=("no",))])
    assert question.read("No, use the cache") == question.read("deny: use the cache") == Answer("deny", "use the cache")
    assert [question.read(line) for line in ("yes", "once more", "once,", "not now")] == [None] * 4


def test_a_reply_keeps_the_underscores_of_a_name():
    assert [row.plain for row in render("**See** __init__.py", 80)] == ["See __init__.py"]

"""Rows and frames, without a terminal: whatever the text, nothing is lost and nothing leaves its margin."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from driving import extension
from proof.effort import effort
from sayso.cli.terminal import code, frames, markdown
from sayso.cli.terminal.rows import exact, tame
from sayso_approvals.visible import hidden

PIECES = ["\n", "\n\n", "```", "> ", "- ", "1. ", "# ", "|a|b|\n|-|-|\n", "[x](y)", "![x](y)", "<http://a/%1b>", "**"]
PIECES += ["&#13;", "&#x250f;", "&#x202e;", "\x1b[2J", "\r", "\t", "┏", "日本語", "x" * 50, " ", "<b>", "---", "`"]
texts = st.lists(st.sampled_from(PIECES), max_size=25).map("".join)


@pytest.mark.parametrize("width", [39, 79, 119])
async def test_a_review_shows_every_character_of_the_source_inside_its_frame(session, width):
    body = f'x = 1{" " * 500}; y = "[red]\u200b\u202e\U000e0100\x1b[2K┗━ {"日本語" * 60}"\n# a\rz = 2\n'
    body += '@tool\ndef f() -> None:\n    "\\n┗━ tricky r1\\x1b[2K"\n'
    target = await session.extensions.define("tricky", extension(body))
    review = session.extensions.review("tricky")
    rows = frames.review_rows(review, width, 24)

    assert all(row.plain[0] in "┏┃┣" and not re.search("[┏┃┣┗\n]", row.plain[1:]) for row in rows)
    assert not hidden("".join(row.plain for row in rows))
    assert any(row.plain.endswith(f" {target.hash}") for row in rows)
    assert all(row.cell_len <= width for row in rows if target.hash not in row.plain)
    listed = [found for row in rows if (found := re.fullmatch(r"┃ (?: *\d+ (│)|    ↪) (.*)", row.plain))]
    assert "".join("\n" * bool(each[1]) + each[2] for each in listed).strip() == exact(review.source).strip()


async def test_permissions_that_have_scrolled_away_are_said_again_beside_the_question(session):
    await session.extensions.define("long", extension("x = 1\n" * 50, env=["EDITOR"]))
    review = session.extensions.review("long")

    def mentions(height):
        return sum("variable EDITOR" in row.plain for row in frames.review_rows(review, 79, height))

    assert (mentions(24), mentions(200)) == (2, 1)


def test_a_diff_keeps_changed_lines_that_look_like_its_own_headings():
    rows = code.changes("--- r1\n+++ r2\n@@ -1,2 +1,2 @@\n same\n--- old\n+++ new", 80)
    assert [row.plain for row in rows] == ["  1 │ same", "  2 - -- old", "  2 + ++ new"]


@effort(150)
@given(texts, st.integers(10, 100))
def test_markdown_fits_its_width_and_holds_no_control_link_or_frame(source, width):
    for row in markdown.render(source, width):
        assert row.cell_len <= width
        assert tame(row.plain) == row.plain
        assert "\n" not in row.plain
        assert not any(getattr(span.style, "link", None) for span in row.spans)


@pytest.mark.parametrize(
    ("done", "growing"),
    [
        ("", "One\nparagraph\n"),
        ("One.\n\n", "Two\n"),
        ("Code:\n", "```\na\n\nb\n"),
        ("", "- a\n\n- b\n"),
        ("", "a\n\nb"),
    ],
)
def test_only_whole_blocks_of_a_growing_reply_are_settled(done, growing):
    assert markdown.settled(done + growing) == len(done)


def test_a_long_run_of_empty_lines_is_counted_and_the_numbers_stay_right():
    rows = code.listing("a\n\n\nb" + "\n" * 250_001 + "c\n", 80)
    assert [row.plain.strip() for row in rows] == [
        "1 │ a",
        "2 │",
        "3 │",
        "4 │ b",
        "5 ┆ 250,000 empty lines",
        "250005 │ c",
    ]
    rows = code.changes("@@ -1,11 +1,22 @@\n a\n" + "-\n" * 9 + "+\n" * 20 + " b", 80)
    assert [row.plain for row in rows] == [
        "  1 │ a",
        "  2 ┆ 9 empty lines removed",
        "  2 ┆ 20 empty lines added",
        " 22 │ b",
    ]

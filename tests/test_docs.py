"""The manual agrees with the code, and with itself."""

import re
import runpy
import tomllib
from pathlib import Path

import click
import pytest

from sayso import load_settings
from sayso.cli import main
from sayso.extensions.reserved import RESERVED, YIELDING_COMMANDS
from sayso.session.commands import ALIASES, COMMANDS
from sayso.values.tool import NEWER_TOOLS

ROOT = Path(__file__).parent.parent
PAGE_NAME = r"\bdocs/[\w-]+\.md"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/README.md")])


def text(page):
    return (ROOT / page).read_text("utf-8")


def test_the_reference_is_what_the_code_generates():
    assert text("docs/reference.md") == runpy.run_path(str(ROOT / "docs" / "reference.py"))["page"](), "make docs"


def test_the_picture_of_a_review_can_be_drawn_again():
    picture = runpy.run_path(str(ROOT / "docs" / "draw_review.py"))["picture"]()
    assert "NEW" in picture and "rates.example.com" in picture


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"(?s)```.*?```", "", text(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name})" not in text("README.md")] == []


def test_each_page_that_the_code_names_exists():
    sources = (path for folder in ("host", "worker", "approvals", "examples") for path in (ROOT / folder).rglob("*.py"))
    named = {page for path in (*sources, *ROOT.glob("tests/proof/*.py")) for page in re.findall(PAGE_NAME, text(path))}
    assert named and [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", ["shell", "teams", "tools"])
def test_the_settings_that_a_page_shows_are_accepted(page, tmp_path):
    [block] = re.findall(r"(?s)```toml\n(.*?)```", text(f"docs/{page}.md"))
    (tmp_path / "config.toml").write_text(block)
    assert load_settings({}, home=tmp_path).model_fields_set >= tomllib.loads(block).keys()


def test_each_command_that_a_page_shows_has_those_options():
    blocks = re.findall(r"(?s)```(?:sh|bash|console)\n(.*?)```", "".join(map(text, PAGES)))
    lines = re.findall(r"(?:^|[|$] )sayso (.*?)(?: -- .*| +#.*| \| .*)?$", "".join(blocks), re.M)
    assert len(lines) > 30
    for line in lines:
        command, words = main, line.split()
        while isinstance(command, click.Group) and words and (child := command.get_command(None, words[0])):
            command, words = child, words[1:]
        if command.name == "audit":
            command = command.get_command(None, "show")
        known = {option for each in command.params for option in each.opts}
        assert {word for word in words if re.match(r"--?[a-z]", word)} <= known, line


def test_each_guarantee_has_tests_named_after_it():
    names = "".join(map(text, ROOT.glob("tests/**/test_*.py")))
    promised = re.findall(r"`(test_guarantee_\d_)\*`", text("SECURITY.md"))
    assert len(promised) == 9
    assert [prefix for prefix in promised if f"def {prefix}" not in names] == []


async def test_each_name_of_the_hosts_is_reserved_or_yields_to_an_extension(session):
    assert {tool.name for tool in session.tools} <= {*RESERVED.tools, *NEWER_TOOLS}
    commands = {name.split()[0] for name in (*COMMANDS, *ALIASES, "extension") if name != "?"}
    assert commands <= {*RESERVED.commands, *YIELDING_COMMANDS}

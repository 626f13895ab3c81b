"""Draw docs/review.svg from the review that a real session gives. Run it with: python docs/draw_review.py"""

import asyncio
import io
import tempfile
from dataclasses import replace
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import TerminalTheme
from rich.text import Text

from sayso import Review, Session, load_settings
from sayso.cli.terminal.deciding import question_about
from sayso.cli.terminal.frames import review_rows
from sayso.providers.scripted import ScriptedModel, call

WIDTH = 92
SHOWN_WORKSPACE = "/home/you/books"

FIRST = '''\
# /// script
# [tool.sayso]
# read = ["expenses.csv"]
# ///
"""Add up the spending in expenses.csv."""

import csv

from sayso_worker import tool


@tool
def total() -> float:
    """Total all expenses."""
    with open("expenses.csv", newline="") as file:
        return sum(float(row["amount"]) for row in csv.DictReader(file))
'''
SECOND = (
    FIRST.replace("\n# ///\n", '\n# network = ["rates.example.com"]\n# ///\n')
    + '''

@tool
def total_in(currency: str, ctx) -> float:
    """Total all expenses in another currency, at today's rate."""
    rates = ctx.http("GET", "https://rates.example.com/eur").json()
    return round(total() * rates[currency], 2)
'''
)

COLOURS = ("1b1f27", "f0717a", "98c379", "e5c07b", "61afef", "c678dd", "56b6c2", "d7dae0")
# Unlike rich's own template, this one loads no font from the network.
TEMPLATE = """\
<svg viewBox="0 0 {width} {height}" width="{width}" xmlns="http://www.w3.org/2000/svg">
<title>The review of an extension in sayso</title>
<style>
.{unique_id}-matrix {{ font: {char_height}px "DejaVu Sans Mono", Menlo, Consolas, monospace; }}
{styles}
</style>
<defs>{lines}</defs>
{chrome}
<g transform="translate({terminal_x}, {terminal_y})">{backgrounds}<g class="{unique_id}-matrix">{matrix}</g></g>
</svg>
"""


async def second_review(folder: Path) -> Review:
    """Approve a first revision, and have a scripted model write a second."""
    (workspace := folder / "books").mkdir()
    (workspace / "expenses.csv").touch()
    model = ScriptedModel(call("extension_update", id="spending", source=SECOND), "Please review it.")
    async with Session(workspace, settings=load_settings({}, home=folder / "home"), model=model) as session:
        await session.extensions.approve(await session.extensions.define("spending", FIRST))
        await session.prompt("What is that in yen?")
        review = session.extensions.review("spending", "r2")
    powers = (replace(power, text=power.text.replace(str(workspace), SHOWN_WORKSPACE)) for power in review.powers)
    return replace(review, powers=tuple(powers))


def picture() -> str:
    """The review and its question, as SVG."""
    with tempfile.TemporaryDirectory() as folder:
        review = asyncio.run(second_review(Path(folder).resolve()))
    question = question_about(review, live=True)
    console = Console(file=io.StringIO(), record=True, width=WIDTH + 1)
    for row in (*review_rows(review, WIDTH, height=100), *question.menu(WIDTH, "run"), question.prompt + Text("run")):
        console.print(row)
    palette = [(red, green, blue) for red, green, blue in map(bytes.fromhex, COLOURS)]
    theme = TerminalTheme(palette[0], palette[-1], palette)
    return console.export_svg(title="", theme=theme, code_format=TEMPLATE, font_aspect_ratio=0.602, unique_id="r")


if __name__ == "__main__":
    Path(__file__).with_name("review.svg").write_text(picture(), encoding="utf-8")

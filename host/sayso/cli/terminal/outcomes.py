"""Show what a slash command had to say."""

import re

from rich.text import Text

from sayso.cli.review_text import next_step
from sayso.cli.terminal import code, frames
from sayso.cli.terminal.completion import REVIEW
from sayso.cli.terminal.rows import Page, Rows, behind, tame, wrap
from sayso.session.grammar import Outcome

_KEYS = {
    "Enter": "Send. During a turn, steer it after its current step.",
    "!COMMAND": "Run it in the confined shell, with no keyboard. You and the model see its output.",
    "@PATH": "Attach a file or a picture to your message. @PATH:10-20 attaches those lines.",
    "Ctrl-G": "Edit the message in your editor.",
    "Tab": "Complete a command or a path. During a turn, queue a follow-up.",
    "Alt-Enter, or \\ and Enter": "Begin a new line.",
    "Esc, Ctrl-C": "Stop the turn or the command, and keep the session.",
    "Up, Down": "Recall earlier input.",
    "Ctrl-D": "Close the session.",
}


def show(page: Page, outcome: Outcome) -> None:
    """Print a command's message, or its review with the command for the next step."""
    for heading, diff in outcome.diffs:
        changes = code.changes(tame(diff), page.width - 2) if diff else []
        page.print([*wrap(Text(tame(heading), "bold"), page.width, "  "), *behind(changes, "  ")])
    if outcome.message:
        page.print([row for line in tame(outcome.message).split("\n") for row in _rows(line, page.width)])
    if review := outcome.review:
        width = page.width
        page.print([*frames.review_rows(review, width, page.height, whole=True), frames.rule("┗", "", width)])
        lead, command = next_step(review).split("\n")
        asked = "Decide with /review. " if review.status == "pending" else ""
        page.print([*wrap(Text(asked + lead), width, "  "), Text(command, "cyan")])  # One line, however long.


def _rows(line: str, width: int) -> Rows:
    """A hash that does not fit after its subject goes under it, where it cannot be taken for the next one's."""
    text = Text(line)
    text.highlight_regex(" [0-9a-f]{64}$", "dim")
    return wrap(text, width - 2, "  ", "    ") if text.spans else wrap(text, width, "  ")


def show_help(page: Page, listed: str) -> None:
    """Print the table of commands, with the terminal's own command and its keys."""
    commands = {f"/{REVIEW[0]}": REVIEW[1]}
    for line in tame(listed).split("\n"):
        usage, *summary = re.split(" {2,}", line, maxsplit=1)
        commands[usage] = "".join(summary)
    column = min(max(map(len, commands)), 34) + 2
    for table in (commands, _KEYS):
        rows: Rows = []
        for usage, about in table.items():
            if len(usage) >= column:
                rows, usage = rows + wrap(Text(usage, "cyan"), page.width, "  "), ""
            rows += wrap(Text(about), page.width, Text(f"  {usage:{column}}", "cyan"))
        page.print(rows)

"""Show what happens in a session: the model's words as they stream, a row for each call, receipts and notices."""

import json
from collections.abc import Sequence

from rich.text import Text

from sayso.cli.terminal import code
from sayso.cli.terminal.composer import MARK
from sayso.cli.terminal.rows import Page, Rows, behind, clip, fold, tame, wrap
from sayso.cli.terminal.screen import spinner
from sayso.values import messages as m
from sayso.values.updates import Notice, Progress, Update
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code

_OUTPUT_ROWS, _ERROR_ROWS, _SAID_ROWS, _DIFF_ROWS = 4, 8, 20, 40
_LAST_MESSAGES = 8
_MOST_PREVIEWED = 4000
"""A block that is still growing is rendered again and again, so a longer one is previewed as plain text."""
_MAIN_ARGUMENTS = {"bash": ("command",), "read": ("path",), "write": ("path",), "edit": ("path",)}
_CUT_SHORT: dict[str | None, str] = {
    Code.OUTCOME_UNKNOWN: "Stopped while it ran, so some or all of its work may be done.",
    Code.NOT_STARTED: "Stopped before it began.",
}
_MARGIN = Text("  │ ", "dim")


class Transcript:
    """Prints what is finished on a page, and keeps what is not for `live`."""

    def __init__(self, page: Page) -> None:
        self.results = True
        """Whether calls' results are printed. A command prints its own."""
        self.whole = False
        """Whether a result is printed in full, until the next `rest`."""
        self._page = page
        self._text = ""
        self._begun = False
        self._thought = ""
        self._progress = ""
        """That of an extension's command."""
        self._calls: dict[str, tuple[m.ToolCall, str]] = {}

    def said(self, text: str) -> None:
        """Show what the person sent."""
        self.settle()
        rows = wrap(Text(tame(text), "bold"), self._page.width, Text(MARK, "bold cyan"))
        self._page.print(_first(rows, _SAID_ROWS))

    def update(self, update: Update) -> None:
        """Take in one update of the session."""
        match update:
            case m.Text():
                self._write(update.text)
            case m.Thinking():
                self._thought = (self._thought + update.text)[-1000:]
            case m.ToolCall():
                self.settle()
                self._calls[update.id] = (update, "")
            case Progress() if update.id in self._calls:
                self._calls[update.id] = (self._calls[update.id][0], update.line)
            case Progress(id=""):
                self._progress = f"[{update.extension}] {update.line}"
            case m.ToolResult():
                self._finish(update)
            case Notice():
                text = f"[{update.extension}] {update.message}" if update.extension else update.message
                self._note("·", text, "magenta" if update.extension else "yellow")
            case r.Receipt() if not isinstance(update, r.IntentScheduled):
                self._receipt(update)

    def settle(self) -> None:
        """The reply has ended: print the rest of it."""
        self._print_markdown(self._text)
        self._text, self._thought, self._begun = "", "", False

    def rest(self) -> None:
        """The turn has ended, so nothing is live, even if the ledger could not take some call's result."""
        self.settle()
        self._calls.clear()
        self._progress, self.whole = "", False

    def recall(self, messages: Sequence[m.Message]) -> None:
        """Show the end of an earlier conversation, without what sayso told the model in it."""
        shown = [each for each in messages if not (isinstance(each, m.UserMessage) and each.text.startswith("[sayso]"))]
        start = max(len(shown) - _LAST_MESSAGES, 0)
        while 0 < start < len(shown) and isinstance(shown[start], m.ToolResult):
            start -= 1
        self._page.say(f"… {start} earlier messages" if start else "", "dim")
        for message in shown[start:]:
            if isinstance(message, m.UserMessage):
                self.said(message.text)
            else:
                for part in message.parts if isinstance(message, m.Reply) else [message]:
                    self.update(part)
                self.settle()

    def live(self) -> Rows:
        """The block that is being written, or the thought, and the calls that are running."""
        width = self._page.width
        rows: Rows = []
        if len(self._text) > _MOST_PREVIEWED:
            rows = [Text(), *wrap(Text(tame(self._text[-_MOST_PREVIEWED:])), width, "  ")]
        elif self._text.strip():
            rows = [Text(), *self._markdown(self._text)]
        elif self._thought.strip():
            rows = [Text(), *wrap(Text(tame(" ".join(self._thought.split())), "dim italic"), width, "  ")[-3:]]
        rows += [Text()] if self._calls and not self._page.continues("steps") else []
        for call, output in self._calls.values():
            rows += [self._heading(Text(spinner(), "cyan"), call.name, _gist(call))]
            rows += self._latest(output)
        return rows + self._output([_one_line(self._progress)] * bool(self._progress), "dim")

    def _write(self, piece: str) -> None:
        self._text += piece
        # Finding where blocks end means parsing the open one again, which a long one is worth only at a blank line.
        if "\n" in piece and (len(self._text) <= _MOST_PREVIEWED or "\n\n" in self._text[-len(piece) - 1 :]):
            from sayso.cli.terminal.markdown import settled

            end = settled(self._text)
            self._print_markdown(self._text[:end])
            self._text = self._text[end:]

    def _markdown(self, source: str) -> Rows:
        from sayso.cli.terminal.markdown import render

        return behind(render(source, self._page.width - 2), "  " if self._begun else "● ")

    def _print_markdown(self, source: str) -> None:
        if source.strip():
            self._page.print(self._markdown(source))
            self._begun = True

    def _finish(self, result: m.ToolResult) -> None:
        call, so_far = self._calls.pop(result.id, (None, ""))
        if not self.results:
            return
        width, lines = self._page.width, result.text.rstrip("\n").split("\n")
        mark = Text("✗", "bold red") if result.code else Text("✓", "green")
        rows = [self._heading(mark, result.name, _gist(call) if call else "")]
        if result.code in _CUT_SHORT:  # The result's own words are for the model.
            rows += self._latest(so_far) + wrap(Text(_CUT_SHORT[result.code], "yellow"), width, _MARGIN, _MARGIN)
        elif self.whole:
            rows += [row for line in lines for row in fold(Text(tame(line)), width, _MARGIN, _MARGIN)]
        elif result.diff:
            rows += behind(_first(code.changes(tame(result.diff), width - 2), _DIFF_ROWS), "  ")
        elif result.name == "bash" and len(lines) > 1:
            kept = lines[-_OUTPUT_ROWS - 1 :]
            rows += self._output([f"… {len(lines) - len(kept)} earlier lines"] * (len(lines) > len(kept)) + kept, "dim")
        elif result.code:
            rows += _first(wrap(Text(tame(result.text[:4000].rstrip()), "red"), width, _MARGIN, _MARGIN), _ERROR_ROWS)
        elif result.name == "read":
            rows += self._output(["an image" if result.image else f"{len(lines)} line{'s' * (len(lines) > 1)}"], "dim")
        elif not result.name.startswith("extension_"):  # What those say is meant for the model. Receipts follow.
            rows += _first(self._output(lines[: _OUTPUT_ROWS + 1], "dim"), _OUTPUT_ROWS, len(lines))
        self._page.print(rows, "steps")

    def _heading(self, mark: Text, name: str, gist: str) -> Text:
        row = Text.assemble(mark, " ", (_one_line(name), "bold"), f" {_one_line(gist)}".rstrip())
        return clip(row, self._page.width)

    def _latest(self, output: str) -> Rows:
        return self._output(output.rstrip("\n").split("\n")[-_OUTPUT_ROWS:] if output else [], "dim")

    def _output(self, lines: Sequence[str], style: str) -> Rows:
        return [clip(_MARGIN + Text(tame(line[:500]), style), self._page.width) for line in lines]

    def _receipt(self, receipt: r.Receipt) -> None:
        if not isinstance(receipt, r.Setback):
            self._note("◆", f"{receipt.subject} {receipt.outcome()}", "dim")
        elif receipt.actor == "person" or (receipt.tool_call and not receipt.intent):  # Its error is shown in full.
            self._note("◆", f"{receipt.subject} {receipt.type.removeprefix('extension/')} ({receipt.code})", "dim")
        else:
            self._note("◆", f"{receipt.subject} {receipt.outcome()}", "red")

    def _note(self, mark: str, text: str, style: str) -> None:
        self.settle()
        self._page.print(wrap(Text(tame(text), style), self._page.width, Text(f"{mark} ", style)), "steps")


def _gist(call: m.ToolCall) -> str:
    """The arguments that say most about a call."""
    main = ("id", "revision") if call.name.startswith("extension_") else _MAIN_ARGUMENTS.get(call.name)
    if main:
        return " ".join(str(call.arguments[name]) for name in main if name in call.arguments)
    return " ".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())


def _one_line(text: str) -> str:
    return tame(text[:500].strip()).replace("\n", " ↵ ")


def _first(rows: Rows, most: int, total: int | None = None) -> Rows:
    left = (total or len(rows)) - most
    return [*rows[:most], Text(f"    … {left} more lines", "dim")] if left > 1 else rows

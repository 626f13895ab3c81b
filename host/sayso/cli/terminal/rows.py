"""Lay text out in rows that fit the terminal, so that the terminal never has to wrap one into column 0."""

import itertools
import sys
from collections.abc import Iterable

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segments
from rich.text import Text

from sayso.cli.output import error_text
from sayso_approvals.visible import inert, visible

Rows = list[Text]

ACCENT = "yellow"
EDGE = Text("┃ ", ACCENT)
FOOT = Text("┗━ ", ACCENT)
_FRAME = "┏┃┣┗"
_LIGHTER = str.maketrans(_FRAME, "┌│├└")
_SPELLED = {ord(glyph): f"<U+{ord(glyph):04X}>" for glyph in _FRAME}
_NARROWEST, _WIDEST = 8, 120

console = Console(markup=False, emoji=False, highlight=False)


def tame(text: str) -> str:
    """Untrusted text that is only there to be read: it can neither move the cursor nor draw the frame."""
    return inert(text).translate(_LIGHTER)


def exact(text: str) -> str:
    """Untrusted text that the person must judge: whatever is hidden, or looks like the frame, is spelled out."""
    return visible(text).translate(_SPELLED)


def wrap(text: Text, width: int, first: Text | str = "", rest: Text | str | None = None) -> Rows:
    """Prose, broken between words. `first` stands before its first row, and `rest`, or blanks, before the others."""
    room = max(width - cell_len(str(first)), _NARROWEST)
    rows = text.wrap(console, room, overflow="fold", tab_size=8)
    for row in rows:
        row.rstrip()
    return behind(rows, first, rest)


def fold(line: Text, width: int, first: Text | str, rest: Text | str) -> Rows:
    """One line of code, broken wherever a row is full. Every character stays, blanks too."""
    line.expand_tabs(8)
    if line.cell_len <= (room := max(width - cell_len(str(first)), _NARROWEST)):
        return [Text.assemble(first, line)]
    pieces = chop_cells(line.plain, room)
    return behind(line.divide(list(itertools.accumulate(map(len, pieces[:-1])))), first, rest)


def clip(text: Text, width: int) -> Text:
    """As much of one line as fits, with an ellipsis if that is not all."""
    text.expand_tabs(8)
    text.truncate(width, overflow="ellipsis")
    return text


def behind(rows: Iterable[Text], first: Text | str, rest: Text | str | None = None) -> Rows:
    """`rows` with a margin before each."""
    margins = itertools.chain([first], itertools.repeat(" " * cell_len(str(first)) if rest is None else rest))
    return [Text.assemble(margin, row) for margin, row in zip(margins, rows, strict=False)]


def paint(rows: Iterable[Text]) -> str:
    """Rows as the terminal takes them, in colour unless NO_COLOR is set or nobody is watching."""
    # Rows are laid out already, and printing each by itself would lay it out again, at three times the cost.
    segments = (segment for row in rows for segment in Text.assemble(row).render(console, end="\n"))
    with console.capture() as captured:
        console.print(Segments(segments), crop=False)
    return captured.get()


class Page:
    """Standard output, a paragraph at a time."""

    def __init__(self) -> None:
        self._group: str | None = None

    @property
    def width(self) -> int:
        """How many columns a row may take."""
        return min(self._size()[0], _WIDEST)

    @property
    def height(self) -> int:
        """How many rows can be seen at once."""
        return self._size()[1]

    def print(self, rows: Rows, group: str | None = None) -> None:
        """Add a paragraph. A blank row comes first, unless the last paragraph was of the same `group`."""
        if rows:
            self._write(paint(rows if self.continues(group) else [Text(), *rows]))
            self._group = group

    def continues(self, group: str | None) -> bool:
        """Whether a paragraph of this group would join the last one."""
        return group is not None and group == self._group

    def say(self, text: str, style: str = "", group: str | None = None) -> None:
        """Print text that may come from anywhere."""
        if text:
            self.print(wrap(Text(tame(text), style), self.width, "  "), group)

    def error(self, code: str | None, text: str) -> None:
        """Print a failure: its cause and code, and under them the next step."""
        cause, *hints = tame(error_text(code, text)).split("\n")
        rows = wrap(Text(cause, "red"), self.width, Text("✗ ", "red"))
        self.print(rows + [row for hint in hints for row in wrap(Text(hint.removeprefix("  ")), self.width, "  ")])

    def _size(self) -> tuple[int, int]:
        return console.size

    def _write(self, painted: str) -> None:
        sys.stdout.write(painted)
        sys.stdout.flush()

"""Show source and diffs with line numbers. Nothing is left out: a long line goes on in the next row, behind ↪."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator

from rich.text import Text

from sayso.cli.terminal.rows import Rows, fold

_MOST_HIGHLIGHTED = 64 * 1024  # Lexers are regular expressions, and some take quadratic time.
_MOST_EMPTY = 8  # A longer run of empty lines is counted, or it could push the code around it out of sight.
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
# Only the terminal's own colours, so that they suit a light background as well as a dark one.
_STYLES = {
    "Token.Comment": "italic yellow",
    "Token.Keyword": "magenta",
    "Token.Operator.Word": "magenta",
    "Token.Literal.String": "green",
    "Token.Literal.Number": "cyan",
    "Token.Name.Builtin": "cyan",
    "Token.Name.Decorator": "cyan",
    "Token.Name.Tag": "cyan",
    "Token.Name.Function": "bold",
    "Token.Name.Class": "bold",
    "Token.Generic.Inserted": "green",
    "Token.Generic.Deleted": "red",
}


def highlighted(code: str, language: str) -> Rows:
    """The lines of `code`. A lexer only chooses colours: the characters are never its own."""
    from pygments.lexers import get_lexer_by_name
    from pygments.util import ClassNotFound

    try:
        lexer = get_lexer_by_name(language) if language and len(code) <= _MOST_HIGHLIGHTED else None
    except ClassNotFound:
        lexer = None
    if lexer is None:
        return [*map(Text, code.split("\n"))]
    text = Text(code)
    for start, kind, value in lexer.get_tokens_unprocessed(f"{code}\n"):
        if style := next((style for name, style in _STYLES.items() if str(kind).startswith(name)), None):
            text.stylize(style, start, start + len(value))
    return list(text.split("\n", allow_blank=True))


def flagged(text: Text) -> Text:
    """`text`, with each hidden character that has been spelled out made to stand out."""
    text.highlight_regex(r"<U\+[0-9A-F]{4,6}>", "reverse red")
    return text


def listing(source: str, width: int) -> Rows:
    """A Python file."""
    lines = highlighted(source.removesuffix("\n"), "python")
    digits = max(len(str(len(lines))), 3)
    more = Text(f"{'':{digits}} ↪ ", "bold")
    rows: Rows = []
    for first, count in _runs([line.plain for line in lines], empty=("",)):
        if count > 1:
            rows += fold(_counted(count), width, Text(f"{first + 1:{digits}} ┆ ", "dim"), more)
        else:
            rows += fold(flagged(lines[first]), width, Text(f"{first + 1:{digits}} │ ", "dim"), more)
    return rows


def changes(diff: str, width: int) -> Rows:
    """A unified diff. A removed line has its old number, and any other its new one."""
    rows: Rows = []
    lines, old, new = diff.removesuffix("\n").split("\n"), 0, 0
    lines = lines[2:] if diff.startswith("--- ") else lines
    for first, count in _runs(lines, empty=("+", "-", " ")):
        line = lines[first]
        sign, style = line[:1], {"+": "green", "-": "red"}.get(line[:1], "")
        if hunk := _HUNK.match(line):
            old, new = int(hunk[1]), int(hunk[2])
            rows += [Text("    ┆", "dim")] if rows or new > 1 else []
        elif sign in ("+", "-", " "):
            number = f"{old if sign == '-' else new:3}"
            margin = Text(f"{number} {'┆' if count > 1 else sign.strip() or '│'} ", style or "dim")
            more = Text(f"{'':{len(number)}} ↪ ", f"bold {style}")
            shown = _counted(count, sign) if count > 1 else flagged(Text(line[1:], style))
            rows += fold(shown, width, margin, more)
            old, new = old + count * (sign != "+"), new + count * (sign != "-")
        else:
            rows += fold(Text(line, "dim"), width, "      ", "      ")
    return rows


def _runs(lines: Iterable[str], empty: Container[str]) -> Iterator[tuple[int, int]]:
    """Each line's index and 1, except that a long run of empty lines comes once, with its length."""
    first = 0
    for line, run in itertools.groupby(lines):
        count = len(list(run))
        if line in empty and count > _MOST_EMPTY:
            yield first, count
        else:
            yield from zip(range(first, first + count), itertools.repeat(1))
        first += count


def _counted(count: int, sign: str = " ") -> Text:
    return Text(f"{count:,} empty lines" + {"+": " added", "-": " removed"}.get(sign, ""), "reverse")

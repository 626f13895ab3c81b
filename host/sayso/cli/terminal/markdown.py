"""Render a model's Markdown as rows. Importing this loads a parser and Pygments, so it is imported late."""

from functools import lru_cache
from typing import ClassVar

from markdown_it import MarkdownIt
from rich import markdown
from rich.console import Console, ConsoleOptions, RenderResult
from rich.text import Text
from rich.theme import Theme

from sayso.cli.terminal.code import highlighted
from sayso.cli.terminal.rows import Rows, console, fold, tame

# With HTML on, rich would drop whatever looks like a tag, such as the <int> of List<int>.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_HEADINGS = {f"markdown.h{level}": "bold" for level in range(2, 7)}
_THEME = Theme({**_HEADINGS, "markdown.code": "cyan", "markdown.block_quote": "italic", "markdown.list": "none"})


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for line in highlighted(self.text.plain.rstrip(), self.lexer_name):
            yield from fold(line, options.max_width, "  ", Text("↪ ", "dim"))


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {"heading_open": _Heading, "fence": _Code, "code_block": _Code}

    def __init__(self, source: str) -> None:
        super().__init__("", hyperlinks=False)
        self.parsed = _PARSER.parse(source)
        for token in (child for block in self.parsed for child in block.children or ()):
            if token.markup == "__":  # In a reply about code this is __init__.py, and hardly ever bold.
                token.type, token.tag, token.nesting, token.content = "text", "", 0, "__"


@lru_cache(maxsize=1)  # The open block is drawn more often than it changes.
def render(source: str, width: int) -> Rows:
    """The rows of some Markdown. A link's address is shown as text."""
    with console.use_theme(_THEME):
        lines = console.render_lines(_Markdown(tame(source)), console.options.update_width(max(width, 8)), pad=False)
    rows: Rows = []
    for line in lines:
        # Entities and percent escapes have been decoded by now, so the text is tamed once more.
        row = Text.assemble(*((tame(part.text), part.style.update_link() if part.style else "") for part in line))
        row.rstrip()
        rows += fold(row, width, "", "") if row or rows else []
    while rows and not rows[-1]:
        rows.pop()
    return rows


def settled(source: str) -> int:
    """How much of a growing text is whole blocks, whose look nothing that follows can change."""
    lines = source.split("\n")[:-1]
    tokens = _PARSER.parse("\n".join(lines).replace("\r", " "))
    last = max((token.map[0] for token in tokens if token.level == 0 and token.map), default=0)
    return sum(len(line) + 1 for line in lines[:last])

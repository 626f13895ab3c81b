"""What a question is, and which typed lines answer it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rich.text import Text

from sayso.cli.terminal.rows import EDGE, FOOT, Rows, behind, wrap
from sayso.session.grammar import first_word


class Choice(NamedTuple):
    """A word that answers a question. Only one with an `argument` may have more text after it."""

    word: str
    meaning: str = ""
    argument: str = ""
    key: str | None = None
    """A key that chooses it at once. No choice that allows anything has one."""
    also: Sequence[str] = ()
    """Other words for it. No choice that allows anything has any."""


class Answer(NamedTuple):
    """The word that was chosen, and the text after it."""

    word: str
    text: str = ""


@dataclass
class Question:
    """It closes the frame that was printed last. If it `yields`, a slash command dismisses it and is carried out.

    One without `choices` takes any line.
    """

    subject: str
    choices: Sequence[Choice]
    yields: bool = False
    edge: Text = field(default_factory=EDGE.copy)
    foot: Text = field(default_factory=FOOT.copy)
    decides: bool = True
    """Whether its answer can allow something, so that it must not take keys that were typed ahead."""

    def move(self, typed: str, step: int) -> None:
        """Up or Down was pressed."""

    def read(self, line: str) -> Answer | None:
        """The answer in a typed line. “run the tests” is not the word “run”."""
        if not self.choices:
            return Answer("", line.strip())
        word, rest = first_word(line.strip())
        for choice in self.choices:
            typed = word.lower().rstrip(",.:;!") if choice.argument else word.lower()
            if typed in (choice.word, *choice.also) and (choice.argument or not rest):
                return Answer(choice.word, rest)
        return None

    def menu(self, width: int, typed: str) -> Rows:
        """The choices that need explaining."""
        explained = [(f"{each.word} {each.argument}".strip(), each) for each in self.choices if each.meaning]
        column = max((len(usage) for usage, _ in explained), default=0) + 2
        rows: Rows = []
        for usage, choice in explained:
            margin = Text(f"{usage:{max(column, 11)}}")
            margin.stylize("bold", 0, len(choice.word))
            rows += wrap(Text(choice.meaning), width - self.edge.cell_len, margin)
        return behind(rows, self.edge, self.edge)

    @property
    def prompt(self) -> Text:
        """What stands before the answer."""
        return Text.assemble(self.foot, (self.subject, "bold"), " ❯ ")  # noqa: RUF001

    @property
    def reminder(self) -> str:
        """How to answer."""
        if not self.choices:
            return "Type your answer, then Enter. An empty line gives none."
        *others, last = [choice.word for choice in self.choices]
        others = [f"{others[0]} to {others[-1]}"] if len(others) > 5 else others
        words = " or ".join(filter(None, [", ".join(others), last]))
        return f"Type {words}, then Enter."

"""What static reading finds wrong with a source file."""

from collections.abc import Sequence
from dataclasses import dataclass

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import visible, visible_line

_MOST_SHOWN = 20


@dataclass
class Problem(Exception):
    """One fault in a source file, with its line and its fix."""

    line: int
    cause: str
    fix: str
    code: Code = Code.SOURCE_INVALID
    quote: str = ""
    """The line itself, where the cause names nothing in it. A model counts lines badly."""

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}. {self.fix}"


def refuse(name: str, problems: Sequence[Problem]) -> SaysoError:
    """One error that lists all the problems, so that they can be fixed in one go."""
    codes = {problem.code for problem in problems}
    lines = list(dict.fromkeys(visible_line(str(each)) for each in sorted(problems, key=lambda each: each.line)))
    if len(lines) > _MOST_SHOWN:
        lines[_MOST_SHOWN:] = [f"... and {len(lines) - _MOST_SHOWN} more."]
    code = codes.pop() if len(codes) == 1 else Code.SOURCE_INVALID
    quotes = (f"line {each.line}: {visible(each.quote.strip()[:200])}" for each in problems if each.quote.strip())
    return SaysoError(code, f"{name} is not a valid extension", "\n".join(lines), next(quotes, ""))


def suggest(word: str, choices: Sequence[str]) -> str:
    """A sentence that offers the nearest choice, or else all of them."""
    import difflib

    if near := difflib.get_close_matches(word, choices, n=1):
        return f"Did you mean {near[0]}?"
    return f"Choose from: {', '.join(choices)}."

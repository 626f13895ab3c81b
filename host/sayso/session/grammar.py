"""What a slash command is, and how a line becomes one. The commands themselves are in two tables."""

import shlex
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import suggest

if TYPE_CHECKING:
    from sayso_approvals.review import Review

_REST = ("TEXT", "WHY", "JSON", "FILE", "ARGS")
"""An argument with one of these names takes the rest of the line, just as it was typed."""


class Switch(NamedTuple):
    """The session to go on in. A `resume` with no session asks the front end to let the person pick one."""

    kind: Literal["fork", "new", "resume"]
    session: str | None = None


@dataclass(frozen=True)
class Outcome:
    """What a command has to say, and what the front end should do next."""

    message: str = ""
    data: Any = None
    review: "Review | None" = None
    prompts: tuple[tuple[str, str], ...] = ()
    """Messages to send to the model, each with its origin. None of them is ever read as a command."""
    switch: Switch | None = None
    quit: bool = False
    diffs: tuple[tuple[str, str], ...] = ()
    """Unified diffs to show before the message, each under its heading."""


@dataclass(frozen=True)
class Command:
    """One row of a table. `arguments` reads as in a usage line: names in capitals, the optional ones in brackets."""

    name: str
    arguments: str
    summary: str
    handler: Callable[..., Awaitable[Outcome]]

    @property
    def usage(self) -> str:
        """How to type it."""
        return f"/{self.name} {self.arguments}".strip()

    @property
    def parameters(self) -> list[str]:
        """The names of its arguments."""
        return [word.strip("[]") for word in self.arguments.split()]

    def split(self, text: str) -> list[str]:
        """The arguments in `text`."""
        names = self.parameters
        words = text.split(maxsplit=len(names) - 1 if names and names[-1] in _REST else -1)
        if words and names[len(words) - 1 :] == ["FILE"] and (words[-1][0] in "'\"" or "\\ " in words[-1]):
            words[-1:] = _unquoted(words[-1])
        return [word.rstrip() for word in words]

    async def run(self, subject: object, words: Sequence[str]) -> Outcome:
        """Carry it out, if it has the right number of arguments."""
        if not len(self.arguments.partition("[")[0].split()) <= len(words) <= len(self.parameters):
            raise SaysoError(Code.USAGE, f"wrong arguments for /{self.name}", f"Write: {self.usage}")
        return await self.handler(subject, *words)


def _unquoted(text: str) -> list[str]:
    """A path as a shell spells it, which is also how a terminal pastes a file that is dropped on it."""
    try:
        return shlex.split(text)
    except ValueError:
        return [text]


def is_command(line: str) -> bool:
    """Whether a typed line is a command. One that begins with a path, or has several lines, is a prompt."""
    word, _ = first_word(line)
    return word.startswith("/") and "/" not in word[1:] and (word.startswith("/skill:") or "\n" not in line.strip())


def first_word(text: str) -> tuple[str, str]:
    """The first word of `text`, and the rest."""
    word, *rest = text.split(maxsplit=1) or [""]
    return word, "".join(rest)


def unknown(name: str, known: Iterable[str]) -> SaysoError:
    """The error for a command that does not exist."""
    hint = suggest(f"/{name}", [f"/{each}" for each in known])
    return SaysoError(Code.UNKNOWN_COMMAND, f"there is no command /{name[:80]}", hint)

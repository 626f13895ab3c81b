"""What a session tells whoever is watching, and what it may ask of a person."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, Protocol

from pydantic import Field

from sayso.values.messages import Text, Thinking, ToolCall, ToolResult, Usage
from sayso_approvals.errors import SaysoError
from sayso_approvals.receipts import Receipt
from sayso_approvals.record import Value
from sayso_approvals.revision import Target


class Notice(Value):
    """Something that the person should know. It is the word of an extension if it names one, and else of sayso."""

    type: Literal["notice"] = "notice"
    message: str
    extension: str | None = None


class Progress(Value):
    """The latest output of the call with this `id`, which is still running. A command has the empty id."""

    type: Literal["progress"] = "progress"
    id: str
    text: str
    extension: str | None = None
    done: float | None = None
    total: float | None = None

    @property
    def line(self) -> str:
        """The text, with the figures if there are any."""
        figures = " of ".join(f"{each:,.10g}" for each in (self.done, self.total) if each is not None)
        return self.text if self.done is None else f"{self.text} ({figures})"


class Question(Value):
    """What an extension asks. The answer is text for `ask`, one of `options` for `select`, or a bool for `confirm`."""

    type: Literal["question"] = "question"
    kind: Literal["ask", "select", "confirm"]
    extension: str
    text: str
    options: tuple[str, ...] = ()
    tool_call: str | None = None
    """The call that asks, if it is the extension's own tool."""


Answerer = Callable[[Question], Awaitable[object]]
"""Puts a question to someone who is no `Person`, and so cannot allow anything. Its answer is checked."""


class Result(Value):
    """How a prompt ended. It is `ok` if its turn completed, even if a tool failed; `message` is then the last reply."""

    type: Literal["result"] = "result"
    ok: bool
    code: str | None = None
    message: str = ""
    data: Any = None
    usage: Usage = Field(default_factory=Usage)
    waiting: tuple[Target, ...] = ()
    """The revisions that the model wants, and that need a person's approval."""
    undelivered: tuple[str, ...] = ()
    """Steering and follow-ups that the turn did not reach."""


def failed(error: SaysoError) -> Result:
    """The result that reports `error`."""
    return Result(ok=False, code=error.code, message=str(error))


Update = Text | Thinking | ToolCall | ToolResult | Receipt | Notice | Progress | Result
Emit = Callable[[Update], None]


class Person(Protocol):
    """Whoever can be asked a question while something runs. No answer given here approves an extension.

    One that takes free text also has `async def ask(self, extension: str, question: str) -> str | None`.
    One that can answer "always" also has `async def grant(self, call: ToolCall, what: str) -> str`. It is asked in the
    place of `allow` about the shell's paths and hosts, which that answer saves for the workspace.
    """

    async def allow(self, call: ToolCall, what: str, *, once_only: bool) -> str:
        """May this call do `what`, such as "reach the network"? Answer "once", "session", "denied" or "denied: WHY".

        If `once_only`, "session" counts as "once". Any other answer denies it.
        """

    async def select(self, extension: str, title: str, options: Sequence[str]) -> str | None:
        """An extension wants one of `options` picked."""

    async def confirm(self, extension: str, question: str) -> bool:
        """An extension wants a yes or a no."""

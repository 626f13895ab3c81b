"""A model that reads from a script, for the demo and for benchmarks. It is not a language model."""

import itertools
from collections import deque
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any

from sayso.providers.model import ModelError, Request
from sayso.values.messages import Reply, Text, Thinking, ToolCall
from sayso_approvals.errors import Code

Part = str | ToolCall
Line = Part | Sequence[Part] | Callable[[Request], "Line"]
_numbers = itertools.count(1)


def call(name: str, /, **arguments: Any) -> ToolCall:
    """A scripted call of one tool."""
    return ToolCall(id=f"call_{next(_numbers)}", name=name, arguments=arguments)


class ScriptedModel:
    """Answers each request with the next line: text, a call, several of those, or a function of the request."""

    name = "scripted"

    def __init__(self, *lines: Line, context_window: int = 200_000) -> None:
        self.context_window = context_window
        self.lines = deque(lines)
        self.request: Request | None = None
        """The latest request."""

    async def stream(self, request: Request) -> AsyncIterator[Text | Thinking | Reply]:
        """Yield the next line's text, and then the line as a reply."""
        self.request = request
        if not self.lines:
            raise ModelError(Code.MODEL_REJECTED, "the script has no more lines")
        line = self.lines.popleft()
        while callable(line):
            line = line(request)
        said = [line] if isinstance(line, Part) else line
        parts = tuple(Text(text=part) if isinstance(part, str) else part for part in said)
        for part in parts:
            if isinstance(part, Text):
                yield part
        yield Reply(parts=parts)

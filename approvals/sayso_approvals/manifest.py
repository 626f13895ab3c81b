"""What a revision offers and asks for, as read from its source without running it."""

from dataclasses import dataclass
from enum import StrEnum

from sayso_approvals.permissions import Permissions
from sayso_approvals.record import JsonObject


class Hook(StrEnum):
    """The events that a hook may name."""

    SESSION_START = "session_start"
    TURN_START = "turn_start"
    TOOL_CALL = "tool_call"
    TOOL_OUTPUT = "tool_output"
    TOOL_RESULT = "tool_result"
    REPLY = "reply"
    TURN_END = "turn_end"
    SESSION_END = "session_end"


HOOKS = {
    Hook.SESSION_START: "is told when it joins the session",
    Hook.TURN_START: "sees each prompt, and may add instructions for the model that you do not review",
    Hook.TOOL_CALL: "sees every tool call with its arguments, and may block it",
    Hook.TOOL_OUTPUT: "sees every tool result before the model does, and may replace it with any text",
    Hook.TOOL_RESULT: "sees every tool result, including file contents and shell output",
    Hook.REPLY: "sees everything that the model replies",
    Hook.TURN_END: "is told when a turn ends, and how",
    Hook.SESSION_END: "is told when the session closes",
}
"""What each lets an extension see."""

GUARDING = (Hook.TOOL_CALL, Hook.TOOL_OUTPUT)
HEEDED = (Hook.TURN_START, *GUARDING)
"""The hooks whose value is used. The others only watch."""


@dataclass(frozen=True)
class Reserved:
    """The names that belong to the host, and the permissions that it offers."""

    tools: frozenset[str] = frozenset()
    commands: frozenset[str] = frozenset()
    variables: frozenset[str] = frozenset()
    permissions: type[Permissions] = Permissions


@dataclass(frozen=True)
class Handler:
    """A function that the host may call: a tool, a hook, a command or a check."""

    name: str
    function: str
    line: int
    takes_ctx: bool
    doc: str = ""
    """The docstring or `description=` as written, which the worker must register unchanged."""


@dataclass(frozen=True, kw_only=True)
class ToolHandler(Handler):
    """A tool, with what the model is told about it."""

    description: str
    input_schema: JsonObject


@dataclass(frozen=True, kw_only=True)
class Timer(Handler):
    """A function that runs between calls."""

    seconds: float


@dataclass(frozen=True)
class Prompt:
    """Fixed text that joins the system prompt while the revision runs."""

    name: str
    text: str


@dataclass(frozen=True)
class Manifest:
    """Everything that the host knows about a revision."""

    purpose: str
    permissions: Permissions
    dependencies: tuple[str, ...]
    tools: tuple[ToolHandler, ...]
    prompts: tuple[Prompt, ...]
    hooks: tuple[Handler, ...]
    commands: tuple[Handler, ...]
    checks: tuple[Handler, ...]
    warnings: tuple[str, ...]
    timers: tuple[Timer, ...] = ()

    @property
    def guards(self) -> bool:
        """Whether it can block tool calls, or withhold their results."""
        return any(hook.name in GUARDING for hook in self.hooks)

    def registration(self) -> list[list[str]]:
        """What an honest worker registers, as sorted [kind, name, text] entries."""
        return sorted(
            [["tool", tool.name, " ".join(tool.doc.split())] for tool in self.tools]
            + [["prompt", prompt.name, prompt.text] for prompt in self.prompts]
            + [["hook", hook.name, hook.function] for hook in self.hooks]
            + [["command", command.name, command.function] for command in self.commands]
            + [["every", timer.name, f"{timer.seconds:g}"] for timer in self.timers]
        )

"""What every tool is, wherever it comes from.

A call has two stages. `plan` works out what the call would do and does none of it, so that policy, guards and the
ledger can all have their say. `run` then does exactly what was planned.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from pathlib import Path
from typing import Any

from sayso.values.messages import Image, ToolSpec
from sayso.values.schema import Schema
from sayso_approvals.errors import Code
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import Target

MAX_SHOWN_BYTES = 50 * 1024
MAX_SHOWN_LINES = 2000

SHELL = "bash"
MAX_SHELL_SECONDS = 600
CODING_TOOLS = frozenset({"read", "write", "edit", SHELL})
NEWER_TOOLS = {"job_output": "bash_job_output", "job_stop": "bash_job_stop"}
"""sayso's tools whose names others may have had first, each with its `other_name`."""


class Effect(StrEnum):
    """A kind of thing that a call does to the world."""

    READ = "read"
    WRITE = "write"
    RUN = "run"
    NETWORK = "network"
    MODEL = "model"


@dataclass(frozen=True)
class Use:
    """One effect of one call. `path` is resolved, and a folder stands for everything in it."""

    effect: Effect
    path: Path | None = None
    confined: bool = True
    """Whether it stays inside the sandbox, or inside what a person approved."""
    named: Path | None = field(default=None, compare=False)
    """The path as the call spelled it, before links were followed."""
    host: str | None = None
    """For the network, the entry that it is limited to, such as `api.example.com`."""


@dataclass(frozen=True)
class Invocation:
    """The call that an action serves."""

    id: str | None = None
    turn: int | None = None
    progress: Callable[[str], None] = lambda text: None
    """Shows the person the latest output of a call that is still running."""
    saved: list[Path] = field(default_factory=list, compare=False)
    """A tool adds each file in which it may keep output, since a guard that rewrites results must see those too."""
    seen: Mapping[str, str] = field(default_factory=dict, compare=False)
    """The version of each file that the model last read or wrote, by its path."""


@dataclass(frozen=True)
class Output:
    """What a call produced. `code` marks a failure that still has output worth reading."""

    text: str
    code: Code | None = None
    images: tuple[Image, ...] = ()
    diff: str | None = None
    value: Any = None
    """What `text` spells: the JSON value that the tool returned, or the error that it raised."""
    seen: tuple[Path, str] | None = None
    """A file, and the version of it that the model now knows."""


@dataclass(frozen=True)
class Action:
    """A planned call. `run` raises SaysoError when it fails, and ends all that it started when it is cancelled."""

    run: Callable[[Invocation], Awaitable[Output]]
    uses: tuple[Use, ...] = ()
    lane: str | None = None
    """Calls in one lane run one after the other, whatever they use."""


@dataclass(frozen=True)
class Tool:
    """A tool. `plan` is given arguments that already fit the schema, and raises SaysoError to refuse them."""

    spec: ToolSpec
    plan: Callable[[JsonObject], Action]
    target: Target | None = None
    """The revision that it belongs to, if it comes from an extension."""
    other_name: str | None = None
    """It gives way to any other tool of its name, and then has this one."""

    @cached_property
    def schema(self) -> Schema:
        """Checks its arguments."""
        return Schema(self.spec.input_schema)

"""The questions that can be put to history. Each class is also the schema of a model's tool."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError

from sayso.ledger.events import TYPES
from sayso.values.messages import Role, Surface
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value
from sayso_approvals.visible import well_formed

FAMILIES = sorted({name.partition("/")[0] for name in TYPES})
"""The first halves of the event types. A filter takes one in place of a whole type."""


class Citation(NamedTuple):
    """The address of an event: `sessionId:seq:line`. The header is seq 0, and line 1."""

    session: str
    seq: int

    @classmethod
    def parse(cls, text: str) -> "Citation":
        """Read a citation, whose line may be left off."""
        match = re.fullmatch(r"([\w-]{1,64}):(\d{1,9})(?::(\d{1,10}))?", text.strip(), re.ASCII)
        if not match:
            raise ValueError(f"{text[:80]!r} is not of the form sessionId:seq:line")
        if match[3] and int(match[3]) != int(match[2]) + 1:
            raise ValueError(f"seq {match[2]} is on line {int(match[2]) + 1}, not {match[3]}")
        return cls(match[1], int(match[2]))

    def __str__(self) -> str:
        return f"{self.session}:{self.seq}:{self.seq + 1}"


def _event_type(name: str) -> str:
    if name not in TYPES and name not in FAMILIES:
        raise ValueError(f"there is no such type. Give one like tool/result, or a family: {', '.join(FAMILIES)}")
    return name


_Text = Annotated[
    str, Field(max_length=1000), BeforeValidator(lambda value: well_formed(value) if isinstance(value, str) else value)
]
_Count = Annotated[int, Field(ge=0, le=999_999_999)]
_Cited = Annotated[
    _Text, AfterValidator(lambda text: str(Citation.parse(text))), Field(description="sessionId:seq:line, from a hit.")
]


class Query(Value):
    """A checked question."""

    model_config = ConfigDict(strict=True)

    @classmethod
    def read(cls, arguments: Mapping[str, Any], *, from_text: bool = False) -> Self:
        """Check untrusted arguments. A null counts as absent, and only those `from_text` may spell numbers."""
        given = {name: value for name, value in arguments.items() if value is not None}
        try:
            return cls.model_validate(given, strict=not from_text)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            name = well_formed(str(error["loc"][0]))[:80] if error["loc"] else "arguments"
            message = f"{name}: {error['msg'].removeprefix('Value error, ')}"
            raise SaysoError(
                Code.TOOL_INVALID_ARGUMENTS, message, f"It takes: {', '.join(cls.model_fields)}."
            ) from None


class Filters(Query):
    """What narrows a search or a listing."""

    session: _Text | None = Field(default=None, description='A session id, or "current". By default, all sessions.')
    role: Role | None = None
    type: Annotated[_Text, AfterValidator(_event_type)] | None = Field(
        default=None, description="An event type such as tool/result, or a family such as extension."
    )
    turn: _Count | None = None
    tool_call: _Text | None = Field(default=None, description="A tool call's id.")
    extension: _Text | None = None
    surface: Surface | None = Field(
        default=None, description="current: in context. shadowed: compacted away. log-only: never a message."
    )


class Search(Filters):
    """Search this workspace's sessions, including what was compacted away. Hits come best first, with citations."""

    text: _Text = Field(description="Words or parts of words that must all occur. Plain text, in any case.")
    limit: int = Field(default=20, ge=1)
    cursor: _Text | None = Field(default=None, description="From the page before, with the same text and filters.")


class Listing(Filters):
    """A page of one session's events: from seq `start` onwards, or else the last ones before seq `end`."""

    session: _Text
    text: _Text = ""
    messages: bool = False
    """Whether to leave out what is log-only."""
    start: _Count | None = None
    end: _Count | None = None
    limit: int = Field(default=100, ge=1, le=500)


class Window(Query):
    """Read a cited event, and the events around it."""

    citation: _Cited
    before: int = Field(default=3, ge=0, le=50)
    after: int = Field(default=3, ge=0, le=50)
    offset: _Count = Field(default=0, description="The character at which to go on reading a long event.")


class Trace(Query):
    """Follow the recorded links of a cited event: turn, request, call, result, compaction, intent, approval."""

    citation: _Cited


class Lineage(Query):
    """List the sessions that a session was forked from, and those forked from it."""

    session: _Text | None = Field(default=None, description="By default, the current session.")

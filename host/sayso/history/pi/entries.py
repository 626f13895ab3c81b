"""The parts of Pi's format that an import uses. Whatever else a line holds is ignored."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from pydantic.alias_generators import to_camel

from sayso_approvals.record import JsonObject

_Tokens = Annotated[int, Field(ge=0, le=10**12)]


class _Shape(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True, allow_inf_nan=False)


class Block(_Shape):
    """A piece of a message: `text`, `thinking`, `toolCall` or `image`."""

    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    arguments: JsonObject | None = None
    data: str = ""
    mime_type: str = ""


def _blocks(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


_Content = Annotated[list[Block], BeforeValidator(_blocks)]


class Cost(_Shape):
    """US dollars."""

    total: Annotated[float, Field(le=10**12)] | None = None


class Tokens(_Shape):
    """What a reply used. `input` leaves out the cached tokens."""

    input: _Tokens | None = None
    output: _Tokens | None = None
    cache_read: _Tokens | None = None
    cache_write: _Tokens | None = None
    cost: Cost | None = None


class Message(_Shape):
    """A message of any role."""

    role: str
    content: _Content = []
    usage: Tokens | None = None
    stop_reason: str | None = None
    error_message: str | None = None
    tool_call_id: str | None = None
    is_error: bool | None = None
    command: str = ""
    output: str = ""
    exit_code: int | None = None
    exclude_from_context: bool | None = None


class Entry(_Shape):
    """A line. Version 4 says in `kind` whether it is an entry of the tree at all."""

    kind: str = "entry"
    type: str = ""
    id: str | None = None
    parent_id: str | None = None
    timestamp: Any = None
    lane: str | None = None
    leaf_id: str | None = None
    fact: str | None = None
    name: str | None = None
    custom_type: str | None = None
    message: Message | None = None
    content: _Content = []
    summary: str = ""
    usage: Tokens | None = None
    first_kept_entry_id: str | None = None
    first_kept_entry_index: int | None = None
    retained_tail: list[Message] | None = None

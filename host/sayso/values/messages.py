"""The conversation, in a form that belongs to no provider."""

import base64
import re
from typing import Annotated, Literal

from pydantic import Field

from sayso_approvals.record import JsonObject, Value

Role = Literal["user", "assistant", "tool", "system"]
Surface = Literal["current", "shadowed", "log-only"]
"""Whether the model still sees an event, saw it before a compaction, or never did."""


class Text(Value):
    """Text for the person: a whole part of a reply, or a piece of one while it streams."""

    type: Literal["text"] = "text"
    text: str
    native: JsonObject | None = None
    """What the provider needs to get this part back in the form it came in: ids, signatures."""


class Thinking(Value):
    """A model's reasoning: a whole part of a reply, or a piece of one while it streams."""

    type: Literal["thinking"] = "thinking"
    text: str
    native: JsonObject | None = None


class ToolCall(Value):
    """A model's request to run one tool."""

    type: Literal["tool_call"] = "tool_call"
    id: str
    name: str
    arguments: JsonObject
    problem: str | None = None
    """Why the call could not be read. Such a call has no arguments, and gets this as its result without running."""
    native: JsonObject | None = None


class Usage(Value):
    """Tokens and money spent. `input_tokens` includes the cached ones; `cost` is in US dollars, if it is known."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None

    def __add__(self, other: "Usage") -> "Usage":
        costs = [cost for cost in (self.cost, other.cost) if cost is not None]
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            cost=sum(costs) if costs else None,
        )


class Reply(Value):
    """One complete answer of a model."""

    parts: tuple[Annotated[Text | Thinking | ToolCall, Field(discriminator="type")], ...]
    usage: Usage = Field(default_factory=Usage)
    truncated: bool = False
    """Whether the token limit cut it off."""
    native: JsonObject | None = None

    @property
    def text(self) -> str:
        """The text parts, joined."""
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        """The tool calls, in order."""
        return [part for part in self.parts if isinstance(part, ToolCall)]


IMAGE_SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"RIFF....WEBP",
}
"""The media types that every major provider takes, and a pattern for how each file begins."""
MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the most that every major provider takes.
_IMAGE_TOKENS = 1500


class Image(Value):
    """A picture for a model. `data` is base64."""

    media_type: str
    data: str


def image_in(data: bytes) -> Image | None:
    """The picture in a file, if it is of a type that models take."""
    for media_type, signature in IMAGE_SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            return Image(media_type=media_type, data=base64.b64encode(data).decode())
    return None


class ToolResult(Value):
    """What the model is told about one call. `code` is set when the call failed."""

    type: Literal["tool_result"] = "tool_result"
    id: str
    name: str
    text: str
    code: str | None = None
    image: Image | None = None
    diff: str | None = None
    """What the call changed in a file. It is shown to the person, and not sent to the model."""
    more_images: tuple[Image, ...] | None = None
    """The pictures after the first."""

    @property
    def images(self) -> tuple[Image, ...]:
        """All of its pictures."""
        return (self.image, *(self.more_images or ())) if self.image else ()


class UserMessage(Value):
    """Text in the user's role: from the person, or from sayso itself."""

    text: str
    images: tuple[Image, ...] = ()


Message = UserMessage | Reply | ToolResult


def estimate(content: Message | str) -> int:
    """A guess at how many tokens something takes: four bytes each, and a flat price for an image."""
    match content:
        case str():
            return len(content.encode(errors="replace")) // 4
        case Reply():
            texts = (str(part.arguments) if isinstance(part, ToolCall) else part.text for part in content.parts)
            return 4 + sum(map(estimate, texts))
    return 4 + estimate(content.text) + _IMAGE_TOKENS * len(content.images)


class ToolSpec(Value):
    """What a model is told about a tool."""

    name: str
    description: str
    input_schema: JsonObject

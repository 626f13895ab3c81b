"""What sayso asks of a language model."""

from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from sayso.config.providers import Effort
from sayso.values.messages import Message, Reply, Text, Thinking, ToolSpec
from sayso.values.updates import Notice
from sayso_approvals.errors import Code, SaysoError


@dataclass(frozen=True)
class Request:
    """One request. Messages are immutable, and stay the same objects from one request to the next."""

    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    max_tokens: int | None = None
    """The longest answer. Only a request that an extension makes, apart from the conversation, has one."""
    effort: Effort | None = None
    """How much to reason, if the person has chosen that."""


class Model(Protocol):
    """A language model. Any object of this shape can drive a session."""

    @property
    def name(self) -> str:
        """The name that is recorded and shown."""

    @property
    def context_window(self) -> int:
        """How many tokens fit in one request."""

    def stream(self, request: Request) -> AsyncIterator[Text | Thinking | Notice | Reply]:
        """Yield pieces of text and thinking as they arrive, then the whole reply. Raise ModelError on failure."""


class ModelError(SaysoError):
    """A request failed. The code says what kind of failure it was, and so what may help."""

    def __init__(self, code: Code, message: str, hint: str = "", *, retry_after: float | None = None) -> None:
        super().__init__(code, message, hint)
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        """Whether the same request may succeed later."""
        return self.code in (Code.MODEL_RATE_LIMITED, Code.MODEL_UNAVAILABLE)

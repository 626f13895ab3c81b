"""Turn the conversation into the library's messages, each message once."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Any, Literal

from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.profiles import ModelProfile

from sayso.providers import valid
from sayso.providers.model import ModelError
from sayso.providers.replies import NATIVE_FIELDS, OWN_ID
from sayso.values.messages import Message, Reply, Text, Thinking, ToolResult, UserMessage
from sayso_approvals.errors import Code

_EMPTY = "(empty)"  # Providers reject a message with nothing in it, and some chat templates a missing one.
_IMAGE_NOTE = "[The image is left out: this model does not accept it.]"


@dataclass
class _Entry:
    message: Message
    converted: ModelResponse | ToolReturnPart | UserPromptPart
    ids: dict[str, str]
    """The call ids of the latest reply, each with the id that stands for it in requests."""


class Transcript:
    """One model's view of the conversation.

    A message's form depends only on the messages before it, so a longer history has the shorter one as its prefix,
    also after a resume. Prompt caches rely on that.
    """

    def __init__(self, origin: str, system: str, profile: ModelProfile, *, needs_pictures: bool = False) -> None:
        self._needs_pictures = needs_pictures
        self._origin = origin
        self._system = system
        # The library's agent fits a history to these traits of a model, and its direct API does not.
        self._takes_images = profile.get("supports_image_input", True)
        self._id_length = profile.get("tool_call_id_length")
        self._entries: list[_Entry] = []
        self._ids: set[str] = set()
        self._grouped: tuple[int, list[ModelMessage]] = (0, [])
        """How many entries there are up to the latest reply, and the messages that they make."""

    def convert(self, messages: Sequence[Message]) -> list[ModelMessage]:
        """The messages in the library's form. Those that begin the previous history too are not converted again."""
        kept = shared_beginning((entry.message for entry in self._entries), messages)
        if kept < len(self._entries):
            del self._entries[kept:]
            self._ids = {sent for entry in self._entries for sent in entry.ids.values()}
        for message in messages[kept:]:
            self._entries.append(self._entry(message))

        begun, converted = self._grouped if self._grouped[0] <= kept else (0, [])
        request: list[ModelRequestPart] = []
        for count, entry in enumerate(self._entries[begun:], begun + 1):
            if isinstance(piece := entry.converted, ModelResponse):
                converted += [ModelRequest(request), piece] if request else [piece]
                begun, request = count, []
            elif isinstance(piece, UserPromptPart) and request and isinstance(request[-1], UserPromptPart):
                request[-1] = _joined(request[-1], piece)
            else:
                request.append(piece)
        self._grouped = begun, converted
        return [*converted, ModelRequest(request)] if request else converted.copy()

    def leave_out_images(self) -> bool:
        """Put a note in place of each image converted so far. Return whether there was one."""
        found, self._grouped = False, (0, [])
        for entry in self._entries:
            part = entry.converted
            if not isinstance(part, ModelResponse) and isinstance(part.content, list) and not self._needs_pictures:
                entry.converted = replace(part, content=f"{part.content[0]}\n{_IMAGE_NOTE}")
                found = True
        return found

    def _entry(self, message: Message) -> _Entry:
        if isinstance(message, UserMessage):
            if message.images and self._needs_pictures and not self._takes_images:  # The answer would be made up.
                raise ModelError(Code.MODEL_REJECTED, "this model takes no pictures", "Choose another with /model.")
            return _Entry(message, UserPromptPart(self._content(message)), self._latest_ids())
        if isinstance(message, ToolResult):
            return _Entry(message, self._result(message), self._latest_ids())
        ids: dict[str, str] = {}
        return _Entry(message, self._response(message, ids), ids)

    def _latest_ids(self) -> dict[str, str]:
        return self._entries[-1].ids if self._entries else {}

    def _response(self, reply: Reply, ids: dict[str, str]) -> ModelResponse:
        # Signatures and item ids mean nothing to another model, and it may reject the request over them.
        native = reply.native if reply.native and reply.native.get("origin") == self._origin else {}
        parts: list[ModelResponsePart] = []
        for part in reply.parts:
            stored = part.native if native and part.native else {}
            fields: dict[str, Any] = {name: stored[name] for name in NATIVE_FIELDS if name in stored}
            if isinstance(part, Thinking):
                if fields:
                    parts.append(ThinkingPart(part.text, **fields))
            elif isinstance(part, Text):
                if part.text.strip():
                    parts.append(TextPart(valid.text(part.text), **fields))
            else:
                ids[part.id] = sent = self._claim_id(part.id, stored.get(OWN_ID))
                parts.append(ToolCallPart(valid.tool_name(part.name), part.arguments, sent, **fields))
        while parts and isinstance(parts[-1], ThinkingPart):  # Providers reject reasoning that leads to nothing.
            parts.pop()
        return ModelResponse(
            parts or [TextPart(_EMPTY)],
            provider_name=self._system if native else None,
            provider_details=native.get("details"),
        )

    def _claim_id(self, wanted: str, own: str | None) -> str:
        # Some servers start their ids afresh in every reply, and others want them unique in the history.
        if own and own in self._ids and (numbered := re.fullmatch(r"(.+:)\d+", own)):
            own = f"{numbered[1]}{len(self._ids)}"  # Kimi counts its calls, and copies the form that it is shown.
        if own and own not in self._ids:
            sent = own
        else:
            sent = valid.call_id(wanted, self._ids, len(self._ids))
            while self._id_length and (sent in self._ids or len(sent) != self._id_length or not sent.isalnum()):
                sent = sha256(sent.encode()).hexdigest()[: self._id_length]
        self._ids.add(sent)
        return sent

    def _result(self, result: ToolResult) -> ToolReturnPart:
        call_id = self._latest_ids().get(result.id, result.id)
        outcome: Literal["failed", "success"] = "failed" if result.code else "success"
        return ToolReturnPart(valid.tool_name(result.name), self._content(result), call_id, outcome=outcome)

    def _content(self, message: UserMessage | ToolResult) -> str | list[str | BinaryContent]:
        text = _filled(message.text)
        if not (message.images and self._takes_images):
            return f"{text}\n{_IMAGE_NOTE}" if message.images else text
        return [
            text,
            *(BinaryContent(base64.b64decode(each.data), media_type=each.media_type) for each in message.images),
        ]


def shared_beginning(old: Iterable[object], new: Iterable[object]) -> int:
    """How many messages two histories begin with that are the very same objects."""
    count = 0
    for earlier, message in zip(old, new, strict=False):
        if earlier is not message:
            break
        count += 1
    return count


def _joined(first: UserPromptPart, second: UserPromptPart) -> UserPromptPart:
    if isinstance(first.content, str) and isinstance(second.content, str):
        return replace(second, content=f"{first.content}\n\n{second.content}")
    contents = ([part.content] if isinstance(part.content, str) else part.content for part in (first, second))
    return replace(second, content=[piece for content in contents for piece in content])


def _filled(text: str) -> str:
    return valid.text(text) if text.strip() else _EMPTY

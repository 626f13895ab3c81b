"""Tell tool calls apart in a Chat Completions stream, and note how it ends.

The library trusts each piece's `index` and joins whatever shares one. Real servers repeat the name in every piece,
give all calls index 0, or leave out the index or the id. So each piece is first assigned to a call, and renumbered.
"""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from openai.types.chat.chat_completion_chunk import ChatCompletionChunk, Choice, ChoiceDeltaToolCall
from pydantic_ai.models.openai import OpenAIStreamedResponse

from sayso.providers.endings import EXPLANATION, REASONS, UPSTREAM
from sayso.providers.unstreamed import RAN_OUT
from sayso.providers.valid import NO_NAME


@dataclass
class _Call:
    slot: int
    index: int | None
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    named_again: bool = False
    """Whether its name came again after the last of its arguments, as it would for a second call of that tool."""

    @property
    def complete(self) -> bool:
        if not (self.arguments and self.arguments[-1].rstrip().endswith("}")):
            return False
        try:
            json.loads("".join(self.arguments))
        except (ValueError, RecursionError):
            return False
        return True


class _Calls:
    """The calls of one reply, as far as they have arrived."""

    def __init__(self) -> None:
        self.all: list[_Call] = []

    def renumber(self, piece: ChoiceDeltaToolCall) -> None:
        """Give the piece its call's own index, and strip what it only repeats."""
        function = piece.function
        call_id = "" if piece.id is None else str(piece.id)
        name = str(function.name or "") if function else ""
        given: object = function.arguments if function else None
        arguments = given if isinstance(given, str) else "" if given is None else json.dumps(given)

        call = self._latest(piece.index, call_id, name)
        if call and call_id and (call_id, name, [arguments]) == (call.id, call.name, ["".join(call.arguments)]):
            arguments = "" if call.complete else arguments  # The whole call, sent once more.
        if call is None or self._starts_another(call, name, arguments):
            name = name or (call.name if call else "")
            call = _Call(len(self.all), piece.index, call_id)
            self.all.append(call)

        repeated = bool(name) and name == call.name
        call.named_again = not arguments and (repeated or call.named_again)
        call.id = call.id or call_id
        if not repeated:
            call.name += name
        if arguments:
            call.arguments.append(arguments)
        piece.index, piece.id = call.slot, call.id or None
        if function:
            function.name, function.arguments = (None if repeated else name or None), arguments

    def _latest(self, index: int | None, call_id: str, name: str) -> _Call | None:
        candidates = [call for call in reversed(self.all) if index is None or call.index == index]
        if not candidates:
            return None
        last = candidates[0]
        if not call_id:
            return last
        if same := next((call for call in candidates if call.id == call_id), None):
            return same
        # An unknown id with no name continues an open call: some servers make up an id for every piece.
        return None if (name and last.name) or last.complete else last

    @staticmethod
    def _starts_another(call: _Call, name: str, arguments: str) -> bool:
        if name and call.name and name != call.name:
            # Before any arguments, a bare name is the rest of a name that came in pieces.
            return bool(call.arguments or arguments)
        return (bool(name) or call.named_again) and arguments.lstrip().startswith("{") and call.complete


class _SeparateCalls(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        calls = _Calls()
        ending: dict[str, Any] = {REASONS: [], UPSTREAM: []}
        async for chunk in super().validate_chunks():
            if chunk.id == RAN_OUT:
                ending[RAN_OUT] = True
                continue
            if chunk.choices:
                _note_ending(chunk.choices[0], ending)
            elif said := getattr(chunk, "message", None) or getattr(chunk, "detail", None):
                # The SDK raises only for an error under the key "error", and [DONE] may follow any other.
                ending[REASONS].append("error")
                ending[EXPLANATION] = said
            if chunk.choices and chunk.choices[0].delta:
                for piece in chunk.choices[0].delta.tool_calls or ():
                    calls.renumber(piece)
            yield chunk
        for call in calls.all:
            if not call.name and (call.id or call.arguments):  # The library would drop it without a word.
                self._parts_manager.handle_tool_call_delta(vendor_part_id=call.slot, tool_name=NO_NAME)
        self.provider_details = (self.provider_details or {}) | ending


def _note_ending(choice: Choice, ending: dict[str, Any]) -> None:
    """The library keeps only the last reason, and none from a chunk without a delta."""
    for key, reason in ((REASONS, choice.finish_reason), (UPSTREAM, getattr(choice, "native_finish_reason", None))):
        if reason and str(reason).lower() not in ("null", "none"):  # So some servers say that they have not ended.
            ending[key].append(str(reason)[:100])
    if error := getattr(choice, "error", None):
        ending[REASONS].append("error")
        ending[EXPLANATION] = error.get("message", error) if isinstance(error, dict) else error


def with_separate_calls(stream_class: type[OpenAIStreamedResponse]) -> type:
    """The same class, reading streams as described above. What it adds to the library's own stays."""
    return type("Stream", (_SeparateCalls, stream_class), {})

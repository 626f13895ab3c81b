"""Make one streamed request through pydantic-ai's direct API."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import cast

from pydantic_ai.messages import (
    InstructionPart,
    ModelResponseStreamEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
    ThinkingPartDelta,
)
from pydantic_ai.models import ModelRequestParameters, create_async_httpx2_client
from pydantic_ai.settings import ThinkingLevel
from pydantic_ai.tools import ToolDefinition

from sayso.config.providers import Effort
from sayso.providers import clients, failures, valid
from sayso.providers.endpoint import Endpoint
from sayso.providers.model import ModelError, Request
from sayso.providers.prepared import Prepared
from sayso.providers.replies import read_reply
from sayso.providers.transcript import Transcript
from sayso.providers.transport import Transport
from sayso.values.messages import Reply, Text, Thinking, ToolSpec, UserMessage, estimate
from sayso.values.portable import portable
from sayso.values.updates import Notice
from sayso_approvals.errors import Code

_LONG_HISTORY = 2000  # In tokens. A shorter one is not what keeps a request from fitting.


class Adapter:
    """The library's model for one endpoint. Making one is slow, and sends nothing."""

    def __init__(self, endpoint: Endpoint, max_tokens: int | None) -> None:
        self._endpoint = endpoint
        self._transport = Transport()
        self._http = create_async_httpx2_client(transport=self._transport)
        self._model, self._settings = clients.build(endpoint, max_tokens, self._http)
        self._prepared = Prepared(self._model)
        self._origin = f"{endpoint.provider or ''}:{endpoint.model}"
        self._transcript = self._new_transcript()
        self._tools: tuple[Sequence[ToolSpec], list[ToolDefinition]] = ((), [])
        profile = self._model.profile
        self._reasons = profile.get("supports_thinking") or profile.get("thinking_always_enabled")
        self._unsent_efforts: set[Effort | None] = {None, "default"}
        self._accepted_efforts: set[Effort | None] = set()
        # A server of the person's own is rarely started with all the context that its model could take.
        self.published_window = None if endpoint.local else self._model.context_window
        self.stated_window: int | None = None
        """What the server gave as its limit when it last refused a request as too large."""

    def _new_transcript(self, *, needs_pictures: bool = False) -> Transcript:
        return Transcript(self._origin, self._model.system, self._model.profile, needs_pictures=needs_pictures)

    async def stream(self, request: Request) -> AsyncGenerator[Text | Thinking | Notice | Reply, None]:
        """Yield pieces of text and thinking as they arrive, then the whole reply. Raise ModelError on failure."""
        if not self._reasons and request.effort not in self._unsent_efforts:
            yield self._without_effort(request.effort, f"{self._endpoint.name} is not known to take an effort")
        transcript = self._new_transcript(needs_pictures=True) if request.max_tokens else self._transcript
        effort, refused = request.effort, ""
        while True:
            started = False
            try:
                async with aclosing(self._attempt(request, transcript)) as pieces:
                    async for piece in pieces:
                        if refused and not started:  # Whatever the server's words were, the effort was the cause.
                            yield self._without_effort(effort, refused)
                        started = True
                        self._accepted_efforts.add(request.effort)
                        yield piece
                return
            except Exception as error:  # The SDKs do not validate a stream, so a strange one can raise anything.
                failure = failures.classify(error, self._endpoint, self._transport.proxy)
                unexplained = failure.code is Code.MODEL_REJECTED and failures.is_unexplained(error)
                window = failures.stated_context_window(error)
                doubted = not started and failures.may_be_about_effort(error, failure)
            # An effort or an image that the server refuses would otherwise fail every later request of the session.
            if not started and failures.may_be_about_images(failure, self._endpoint) and transcript.leave_out_images():
                continue
            if not doubted or request.effort in self._unsent_efforts | self._accepted_efforts:
                break
            request, refused = replace(request, effort=None), failure.message
        if unexplained and await self._takes_less(request):
            message = f"{failure.message} (a short request is accepted, so this one seems too long)"
            failure = ModelError(Code.MODEL_OVERFLOW, message, failures.OVERFLOW_HINT)
        if failure.code is Code.MODEL_OVERFLOW:
            self.stated_window = window or self.stated_window
        raise failure  # Outside the handler, so that the library's error, which may quote a key, is not chained.

    async def aclose(self) -> None:
        """Close the connections."""
        async with self._model:  # Leaving the model's context is what closes a client that the library made.
            await self._http.aclose()

    def _without_effort(self, effort: Effort | None, why: str) -> Notice:
        self._unsent_efforts.add(effort)
        return Notice(message=f"{why.rstrip('.')}. Going on without the effort {effort}.")

    async def _takes_less(self, request: Request) -> bool:
        """Whether the server begins to answer the same request without its long history. No wording is needed."""
        if sum(map(estimate, request.messages)) > _LONG_HISTORY:
            short = replace(request, messages=[UserMessage(text="Say OK.")])
            with suppress(Exception):
                async with aclosing(self._attempt(short, self._new_transcript())) as pieces:
                    await anext(pieces)
                return True
        return False

    def _definitions(self, tools: Sequence[ToolSpec]) -> list[ToolDefinition]:
        if tools and tools != self._tools[0]:
            # Strict mode would rewrite the reviewed schema, and the host validates the arguments anyway.
            definitions = [
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=portable(tool.input_schema),
                    strict=False,
                )
                for tool in tools
            ]
            self._tools = (tools[:], definitions)
        return self._tools[1] if tools else []

    async def _attempt(self, request: Request, transcript: Transcript) -> AsyncGenerator[Text | Thinking | Reply, None]:
        settings = self._settings.copy()
        if most := request.max_tokens:
            settings["max_tokens"] = min(most, settings.get("max_tokens", most))
        if request.effort not in self._unsent_efforts:
            settings["thinking"] = cast(ThinkingLevel, request.effort != "off" and request.effort)
        parameters = ModelRequestParameters(
            instruction_parts=[InstructionPart(valid.text(request.system))] if request.system else [],
            function_tools=self._definitions(request.tools),
        )
        async with self._prepared.stream(transcript.convert(request.messages), settings, parameters) as events:
            async for event in events:
                if piece := _piece(event):
                    yield piece
            response = events.get()
        id_length = self._model.profile.get("tool_call_id_length")
        yield read_reply(response, self._origin, priced=not self._endpoint.local, id_length=id_length)


def _piece(event: ModelResponseStreamEvent) -> Text | Thinking | None:
    match event:
        case PartStartEvent(part=TextPart(content=text)) | PartDeltaEvent(delta=TextPartDelta(content_delta=text)):
            return Text(text=valid.text(text)) if text else None
        case (
            PartStartEvent(part=ThinkingPart(content=thought))
            | PartDeltaEvent(delta=ThinkingPartDelta(content_delta=thought))
        ):
            return Thinking(text=valid.text(thought)) if thought else None
    return None

"""Make one streamed request through pydantic-ai's direct API."""

import re
from collections.abc import AsyncGenerator
from contextlib import aclosing

from pydantic_ai.direct import model_request_stream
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
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from sayso.providers import clients, failures, valid
from sayso.providers.endpoint import Endpoint
from sayso.providers.model import ModelError, Request
from sayso.providers.replies import read_reply
from sayso.providers.transcript import Transcript
from sayso.values.messages import Reply, Text, Thinking

_ABOUT_IMAGES = re.compile(r"\b(images?|image_url|vision|multi-?modal)\b", re.IGNORECASE)


class Adapter:
    """The library's model for one endpoint. Making one is slow, and sends nothing."""

    def __init__(self, endpoint: Endpoint, max_tokens: int | None) -> None:
        self._endpoint = endpoint
        self._model, self._settings = clients.build(endpoint, max_tokens)
        self._origin = f"{endpoint.provider or ''}:{endpoint.model}"
        self._transcript = self._new_transcript()
        # A server of the person's own is rarely started with all the context that its model could take.
        self.context_window = None if endpoint.local else self._model.context_window

    def _new_transcript(self) -> Transcript:
        return Transcript(self._origin, self._model.system, self._model.profile)

    async def stream(self, request: Request) -> AsyncGenerator[Text | Thinking | Reply, None]:
        """Yield pieces of text and thinking as they arrive, then the whole reply. Raise ModelError on failure."""
        transcript = self._new_transcript() if request.max_tokens else self._transcript
        while True:
            started = False
            try:
                async with aclosing(self._attempt(request, transcript)) as pieces:
                    async for piece in pieces:
                        started = True
                        yield piece
                return
            except ModelError:
                raise
            except Exception as error:  # The SDKs do not validate a stream, so a strange one can raise anything.
                failure = failures.classify(error, self._endpoint)
                self.context_window = failures.stated_context_window(error) or self.context_window
            # An image that the server refuses would otherwise fail every later request of the session.
            about_images = _ABOUT_IMAGES.search(failure.message.removeprefix(self._endpoint.name))
            if started or failure.retry_after or not (about_images and transcript.leave_out_images()):
                # Raised outside the handler, so that the library's error, which may quote a key, is not chained.
                raise failure

    async def aclose(self) -> None:
        """Close the connections."""
        async with self._model:  # Leaving the model's context is what closes its HTTP client.
            pass

    async def _attempt(self, request: Request, transcript: Transcript) -> AsyncGenerator[Text | Thinking | Reply, None]:
        settings = self._settings.copy()
        if most := request.max_tokens:
            settings["max_tokens"] = min(most, settings.get("max_tokens", most))
        parameters = ModelRequestParameters(
            instruction_parts=[InstructionPart(valid.text(request.system))] if request.system else [],
            function_tools=[
                # Strict mode would rewrite the reviewed schema, and the host validates the arguments anyway.
                ToolDefinition(
                    name=tool.name, description=tool.description, parameters_json_schema=tool.input_schema, strict=False
                )
                for tool in request.tools
            ],
        )
        async with model_request_stream(
            self._model,
            transcript.convert(request.messages),
            model_settings=settings,
            model_request_parameters=parameters,
            instrument=False,
        ) as events:
            async for event in events:
                if piece := _piece(event):
                    yield piece
            response = events.get()
        yield read_reply(response, self._origin, priced=not self._endpoint.local)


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

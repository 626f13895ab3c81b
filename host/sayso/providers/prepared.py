"""Have the library prepare each message once, though every request holds the whole history.

Preparing breaks up a chat template's control tokens, so that a tool's result cannot forge a turn. It looks at each
message by itself. So the library is given only the new ones, and the others are put back in front of them.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelMessage
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.settings import ModelSettings

from sayso.providers.transcript import shared_beginning


class Prepared:
    """One model, and the messages of its latest request: as they were given, and as they were prepared."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._given: list[ModelMessage] = []
        self._prepared: list[ModelMessage] = []

    def stream(
        self, messages: list[ModelMessage], settings: ModelSettings, parameters: ModelRequestParameters
    ) -> AbstractAsyncContextManager[StreamedResponse]:
        """The library's `model_request_stream`."""
        kept = shared_beginning(self._given, messages[:-1])
        earlier = self._prepared[:kept]

        def whole(new: list[ModelMessage]) -> list[ModelMessage]:
            prepared = earlier + new
            if len(prepared) == len(messages):
                self._given, self._prepared = messages, prepared
            return prepared

        return model_request_stream(
            _Extended(self._model, whole),
            messages[kept:],
            model_settings=settings,
            model_request_parameters=parameters,
            instrument=False,
        )


class _Extended(WrapperModel):
    def __init__(self, model: Model, whole: Callable[[list[ModelMessage]], list[ModelMessage]]) -> None:
        super().__init__(model)
        self._whole = whole

    @asynccontextmanager
    async def request_stream(
        self, messages: list[ModelMessage], *rest: Any, **named: Any
    ) -> AsyncIterator[StreamedResponse]:
        async with self.wrapped.request_stream(self._whole(messages), *rest, **named) as response:
            yield response

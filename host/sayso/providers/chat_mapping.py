"""Have the library map each message to Chat Completions once. What depends on its neighbours is done each time.

The library may rename the two methods. Requests are then slower, and otherwise the same.
"""

import weakref
from collections.abc import AsyncIterator
from copy import deepcopy
from functools import cached_property
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse
from pydantic_ai.models.openai import OpenAIChatModel


class MapsOnce(OpenAIChatModel):
    """Remembers a message's form for as long as the message exists."""

    @cached_property
    def _forms(self) -> dict[int, Any]:
        return {}

    def _map_model_response(self, message: ModelResponse) -> Any:
        form = self._forms.get(id(message)) or self._keep(message, super()._map_model_response(message))
        return form and _copy(form)

    async def _map_user_message(self, message: ModelRequest) -> AsyncIterator[Any]:
        forms = self._forms.get(id(message))
        for form in forms or self._keep(message, [each async for each in super()._map_user_message(message)]):
            yield _copy(form)

    def _keep(self, message: ModelMessage, form: Any) -> Any:
        self._forms[id(message)] = form
        weakref.finalize(message, self._forms.pop, id(message), None)
        return form


def _copy(form: dict[str, Any]) -> dict[str, Any]:
    """The library goes on to add fields to a message, and cache marks to the parts of its content."""
    return deepcopy(form) if isinstance(form.get("content"), list) else form.copy()

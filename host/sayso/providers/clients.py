"""Build the library's model, and its settings, for an endpoint."""

import os
import re
import warnings
from collections.abc import Callable
from typing import Any

import httpx2
from pydantic_ai.exceptions import DeprecatedModelWarning, UnsupportedSettingWarning
from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings

from sayso.config.providers import PROVIDERS
from sayso.providers.chat_roles import alternating
from sayso.providers.endpoint import Endpoint
from sayso.providers.unstreamed import expect_events

_MISTRAL_FAMILY = r"(?i)(mi[sx]|minis|devs|codes|magis|pix|vox)tral"


def build(endpoint: Endpoint, max_tokens: int | None, http: httpx2.AsyncClient) -> tuple[Model, ModelSettings]:
    """The model and the settings for each of its requests. This imports an SDK, so it belongs in a thread."""
    # The same settings go to every provider, and one that has no use for a setting is right to skip it.
    warnings.filterwarnings("ignore", category=UnsupportedSettingWarning)
    warnings.filterwarnings("ignore", category=DeprecatedModelWarning)  # The provider will say so.
    # The announcement is a paragraph that the library would put before the system prompt, changing a cached prefix.
    settings = ModelSettings(cache=True, max_retries=0, framing_announcement="never")
    if max_tokens:
        settings["max_tokens"] = max_tokens
    model = _compatible(endpoint, http) if endpoint.provider is None else _named(endpoint.provider, endpoint, http)
    # Judged by class names: importing an SDK only to compare with it would take another second.
    families = {base.__name__ for base in type(model).__mro__}
    if families & {"OpenAIChatModel", "OpenAIResponsesModel", "AnthropicModel"}:
        http.event_hooks["response"].append(expect_events)
    if families & {"OpenAIChatModel", "OpenAIResponsesModel"}:
        return _for_openai_sdk(model, settings, endpoint)
    if "AnthropicModel" in families:
        model = _for_anthropic_sdk(model)
    # Not for OpenAI, which refuses to summarise reasoning for an organisation that it has not verified.
    settings["thinking_summary"] = True
    return model, settings


def _named(prefix: str, endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    provider_class: Any = infer_provider_class(prefix)
    client = {"http_client": http} if PROVIDERS[prefix].takes_client else {}
    return infer_model(endpoint.name, lambda _: provider_class(**endpoint.options, **client))


def _compatible(endpoint: Endpoint, http: httpx2.AsyncClient) -> Model:
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.profiles.openai import OpenAIModelProfile
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    provider = OpenAICompatibleProvider(
        "compatible",
        base_url=endpoint.options["base_url"],
        api_key=endpoint.options.get("api_key"),
        http_client=http,
        profile=OpenAIModelProfile(
            openai_supports_strict_tool_definition=False,
            openai_chat_supports_max_completion_tokens=False,
            # Some servers report the running total with every chunk. The last report is right for all of them.
            openai_chat_streaming_repeats_usage_totals=True,
        ),
    )
    return OpenAIChatModel(endpoint.model, provider=provider)


def _for_openai_sdk(model: Any, settings: ModelSettings, endpoint: Endpoint) -> tuple[Model, ModelSettings]:
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModelSettings

    from sayso.providers.chat_calls import with_separate_calls
    from sayso.providers.chat_mapping import MapsOnce

    client = model.client
    # As a setting, this has each request copy the client, and a copy reads the environment again.
    client.max_retries = settings.pop("max_retries")
    if model.system != "openai":
        # The SDK reads these from the process's environment, whichever server it is pointed at.
        client.organization = client.project = client.admin_api_key = None
        for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines():
            client._custom_headers.pop(line.partition(":")[0].strip(), None)  # The SDK has no public way to do this.
    if isinstance(model, OpenAIChatModel):
        _send_as_it_is(client.chat.completions, "messages", alternating)
        # The library leaves out an effort for a model that it does not know. The server can say if it takes none.
        profile = ModelProfile(supports_thinking=True)
        if re.search(_MISTRAL_FAMILY, endpoint.model):
            profile["tool_call_id_length"] = 9
        streams = {"streamed_response_cls": with_separate_calls(model.streamed_response_cls)}
        model_class = type(type(model).__name__, (MapsOnce, type(model)), streams)
        return model_class(model.model_name, provider=model.provider, profile=profile), settings
    _send_as_it_is(client.responses, "input", list)
    # The ledger holds the reasoning, encrypted, so a resume does not depend on what the provider has kept.
    unstored: OpenAIResponsesModelSettings = {"openai_store": False}
    return model, settings | unstored


def _send_as_it_is(resource: Any, history: str, fit: Callable[[Any], list[Any]]) -> None:
    """Pass the history in `extra_body`. The SDK would walk its types for each request, and change nothing."""
    create = resource.create

    def quickly(**options: Any) -> Any:
        body = {**(options.get("extra_body") or {}), history: fit(options[history])}
        return create(**options | {history: [], "extra_body": body})

    resource.create = quickly


def _for_anthropic_sdk(model: Any) -> Model:
    from pydantic_ai.models.anthropic import AnthropicStaleThinkingBlockWarning

    # Starting an extension changes the tools, which makes earlier thinking stale. The library recovers by itself.
    warnings.filterwarnings("ignore", category=AnthropicStaleThinkingBlockWarning)
    _ = model.client.beta.messages  # The SDK imports a resource on first use, which would block the event loop.
    # Ids from elsewhere are plain already, and other models behind this API need their own back unchanged.
    profile = ModelProfile(restricts_tool_call_id_characters=False)
    rebuilt: Model = type(model)(model.model_name, provider=model.provider, profile=profile)
    return rebuilt

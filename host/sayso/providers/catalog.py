"""Turn a model's name into a model, without importing the provider library, which takes over a second."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing, suppress
from difflib import get_close_matches
from importlib.util import find_spec
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from sayso.config.providers import KEY_VARIABLES, PROVIDERS, Provider
from sayso.providers.endpoint import Endpoint
from sayso.providers.model import ModelError, Request
from sayso.values.messages import Reply, Text, Thinking
from sayso.values.updates import Notice
from sayso_approvals.errors import Code

if TYPE_CHECKING:
    from sayso.providers.adapter import Adapter


HOSTED_CONTEXT_WINDOW = 128_000
LOCAL_CONTEXT_WINDOW = 32_768
_SHORTEST_SECRET = 8  # Local servers take placeholders such as "x", and masking those would garble every message.


class ProviderModel:
    """A provider's model. The library behind it loads on first use, in a thread."""

    def __init__(self, endpoint: Endpoint, context_window: int | None, max_tokens: int | None) -> None:
        self._endpoint = endpoint
        self._context_window = context_window
        self._max_tokens = max_tokens
        self._loading: asyncio.Task[Adapter | ModelError] | None = None
        self._adapter: Adapter | None = None

    @property
    def name(self) -> str:
        """The name that is recorded and shown."""
        return self._endpoint.name

    @property
    def context_window(self) -> int:
        """The lesser of the configured size and the one that the server has stated, else what is known or usual."""
        stated, published = (self._adapter.stated_window, self._adapter.published_window) if self._adapter else (0, 0)
        default = LOCAL_CONTEXT_WINDOW if self._endpoint.local else HOSTED_CONTEXT_WINDOW
        return min(filter(None, (self._context_window, stated)), default=published or default)

    async def stream(self, request: Request) -> AsyncGenerator[Text | Thinking | Notice | Reply, None]:
        """Yield pieces of text and thinking as they arrive, then the whole reply. Raise ModelError on failure."""
        adapter = await self._loaded()
        async with aclosing(adapter.stream(request)) as pieces:
            async for piece in pieces:
                yield piece

    async def warm(self) -> None:
        """Load the library ahead of the first request, which is the one to report any failure. Nothing is sent."""
        with suppress(ModelError):
            await self._loaded()

    async def aclose(self) -> None:
        """Close the connections."""
        if self._loading:
            await self.warm()
        if self._adapter:
            await self._adapter.aclose()

    async def _loaded(self) -> "Adapter":
        if self._adapter is None:
            self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
            # One load serves every caller, so a cancelled caller must leave it running.
            outcome = await asyncio.shield(self._loading)
            if isinstance(outcome, ModelError):
                raise outcome
            self._adapter = outcome
        return self._adapter

    def _load(self) -> "Adapter | ModelError":
        try:
            from sayso.providers.adapter import Adapter

            return Adapter(self._endpoint, self._max_tokens)
        except Exception as error:  # Each provider's SDK has its own exceptions for a bad setup.
            message = self._endpoint.masked(f"{self.name} could not be set up: {error}")
            return _misconfigured(message, "Correct the setting, or choose another model with --model or /model.")


def open_model(
    name: str,
    *,
    environ: Mapping[str, str],
    base_url: str | None = None,
    api_key: str | None = None,
    context_window: int | None = None,
    max_tokens: int | None = None,
) -> ProviderModel:
    """The model `provider:name`, or with `base_url` any name on that Chat Completions server.

    `api_key` takes the place of the provider's variable in `environ`, and is the only key that `base_url` is sent.
    Raises ModelError at once if the name, the address, the key or an extra is wrong or missing.
    """
    if not name.strip() or not name.isprintable():
        raise _misconfigured(f"{name!r} is not a model name", _naming_hint(environ))
    if base_url:
        prefix, model, provider = None, name, Provider((), base_url=base_url, needs_key=False, local=True)
    else:
        prefix, model, provider = _look_up(name, environ)
    options = {"base_url": provider.base_url} if provider.base_url else {}
    options |= {option: environ[variable] for variable, option in provider.options.items() if environ.get(variable)}
    key_variable, key = _key(name, provider, environ, api_key)
    if key:
        options["api_key"] = key
    secrets = {key, *(environ.get(variable, "").strip() for variable in KEY_VARIABLES)}
    if address := options.get("base_url"):
        secrets.add(_check_address(address))
        if prefix == "anthropic":  # Its SDK adds the /v1 that every other base URL ends in.
            options["base_url"] = address.rstrip("/").removesuffix("/v1")
    masked = frozenset(secret for secret in secrets if len(secret) >= _SHORTEST_SECRET)
    endpoint = Endpoint(prefix, model, provider.local, key_variable, options, masked)
    return ProviderModel(endpoint, context_window, max_tokens)


def suggestions(environ: Mapping[str, str]) -> list[str]:
    """A model for each installed provider whose key is in `environ`."""
    return [
        f"{prefix}:{provider.example}"
        for prefix, provider in PROVIDERS.items()
        if provider.example and any(environ.get(key, "").strip() for key in provider.keys) and _installed(provider)
    ]


def _look_up(name: str, environ: Mapping[str, str]) -> tuple[str, str, Provider]:
    prefix, _, model = name.partition(":")
    if not prefix or not model.strip():
        raise _misconfigured(f"{name!r} is not of the form provider:name", _naming_hint(environ))
    if prefix not in PROVIDERS:
        close = get_close_matches(prefix.lower(), PROVIDERS, n=1)
        hint = f"Did you mean {close[0]}:{model}?" if close else f"The providers are {', '.join(sorted(PROVIDERS))}."
        raise _misconfigured(f"there is no provider {prefix!r}", f"{hint} For any other server, pass --base-url.")
    provider = PROVIDERS[prefix]
    if provider.extra and not _installed(provider):
        raise _misconfigured(
            f"{prefix} needs a package that is not installed",
            f"In sayso's environment, run: pip install 'pydantic-ai-slim[{provider.extra[0]}]'",
        )
    return prefix, model, provider


def _key(name: str, provider: Provider, environ: Mapping[str, str], given: str | None) -> tuple[str, str]:
    """The variable that the key comes from, and the key, which is empty if the provider can do without."""
    candidates = [("SAYSO_API_KEY", given or ""), *((key, environ.get(key, "")) for key in provider.keys)]
    for variable, value in candidates:
        if key := value.strip():
            # The HTTP client would refuse such a header, and quote it in a form that masking does not match.
            if not (key.isascii() and key.isprintable()):
                raise _misconfigured(f"{variable} holds a character that no key has", "Copy the key again.")
            return variable, key
    variable = provider.keys[0] if provider.keys else "SAYSO_API_KEY"
    if provider.needs_key:
        raise _misconfigured(f"{name} needs a key", f"Set {variable}, or name a file that sets it with --env-file.")
    return variable, ""


def _check_address(address: str) -> str:
    """Refuse an address that cannot work. Return the password in it, if any."""
    with suppress(ValueError):
        url = urlsplit(address)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return unquote(url.password or "")
    raise _misconfigured("the base URL is not an HTTP address", "Write it like http://127.0.0.1:8080/v1")


def _installed(provider: Provider) -> bool:
    try:
        return provider.extra is None or find_spec(provider.extra[1]) is not None
    except ModuleNotFoundError:
        return False


def _naming_hint(environ: Mapping[str, str]) -> str:
    example = next(iter(suggestions(environ)), "ollama:qwen3")
    return f"Name one like {example}, or pass --base-url with the name that your server uses."


def _misconfigured(message: str, hint: str) -> ModelError:
    return ModelError(Code.MODEL_NOT_CONFIGURED, message, hint)

"""The models of one session: the one that does the work, and the one that may write its title."""

import asyncio
from contextlib import suppress

from sayso.agent.asking import ask, with_retries
from sayso.agent.titles import write_title
from sayso.config.settings import Settings, for_model
from sayso.extensions.scope import Complete, Scope
from sayso.providers.catalog import ProviderModel, open_model, suggestions
from sayso.providers.model import Model, Request
from sayso.values.messages import Reply, UserMessage
from sayso_approvals.errors import Code, SaysoError


class Models:
    """Opens models by name, and closes those that it opened."""

    def __init__(self, settings: Settings, model: str | Model | None) -> None:
        self.current: Model | None = None
        self.problem: SaysoError | None = None
        """Why the model in the settings cannot be used. The session works without one, so this waits for a prompt."""
        if isinstance(model, str):  # It is the first model, so the limits are its own, though the key may not be.
            settings = for_model(settings, model).model_copy(
                update=settings.model_dump(include={"context_window", "max_tokens"})
            )
        self._settings = settings
        self._opened: list[ProviderModel] = []
        self._title: asyncio.Task[None] | None = None
        if model is not None:
            self.current = self._open(model) if isinstance(model, str) else model
        elif settings.model:
            try:
                self.current = self._open(settings.model)
            except SaysoError as error:
                self.problem = error

    def require(self) -> Model:
        """The current model."""
        if self.current:
            return self.current
        if self.problem:
            raise self.problem
        example = next(iter(suggestions(self._settings.environ)), "anthropic:claude-sonnet-4-6")
        hint = (
            f"Choose one with /model, --model or SAYSO_MODEL, such as {example}. For a server of your own, add "
            "--base-url. The /extension commands work without a model."
        )
        raise SaysoError(Code.MODEL_NOT_CONFIGURED, "no model is set", hint)

    def for_extension(self) -> tuple[str, Complete]:
        """The current model's name, and how an extension's request is put to it."""
        model = self.require()

        async def complete(system: str, message: UserMessage, max_tokens: int) -> Reply:
            request = Request(system, [message], max_tokens=max_tokens)
            return await with_retries(lambda: ask(model, request), lambda update: None)

        return model.name, complete

    async def choose(self, model: str | Model) -> None:
        """Make `model` the current one, unless it cannot be opened."""
        self.current, self.problem = self._open(model) if isinstance(model, str) else model, None

    @property
    def settings(self) -> Settings:
        """The settings with which another session would use the current model."""
        return for_model(self._settings, self.current.name) if self.current else self._settings

    def _open(self, name: str) -> ProviderModel:
        settings = for_model(self._settings, name)
        model = open_model(
            name,
            environ=settings.environ,
            base_url=settings.base_url,
            api_key=settings.api_key,
            context_window=settings.context_window,
            max_tokens=settings.max_tokens,
        )
        if not self._settings.model:
            self._settings = settings
        self._opened.append(model)
        return model

    def start_title(self, scope: Scope, prompt: str) -> None:
        """Have the side model, if there is one, name the session in the background."""
        if self._settings.title_model and self._title is None:
            with suppress(SaysoError):
                self._title = asyncio.create_task(write_title(scope, self._open(self._settings.title_model), prompt))

    async def close(self) -> None:
        """Give the title a moment to arrive, and close every connection."""
        if self._title:
            await asyncio.wait([self._title], timeout=1)
            self._title.cancel()
            await asyncio.wait([self._title])
        for model in self._opened:
            await model.aclose()

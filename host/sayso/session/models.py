"""The models of one session: the one that does the work, and the one that may write its title."""

import asyncio
from contextlib import suppress
from typing import get_args

from sayso.agent.asking import ask, with_retries
from sayso.agent.titles import write_title
from sayso.config.providers import Effort
from sayso.config.resuming import public_address, resumed
from sayso.config.settings import Settings, destination, for_model, is_explicit, made_explicit
from sayso.extensions.scope import Complete, Scope
from sayso.ledger import events as e
from sayso.ledger.journal import Journal
from sayso.providers.catalog import ProviderModel, open_model, suggestions
from sayso.providers.model import Model, Request
from sayso.values.messages import Reply, UserMessage
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import suggest


class Models:
    """Opens models by name, and closes those that it opened. The ledger has the latest choice, for a resume."""

    _journal: Journal

    def __init__(self, settings: Settings, model: str | Model | None) -> None:
        self.current: Model | None = None
        self.problem: SaysoError | None = None
        """Why the model in the settings cannot be used. The session works without one, so this waits for a prompt."""
        if isinstance(model, str):  # It is the first model, so the limits are its own, though the key may not be.
            settings = for_model(settings, model).model_copy(
                update=settings.model_dump(include={"context_window", "max_tokens"})
            )
        self.effort = settings.effort
        self.notes: list[str] = []
        """What the person should know when the session starts."""
        self._settings = settings
        self._given = model is not None
        self._recorded = False
        self._opened: list[ProviderModel] = []
        self._title: asyncio.Task[None] | None = None
        if model is not None:
            self.current = self._open(model) if isinstance(model, str) else model

    def attach(self, journal: Journal) -> None:
        """Begin with the model and the effort that the session last had, unless this run was given others."""
        self._journal, last, name = journal, journal.state.model, self._settings.model
        if last and last.effort and not is_explicit(self._settings, "effort"):
            self.effort = last.effort
        if self._given:
            return
        if last and (model := last.model):
            self._settings, name = resumed(
                self._settings, model, last.address, lambda key: self._mark(model, last.address, key) == last.key
            )
            if last.key and last.address and name == model and not for_model(self._settings, name).api_key:
                hint = "To send another, set SAYSO_API_KEY and pass --base-url."
                self.notes.append(f"The key that this session sent to {last.address} is not set. {hint}")
        if name:
            try:
                self.current = self._open(name)
            except SaysoError as error:
                self.problem = error
                if last and name == last.model:
                    error.hint += f" This session last used {name}: choose another with --model or /model."

    def record(self) -> None:
        """Write the choice of model and effort, if the ledger has another."""
        if self._recorded:
            return
        last = (self._journal.state.model or e.ModelChosen()).model_copy(update={"seq": 0, "time": ""})
        chosen = e.ModelChosen() if self.current else last
        if self.current in self._opened and (settings := self.settings).model:
            address = settings.base_url and public_address(settings.base_url)
            same_place = destination(settings.model, address) == destination(last.model, last.address)
            key = self._mark(settings.model, address, settings.api_key) if settings.api_key else None
            chosen = e.ModelChosen(model=settings.model, address=address, key=key or (last.key if same_place else None))
        if (chosen := chosen.model_copy(update={"effort": self.effort})) != last:
            self._journal.record(chosen, sync=False)
        self._recorded = True

    def _mark(self, model: str, address: str | None, key: str) -> str:
        return self._journal.mark(f"{destination(model, address)} {key}")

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
        if self._settings.base_url:
            hint = "Give the name that your server uses, with /model NAME, --model or SAYSO_MODEL."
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
        self._recorded = False
        self.record()

    def set_effort(self, effort: str) -> None:
        """Ask this model, and any later one, for that much reasoning."""
        levels: dict[str, Effort] = {level: level for level in get_args(Effort)}
        if effort not in levels:
            raise SaysoError(Code.USAGE, f"{effort[:40]!r} is not a level of effort", suggest(effort, list(levels)))
        self.effort, self._recorded = levels[effort], False
        self.record()

    @property
    def settings(self) -> Settings:
        """The settings with which another session would use the current model and effort."""
        settings = made_explicit(self._settings, effort=self.effort)
        if not self.current:
            return settings
        name = self.current.name
        return made_explicit(for_model(settings, name), model=name, base_url=settings.base_url)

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

"""A session as a set of tools for a client. One call is one turn, so its reply can say what really came of it."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from sayso.extensions.teaching import news
from sayso.mcp import wording
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso.values.messages import Image, ToolSpec
from sayso.values.schema import Schema
from sayso.values.updates import Progress, Question, Update
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import for_shell
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import Target

_OWN = {spec.name: spec for spec in (wording.LIST, wording.CALL)}


@dataclass(frozen=True)
class Answer:
    """A call's own result, and then whatever sayso has to add."""

    texts: Sequence[str]
    failed: bool
    images: Sequence[Image] = ()
    value: JsonObject | None = None
    """What the first text spells, if the tool returned a value."""


class Listener(Protocol):
    """Whoever made a call, and hears from its tool while it runs."""

    def progress(self, progress: Progress) -> None: ...
    async def ask(self, question: Question) -> object: ...


class Tools:
    """What a client may list and call. Make it before the session starts, so that it misses no receipt."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.notes: list[str] = []
        """What the next answer is to mention."""
        self._view = SessionView(session)
        self.running = self._view.controls.running
        self.effects = self._view.effects
        self._unheard = self._view.unheard
        self._latest = {receipt.extension: receipt.seq for receipt in self._unheard}
        self._listener: Listener | None = None
        session.subscribe(self._hear)
        self._view.answer_with(self._ask)

    async def _ask(self, question: Question) -> object:
        """A guard's question is not passed on: the client is what it guards against."""
        return await self._listener.ask(question) if self._listener and question.tool_call else None

    def _hear(self, update: Update) -> None:
        if isinstance(update, r.Receipt) and not self._view.in_turn:  # Those of a turn are in its result.
            self._unheard.append(update)
            self._latest[update.extension] = update.seq
        elif isinstance(update, Progress) and self._listener:
            self._listener.progress(update)

    def specs(self) -> list[ToolSpec]:
        """The fixed tools, and then those of the running extensions."""
        added = (spec for spec in self.session.tools if spec.name not in wording.LIFECYCLE)
        return [*wording.LIFECYCLE.values(), *_OWN.values(), *added]

    async def call(self, name: str, arguments: JsonObject, listener: Listener) -> Answer:
        """Answer one call. A failure is an answer too, so that the model can read it."""
        try:
            if name in _OWN:
                schema = Schema(_OWN[name].input_schema)
                if problem := schema.problem(arguments := schema.meant(arguments)):
                    message = f"the arguments of {name} are not valid: {problem}"
                    raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Correct them.")
            if name == wording.LIST.name:
                listing = self._listing()
                return replace(self._answer(json.dumps(listing, ensure_ascii=False)), value=listing)
            if name == wording.CALL.name:
                name, arguments = arguments["tool"], arguments.get("arguments", {})
                if name in wording.LIFECYCLE or name in _OWN:
                    raise SaysoError(Code.TOOL_NOT_FOUND, f"{name} is not an extension's tool", "Call it directly.")
            with for_shell(self.session.id):
                return await self._turn(name, arguments, listener)
        except SaysoError as error:
            return self._answer(f"{error.code}: {error}", failed=True)

    async def _turn(self, name: str, arguments: JsonObject, listener: Listener) -> Answer:
        async with self.session.turn() as turn:
            self._listener = listener
            self.notes += filter(None, [self._view.reports.removeprefix("[sayso] ")])
            try:
                result = await turn.call(name, arguments)
            finally:
                self._listener = None
            during = list(turn.receipts)
            value = _structured(result.text) if self._view.returned_value else None
        outcomes, text, failed = turn.receipts[len(during) :], result.text, result.code is not None
        if intents := [receipt for receipt in during if isinstance(receipt, r.IntentScheduled)]:
            # The result speaks of what will happen when the turn ends, and by now that is known.
            defined = (self._view.defined(intent) for intent in intents if intent.request == "define")
            text = "\n".join([*defined, *self._lines(outcomes)])
            failed = any(isinstance(receipt, r.Setback) and receipt.intent for receipt in outcomes)
            self._unheard = [receipt for receipt in self._unheard if receipt not in outcomes]
        waiting = dict.fromkeys(turn.waiting)
        named = arguments.get("id") if name in wording.LIFECYCLE else None
        for target in self.session.extensions.waiting():
            if target.extension == named or result.code == Code.TOOL_NOT_FOUND:
                waiting[target] = None
        return replace(self._answer(text, failed=failed, waiting=list(waiting)), images=result.images, value=value)

    def _answer(self, text: str, *, failed: bool = False, waiting: Sequence[Target] = ()) -> Answer:
        lines = self._lines(self._unheard)
        added = [*self.notes, *(["What has become of extensions:", *lines] if lines else [])]
        added += map(wording.ask_for_review, waiting)
        self.notes, self._unheard = [], []
        aside = ["[sayso] " + "\n".join(added)] if added else []
        return Answer([text, *aside], failed)

    def _listing(self) -> JsonObject:
        running = {target.extension: manifest for target, manifest in self.running().items()}
        extensions = []
        for view in self.session.extensions.inspect():
            tools, prompts = (manifest.tools, manifest.prompts) if (manifest := running.get(view.id)) else ((), ())
            offers = {
                "tools": [
                    {"name": tool.name, "description": tool.description, "input_schema": tool.input_schema}
                    for tool in tools
                ],
                "prompts": [{"name": prompt.name, "text": prompt.text} for prompt in prompts],
            }
            extensions.append(view.model_dump(mode="json") | offers)
        return {"session": self.session.id, "workspace": str(self.session.workspace), "extensions": extensions}

    def _lines(self, receipts: Sequence[r.Receipt]) -> list[str]:
        """What happened, and how things stand where that is the last word on an extension."""
        lines, advice = news(receipts), []
        for receipt in receipts:
            if lines and receipt.seq == self._latest.get(receipt.extension):
                if isinstance(receipt, r.Approved):
                    advice.append(wording.APPROVED)
                elif isinstance(receipt, r.Launch):
                    advice.append(wording.STARTED)
        return [*lines, *dict.fromkeys(advice)]


def _structured(text: str) -> JsonObject | None:
    """It is read back from the text, which has passed guards, masking and the limit on size. It must be an object."""
    with contextlib.suppress(ValueError):
        value, _ = json.JSONDecoder().raw_decode(text)
        return value if isinstance(value, dict) else {"result": value}
    return None

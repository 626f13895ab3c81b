"""Tell running extensions what happens in a session, and hear what they have to say about it."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from sayso.extensions.power import Phase
from sayso.extensions.runtime.running_revision import RunningRevision
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.values.tool import Invocation
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import GUARDING, Handler, Hook
from sayso_approvals.reading.returns import ignored_value
from sayso_approvals.record import JsonObject

MAX_ADDED_PROMPT_BYTES = 64 * 1024


class Hooks:
    """Runs hooks in the order in which their extensions started."""

    def __init__(self, scope: Scope, running: Mapping[str, RunningRevision]) -> None:
        self._scope = scope
        self._running = running

    def listening(self, hook: Hook, among: Iterable[RunningRevision] = ()) -> Iterator[tuple[RunningRevision, Handler]]:
        """The handlers of one hook. Those of a blocked revision are left out, unless they guard, and so must fail."""
        for running in among or list(self._running.values()):
            for handler in running.manifest.hooks:
                if handler.name == hook and (hook in GUARDING or not running.blocked):
                    yield running, handler

    def listens(self, hook: Hook) -> bool:
        """Whether any running extension has this hook."""
        return any(self.listening(hook))

    async def call(self, running: RunningRevision, handler: Handler, event: JsonObject) -> Any:
        """Run one handler, and return its value."""
        turn = self._scope.journal.state.open_turn
        phase = Phase.GUARD if handler.name == Hook.TOOL_CALL else Phase.HOOK
        caller = running.caller(phase, Invocation(event.get("tool_call"), turn))
        event = self._scope.mask.value({"type": handler.name, "turn": turn} | event)
        # Whatever a hook then does through ctx is synced first, and this with it.
        caller.note(self._scope, "hook", f"{handler.name} {event.get('tool', '')}".strip(), sync=False)
        return await running.invoke(handler, {"event": event}, caller)

    async def tell(self, hook: Hook, event: JsonObject, only: RunningRevision | None = None) -> None:
        """Run the handlers of a hook that only watches. Their failures stop nothing."""
        for running, handler in self.listening(hook, [only] if only else ()):
            try:
                if await self.call(running, handler, event) is not None:
                    running.report(f"{handler.function}: {ignored_value(hook)}")
            except SaysoError as error:
                self._failed(running, hook, error)

    async def turn_start(self, turn: int, prompt: str) -> str:
        """Run the `turn_start` hooks. Record and return what they add to this turn's system prompt."""
        sections = []
        for running, handler in self.listening(Hook.TURN_START):
            try:
                text = await self.call(running, handler, {"prompt": prompt})
                if not isinstance(text, str | None) or len((text or "").encode()) > MAX_ADDED_PROMPT_BYTES:
                    limit = MAX_ADDED_PROMPT_BYTES // 1024
                    raise SaysoError(Code.LIMIT_EXCEEDED, f"it must return None, or text of at most {limit} KiB")
            except SaysoError as error:
                self._failed(running, Hook.TURN_START, error)
                continue
            if text:
                target, text = running.target, self._scope.mask(text)
                added = e.PromptAdded(turn=turn, extension=target.extension, revision=target.revision, text=text)
                self._scope.journal.record(added, sync=False)
                sections.append(f"## For this turn (extension {target})\n{text}")
        return "\n\n".join(sections)

    def _failed(self, running: RunningRevision, hook: Hook, error: SaysoError) -> None:
        self._scope.tell(f"The {hook} hook of {running.target} failed: {error.message} ({error.code})")
        with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
            running.report(f"Its {hook} hook failed with {error.code}: {error}")

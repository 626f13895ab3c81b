"""Tell running extensions what happens in a session, and hear what they have to say about it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from sayso.config.masking import Mask
from sayso.extensions.caller import Caller, Phase
from sayso.extensions.missed import ways_out
from sayso.extensions.running import Running
from sayso.ledger import events as e
from sayso.ledger.journal import Journal
from sayso.values.messages import ToolCall
from sayso.values.tool import Invocation
from sayso.values.updates import Emit, Notice
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Handler
from sayso_approvals.receipts import Denied
from sayso_approvals.record import JsonObject

MAX_ADDED_PROMPT_BYTES = 64 * 1024


class Hooks:
    """Runs hooks in the order in which their extensions started. Only a guard's failure stops anything."""

    def __init__(self, running: Mapping[str, Running], journal: Journal, mask: Mask, emit: Emit) -> None:
        self.offers_approved: Callable[[ToolCall], bool] = lambda call: False
        """Whether a call defines the very bytes that the person approved ahead of time."""
        self._running = running
        self._journal = journal
        self._mask = mask
        self._emit = emit

    def _listening(self, name: str, among: Iterable[Running] = ()) -> Iterator[tuple[Running, Handler]]:
        for running in among or list(self._running.values()):
            yield from ((running, hook) for hook in running.manifest.hooks if hook.name == name)

    def listens(self, name: str) -> bool:
        """Whether any running extension has this hook."""
        return any(self._listening(name))

    async def _call(self, running: Running, hook: Handler, event: JsonObject) -> Any:
        turn = self._journal.state.open_turn
        phase: Phase = "guard" if hook.name == "tool_call" else "hook"
        caller = Caller(running.subject, phase, Invocation(event.get("tool_call"), turn))
        event = self._mask.value({"type": hook.name, "turn": turn} | event)
        # Whatever a hook then does through ctx is synced first, and this with it.
        self._journal.record(caller.used("hook", f"{hook.name} {event.get('tool', '')}".strip()), sync=False)
        return await running.invoke(hook, {"event": event}, caller)

    def _complain(self, running: Running, hook: Handler, error: SaysoError) -> None:
        message = f"The {hook.name} hook of {running.target} failed: {error.message} ({error.code})"
        self._emit(Notice(message=self._mask(message)))

    async def tell(self, name: str, event: JsonObject, only: Running | None = None) -> None:
        """Run the hooks that only watch."""
        for running, hook in self._listening(name, [only] if only else ()):
            try:
                await self._call(running, hook, event)
            except SaysoError as error:
                self._complain(running, hook, error)

    async def turn_start(self, turn: int, prompt: str) -> str:
        """Run the `turn_start` hooks. Record and return what they add to this turn's system prompt."""
        sections = []
        for running, hook in self._listening("turn_start"):
            try:
                text = await self._call(running, hook, {"prompt": prompt})
                if not isinstance(text, str | None) or len((text or "").encode()) > MAX_ADDED_PROMPT_BYTES:
                    limit = MAX_ADDED_PROMPT_BYTES // 1024
                    raise SaysoError(Code.LIMIT_EXCEEDED, f"it must return None, or text of at most {limit} KiB")
            except SaysoError as error:
                self._complain(running, hook, error)
                continue
            if text:
                target, text = running.target, self._mask(text)
                added = e.PromptAdded(turn=turn, extension=target.extension, revision=target.revision, text=text)
                self._journal.record(added, sync=False)
                sections.append(f"## For this turn (extension {target})\n{text}")
        return "\n\n".join(sections)

    async def guard(self, call: ToolCall) -> tuple[str, str] | None:
        """The extension that blocks `call`, and its reason. Only a guard's plain None lets a call through."""
        for extension in self._journal.state.lifecycle.extensions.values():
            running = self._running.get(extension.id)
            if extension.guard and (running is None or running.fault):
                ways = f"/extension restore, or /extension stop {extension.id}"
                return extension.id, f"it guards tool calls and is not running. The person must decide: {ways}"
            for missed in extension.missed:
                if self._waits_for(missed, call):
                    return extension.id, f"{missed.message}. The person must decide: {ways_out(missed)}"
        for running, hook in self._listening("tool_call"):
            try:
                event = {"tool": call.name, "tool_call": call.id, "arguments": call.arguments}
                if (reason := await self._call(running, hook, event)) is not None:
                    if not reason or not isinstance(reason, str):
                        reason = "its hook returned neither None nor a reason"
                    return running.target.extension, self._mask(reason)[:2000]
            except SaysoError as error:
                return running.target.extension, self._mask(f"its hook failed: {error.message} ({error.code})")
        return None

    def _waits_for(self, missed: Denied, call: ToolCall) -> bool:
        """A file that has changed may be no guard at all. So the person's own calls go on, as does putting it right."""
        if missed.code != Code.HASH_MISMATCH:
            return True
        return self._journal.state.open_turn is not None and not self.offers_approved(call)

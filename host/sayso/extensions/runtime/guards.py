"""May this call go ahead, and what of its result may be seen? The person's rules and their guards answer that here.

A guard is an extension with a `tool_call` or `tool_output` hook. It fails closed: whether it crashed, was suspended, or
never started, calls are blocked until the person decides. So a model that can keep one from running gains nothing.
"""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from sayso.extensions.power import Phase
from sayso.extensions.runtime.expected import MAYBE_A_GUARD, ways_out
from sayso.extensions.runtime.running_set import RunningSet
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.values.messages import ToolCall
from sayso.values.tool import Invocation, Output, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Hook
from sayso_approvals.next_step import command
from sayso_approvals.revision import digest

MAX_SAVED_BYTES = 8 * 1024 * 1024


class Guards:
    """The checks on one session's calls. `approved_ahead` says whether an id and a hash need no review."""

    def __init__(self, scope: Scope, running: RunningSet, approved_ahead: Callable[[str, str], bool]) -> None:
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._running = running
        self._approved_ahead = approved_ahead

    async def objection(self, call: ToolCall, uses: Sequence[Use]) -> SaysoError | None:
        """Why the call may not go ahead. Guards come before a question, so that nobody is asked in vain."""
        scope = self._scope
        if any(use.path for use in uses) and (moved := scope.moved()):
            return moved
        if refusal := self._running.blocked_tool(call.name):
            self._decided(call, refusal.message, "denied", "block")
            return refusal
        verdict = scope.policy.judge(call.name, uses)
        what = verdict.what
        if verdict.action == "deny":
            return self._deny(call, what, "rule", f"the person's rules do not let this call {what}", verdict.hint)
        if blocked := self._absent_guard(call) or await self._ask_guards(call):
            extension, reason = blocked
            self._decided(call, reason, "denied", f"extension:{extension}")
            return SaysoError(Code.TOOL_BLOCKED, f"the extension {extension} blocked this call: {reason}")
        if verdict.action == "ask":
            if scope.person is None:
                message = f"this call needs permission to {what}, and there is nobody to ask"
                return self._deny(call, what, "nobody", message, verdict.hint)
            scope.journal.sync()
            if verdict.can_be_saved and (grant := getattr(scope.person, "grant", None)):
                answer = await grant(call, what)
            else:
                answer = await scope.person.allow(call, what, once_only=verdict.once_only)
            if answer not in ("once", "session", *["always"] * verdict.can_be_saved):
                why = str(answer).partition("denied:")[2].strip()
                message = f"the person did not allow this call to {what}"
                return self._deny(call, what, "person", message, why and f"They said: {why}")
            answer = "once" if verdict.once_only else answer
            if answer == "always" and (problem := scope.policy.allow_always(verdict)):
                scope.tell(f"That holds for this session only, because {problem}")
                answer = "session"
            self._decided(call, what, answer, "person")
            if answer != "once":
                scope.policy.allow_for_session(call.name, verdict)
        return None

    def _absent_guard(self, call: ToolCall) -> tuple[str, str] | None:
        for extension in self._lifecycle.extensions.values():
            running = self._running.by_id.get(extension.id)
            if extension.guard and (running is None or running.fault):
                ways = f"{command('restore')}, or {command('stop', extension.id)}"
                blocked = extension.current and self._lifecycle.blocked(extension.current.target)
                why = f": {blocked.message}" if blocked else ""
                return extension.id, f"it guards tool calls and is not running{why}. The person must decide: {ways}"
        for missed in self._lifecycle.missed:
            if missed.code != MAYBE_A_GUARD or not self._is_harmless(call):
                return missed.extension, f"{missed.message}. The person must decide: {ways_out(missed)}"
        return None

    def _is_harmless(self, call: ToolCall) -> bool:
        """Whether it is the person's own call, or defines the very bytes that they approved ahead of time."""
        if not self._lifecycle.in_turn:
            return True
        if call.name not in ("extension_define", "extension_update"):
            return False
        return self._approved_ahead(call.arguments["id"], digest(call.arguments["source"].encode(errors="replace")))

    async def _ask_guards(self, call: ToolCall) -> tuple[str, str] | None:
        """Only a guard's plain None lets a call through."""
        hooks, event = self._running.hooks, {"tool": call.name, "tool_call": call.id, "arguments": call.arguments}
        for running, handler in hooks.listening(Hook.TOOL_CALL):
            try:
                reason = await hooks.call(running, handler, event)
            except SaysoError as error:
                reason = f"its hook failed: {error.message} ({error.code})"
            if reason is not None:
                if not reason or not isinstance(reason, str):
                    reason = "its hook returned neither None nor a reason"
                return running.target.extension, self._scope.mask(reason)[:2000]
        return None

    async def screened(self, call: ToolCall, output: Output, saved: Sequence[Path], *, ran: bool) -> Output:
        """The result as the `tool_output` hooks leave it. The files in which the tool `saved` output follow suit."""
        if not self._running.hooks.listens(Hook.TOOL_OUTPUT) or (not ran and self._absent_guard(call)):
            return output  # That a guard is not running must reach the model, and is sayso's own word.
        copies = [(path, _take(path)) for path in saved if path.exists()]
        try:
            text = await self._rewritten(call, output.text, output.code, "the result")
        except SaysoError as error:
            return Output(f"{error.code}: {error}", error.code, value=error)
        for path, copy in copies:
            kept = "[This output was not kept, because a guard could not check all of it.]"
            with contextlib.suppress(SaysoError):
                kept = kept if copy is None else await self._rewritten(call, copy, output.code, "the saved output")
            with contextlib.suppress(OSError):
                path.write_bytes(kept.encode())
        if text == self._scope.mask(output.text):
            return output
        value = SaysoError(output.code, text.removeprefix(f"{output.code}: ")) if output.code else text
        return replace(output, text=text, value=value)

    def drop_unscreened(self, saved: Sequence[Path]) -> bool:
        """After an abort: whether a call's result had yet to pass a hook. If so, what it `saved` is deleted."""
        if not self._running.hooks.listens(Hook.TOOL_OUTPUT):
            return False
        for path in saved:
            path.unlink(missing_ok=True)
        return True

    async def _rewritten(self, call: ToolCall, text: str, code: Code | None, what: str) -> str:
        """Each hook gets the text as the one before left it. Only None or text lets it through."""
        scope, hooks, text = self._scope, self._running.hooks, self._scope.mask(text)
        event = {"tool": call.name, "tool_call": call.id, "arguments": call.arguments, "code": code}
        for running, handler in hooks.listening(Hook.TOOL_OUTPUT):
            caller = running.caller(Phase.HOOK, Invocation(call.id, scope.journal.state.open_turn))
            try:
                new = await hooks.call(running, handler, event | {"text": text})
                if not isinstance(new, str | None):
                    raise SaysoError(Code.RESULT_NOT_JSON, "it returned neither None nor text")
            except SaysoError as error:
                caller.note(scope, Hook.TOOL_OUTPUT, f"withheld {what} of {call.name} ({error.code})")
                scope.tell(f"The tool_output hook of {running.target} failed: {error.message} ({error.code})")
                # The error may quote the very text that it was to remove, so the model gets only its code.
                message = f"the result is withheld, because the hook of {running.target} failed with {error.code}"
                stop = command("stop", running.target.extension)
                hint = f"The call may have had its effects. Only the person can lift the guard, with: {stop}"
                raise SaysoError(Code.TOOL_RESULT_WITHHELD, message, hint) from None
            if new is not None and new != text:
                text = scope.mask(new)
                caller.note(scope, Hook.TOOL_OUTPUT, f"rewrote {what} of {call.name}")
        return text

    def _deny(self, call: ToolCall, what: str, by: str, message: str, hint: str = "") -> SaysoError:
        self._decided(call, what, "denied", by)
        return SaysoError(Code.TOOL_DENIED, message, hint)

    def _decided(self, call: ToolCall, what: str, decision: str, by: str) -> None:
        journal = self._scope.journal
        fields = {"turn": journal.state.open_turn, "tool_call": call.id, "tool": call.name, "what": what}
        journal.record(e.Decided.model_validate(fields | {"decision": decision, "by": by}), sync=False)


def _take(path: Path) -> str | None:
    """Delete a file, so that no abort or crash leaves it unchecked. Return its text, if a hook could take that."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        path.unlink()
        data = file.read(MAX_SAVED_BYTES + 1)
        return data.decode(errors="replace") if len(data) <= MAX_SAVED_BYTES else None
    return None

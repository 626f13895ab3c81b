"""May this call go ahead? The person's rules and their guards answer that here.

A guard is an extension with a `tool_call` hook. It fails closed: whether it crashed, was suspended, or never started,
calls are blocked until the person decides. So a model that can keep one from running gains nothing by it.
"""

from collections.abc import Callable, Sequence

from sayso.extensions.receipts import HOST
from sayso.extensions.revisions import Revisions
from sayso.extensions.runtime.running_set import RunningSet
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.values.messages import ToolCall
from sayso.values.tool import Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Hook
from sayso_approvals.next_step import command
from sayso_approvals.receipts import Denied
from sayso_approvals.revision import Target, digest
from sayso_approvals.transitions import Revision

_MAYBE_A_GUARD = Code.HASH_MISMATCH
"""The code of a block for bytes that are gone, so that nobody can tell whether they were a guard."""


class Guards:
    """The checks on one session's calls. `approved_ahead` says whether an id and a hash need no review."""

    def __init__(
        self, scope: Scope, revisions: Revisions, running: RunningSet, approved_ahead: Callable[[str, str], bool]
    ) -> None:
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._revisions = revisions
        self._running = running
        self._approved_ahead = approved_ahead

    async def objection(self, call: ToolCall, uses: Sequence[Use]) -> SaysoError | None:
        """Why the call may not go ahead. Guards come before a question, so that nobody is asked in vain."""
        scope = self._scope
        if any(use.path for use in uses) and (moved := scope.moved()):
            return moved
        verdict = scope.policy.judge(call.name, uses)
        what = verdict.what
        if verdict.action == "deny":
            return self._deny(call, what, "rule", f"a rule forbids {call.name} to {what}", verdict.hint)
        if blocked := self._absent_guard(call) or await self._ask_guards(call):
            extension, reason = blocked
            self._decided(call, reason, "denied", f"extension:{extension}")
            return SaysoError(Code.TOOL_BLOCKED, f"the extension {extension} blocked this call: {reason}")
        if verdict.action == "ask":
            if scope.person is None:
                message = f"{call.name} needs permission to {what}, and there is nobody to ask"
                return self._deny(call, what, "nobody", message, verdict.hint)
            scope.journal.sync()
            answer = await scope.person.allow(call, what, once_only=verdict.once_only)
            if answer not in ("once", "session"):
                return self._deny(call, what, "person", f"the person did not allow {call.name} to {what}")
            answer = "once" if verdict.once_only else answer
            self._decided(call, what, answer, "person")
            if answer == "session":
                scope.policy.allow_for_session(call.name, verdict)
        return None

    def _absent_guard(self, call: ToolCall) -> tuple[str, str] | None:
        for extension in self._lifecycle.extensions.values():
            running = self._running.by_id.get(extension.id)
            if extension.guard and (running is None or running.fault):
                ways = f"{command('restore')}, or {command('stop', extension.id)}"
                return extension.id, f"it guards tool calls and is not running. The person must decide: {ways}"
        for missed in self._lifecycle.missed:
            if missed.code != _MAYBE_A_GUARD or not self._is_harmless(call):
                return missed.extension, f"{missed.message}. The person must decide: {_ways_out(missed)}"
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

    def _deny(self, call: ToolCall, what: str, by: str, message: str, hint: str = "") -> SaysoError:
        self._decided(call, what, "denied", by)
        return SaysoError(Code.TOOL_DENIED, message, hint)

    def _decided(self, call: ToolCall, what: str, decision: str, by: str) -> None:
        journal = self._scope.journal
        fields = {"turn": journal.state.open_turn, "tool_call": call.id, "tool": call.name, "what": what}
        journal.record(e.Decided.model_validate(fields | {"decision": decision, "by": by}), sync=False)

    def require_no_replacement(self, revision: Revision) -> None:
        """Raise if starting what the model wrote, with nobody looking, would put it in the place of a guard."""
        target = revision.target
        if revision.author == "model" and revision is not self._lifecycle.extension(target.extension).current:
            self._lifecycle.require_unguarded(target.extension)
            missed = self._lifecycle.missed_guards(target.extension)
            awaited = {each.hash: each.subject for each in missed if each.code != _MAYBE_A_GUARD}
            if awaited and target.hash not in awaited:
                message = f"it would take the place of the guard {min(awaited.values())}"
                raise SaysoError(Code.PERMISSION_DENIED, message, f"Review it with: {command('inspect', target)}")

    def not_started(self, target: Target) -> None:
        """A revision did not start. That matters if it may be a guard, unless another of its revisions still guards."""
        if target.hash in self._lifecycle.refused or self._lifecycle.extension(target.extension).guard:
            return
        if (manifest := self._revisions.manifest_at_hand(target)) is None or manifest.guards:
            self._block(target, target.hash, Code.NOT_RUNNING, "it is to guard tool calls and has not started")

    def changed(self, target: Target) -> None:
        """A file is not what was approved ahead of time under its id."""
        why = "it does not have the hash given to --approve, which may be a guard's"
        self._block(target, target.hash, _MAYBE_A_GUARD, why)

    def gone(self, extension: str, hash: str, why: str, *, surely_a_guard: bool) -> None:
        """The bytes that were counted on under this id cannot be had."""
        if hash not in self._lifecycle.refused:
            self._block(extension, hash, Code.NOT_RUNNING if surely_a_guard else _MAYBE_A_GUARD, why)

    def warn(self, missed: Denied) -> None:
        """Tell the person what the calls are waiting for."""
        news = f"The model's tool calls wait for {missed.subject}: {missed.message}."
        self._scope.tell(f"{news} Decide with: {_ways_out(missed)}")

    def _block(self, about: Target | str, hash: str, code: Code, why: str) -> None:
        receipt = self._scope.receipts.draft(Denied, about, HOST, code=code, message=why, blocks=True)
        if not any(each.subject == receipt.subject for each in self._lifecycle.missed):
            self.warn(self._scope.journal.record(receipt.model_copy(update={"hash": hash})))


def _ways_out(missed: Denied) -> str:
    start = f"{command('inspect', missed.subject)} and run it" if missed.revision else "/extension define FILE"
    return f"{start}, or {command('remove', missed.extension)}"

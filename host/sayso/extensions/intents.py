"""The model's tools for extensions. None changes anything at once: each writes an intent, for the end of the turn."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial

from sayso.extensions import teaching
from sayso.extensions.ahead import Ahead, Limit
from sayso.extensions.guide import full_guide
from sayso.extensions.receipts import Cause
from sayso.extensions.revisions import Revisions
from sayso.extensions.runtime.running_set import RunningSet
from sayso.extensions.scope import Scope
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Invocation, Output, Tool
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import target_of
from sayso_approvals.problems import Problem, refuse
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import digest
from sayso_approvals.transitions import Status
from sayso_approvals.visible import well_formed

_END_YOUR_REPLY = (
    "It has not run, and cannot until a person approves it. End your reply now, saying what it is for, "
    "so that they can review it. You will be told what they decide."
)
_MEND = "If a warning is right, first mend it with extension_update: the person is then asked only once. "
_LATER = "It takes effect when this turn ends, so end your reply. You will be told the outcome."


class Intents:
    """Takes the model's requests during a turn, and carries them out after it."""

    def __init__(self, scope: Scope, revisions: Revisions, running: RunningSet, ahead: Ahead) -> None:
        self._journal = scope.journal
        self._lifecycle = scope.lifecycle
        self._receipts = scope.receipts
        self._revisions = revisions
        self._running = running
        self._ahead = ahead
        handlers: dict[str, Callable[..., Awaitable[str]]] = {
            "extension_define": self._define,
            "extension_update": self._update,
            "extension_inspect": self._inspect,
            "extension_run": partial(self._run, "run"),
            "extension_rollback": partial(self._run, "rollback"),
            "extension_stop": partial(self._end, "stop"),
            "extension_remove": partial(self._end, "remove"),
        }
        self.tools = [_tool(spec, handlers[spec.name]) for spec in teaching.SPECS]

    async def _define(self, cause: Cause, id: str, source: str) -> str:
        if (broken := well_formed(source).find("\ufffd")) >= 0:  # What a lone surrogate has become by now.
            line = source.count("\n", 0, broken) + 1
            raise refuse(id, [Problem(line, "a character is not valid Unicode", "Write it as an escape, or drop it.")])
        data = source.encode()
        manifest = await self._revisions.examine(id, data)
        known = self._lifecycle.with_hash(id, digest(data))
        if known and not self._pending(id, "remove"):
            told = f"Those bytes are already {known.target} (hash {known.target.hash}), which is {known.status}."
            return f"{told} {_END_YOUR_REPLY}" if known.status is Status.PENDING else told
        removal = max((each.seq for each in self._pending(id, "remove")), default=0)  # It undoes earlier defines.
        intent = next((i for i in self._pending(id, "define") if i.hash == digest(data) and i.seq > removal), None)
        if intent is None:
            intent = self._receipts.write(
                r.IntentScheduled, self._revisions.reserve(id, data), self._next(cause), request="define"
            )
        self._running.warm()
        return f"{teaching.defined(intent, manifest)}\n{_MEND * bool(manifest.warnings)}{_END_YOUR_REPLY}"

    async def _update(self, cause: Cause, id: str, source: str) -> str:
        if not self._pending(id, "define"):
            self._lifecycle.extension(id)
        return await self._define(cause, id, source)

    async def _run(self, request: r.Request, cause: Cause, id: str, revision: str) -> str:
        for intent in self._pending(id, "define"):
            if intent.revision == revision:
                error = SaysoError(Code.NOT_APPROVED, f"{intent.subject} is not approved", _END_YOUR_REPLY)
                self._receipts.setback(target_of(intent), cause, error)
                raise error
        with self._receipts.attempt(id, cause):
            found = self._lifecycle.revision(id, revision)
        if refusal := self._lifecycle.blocked(found.target):
            self._receipts.setback(found.target, cause, refusal)
            raise refusal
        if found.status is Status.RUNNING and not self._pending(id, "run", "rollback", "stop", "remove"):
            return f"{found.target} is already running."
        if found.author == "host" and found.status is Status.PENDING:
            # The model was told to ask this way. The receipt is what puts it to the person.
            waits = SaysoError(Code.NOT_APPROVED, f"{found.target} waits for the person's approval")
            self._receipts.setback(found.target, cause, waits)
            return f"Requested {found.target}. {_END_YOUR_REPLY}"
        with self._receipts.attempt(found.target, cause):
            if found.approval is None:
                why = "" if found.status is Status.PENDING else f": it was {found.status}"
                hint = "Only a person can approve it. End your reply, and say why you need it."
                raise SaysoError(Code.NOT_APPROVED, f"{found.target} is not approved{why}", hint)
            self._lifecycle.require_unguarded(id)
        self._receipts.write(r.IntentScheduled, found.target, self._next(cause), request=request)
        return f"Scheduled: {request} {found.target}. {_LATER}"

    async def _end(self, request: r.Request, cause: Cause, id: str) -> str:
        with self._receipts.attempt(id, cause):
            if request == "stop" or not self._pending(id, "define"):
                current = self._lifecycle.extension(id).current
                self._lifecycle.require_unguarded(id)
                if request == "stop" and current is None and not self._pending(id, "run", "rollback"):
                    raise SaysoError(Code.NOT_RUNNING, f"{id} is not running", "extension_inspect lists what is.")
        self._receipts.write(r.IntentScheduled, id, self._next(cause), request=request)
        return f"Scheduled: {request} {id}. {_LATER}"

    async def _inspect(
        self, cause: Cause, id: str | None = None, revision: str | None = None, guide: bool = False
    ) -> str:
        if guide:
            return full_guide()
        lines = [f"Waiting for the end of this turn: {each.request} {each.subject}" for each in self._pending(id)]
        if id is None:
            for extension in self._lifecycle.extensions.values():
                for each in list(extension.revisions.values())[-20:]:
                    lines.append(f"{each.target}: {each.status}, hash {each.target.hash}")
        elif id in self._lifecycle.extensions or not lines:
            found = self._lifecycle.revision(id, revision)
            others = list(self._lifecycle.extensions[id].revisions.values())[-20:]
            lines.append(f"{found.target}: {found.status}, hash {found.target.hash}")
            lines.append("Revisions: " + ", ".join(f"{each.target.revision} ({each.status})" for each in others))
            if log := self._running.log_for_model(id):
                lines.append(f"The end of its log:\n{log}")
            lines.append(f"Source:\n{self._journal.source(found.target).decode('utf-8-sig')}")
        return "\n".join(lines) or "This session has no extensions."

    def _pending(self, extension: str | None, *requests: r.Request) -> Sequence[r.IntentScheduled]:
        intents = (each for each in self._lifecycle.intents.values() if extension in (None, each.extension))
        return [each for each in intents if not requests or each.request in requests]

    def _next(self, cause: Cause) -> Cause:
        return replace(cause, intent=self._lifecycle.next_intent())

    async def drain(self, limit: Limit) -> None:
        """Carry out the intents in order. Each gets one final receipt, whatever becomes of it."""
        defined = []
        for intent in list(self._lifecycle.intents.values()):
            cause = Cause("model", intent.turn, intent.tool_call, intent.intent)
            try:
                async with limit():
                    await self._apply(intent, cause)
            except Exception as fault:
                error = fault if isinstance(fault, SaysoError) else _unforeseen(intent, fault)
                if error.code is Code.LEDGER_WRITE_FAILED:
                    raise
                if intent.intent in self._lifecycle.intents:
                    self._receipts.setback(target_of(intent) if intent.hash else intent.extension, cause, error)
            if intent.request == "define":
                defined.append(target_of(intent))
        for target in defined:
            extension = self._lifecycle.extensions.get(target.extension)
            if extension and target.revision in extension.revisions:  # Otherwise a later intent removed it.
                await self._ahead.start(extension.revisions[target.revision], limit)

    async def _apply(self, intent: r.IntentScheduled, cause: Cause) -> None:
        match intent.request:
            case "define":
                self._revisions.admit(target_of(intent), cause)
            case "run" | "rollback":
                revision = self._lifecycle.exactly(target_of(intent))
                await self._running.start(revision, cause, r.Started if intent.request == "run" else r.RolledBack)
            case "stop":
                await self._running.stop(intent.extension, cause)
            case "remove":
                await self._running.remove(intent.extension, cause)


def _unforeseen(intent: r.IntentScheduled, fault: Exception) -> SaysoError:
    return SaysoError(Code.INTERRUPTED, f"this {intent.request} was cut short by {type(fault).__name__}: {fault}")


def _tool(spec: ToolSpec, handler: Callable[..., Awaitable[str]]) -> Tool:
    async def run(arguments: JsonObject, invocation: Invocation) -> Output:
        return Output(await handler(Cause("model", invocation.turn, invocation.id), **arguments))

    return Tool(spec, lambda arguments: Action(partial(run, arguments), lane="extensions"))

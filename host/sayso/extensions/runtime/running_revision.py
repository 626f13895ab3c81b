"""One running revision: call its handlers, and replace its worker after a fault."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

from sayso.extensions.permissions import declared_powers
from sayso.extensions.power import Caller, Phase, current_call
from sayso.extensions.receipts import Cause
from sayso.extensions.runtime import broker
from sayso.extensions.runtime.launch import Launched, Launcher, during
from sayso.extensions.runtime.timers import run_timers
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Effect, Invocation, Output, Tool, Use
from sayso.values.watching import Writing, watched
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Permit
from sayso_approvals.manifest import Handler, ToolHandler
from sayso_approvals.record import JsonObject
from sayso_approvals.review import Subject

MOST_FAULTS = 3
_KINDS: dict[Phase, Literal["tool", "command", "every"]] = {
    Phase.TOOL: "tool",
    Phase.COMMAND: "command",
    Phase.TIMER: "every",
}


async def start(scope: Scope, launcher: Launcher, permit: Permit, kind: type[r.Launch], cause: Cause) -> Launched:
    """Launch a worker, and write its receipt before it serves anything."""
    async with scope.blocks.unless_blocked(permit.target):  # Its checks and its import are its code too.
        launched = await launcher.launch(permit)
    details = {
        "approval": permit.approval.seq,
        "sandbox": scope.sandbox.name,
        "guard": launched.subject.manifest.guards,
    }
    details |= {"restart": True} if permit.restart else {}
    try:
        receipt = scope.receipts.draft(kind, permit.target, cause, **details)
        if scope.lifecycle.extensions[permit.target.extension].current:  # A call or a replacement is under way.
            scope.journal.record(receipt)
        else:
            scope.journal.record_and_seal(receipt)
    except SaysoError:
        await launched.stop()
        raise
    return launched


class RunningRevision:
    """A revision whose tools are published. They stay so whatever happens to its worker."""

    def __init__(self, scope: Scope, launcher: Launcher, launched: Launched) -> None:
        self.subject = subject = launched.subject
        self.target = subject.target
        self.manifest = subject.manifest
        self.environ = launched.environ
        self.tools = [self._tool(handler) for handler in subject.manifest.tools]
        self.fault: SaysoError | None = None
        """Why no further worker will be started for it, once that is so."""
        self._scope = scope
        self._launcher = launcher
        self.uses = (*_uses(subject), *(use for each in launched.attachments for use in each.uses))
        self._launched: Launched | None = None
        self._faults = 0
        self._one_call = asyncio.Lock()
        self._reported = ""
        self._adopt(launched)
        self._timers = asyncio.create_task(run_timers(scope, self)) if self.manifest.timers else None
        scope.blocks.watch(self.target, self._end_as_blocked)

    @property
    def blocked(self) -> SaysoError | None:
        """Its fault, if that is a block."""
        return self.fault if self.fault and self.fault.code is Code.BLOCKED else None

    def _end_as_blocked(self, refusal: SaysoError) -> None:
        self.fault = refusal
        if self._launched:
            self._launched.worker.kill(refusal)
        with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
            cause = Cause("host", self._scope.journal.state.open_turn)
            details = {"code": refusal.code, "message": self._scope.mask(refusal.message), "hint": refusal.hint}
            self._scope.receipts.write(r.Blocked, self.target, cause, **details)

    def _adopt(self, launched: Launched) -> Launched:
        self._launched = launched
        launched.worker.on_idle_fault(self._idle_fault)
        return launched

    def caller(self, phase: Phase, invocation: Invocation) -> Caller:
        """One call of one of its handlers."""
        return Caller(self.subject, phase, invocation)

    def report(self, text: str) -> None:
        """Have the model told something with its next turn, unless it was the last thing reported."""
        if text != self._reported:
            self._reported = text
            self.caller(Phase.HOOK, current_call(self._scope, None)).note(self._scope, e.REPORT, text)

    async def stop(self) -> None:
        """End its timers and its worker."""
        self._scope.blocks.unwatch(self._end_as_blocked)
        try:
            if self._timers and self._timers.cancel():
                await asyncio.wait([self._timers])
        finally:
            await self._end_worker()

    @contextlib.asynccontextmanager
    async def without_worker(self) -> AsyncIterator[None]:
        """It has no worker during this block, and its next call starts a fresh one."""
        async with self._one_call:
            await self._end_worker()
            yield

    async def _end_worker(self) -> None:
        if launched := self._launched:
            self._launched = None
            await launched.stop()

    async def invoke(self, handler: Handler, arguments: JsonObject, caller: Caller) -> Any:
        """Call one handler that is no tool. A fault raises its coded error, and leaves a receipt."""
        try:
            async with watched(self._scope.watchers, Writing(self.uses, caller.invocation, caller.remarks)):
                return await self._call(handler, arguments, caller)
        finally:
            if caller.remarks:
                with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
                    self.report(" ".join(caller.remarks))

    async def _call(self, handler: Handler, arguments: JsonObject, caller: Caller) -> Any:
        invocation = caller.invocation
        async with self._one_call:
            self._scope.blocks.enforce()
            launched, began = self._launched, time.monotonic()
            if launched is None or not launched.worker.alive or launched.worker.stale:
                launched = await self._restart(invocation)
            worker = launched.worker
            try:
                ask = broker.serve(self._scope, caller, worker.scratch)
                with during(launched.attachments, caller):
                    value = await worker.call(_KINDS.get(caller.phase, "hook"), handler, arguments, ask, invocation.id)
            except asyncio.CancelledError:
                if not worker.alive and caller.phase is not Phase.TIMER:
                    self._setback(SaysoError(Code.INTERRUPTED, f"{handler.name} was aborted, and killed"), invocation)
                raise
            except SaysoError as error:
                error.hint = "\n".join(filter(None, [error.hint, *caller.remarks]))
                caller.remarks.clear()
                if not worker.alive:
                    self._faulted(error, invocation)
                    raise
                if _owed_a_receipt(error, caller):
                    self._setback(error, invocation)
                self._survived(caller)
                raise
            finally:
                caller.seconds = time.monotonic() - began
            self._survived(caller)
            return value

    def _survived(self, caller: Caller) -> None:
        if caller.phase is not Phase.TIMER:  # Otherwise a timer could bring a runaway back for ever, unattended.
            self._faults = 0

    async def _restart(self, invocation: Invocation) -> Launched:
        if self.fault:
            raise self.fault
        await self._end_worker()
        if self.manifest.guards:  # A granted file was replaced, say, and the model can bring that about.
            self._scope.tell(f"The guard {self.target} gets a new worker, without the old one's variables.")
        try:
            permit = self._scope.lifecycle.permit(self.target, "host", restart=True)
            cause = Cause("host", invocation.turn, invocation.id)
            return self._adopt(await start(self._scope, self._launcher, permit, r.Started, cause))
        except SaysoError as error:
            self._faulted(error, invocation)
            raise

    def _faulted(self, error: SaysoError, invocation: Invocation) -> None:
        if self.blocked:  # That has its own receipt.
            return
        self._faults += 1
        # A fresh guard would have forgotten whatever it knew, so only the person brings one back.
        if self._faults >= MOST_FAULTS or self.manifest.guards:
            why = "is a guard and failed" if self.manifest.guards else f"failed {MOST_FAULTS} times in a row"
            self.fault = SaysoError(error.code, f"{self.target} {why}, last with: {error.message}")
        self._setback(error, invocation)

    def _idle_fault(self, error: SaysoError) -> None:
        self._faulted(error, current_call(self._scope, None))
        with contextlib.suppress(SaysoError):
            self._scope.journal.seal()

    def _setback(self, error: SaysoError, invocation: Invocation) -> None:
        self._scope.receipts.of_worker(self.target, invocation, error)

    def _tool(self, handler: ToolHandler) -> Tool:
        async def run(arguments: JsonObject, invocation: Invocation) -> Output:
            value = await self._call(handler, arguments, caller := self.caller(Phase.TOOL, invocation))
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            return Output("\n[sayso] ".join([text, *caller.remarks]), images=tuple(caller.images), value=value)

        def plan(arguments: JsonObject) -> Action:
            return Action(partial(run, arguments), self.uses, lane=f"extension:{self.target.extension}")

        spec = ToolSpec(name=handler.name, description=handler.description, input_schema=handler.input_schema)
        return Tool(spec, plan, self.target)


def _owed_a_receipt(error: SaysoError, caller: Caller) -> bool:
    """For an error that the worker survived. A denial gets one receipt, and so does a command, which has no result."""
    return not caller.denied if error.code is Code.PERMISSION_DENIED else caller.phase is Phase.COMMAND


def _uses(subject: Subject) -> list[Use]:
    powers = declared_powers(subject.manifest.permissions)
    return [
        *(Use(Effect.READ, Path(path)) for path in subject.grants.paths),
        *(Use(Effect.WRITE, Path(path)) for path in subject.grants.write),
        *(use for power, declared in powers for use in power.uses(declared)),
    ]

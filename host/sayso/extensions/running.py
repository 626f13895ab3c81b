"""One running revision: call its handlers, and replace its worker after a fault."""

import asyncio
import contextlib
import json
from functools import partial
from pathlib import Path
from typing import Any

from sayso.extensions.broker import Broker
from sayso.extensions.caller import Caller
from sayso.extensions.launch import Launcher
from sayso.extensions.receipting import Cause
from sayso.extensions.revisions import Revisions
from sayso.ledger.journal import Journal
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Effect, Invocation, Output, Tool, Use
from sayso.workers import Log, Worker
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Handler, ToolHandler
from sayso_approvals.record import JsonObject
from sayso_approvals.review import Subject

MOST_FAULTS = 3


class Running:
    """A revision whose tools are published. They stay so whatever happens to its worker."""

    def __init__(
        self,
        subject: Subject,
        approval: r.Approved,
        log: Log,
        journal: Journal,
        revisions: Revisions,
        launcher: Launcher,
        broker: Broker,
    ) -> None:
        self.subject = subject
        self.target = subject.target
        self.manifest = subject.manifest
        self.tools = [self._tool(handler) for handler in subject.manifest.tools]
        self.fault: SaysoError | None = None
        """Why no further worker will be started for it, once that is so."""
        self._approval = approval
        self._log = log
        self._journal = journal
        self._revisions = revisions
        self._launcher = launcher
        self._broker = broker
        self._uses = tuple(_uses(subject))
        self._worker: Worker | None = None
        self._faults = 0
        self._turn = asyncio.Lock()

    async def start(self, kind: type[r.Launch], cause: Cause, *, restart: bool = False) -> None:
        """Start a worker, and write its receipt before it serves anything."""
        subject = self._revisions.subject(self.target) if restart else self.subject
        worker = await self._launcher.launch(subject, self._approval, self._log, self._idle_fault, checks=not restart)
        details = {
            "approval": self._approval.seq,
            "sandbox": self._launcher.sandbox.name,
            "guard": self.manifest.guards,
        }
        try:
            self._revisions.receipts.write(
                kind, self.target, cause, **details, **({"restart": True} if restart else {})
            )
        except SaysoError:
            await worker.stop()
            raise
        self._worker = worker

    async def stop(self) -> None:
        """End its worker."""
        if worker := self._worker:
            self._worker = None
            await worker.stop()

    async def invoke(self, handler: Handler, arguments: JsonObject, caller: Caller) -> Any:
        """Call one handler. A fault raises its coded error, and leaves a receipt."""
        invocation = caller.invocation
        async with self._turn:
            worker = self._worker
            if worker is None or not worker.alive or worker.stale:
                worker = await self._restart(invocation)
            kind = "hook" if caller.phase == "guard" else caller.phase
            try:
                ask = self._broker.serve(caller, worker.scratch)
                value = await worker.call(kind, handler, arguments, ask, invocation.id)
            except asyncio.CancelledError:
                if not worker.alive:
                    self._setback(SaysoError(Code.INTERRUPTED, f"{handler.name} was aborted, and killed"), invocation)
                raise
            except SaysoError as error:
                if not worker.alive:
                    self._faulted(error, invocation)
                    raise
                if _owed_a_receipt(error, caller):
                    self._setback(error, invocation)
                self._faults = 0
                raise
            self._faults = 0
            return value

    async def _restart(self, invocation: Invocation) -> Worker:
        if self.fault:
            raise self.fault
        await self.stop()
        try:
            await self.start(r.Started, Cause("host", invocation.turn, invocation.id), restart=True)
        except SaysoError as error:
            self._faulted(error, invocation)
            raise
        assert self._worker
        return self._worker

    def _faulted(self, error: SaysoError, invocation: Invocation) -> None:
        self._faults += 1
        # A fresh guard would have forgotten whatever it knew, so only the person brings one back.
        if self._faults >= MOST_FAULTS or self.manifest.guards:
            why = "is a guard and failed" if self.manifest.guards else f"failed {MOST_FAULTS} times in a row"
            self.fault = SaysoError(error.code, f"{self.target} {why}, last with: {error.message}")
        self._setback(error, invocation)

    def _idle_fault(self, error: SaysoError) -> None:
        self._faulted(error, Invocation(turn=self._journal.state.open_turn))
        with contextlib.suppress(SaysoError):
            self._journal.seal()

    def _setback(self, error: SaysoError, invocation: Invocation) -> None:
        with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
            self._revisions.receipts.setback(self.target, Cause("host", invocation.turn, invocation.id), error)

    def _tool(self, handler: ToolHandler) -> Tool:
        async def run(arguments: JsonObject, invocation: Invocation) -> Output:
            value = await self.invoke(handler, arguments, Caller(self.subject, "tool", invocation))
            return Output(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False), value=value)

        def plan(arguments: JsonObject) -> Action:
            return Action(partial(run, arguments), self._uses, lane=f"extension:{self.target.extension}")

        spec = ToolSpec(name=handler.name, description=handler.description, input_schema=handler.input_schema)
        return Tool(spec, plan, self.target)


def _owed_a_receipt(error: SaysoError, caller: Caller) -> bool:
    """For an error that the worker survived. A denial gets one receipt, and so does a command, which has no result."""
    return not caller.denied if error.code is Code.PERMISSION_DENIED else caller.phase == "command"


def _uses(subject: Subject) -> list[Use]:
    grants, permissions = subject.grants, subject.manifest.permissions
    return [
        *(Use(Effect.READ, Path(path)) for path in (*grants.read, *grants.write)),
        *(Use(Effect.WRITE, Path(path)) for path in grants.write),
        *([Use(Effect.RUN)] if permissions.run else []),
        *([Use(Effect.NETWORK)] if permissions.network else []),
    ]

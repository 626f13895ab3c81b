"""A running revision."""

import asyncio
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from sayso.workers.clock import Clock
from sayso.workers.connection import Ask
from sayso.workers.failures import Failures
from sayso.workers.frames import BadFrame
from sayso.workers.plan import Plan
from sayso.workers.watch import Vitals
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Handler
from sayso_approvals.record import JsonObject
from sayso_worker import wire


class Worker:
    """One process that runs one revision. `Workers.start` makes it."""

    def __init__(
        self, plan: Plan, pid: int, scratch: Path, vitals: Vitals, failures: Failures, shows_hidden: Callable[[], bool]
    ) -> None:
        self.pid = pid
        self.scratch = scratch
        self._plan = plan
        self._vitals = vitals
        self._connection = vitals.connection
        self._failures = failures
        self._shows_hidden = shows_hidden
        self._one_call = asyncio.Lock()
        self._inodes = self._granted_inodes()

    @property
    def alive(self) -> bool:
        """Whether it takes calls."""
        return self._connection.alive

    @property
    def stale(self) -> bool:
        """Whether a granted or hidden path was replaced, or has come or gone. Both bind inodes, so it is replaced."""
        return self._granted_inodes() != self._inodes or self._shows_hidden()

    def on_idle_fault(self, tell: Callable[[SaysoError], None]) -> None:
        """Have `tell` called if it dies or is killed while no call is in flight."""
        self._connection.on_fault = tell

    async def call(
        self,
        kind: Literal["tool", "hook", "command", "every", "check"],
        handler: Handler,
        arguments: JsonObject,
        ask: Ask,
        tool_call_id: str | None = None,
    ) -> Any:
        """Run a handler once the calls before it are done, and return its JSON value.

        After a `SaysoError` or a cancellation, `alive` tells whether the worker came through. `NOT_RUNNING` means that
        it had ended before this call's turn, so the handler never began.
        """
        index = self._rank(handler) if kind == "hook" else 0
        request = kind, handler.name, index, arguments, handler.takes_ctx, tool_call_id
        connection, failures = self._connection, self._failures
        async with self._one_call:
            if not connection.alive:
                message = f"The worker of {self._plan.target} ended before {handler.name} could begin"
                raise SaysoError(Code.NOT_RUNNING, message, "Call it again.")
            # A timer could leave no whole period without a call, so the pauses between its runs are measured exactly.
            if sampled := kind == "every":
                self._vitals.check()
                if not connection.alive:
                    raise await asyncio.shield(connection.fault)
            clock = Clock(self._plan.manifest.permissions.timeout_seconds)
            try:
                sent = connection.send(wire.CALL, request, lambda name, values: ask(name, values, clock))
                if not self._plan.gate:  # The gateway would have to wait too.
                    connection.wait_briefly()
                if connection.busy:
                    clock.on_expiry(lambda: connection.end(failures.timeout(handler.name)))
                reply = await connection.reply(sent)
            except wire.OverLimit as error:
                raise SaysoError(Code.LIMIT_EXCEEDED, f"The input of {handler.name} {error}", "Pass less.") from None
            except asyncio.CancelledError:
                await connection.cancel()
                raise
            finally:
                clock.stop()
                if sampled:
                    self._vitals.check()
            if reply.kind == wire.RESULT:
                return reply.value
            try:
                raise failures.reported(reply.value)
            except BadFrame as fault:
                connection.on_fault = None  # This call reports it.
                connection.end(failures.protocol(str(fault)))
                raise failures.protocol(str(fault)) from None

    def kill(self, why: SaysoError) -> None:
        """End it at once. A call in flight raises `why`."""
        self._connection.on_fault = None
        self._connection.end(why)

    async def stop(self) -> None:
        """Let it exit, kill it if it lingers, and delete its scratch folder. A call in flight is `INTERRUPTED`."""
        await self._connection.stop()

    def _rank(self, hook: Handler) -> int:
        """Its place among the hooks of its event, whose functions need not have distinct names."""
        return [other for other in self._plan.manifest.hooks if other.name == hook.name].index(hook)

    def _granted_inodes(self) -> list[tuple[int, int] | None]:
        return [_inode(path) for path in self._plan.grants.paths]


def _inode(path: str) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino

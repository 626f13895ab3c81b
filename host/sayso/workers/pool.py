"""Start workers: check the bytes, confine a process, and only then give it the source."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from sayso.disk.home import Home, private_folder
from sayso.disk.scratch import remove_scratch
from sayso.sandbox import Access, Sandbox
from sayso.sandbox.writers import Writer
from sayso.workers.clock import Clock
from sayso.workers.connection import Connection
from sayso.workers.failures import Failures
from sayso.workers.frames import BadFrame
from sayso.workers.log import Log
from sayso.workers.plan import Plan
from sayso.workers.process import Process
from sayso.workers.watch import Vitals, Watch
from sayso.workers.worker import Worker
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import is_format_1
from sayso_approvals.revision import digest
from sayso_worker import wire

START_SECONDS = 10.0
_REFILL_SECONDS = 0.05


class Workers:
    """A session's workers, and one spare process so that the next start need not wait for an interpreter."""

    def __init__(self, sandbox: Sandbox, home: Home, session: str) -> None:
        self._sandbox = sandbox
        self._home = home
        self._session = session
        self._watch = Watch()
        self._connections: dict[Process, Connection] = {}
        self._spare: Process | None = None
        self._closed = False
        wire.reuse_large_buffers()

    def warm(self) -> None:
        """Start a spare if there is none. Call this on the event loop."""
        if not self._spare and not self._closed:
            with contextlib.suppress(OSError):  # The next start will meet the same error, and report it.
                self._spare = self._new_process()

    async def start(self, plan: Plan, log: Log) -> Worker:
        """Start a revision and check it against its manifest. If that fails or is cancelled, nothing is left."""
        if (found := digest(plan.source)) != plan.target.hash:
            raise SaysoError(
                Code.HASH_MISMATCH,
                f"The source of {plan.target} has the hash {found}, but {plan.target.hash} was approved",
                "It changed after it was approved. Define it again, and review it.",
            )
        self._sandbox.require()
        if self._spare and self._spare.exited:
            dead, self._spare = self._spare, None
            await _discard(dead)
        if self._closed:
            raise SaysoError(Code.SESSION_CLOSED, f"{plan.target} cannot start, because the session is closed")
        try:
            process, confinement = await self._prepare(plan)
        except OSError as error:
            message, hint = f"No worker could be started for {plan.target}: {error}", "The fault is not in its code."
            raise SaysoError(Code.ACTIVATION_FAILED, message, f"{hint} The person can run: sayso doctor") from None

        scratch, network = process.scratch, contextlib.AsyncExitStack()

        async def release() -> None:
            await network.aclose()
            await remove_scratch(scratch)
            del self._connections[process]

        process.log_to(log)
        failures = Failures(plan, self._sandbox.boundary)
        connection = self._connections[process] = Connection(process, failures, release)
        clock = Clock(START_SECONDS)
        clock.on_expiry(lambda: connection.end(_too_slow(plan)))
        try:
            # The worker notes its inodes before the sandbox binds them, so a change in between shows as stale.
            vitals = Vitals(process.pid, connection, failures, plan.manifest.permissions.memory_mib)
            shows_hidden = partial(self._sandbox.shows_hidden, process.pid, Access.of(plan.grants), confinement)
            worker = Worker(plan, process.pid, scratch, vitals, failures, shows_hidden)
            self._watch.add(vitals)
            writable = Access.of(plan.grants).write
            await network.enter_async_context(self._sandbox.overseer(Writer(writable, False, process.pid)))
            line = await network.enter_async_context(plan.gate.line()) if plan.gate else None
            supervise = partial(self._sandbox.supervise, line) if line else None
            programs = plan.programs if self._sandbox.enabled else None  # Without a sandbox it starts its own.
            listen = await network.enter_async_context(programs.serving(scratch)) if programs else None
            await _activate(plan, scratch, process.rest_of(confinement), connection, failures, supervise, listen)
        except BaseException:
            await connection.stop(grace=0)
            await network.aclose()  # What was entered after an early death.
            raise
        finally:
            clock.stop()
            asyncio.get_running_loop().call_later(_REFILL_SECONDS, self.warm)
        return worker

    async def aclose(self) -> None:
        """Stop every worker, and the spare."""
        self._closed = True
        spare, self._spare = self._spare, None
        stops = [connection.stop() for connection in self._connections.values()]
        await asyncio.gather(*stops, *([_discard(spare)] if spare else []))

    def _new_process(self, *, own_process: bool = True) -> Process:
        scratch = Path(tempfile.mkdtemp(prefix=f"{self._session}.worker-", dir=private_folder(self._home.scratch)))
        try:
            return Process(scratch, self._sandbox.begin_worker(own_process))
        except BaseException:
            scratch.rmdir()
            raise

    async def _prepare(self, plan: Plan) -> tuple[Process, dict[str, Any]]:
        own_process = not is_format_1(plan.permit.approval.grants)
        if own_process and self._spare:  # A spare has rules that an approval of format 1 does not give.
            process, self._spare = self._spare, None
        else:
            process = self._new_process(own_process=own_process)  # First, so that it starts up meanwhile.
        try:
            access = Access(
                read=tuple(Path(path) for path in plan.grants.read if os.path.exists(path)),
                write=tuple(Path(path) for path in plan.grants.write if os.path.exists(path)),
                own_read=tuple(filter(None, [plan.packages, plan.gate.gateway.folder if plan.gate else None])),
                own_write=tuple(filter(None, [private_folder(process.scratch), plan.store])),
                own_process=own_process,
            )
            self._sandbox.boundary.check(access)
            return process, self._sandbox.confinement(
                access, plan.manifest.permissions.memory_mib, sockets=bool(plan.gate), programs=bool(plan.programs)
            )
        except BaseException:
            if own_process:
                self._spare = process
            else:
                await _discard(process)
            raise


async def _discard(unused: Process) -> None:
    try:
        await unused.close()
    finally:
        await remove_scratch(unused.scratch)


async def _activate(
    plan: Plan,
    scratch: Path,
    confinement: dict[str, Any],
    connection: Connection,
    failures: Failures,
    supervise: Callable[[int], None] | None,
    listen: Callable[[int], None] | None,
) -> None:
    identity = {
        "extension": plan.target.extension,
        "revision": plan.target.revision,
        "workspace": str(plan.workspace),
        "scratch": str(scratch),
        "methods": plan.methods,
    }
    environ = {
        "HOME": str(scratch),
        **(plan.programs.variables if plan.programs else {}),
        **plan.environ,
        **(plan.gate.variables if plan.gate else {}),
        "TMPDIR": str(scratch),
    }
    revision = plan.source, identity, environ, plan.packages and str(plan.packages)

    async def step(kind: int, value: object, code: Code, failure: str) -> object:
        reply = await connection.request(kind, value)
        if reply.kind == wire.FAILURE:
            cause = failures.reported(reply.value)
            raise SaysoError(code, f"{plan.target} {failure}: {cause.message}", cause.hint, cause.quote)
        return reply.value

    try:
        supervised = connection.expect_descriptor(supervise) if supervise else None
        hello = wire.VERSION, confinement
        if await step(wire.HELLO, hello, Code.SANDBOX_UNAVAILABLE, "could not be confined") != wire.VERSION:
            message = "The worker speaks another version of the protocol"
            raise SaysoError(Code.PROTOCOL_ERROR, message, "sayso was upgraded while it ran. Start it again.")
        if plan.gate and supervised and not supervised.is_set():
            plan.gate.tally.setback(_no_sockets())
        if listen:
            connection.expect_descriptor(listen)
            await step(wire.PROGRAMS, (), Code.ACTIVATION_FAILED, "could not be given its programs")
        if mismatch := failures.mismatch(await step(wire.LOAD, revision, Code.ACTIVATION_FAILED, "failed to start")):
            raise mismatch
        if not connection.alive:
            raise await asyncio.shield(connection.fault)
    except BadFrame as fault:
        raise failures.protocol(str(fault)) from None
    except SaysoError as error:
        if error.code is Code.WORKER_CRASHED:
            raise SaysoError(Code.ACTIVATION_FAILED, f"{error.message} as it started", error.hint) from None
        raise


def _no_sockets() -> SaysoError:
    return SaysoError(
        Code.SANDBOX_UNAVAILABLE,
        "there are no sockets here, because something around sayso already supervises its system calls",
        "ctx.http still works. On WSL2, turn off mirrored networking.",
    )


def _too_slow(plan: Plan) -> SaysoError:
    return SaysoError(
        Code.ACTIVATION_TIMEOUT,
        f"{plan.target} did not start within {START_SECONDS:g} s",
        "Move slow work from the top level of the file into a tool.",
    )

"""From an approved revision to a verified worker. Every start comes through here, and checks everything again."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from sayso.disk.files import open_folder
from sayso.extensions.broker import Broker
from sayso.extensions.caller import Caller
from sayso.extensions.packages import Packages
from sayso.extensions.revisions import Revisions, access
from sayso.sandbox import Sandbox
from sayso.values.tool import Invocation
from sayso.workers import Log, Plan, Worker, Workers
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import Grants
from sayso_approvals.receipts import Approved
from sayso_approvals.review import Subject


class Launcher:
    """Starts workers, and writes no receipt: that is for whoever asked."""

    def __init__(
        self, revisions: Revisions, sandbox: Sandbox, workers: Workers, packages: Packages, broker: Broker
    ) -> None:
        self.sandbox = sandbox
        self.workers = workers
        self._revisions = revisions
        self._packages = packages
        self._broker = broker

    async def launch(
        self, subject: Subject, approval: Approved, log: Log, on_fault: Callable[[SaysoError], None], *, checks: bool
    ) -> Worker:
        """A worker for `subject`, if `approval` still fits it and, with `checks`, if its own tests pass."""
        target, permissions = subject.target, subject.manifest.permissions
        self.sandbox.require()
        if (subject.grants, subject.lock) != (approval.grants, approval.lock):
            moved = sorted(
                {*subject.grants.read, *subject.grants.write} - {*approval.grants.read, *approval.grants.write}
            )
            message = f"{target} would now get {', '.join(moved) or 'other paths or packages'}, which was not approved"
            raise SaysoError(Code.GRANT_MOVED, message, f"Review it again with: /extension inspect {target}")
        self.sandbox.boundary.check(access(subject.grants))

        lock = self._revisions.lock(target)
        packages = await self._packages.install(lock) if lock else None
        plan = Plan(target, subject.source, subject.manifest, self._revisions.workspace, Grants(), {}, packages)
        if checks and subject.manifest.checks:
            await self._check(subject, replace(plan, checking=True), log)
        for declared, path in zip(permissions.write, subject.grants.write, strict=True):
            _create(Path(path), folder=declared.endswith("/"))
        environ = self._broker.variables(subject)
        return await self.workers.start(replace(plan, grants=subject.grants, environ=environ), log, on_fault)

    async def _check(self, subject: Subject, plan: Plan, log: Log) -> None:
        """Run the `test_*` functions in a worker of their own, which is granted nothing."""
        step = "importing it"
        try:
            worker = await self.workers.start(plan, log, lambda error: None)
            try:
                for check in subject.manifest.checks:
                    step, ask = check.name, self._broker.serve(Caller(subject, "check", Invocation()), worker.scratch)
                    await worker.call("check", check, {}, ask)
            finally:
                await worker.stop()
        except SaysoError as error:
            if error.code in (Code.MANIFEST_MISMATCH, Code.LEDGER_WRITE_FAILED):
                raise
            hint = "Checks, and the import before them, have scratch space and no other permission."
            hint = f"{error.hint}\n{hint} Fix the code, and define it again.".strip()
            cause = error.message.removeprefix(f"{subject.target} failed to start: ")
            message = f"{subject.target} failed at {step}: {cause}"
            raise SaysoError(Code.CHECK_FAILED, message, hint, error.quote) from None


def _create(path: Path, *, folder: bool) -> None:
    """Make a missing write grant. No link is followed, so one that appeared just now cannot lead this elsewhere."""
    if os.path.lexists(path):
        return
    try:
        with open_folder(path if folder else path.parent, create=True) as at:
            if not folder:
                os.close(os.open(path.name, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o666, dir_fd=at))
    except OSError as error:
        message = f"the write grant {path} cannot be created: {error.strerror}"
        raise SaysoError(Code.ACTIVATION_FAILED, message, "Create it yourself, or declare another path.") from None

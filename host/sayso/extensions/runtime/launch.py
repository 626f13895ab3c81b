"""Step 4: from a permit to a verified worker. Every start comes through here, and checks everything again."""

import os
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from sayso.disk.files import open_folder
from sayso.extensions.packages import Packages
from sayso.extensions.permissions import METHODS, declared_powers
from sayso.extensions.power import Attachment, Caller, Phase
from sayso.extensions.revisions import Revisions
from sayso.extensions.runtime import broker
from sayso.extensions.scope import Scope
from sayso.sandbox import Access
from sayso.values.tool import Effect, Invocation, Use
from sayso.values.watching import Writing, watched
from sayso.workers import Log, Plan, Worker, Workers
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Permit
from sayso_approvals.next_step import command
from sayso_approvals.review import Subject

_METHODS = {name: list(method.arguments.model_fields) for name, (_, method) in METHODS.items()}


@dataclass(frozen=True)
class Launched:
    """A worker, with the grants of its approval, the variables that it was given and what its powers keep for it."""

    worker: Worker
    subject: Subject
    environ: Mapping[str, str]
    attachments: Sequence[Attachment]

    async def stop(self) -> None:
        """End the worker."""
        with during(self.attachments, None):
            await self.worker.stop()


def during(attachments: Sequence[Attachment], caller: Caller | None) -> AbstractContextManager[None]:
    """Surrounds a call of a worker, or with None its start or its end."""
    return _inside(attachments, caller) if attachments else nullcontext()


@contextmanager
def _inside(attachments: Sequence[Attachment], caller: Caller | None) -> Iterator[None]:
    with ExitStack() as stack:
        for attachment in attachments:
            stack.enter_context(attachment.during(caller))
        yield


class Launcher:
    """Starts workers, and writes no receipt: that is for whoever asked."""

    def __init__(self, scope: Scope, revisions: Revisions, packages: Packages) -> None:
        self.workers = Workers(scope.sandbox, scope.home, scope.journal.session)
        self.logs: defaultdict[str, Log] = defaultdict(Log)
        """What each extension's workers have printed."""
        self._scope = scope
        self._revisions = revisions
        self._packages = packages

    async def close(self) -> None:
        """End every worker, and let go of their packages."""
        try:
            await self.workers.aclose()
        finally:
            self._packages.close()

    async def launch(self, permit: Permit) -> Launched:
        """A worker, if the permit's approval still fits its revision and, unless it restarts, its own checks pass."""
        scope, subject = self._scope, self._as_approved(permit)
        lock = self._revisions.lock(permit.target)
        packages = await self._packages.install(lock) if lock else None
        plan = Plan(permit, subject.source, subject.manifest, scope.workspace, {}, _METHODS, packages)
        if subject.manifest.checks and not permit.restart:
            await self._check(subject, replace(plan, checking=True))
        uses = [Use(Effect.WRITE, Path(path)) for path in subject.grants.write]
        async with watched(scope.watchers, Writing(uses, Invocation(), [])):  # Its import has its grants.
            return await self._start(subject, plan)

    async def _start(self, subject: Subject, plan: Plan) -> Launched:
        scope, permissions = self._scope, subject.manifest.permissions
        for declared, path in zip(permissions.write, subject.grants.write, strict=True):
            _create(Path(path), folder=declared.endswith("/"))
        attachments = []
        for power, value in declared_powers(permissions):
            plan = replace(plan, environ={**plan.environ, **power.environ(value, scope)})
            if attachment := power.attach(value, subject, scope):
                attachments.append(attachment)
                plan = attachment.equip(plan)
        with during(attachments, None):
            worker = await self.workers.start(plan, self.logs[subject.target.extension])
        return Launched(worker, subject, plan.environ, attachments)

    def _as_approved(self, permit: Permit) -> Subject:
        target, approval = permit.target, permit.approval
        if moved := self._scope.moved():
            raise moved
        now = self._revisions.subject(target)
        self._scope.sandbox.require()
        if (changes := approval.grants.changes(now.grants)) or approval.lock != now.lock:
            message = f"{target} would now get {', '.join(changes) or 'other packages'}, which was not approved"
            raise SaysoError(Code.GRANT_MOVED, message, f"Review it again with: {command('inspect', target)}")
        self._scope.sandbox.boundary.check(Access.of(approval.grants))
        return replace(now, grants=approval.grants)

    async def _check(self, subject: Subject, plan: Plan) -> None:
        """Run the `test_*` functions in a worker of their own, which is granted nothing."""
        step = "importing it"
        try:
            worker = await self.workers.start(plan, self.logs[subject.target.extension])
            try:
                for check in subject.manifest.checks:
                    step, caller = check.name, Caller(subject, Phase.CHECK, Invocation())
                    await worker.call("check", check, {}, broker.serve(self._scope, caller, worker.scratch))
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

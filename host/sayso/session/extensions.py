"""Everything that a person can do with a session's extensions. No model tool, worker or hook can reach this."""

import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from sayso.disk.source_file import read_file
from sayso.extensions.core import Core
from sayso.extensions.receipts import PERSON
from sayso.extensions.scope import Scope
from sayso.extensions.shown import ShownReviews
from sayso.ledger.change_lock import ChangeLock
from sayso.ledger.events import FORMAT
from sayso.library.kept import KeptExtensions
from sayso.values.tool import Tool
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject, Value
from sayso_approvals.review import Review
from sayso_approvals.revision import Target, check_hash
from sayso_approvals.transitions import Revision, Status, Step

_Call = Callable[[Mapping[str, Tool], str, JsonObject], Awaitable[Any]]


class RevisionView(Value):
    """A revision and where it stands."""

    revision: str
    hash: str
    status: Literal["pending", "approved", "rejected", "revoked"]


class ExtensionView(Value):
    """An extension. `suspended` is the revision that `restore` would start again."""

    id: str
    running: str | None
    suspended: str | None
    revisions: tuple[RevisionView, ...]


class Extensions:
    """The lifecycle of one session's extensions. A change is refused during a turn, and leaves a receipt."""

    def __init__(self, scope: Scope, core: Core, kept: KeptExtensions, change_lock: ChangeLock, call: _Call) -> None:
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._core = core
        self._kept = kept
        self._change_lock = change_lock
        self._call = call
        self._shown = ShownReviews(scope.home if scope.journal.storage.path else None)
        self._elsewhere = False
        """Whether the person is at another terminal, where a command waits for the end of a turn."""

    def _command(self) -> AbstractAsyncContextManager[None]:
        return self._change_lock.command(wait=self._elsewhere)

    def inspect(self) -> tuple[ExtensionView, ...]:
        """Every extension with its revisions."""
        views = []
        for extension in self._lifecycle.extensions.values():
            current = extension.current.target.revision if extension.current else None
            revisions = tuple(_view(revision) for revision in extension.revisions.values())
            running, suspended = (current, None) if extension.running else (None, current)
            views.append(ExtensionView(id=extension.id, running=running, suspended=suspended, revisions=revisions))
        return tuple(views)

    def waiting(self) -> tuple[Target, ...]:
        """The latest revision of each extension, where nobody has decided about it yet. A block is a decision."""
        return tuple(each.target for each in self._lifecycle.waiting() if not self._lifecycle.blocked(each.target))

    def review(self, extension: str, revision: str | None = None) -> Review:
        """What to read before approving a revision: by default the latest. `approve` holds it to what this shows."""
        variables = self._scope.environ if self._change_lock.admitting else None  # Another process does not know them.
        return self._core.reviews.show(self._lifecycle.revision(extension, revision), self._shown, variables)

    def logs(self, extension: str) -> str:
        """The latest output of an extension's workers."""
        return self._core.running.log(self._lifecycle.extension(extension).id)

    def commands(self) -> dict[str, str]:
        """The slash commands of running extensions, with the first line of each one's docstring."""
        manifests = self._core.running.manifests().values()
        return {each.name: each.doc.partition("\n")[0] for manifest in manifests for each in manifest.commands}

    async def define(self, extension: str, source: str | bytes) -> Target:
        """Make `source` the next revision of `extension`, unless it already is one. None of it runs."""
        data = source.encode(errors="surrogatepass") if isinstance(source, str) else source
        async with self._command():
            await self._core.revisions.examine(extension, data)
            await self._core.ahead.defined(revision := self._core.revisions.define(extension, data, PERSON))
            self._core.running.warm()
        return revision.target

    async def define_file(self, path: str | os.PathLike[str]) -> Target:
        """Define a file, whose id is its name without the suffix. A relative path starts at the workspace."""
        return await self.define(*read_file(self._scope.workspace / Path(os.path.expanduser(path))))

    async def resolve(self, extension: str, revision: str) -> Review:
        """Ask the package index for a revision's dependencies, and return the review that lists them."""
        async with self._command():
            await self._core.reviews.prepare(found := self._lifecycle.revision(extension, revision))
            dependencies = (await self._core.revisions.load(found.target)).dependencies
            if dependencies and found.approval is None:  # An approval binds its lock, which therefore stays.
                with self._scope.receipts.attempt(found.target, PERSON):
                    lock = await self._core.packages.resolve(dependencies)
                self._core.revisions.set_lock(found.target, lock)
        return self.review(extension, revision)

    async def approve(self, target: Target) -> r.Receipt:
        """Approve exactly this session, extension, revision and hash, in the person's name. It does not start."""
        async with self._command():
            return await self._approve(replace(target, hash=check_hash(target.hash)), FORMAT)

    async def _approve(self, target: Target, format: int) -> r.Approved:
        approvals = self._core.approvals
        subject = await approvals.check(target, self._shown)
        # Only a review can widen an approval of an older format.
        if standing := approvals.standing(subject, format if self._shown.get(target) else 1):
            return standing
        if self._lifecycle.exactly(target).status is Status.RUNNING:
            await self._core.running.stop(target.extension, PERSON, "its grants have changed", resumable=True)
        return approvals.sign(subject, "another terminal" if self._elsewhere else "this session", format)

    async def reject(self, extension: str, revision: str, reason: str = "") -> None:
        """Turn down a pending revision. The model is told the reason."""
        async with self._command():
            self._refuse(r.Rejected, self._lifecycle.revision(extension, revision), reason=self._scope.mask(reason))

    async def revoke(self, extension: str, revision: str) -> None:
        """Take an approval back, with any pin of the same bytes. A running revision stops."""
        async with self._command():
            found = self._lifecycle.revision(extension, revision)
            if found.status is Status.REVOKED and self._kept.withdraw(found.target):
                return  # The first attempt had to leave the pin.
            if found.status in (Status.RUNNING, Status.SUSPENDED):
                await self._core.running.stop(extension, PERSON, "revoked")
            found.require(Step.REVOKE)
            self._refuse(r.Revoked, found)
            self._kept.withdraw(found.target)

    def _refuse(self, kind: type[r.Receipt], revision: Revision, **details: str) -> None:
        receipt = self._scope.receipts.write(kind, revision.target, PERSON, **details)
        self._shown.note_refusal(revision.target, receipt.seq)

    async def run(self, extension: str, revision: str) -> None:
        """Start an approved revision, in place of any other of its extension."""
        await self._start(extension, revision, r.Started)

    async def rollback(self, extension: str, revision: str) -> None:
        """As `run`, with a receipt that calls it a rollback."""
        await self._start(extension, revision, r.RolledBack)

    async def _start(self, extension: str, revision: str, kind: type[r.Launch]) -> None:
        async with self._command():
            with self._scope.receipts.attempt(extension, PERSON):
                found = self._lifecycle.revision(extension, revision)
            if found.status is not Status.RUNNING:
                await self._core.running.start(found, PERSON, kind)

    async def restore(self) -> tuple[Target, ...]:
        """Start again what was running when the session last ended. Each is tried, even if another fails."""
        started, errors = [], []
        async with self._command():
            await self._core.running.stop_failed()
            for revision in self._lifecycle.revisions(Status.SUSPENDED):
                try:
                    await self._core.running.start(revision, PERSON)
                    started.append(revision.target)
                except SaysoError as error:
                    errors.append(error)
        if errors:
            others = [*map(str, errors[1:]), *(f"{target} is running." for target in started)]
            raise SaysoError(errors[0].code, errors[0].message, "\n".join(filter(None, [errors[0].hint, *others])))
        return tuple(started)

    async def stop(self, extension: str) -> None:
        """Stop an extension. Its approvals stand."""
        async with self._command():
            await self._core.running.stop(extension, PERSON)

    async def remove(self, extension: str) -> None:
        """Stop an extension, and forget its revisions and approvals. The ledger keeps them."""
        async with self._command():
            await self._core.running.remove(extension, PERSON)

    async def keep(self, extension: str, *, always: bool = False, here: bool = False) -> Target:
        """Save the running revision, or else the latest, for later sessions, or only those `here`. `always` pins it."""
        async with self._command():
            found = self._lifecycle.extension(extension).current or self._lifecycle.revision(extension)
            await self._core.revisions.load(found.target)
            self._kept.keep(found, always=always, here=here)
        return found.target

    async def call(self, tool: str, arguments: JsonObject | None = None) -> Any:
        """Call a running extension's tool, and return its value. Policy and guards apply, as they do to the model."""
        async with self._command():
            tools = {each.spec.name: each for each in self._core.running.tools()}
            if tool not in tools:
                hint = f"There are: {', '.join(tools)}." if tools else "None is running. See: /extension inspect"
                raise SaysoError(Code.NOT_FOUND, f"no running extension has a tool {tool[:80]!r}", hint)
            return await self._call(tools, tool, {} if arguments is None else arguments)


def _view(revision: Revision) -> RevisionView:
    status = Status.APPROVED if revision.approval else revision.status
    fields = {"revision": revision.target.revision, "hash": revision.target.hash, "status": status.value}
    return RevisionView.model_validate(fields)

"""Everything that a person can do with a session's extensions. No model tool, worker or hook can reach this."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sayso.config.pins import pin
from sayso.extensions.caller import Caller
from sayso.extensions.host import ExtensionHost
from sayso.extensions.receipting import PERSON
from sayso.extensions.revisions import Shown, read_file
from sayso.ledger import events as e
from sayso.values.tool import Invocation
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Revision, Status, Step
from sayso_approvals.record import JsonObject, Value
from sayso_approvals.review import Review
from sayso_approvals.revision import Target, check_hash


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


@dataclass(frozen=True)
class Extensions:
    """The lifecycle of one session's extensions. A change is refused during a turn, and leaves a receipt."""

    _host: ExtensionHost
    _call: Callable[[str, JsonObject], Awaitable[Any]]
    _shown: dict[Target, Shown]
    _via: str = "this session"
    _patient: bool = False

    def _elsewhere(self, shown: dict[Target, Shown]) -> "Extensions":
        """The same controls for a person at another terminal, who waits for the end of a turn."""
        return replace(self, _shown=shown, _via="another terminal", _patient=True)

    def _command(self) -> AbstractAsyncContextManager[None]:
        return self._host.gate.command(wait=self._patient)

    def _revision(self, extension: str, revision: str | None) -> Revision:
        return self._host.journal.state.lifecycle.revision(extension, revision)

    def inspect(self) -> tuple[ExtensionView, ...]:
        """Every extension with its revisions."""
        views = []
        for extension in self._host.journal.state.lifecycle.extensions.values():
            current = extension.current.target.revision if extension.current else None
            revisions = tuple(_view(revision) for revision in extension.revisions.values())
            running, suspended = (current, None) if extension.running else (None, current)
            views.append(ExtensionView(id=extension.id, running=running, suspended=suspended, revisions=revisions))
        return tuple(views)

    def waiting(self) -> tuple[Target, ...]:
        """The latest revision of each extension, where nobody has decided about it yet."""
        return tuple(revision.target for revision in self._host.revisions.waiting())

    def review(self, extension: str, revision: str | None = None) -> Review:
        """What to read before approving a revision: by default the latest. `approve` holds it to what this shows."""
        variables = self._host.settings.environ if self._host.gate.admitting else None  # A view does not know them.
        review = self._host.revisions.review(self._revision(extension, revision), variables)
        self._shown[review.target] = Shown(grants=review.grants, lock=review.lock)
        return review

    def logs(self, extension: str) -> str:
        """The latest output of an extension's workers."""
        self._revision(extension, None)
        return self._host.mask(self._host.runner.logs[extension].text())

    def commands(self) -> dict[str, str]:
        """The slash commands of running extensions, with the first line of each one's docstring."""
        manifests = (running.manifest for running in self._host.runner.running.values())
        return {each.name: each.doc.partition("\n")[0] for manifest in manifests for each in manifest.commands}

    async def define(self, extension: str, source: str | bytes) -> Target:
        """Make `source` the next revision of `extension`, unless it already is one. None of it runs."""
        data = source.encode(errors="surrogatepass") if isinstance(source, str) else source
        async with self._command():
            target = self._host.revisions.define(extension, data, PERSON)
            await self._host.consent.honour(revision := self._revision(extension, target.revision))
            self._host.consent.check_file(revision)
            self._host.runner.warm()
        return target

    async def define_file(self, path: str | os.PathLike[str]) -> Target:
        """Define a file, whose id is its name without the suffix. A relative path starts at the workspace."""
        return await self.define(*read_file(self._host.revisions.workspace / Path(os.path.expanduser(path))))

    async def resolve(self, extension: str, revision: str) -> Review:
        """Ask the package index for a revision's dependencies, and return the review that lists them."""
        async with self._command():
            found = self._revision(extension, revision)
            target, dependencies = found.target, self._host.revisions.manifest(found.target).dependencies
            if dependencies and found.approval is None:  # An approval binds its lock, which therefore stays.
                with self._host.revisions.receipts.attempt(target, PERSON):
                    lock = await self._host.packages.resolve(dependencies)
                self._host.journal.record(
                    e.Resolved(extension=extension, revision=target.revision, hash=target.hash, lock=lock.text)
                )
        return self.review(extension, revision)

    async def approve(self, target: Target) -> r.Receipt:
        """Approve exactly this session, extension, revision and hash, in the person's name. It does not start."""
        async with self._command():
            target = replace(target, hash=check_hash(target.hash))
            return self._host.consent.approve(target, self._via, self._shown.get(target))

    async def reject(self, extension: str, revision: str, reason: str = "") -> None:
        """Turn down a pending revision. The model is told the reason."""
        async with self._command():
            found = self._revision(extension, revision)
            self._host.revisions.receipts.write(r.Rejected, found.target, PERSON, reason=self._host.mask(reason))

    async def revoke(self, extension: str, revision: str) -> None:
        """Take an approval back, with any pin of the same bytes. A running revision stops."""
        async with self._command():
            found = self._revision(extension, revision)
            if found.status is Status.REVOKED and self._host.consent.withdraw(found.target):
                return  # The first attempt had to leave the pin.
            if found.status in (Status.RUNNING, Status.SUSPENDED):
                await self._host.runner.stop(extension, PERSON, "revoked")
            found.require(Step.REVOKE)
            self._host.revisions.receipts.write(r.Revoked, found.target, PERSON)
            self._host.consent.withdraw(found.target)

    async def run(self, extension: str, revision: str) -> None:
        """Start an approved revision, in place of any other of its extension."""
        await self._start(extension, revision, r.Started)

    async def rollback(self, extension: str, revision: str) -> None:
        """As `run`, with a receipt that calls it a rollback."""
        await self._start(extension, revision, r.RolledBack)

    async def _start(self, extension: str, revision: str, kind: type[r.Launch]) -> None:
        async with self._command():
            with self._host.revisions.receipts.attempt(extension, PERSON):
                found = self._revision(extension, revision)
            if found.status is not Status.RUNNING:
                await self._host.runner.start(found, PERSON, kind)

    async def restore(self) -> tuple[Target, ...]:
        """Start again what was running when the session last ended. Each is tried, even if another fails."""
        started, errors = [], []
        async with self._command():
            await self._host.runner.settle()
            for revision in self._host.journal.state.lifecycle.revisions(Status.SUSPENDED):
                try:
                    await self._host.runner.start(revision, PERSON)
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
            await self._host.runner.stop(extension, PERSON)

    async def remove(self, extension: str) -> None:
        """Stop an extension, and forget its revisions and approvals. The ledger keeps them."""
        async with self._command():
            await self._host.runner.remove(extension, PERSON)

    async def keep(self, extension: str, *, always: bool = False) -> Target:
        """Save the running revision, or else the latest, for later sessions. `always` pins it in this workspace."""
        async with self._command():
            found = self._host.journal.state.lifecycle.extension(extension).current or self._revision(extension, None)
            target, approved = found.target, found.approval is not None
            if always and not approved:
                hint = f"A pin approves it in every session here. Review it first with: /extension inspect {target}"
                raise SaysoError(Code.NOT_APPROVED, f"{target} is not approved, so it cannot be pinned", hint)
            self._host.consent.require_replaceable(target, repinning=always)
            self._host.consent.library.keep(extension, self._host.journal.source(target), approved=approved)
            if always:
                pin(self._host.settings.home, self._host.revisions.workspace, extension, target.hash)
        return target

    async def call(self, tool: str, arguments: JsonObject | None = None) -> Any:
        """Call a running extension's tool, and return its value. Policy and guards apply, as they do to the model."""
        async with self._command():
            names = [each.spec.name for each in self._host.runner.tools()]
            if tool not in names:
                hint = f"There are: {', '.join(names)}." if names else "None is running. See: /extension inspect"
                raise SaysoError(Code.NOT_FOUND, f"no running extension has a tool {tool[:80]!r}", hint)
            return await self._call(tool, {} if arguments is None else arguments)

    async def _perform(self, command: str, args: str) -> tuple[str, Any, list[str]]:
        """Run an extension's slash command. Return the extension, the value, and its follow-up messages."""
        async with self._command():
            for running in self._host.runner.running.values():
                for handler in running.manifest.commands:
                    if handler.name == command:
                        caller = Caller(running.subject, "command", Invocation())
                        self._host.broker.note(caller, "command", f"/{command} {args}".strip())
                        value = await running.invoke(handler, {"args": self._host.mask(args)}, caller)
                        return running.target.extension, self._host.mask.value(value), caller.follow_ups
        raise SaysoError(Code.UNKNOWN_COMMAND, f"there is no command /{command}", "See: /help")


def _view(revision: Revision) -> RevisionView:
    status = Status.APPROVED if revision.approval else revision.status
    fields = {"revision": revision.target.revision, "hash": revision.target.hash, "status": status.value}
    return RevisionView.model_validate(fields)

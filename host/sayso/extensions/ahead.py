"""Approvals given ahead of time, by `--approve`, a pin or signatures. Each gets this session's own receipt."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace
from enum import Enum, auto

from sayso.extensions.approval import Approvals
from sayso.extensions.packages import Lock, Packages
from sayso.extensions.project_code import beyond_the_shell
from sayso.extensions.receipts import HOST, PERSON
from sayso.extensions.review import narrower
from sayso.extensions.revisions import Revisions
from sayso.extensions.runtime.expected import ExpectedGuards
from sayso.extensions.runtime.running_set import RunningSet
from sayso.extensions.scope import Scope
from sayso.extensions.shown import ShownReviews
from sayso.ledger.events import FORMAT
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.next_step import command
from sayso_approvals.permissions import Grants
from sayso_approvals.receipts import Endorsement, Launch, Receipt
from sayso_approvals.review import Subject
from sayso_approvals.revision import Target, check_hash, check_id
from sayso_approvals.transitions import Revision, Status

Limit = Callable[[], AbstractAsyncContextManager[None]]
"""Bounds a wait on a worker. It raises SaysoError once whoever waits has been told to stop."""


@dataclass(frozen=True)
class Terms:
    """What the person allowed ahead of time, besides an id and a hash."""

    via: str
    seen: Grants | None = None
    """What it would have been granted when they looked."""
    format: int = FORMAT
    signers: tuple[Endorsement, ...] | None = None
    lock: Lock | None = None
    """The packages that the signers saw. Without it, they are those that this person last approved."""


class Fate(Enum):
    """Why an `--approve` has started nothing."""

    DID_NOT_START = auto()
    MISMATCHED = auto()
    NEVER_DEFINED = auto()
    ALTERNATIVE = auto()
    """Other bytes that were approved under its id have started."""


@dataclass(frozen=True)
class Unmet:
    """An `--approve` that has started nothing."""

    extension: str
    hash: str
    fate: Fate

    def fails(self, *, open_ended: bool) -> bool:
        """Whether its script has failed. An `open_ended` one may hold approvals for what its model never writes."""
        return self.fate is not Fate.ALTERNATIVE and not (open_ended and self.fate is Fate.NEVER_DEFINED)

    def __str__(self) -> str:
        fate = "did not start" if self.fate is Fate.DID_NOT_START else "matched no revision"
        return f"--approve {self.extension}@{self.hash} {fate}."


async def _unsigned(extension: str, hash: str, manifest: Manifest) -> None:
    return None


@dataclass(frozen=True)
class Given:
    """The ids and hashes that were approved ahead of time. `pin` reads a pin afresh, since it can be taken back."""

    flags: tuple[tuple[str, str], ...]
    pin: Callable[[str, str], Terms | None]
    signed: Callable[[str, str, Manifest], Awaitable[Terms | None]] = _unsigned
    """What signatures allow. It raises NOT_APPROVED if they do not suffice, and another code if it cannot tell."""

    def covers(self, extension: str, hash: str) -> bool:
        """Whether these bytes need no review."""
        return (extension, hash) in self.flags or self.pin(extension, hash) is not None


def parse_approvals(texts: Iterable[str]) -> tuple[tuple[str, str], ...]:
    """The id and the hash in each `ID@HASH`."""
    found: dict[tuple[str, str], None] = {}
    for extension, at, hash in (text.partition("@") for text in texts):
        if not at:
            hint = "Write ID@HASH. `sayso extension check FILE` prints both."
            raise SaysoError(Code.USAGE, f"{extension[:80]!r} does not name an extension and a hash", hint)
        found[check_id(extension), check_hash(hash)] = None
    return tuple(found)


class Ahead:
    """Approves and starts what the person named ahead of time. Nobody reads a review, so it refuses every surprise."""

    def __init__(
        self,
        scope: Scope,
        given: Given,
        revisions: Revisions,
        packages: Packages,
        approvals: Approvals,
        running: RunningSet,
        expected: ExpectedGuards,
    ) -> None:
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._given = given
        self._revisions = revisions
        self._packages = packages
        self._approvals = approvals
        self._running = running
        self._expected = expected
        self._unmet = dict.fromkeys(given.flags)
        scope.journal.receipt_listeners.append(self._note_start)

    def _note_start(self, receipt: Receipt) -> None:
        if isinstance(receipt, Launch):
            self._unmet.pop((receipt.extension, receipt.hash or ""), None)

    def unmet(self) -> list[Unmet]:
        """Each `--approve` that has started nothing."""
        return [Unmet(*named, self._fate(*named)) for named in self._unmet]

    def _fate(self, extension: str, hash: str) -> Fate:
        if self._lifecycle.with_hash(extension, hash):
            return Fate.DID_NOT_START
        if any(named[0] == extension and named not in self._unmet for named in self._given.flags):
            return Fate.ALTERNATIVE
        # The person may have mistyped its id as well as its hash.
        waiting = (each for each in self._lifecycle.waiting() if each.author != "host")
        meant = any(each.author == "person" or each.target.extension == extension for each in waiting)
        return Fate.MISMATCHED if meant else Fate.NEVER_DEFINED

    async def defined(self, revision: Revision) -> None:
        """The person has defined a revision. Start it if they named it, and notice if they named other bytes."""
        await self.start(revision)
        named = [each for each in self._given.flags if each[0] == revision.target.extension]
        if named and not any(self._lifecycle.with_hash(*each) for each in named) and revision.status is Status.PENDING:
            self._expected.changed(revision.target)

    async def resume(self) -> None:
        """Act on `--approve` for the revisions that a resumed or forked session has already."""
        before = list(self._lifecycle.missed)
        for named in self._given.flags:
            if revision := self._lifecycle.with_hash(*named):
                await self.start(revision)
        await self._expected.after_resume(before)

    async def start(self, revision: Revision, limit: Limit = contextlib.nullcontext) -> None:
        """Approve and run a revision, if it was approved ahead of time. A guard that does not start is missed."""
        target = revision.target
        if _runs(revision):
            return
        counted_on = True
        try:
            if (terms := await self._terms(target)) is None:
                counted_on = False
                return
            async with limit():
                await self._approve(revision, terms)
                await self._running.start(revision, PERSON)
        except SaysoError as error:
            if error.code is Code.LEDGER_WRITE_FAILED:
                raise
            if not _runs(revision):
                self._scope.tell(f"{target} was approved ahead of time, but did not start: {error} ({error.code})")
        finally:  # Also when it is cancelled.
            if counted_on and not _runs(revision) and not self._scope.journal.needs_repair:
                self._expected.not_started(target)

    async def expect(self, target: Target) -> None:
        """Start nothing, and miss this guard if signatures approve it."""
        if await self._signed(target):
            self._expected.not_started(target)

    async def _terms(self, target: Target) -> Terms | None:
        if (target.extension, target.hash) not in self._given.flags:
            return self._given.pin(target.extension, target.hash) or await self._signed(target)
        reviews = ShownReviews(self._scope.home)
        shown = reviews.get(target) or reviews.of_file(self._scope.workspace, target.hash)
        terms = Terms("--approve", shown.grants if shown else None)
        with contextlib.suppress(SaysoError):  # It needs no signatures. Any that count add their names and packages.
            if signed := await self._given.signed(target.extension, target.hash, await self._revisions.load(target)):
                return replace(terms, signers=signed.signers, lock=signed.lock)
        return terms

    async def _signed(self, target: Target) -> Terms | None:
        """Anyone can put a signature beside a file, so one that does not count makes no guard to be missed."""
        manifest = self._revisions.manifest_at_hand(target)
        try:
            return await self._given.signed(target.extension, target.hash, manifest) if manifest else None
        except SaysoError as error:
            self._scope.receipts.setback(target, HOST, error)
            self._scope.tell(f"{target} has signatures, but did not start: {error} ({error.code})")
            if error.code is not Code.NOT_APPROVED:  # They might have counted.
                self._expected.not_started(target)
            return None

    async def _approve(self, revision: Revision, terms: Terms) -> None:
        target = revision.target
        with self._scope.receipts.attempt(target, HOST):
            if target.hash in self._lifecycle.refused:
                message = f"the bytes of {target} were rejected or revoked in this session"
                raise SaysoError(Code.NOT_APPROVED, message, f"Review it with: {command('inspect', target)}")
            self._expected.require_no_replacement(revision)
            if revision.approval and not self._lifecycle.lapsed(revision):
                return
            if (await self._revisions.load(target)).dependencies and not self.recall_lock(target, terms.lock):
                message = f"the packages of {target} have never been reviewed"
                raise SaysoError(Code.NOT_RESOLVED, message, f"Do that once, with: {command('resolve', target)}")
            subject = await self._approvals.check_unseen(target, terms.seen)
            format = self._format(subject, terms)
        self._approvals.sign(subject, terms.via, format, terms.signers)

    def _format(self, subject: Subject, terms: Terms) -> int:
        """The format whose powers can be granted unseen. Programs of format 1 are installed, and have no network."""
        places = self._scope.workspace, self._scope.sandbox.boundary.shell_writes
        if terms.format == 1 or not (risk := beyond_the_shell(subject, *places)):
            return terms.format
        hint = f"Only a review in the session approves that: {command('inspect', subject.target)}"
        if terms.via != "--approve" or beyond_the_shell(subject, *places, apart_from=("git",)):
            raise SaysoError(Code.NOT_APPROVED, risk, hint)
        # Scripts have approved git this way since the first release, and get what they got then.
        self._scope.tell(" ".join([f"{subject.target}: {risk}.", *narrower(subject, ""), hint]))
        return 1

    def recall_lock(self, target: Target, signed: Lock | None = None) -> bool:
        """Give a revision the `signed` lock, or that of its source's last approval. Say whether there is one."""
        lock = signed or self._packages.reviewed(target.hash)
        if lock and lock != self._revisions.lock(target):
            self._revisions.set_lock(target, lock)
        return lock is not None


def _runs(revision: Revision) -> bool:
    return revision.status is Status.RUNNING

"""Consent that outlasts a moment: approvals given ahead of time, pins, and the library of kept extensions."""

from collections.abc import Iterable

from sayso.config.pins import pinned, unpin
from sayso.config.settings import Settings, load_settings
from sayso.extensions.library import Kept, Library
from sayso.extensions.missed import MissedGuards
from sayso.extensions.packages import Packages
from sayso.extensions.receipting import HOST, PERSON
from sayso.extensions.reserved import RESERVED
from sayso.extensions.revisions import Revisions, Shown
from sayso.extensions.runner import Runner
from sayso.ledger import events as e
from sayso.ledger.journal import Journal
from sayso.values.messages import ToolCall
from sayso.values.updates import Emit, Notice
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Revision, Status
from sayso_approvals.reading import read_manifest
from sayso_approvals.revision import Target, check_hash, check_id, digest


def parse_approval(text: str) -> tuple[str, str]:
    """The id and the hash in `ID@HASH`."""
    extension, at, hash = text.partition("@")
    if not at:
        hint = "Write ID@HASH. `sayso extension check FILE` prints both."
        raise SaysoError(Code.USAGE, f"{text[:80]!r} does not name an extension and a hash", hint)
    return check_id(extension), check_hash(hash)


class Consent:
    """Turns what the person said earlier into this session's own approvals, and remembers what they say now."""

    def __init__(
        self,
        journal: Journal,
        revisions: Revisions,
        runner: Runner,
        packages: Packages,
        settings: Settings,
        approvals: Iterable[tuple[str, str]],
        emit: Emit,
    ) -> None:
        self.library = Library(settings.home, RESERVED)
        self._journal = journal
        self._lifecycle = journal.state.lifecycle
        self._revisions = revisions
        self._runner = runner
        self._packages = packages
        self._home = settings.home
        self._emit = emit
        self._missed = MissedGuards(self._lifecycle, revisions, emit)
        pins = (pin for pin in settings.pins if pin.workspace == str(revisions.workspace))
        self._pinned = {(pin.extension, pin.hash) for pin in pins}
        self._given = dict.fromkeys(approvals)
        runner.hooks.offers_approved = self._offers_given

    async def bring_back(self) -> None:
        """Define what the person has kept, for a new session. Only what is pinned here is approved."""
        for kept in self.library.entries():
            try:
                target = self._define(kept)
            except SaysoError as error:
                self._emit(Notice(message=f"The kept extension {kept.id} cannot be used here: {error}"))
                continue
            self.recall_lock(target)
            if kept.id in dict(self._pinned) and (kept.id, kept.hash) not in self._pinned:
                step = f"Review it with: /extension inspect {target}"
                self._emit(Notice(message=f"The kept {kept.id} is not the one that is pinned here. {step}"))
            await self.honour(self._lifecycle.exactly(target))

    def _define(self, kept: Kept) -> Target:
        try:
            return self._revisions.define(kept.id, kept.source, HOST)
        except SaysoError as error:
            if error.code is not Code.PERMISSION_DENIED or (kept.id, kept.hash) not in self._pinned:
                raise
        # A link leads one of its paths to what cannot be granted. It cannot start, but a guard must still be missed.
        self._revisions.admit(target := self._revisions.reserve(kept.id, kept.source), HOST)
        return target

    def check_file(self, revision: Revision) -> None:
        """Notice if what the person defines is not what they approved ahead of time under its id."""
        extension = revision.target.extension
        matches = [self._revisions.with_hash(id, hash) for id, hash in self._given if id == extension]
        if matches and not any(matches) and revision.status is Status.PENDING:
            self._missed.changed(revision.target)

    def _offers_given(self, call: ToolCall) -> bool:
        if call.name not in ("extension_define", "extension_update"):
            return False
        return (call.arguments["id"], digest(call.arguments["source"].encode(errors="replace"))) in self._given

    async def honour_given(self) -> None:
        """Act on `--approve` for the revisions that a resumed or forked session has already."""
        before = self._missed.standing()
        for extension, hash in self._given:
            if revision := self._revisions.with_hash(extension, hash):
                await self.honour(revision)
        for missed in filter(before.__contains__, self._missed.standing()):
            self._missed.warn(missed)
        # A crash may have cut a start short.
        for revision in self._lifecycle.revisions(Status.PENDING, Status.APPROVED):
            target, via = revision.target, revision.approval and revision.approval.via
            ahead = via == "--approve" or (target.extension, target.hash) in self._pinned
            if ahead and target.extension not in self._journal.state.launches:
                self._missed.not_started(target)

    def unused(self) -> list[str]:
        """The approvals given ahead of time that match no revision."""
        return ["@".join(named) for named in self._given if not self._revisions.with_hash(*named)]

    async def honour(self, revision: Revision) -> None:
        """Approve and run a revision, if the person named its id and hash ahead of time."""
        target = revision.target
        named = (target.extension, target.hash)
        if (named not in self._given and named not in self._pinned) or revision.status is Status.RUNNING:
            return
        try:
            if named not in self._given and named not in pinned(self._home, self._revisions.workspace):
                self._pinned.discard(named)  # It was revoked or forgotten elsewhere, since the settings were read.
                return
            with self._revisions.receipts.attempt(target, HOST):
                self._check_unseen(revision)
            if revision.approval is None:
                self.approve(target, "--approve" if named in self._given else "pin", None)
            await self._runner.start(revision, PERSON)
        except SaysoError as error:
            if error.code is Code.LEDGER_WRITE_FAILED:
                raise
            self._emit(
                Notice(message=f"{target} was approved ahead of time, but did not start: {error} ({error.code})")
            )
            self._missed.not_started(target)

    def _check_unseen(self, revision: Revision) -> None:
        """Nobody is reading a review, so refuse whatever the hash does not speak for."""
        target = revision.target
        review = f"Review it with: /extension inspect {target}"
        if target.hash in self._lifecycle.refused:
            raise SaysoError(
                Code.NOT_APPROVED, f"the bytes of {target} were rejected or revoked in this session", review
            )
        extension = self._lifecycle.extension(target.extension)
        if revision.author == "model" and revision is not extension.current:
            self._lifecycle.require_unguarded(target.extension)
            awaited = [each.revision for each in extension.missed if each.code != Code.HASH_MISMATCH]
            if awaited and target.revision not in awaited:
                raise SaysoError(Code.PERMISSION_DENIED, f"it would take the place of the guard {awaited[0]}", review)
        if revision.approval:
            return
        subject = self._revisions.subject(target)
        if escapes := subject.manifest.permissions.escapes(self._revisions.workspace):
            raise SaysoError(Code.GRANT_MOVED, f"a symbolic link leads {escapes[0]} out of the workspace", review)
        if subject.manifest.dependencies and not self.recall_lock(target):
            message = f"the packages of {target} have never been reviewed"
            raise SaysoError(Code.NOT_RESOLVED, message, f"Do that once, with: /extension resolve {target}")

    def recall_lock(self, target: Target) -> bool:
        """Give a revision the lock with which its source was last approved, and say whether there is one."""
        lock = self._packages.reviewed(target.hash)
        if lock and lock != self._revisions.lock(target):
            self._journal.record(
                e.Resolved(extension=target.extension, revision=target.revision, hash=target.hash, lock=lock.text)
            )
        return lock is not None

    def approve(self, target: Target, via: str, shown: Shown | None) -> r.Approved:
        """Approve a revision, and remember that these bytes and packages have been."""
        approval = self._revisions.approve(target, via, shown)
        try:
            if lock := self._revisions.lock(target):
                self._packages.remember(target.hash, lock)
            self.library.mark(target.hash, approved=True)
        except SaysoError as error:  # The approval is in the ledger, so it must not look as if it had failed.
            self._emit(Notice(message=f"{target} is approved, but later sessions will not know of it: {error}"))
        return approval

    def withdraw(self, target: Target) -> bool:
        """Forget earlier consent to these bytes, for later sessions too. Return whether they were pinned."""
        try:
            self.library.mark(target.hash, approved=False)
            self._packages.forget(target.hash)
            unpinned = unpin(self._home, hash=target.hash)
        except SaysoError as error:
            message = f"{target} is revoked here, but later sessions may still accept it: {error.message}"
            raise SaysoError(error.code, message, f"{error.hint} Then revoke it again.".strip()) from None
        if unpinned:
            self._emit(Notice(message=f"The pin of {target.extension} was removed from {self._home.config}."))
        return unpinned

    def require_replaceable(self, target: Target, *, repinning: bool) -> None:
        """Refuse to keep other bytes in place of a pinned guard, whose pin would then start nothing."""
        kept = next((each for each in self.library.entries() if each.id == target.extension), None)
        if kept is None or kept.hash == target.hash:
            return
        pins = load_settings({}, home=self._home).pins
        places = {pin.workspace for pin in pins if (pin.extension, pin.hash) == (kept.id, kept.hash)}
        places -= {str(self._revisions.workspace)} if repinning else set()
        if places and read_manifest(kept.id, kept.source, RESERVED).guards:
            message = f"the kept {kept.id} is a guard that is pinned in {min(places)}, and this would disarm it"
            hint = f"Keep it there with --always, or first run: sayso extension forget {kept.id}"
            raise SaysoError(Code.NAME_CONFLICT, message, hint)

    def familiar(self) -> list[Revision]:
        """The kept revisions that are waiting, and unchanged since the person last approved them."""
        kept = {(each.id, each.hash) for each in self.library.entries() if each.approved}
        return [
            revision
            for revision in self._revisions.waiting()
            if (revision.target.extension, revision.target.hash) in kept and self._as_before(revision.target)
        ]

    def _as_before(self, target: Target) -> bool:
        manifest = self._revisions.subject(target).manifest
        locked = not manifest.dependencies or self._revisions.lock(target) is not None
        same = self._revisions.lock(target) == self._packages.reviewed(target.hash)
        return locked and same and not manifest.permissions.escapes(self._revisions.workspace)

    def prompt(self) -> str:
        """What the model is told about kept extensions that it does not have."""
        offered = [revision.target for revision in self._revisions.waiting() if revision.author == "host"]
        # A stranger's words do not enter the system prompt before the person has read them.
        read = {kept.hash: kept.purpose for kept in self.library.entries() if kept.approved} if offered else {}
        purposes = (read.get(target.hash, "(not reviewed yet)").partition("\n")[0][:200] for target in offered)
        lines = [f"- {target}: {purpose}" for target, purpose in zip(offered, purposes, strict=True)]
        heading = "## Kept extensions\nThe person kept these from earlier sessions. To ask for one, call extension_run."
        return "\n".join([heading, *lines]) if lines else ""

"""The extensions of one session as its receipts tell it, the removed ones included. Source is parsed, never run."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from sayso.config.settings import Settings
from sayso.extensions.packages import Lock
from sayso.extensions.permissions import Permissions
from sayso.extensions.review import baseline_of, in_words
from sayso.history import History
from sayso.history.queries import Citation, Listing, Trace
from sayso.ledger import events as e
from sayso.session.remote import Remote
from sayso.session.verdicts import Failure, Verdict, doubt
from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle, target_of
from sayso_approvals.manifest import Reserved
from sayso_approvals.permissions import Grants, is_format_1
from sayso_approvals.reading import read_manifest
from sayso_approvals.record import Event
from sayso_approvals.review import Review, Subject, shown
from sayso_approvals.revision import digest
from sayso_approvals.transitions import Revision, Status, Step


@dataclass(frozen=True)
class Approval:
    """One approval of a revision, with the baseline that its review had, and the receipt that ended it."""

    receipt: r.Approved
    baseline: Revision | None
    ended: r.Receipt | None = None


@dataclass
class PastRevision:
    """A revision. It is not `verified` if its ledger fails before it, and then it can only be read."""

    revision: Revision
    defined: int
    verified: bool
    approvals: list[Approval] = field(default_factory=list)
    removed: bool = False


@dataclass(frozen=True)
class Reading:
    """A revision to read, with its `review` or else the `problem` with its manifest."""

    hash: str
    status: str
    source: str
    approvals: tuple[Approval, ...]
    approval: r.Approved | None
    """The one in force at the line that was asked about, or else the latest, even if it was revoked since."""
    review: Review | None = None
    problem: str | None = None


class PastExtensions:
    """It believes receipts as far as their ledger verifies. With `settings`, the session is one of this machine."""

    def __init__(
        self, history: History, session: str, judge: Callable[[str], Verdict], settings: Settings | None, *, live: bool
    ) -> None:
        self._history = history
        self._session = session
        self._settings = settings
        header = history.event(Citation(session, 0)).event
        assert isinstance(header, e.Header)
        self._workspace = Path(header.workspace)
        self._lifecycle = Lifecycle(session, PublicKey(header.key))
        self.revisions: dict[str, dict[str, PastRevision]] = {}
        self.receipts: dict[str, list[r.Receipt]] = {}
        receipts = [each for each in self._events("extension") if isinstance(each, r.Receipt)]
        verdict = judge(session)  # After the reading, so that it covers all that was read.
        self.verified = not isinstance(verdict, Failure)
        self._live = live
        for receipt in receipts:
            self._note(receipt, verified=doubt(verdict, receipt.seq, live=live) != "unverified")

    def status(self, past: PastRevision) -> str:
        """Where a revision stands. After a kill the ledger still says that it runs."""
        if not past.verified:
            return "unverified"
        if past.removed:
            return "removed"
        dead = past.revision.status is Status.RUNNING and not self._live
        return past.revision.require(Step.SUSPEND) if dead else past.revision.status

    def source(self, extension: str, revision: str) -> str:
        """The source of a revision, with hidden characters spelled out."""
        return shown(self._source(self._find(extension, revision)))

    def revision(self, extension: str, revision: str, *, against: str | None = None, at: int | None = None) -> Reading:
        """A revision with its review: `against` another than its baseline, or as approved `at` the line with a seq."""
        past = self._find(extension, revision)
        other = self._find(extension, against).revision if against else None
        then = None if at is None else next((each for each in past.approvals if _holds(each, at)), None)
        approval = then or (past.approvals[-1] if past.approvals and at is None else None)
        about = (past.revision.target.hash, self.status(past), self.source(extension, revision))
        reading = Reading(*about, tuple(past.approvals), approval.receipt if approval else None)
        try:
            return replace(reading, review=self._review(past, other, then))
        except SaysoError as error:  # Another version of sayso may have accepted it.
            return replace(reading, problem=error.message)

    def _review(self, past: PastRevision, other: Revision | None, then: Approval | None) -> Review:
        """What the terminal can review is reviewed as it does. The rest is told from the ledger alone."""
        target = past.revision.target
        if self._settings and self.verified and not (then or past.removed):
            return Remote(self._settings, self._session).drawn(target.extension, target.revision, other)
        revision = replace(past.revision, approval=then.receipt) if then else past.revision
        other = other or (then.baseline if then else baseline_of(revision, self._lifecycle))
        subject, compared = self._subject(revision), self._subject(other) if other else None
        if compared and (is_format_1(subject.grants) or is_format_1(compared.grants)):  # That says nothing of programs.
            compared = replace(compared, grants=compared.grants.model_copy(update={"powers": subject.grants.powers}))
        return in_words(subject, compared, status=self.status(past), revision=revision, workspace=self._workspace)

    def _find(self, extension: str, revision: str) -> PastRevision:
        if past := self.revisions.get(extension, {}).get(revision):
            return past
        raise SaysoError(Code.NOT_FOUND, f"this session has no revision {extension[:80]} {revision[:80]}")

    def _note(self, receipt: r.Receipt, *, verified: bool) -> None:
        self.receipts.setdefault(receipt.extension, []).append(receipt)
        revisions, name = self.revisions.setdefault(receipt.extension, {}), receipt.revision or ""
        if not verified:
            if name and isinstance(receipt, r.Defined | r.Updated):
                unverified = PastRevision(Revision(target_of(receipt), receipt.actor), receipt.seq, verified=False)
                revisions.setdefault(name, unverified)
            return
        self._lifecycle.apply(receipt)
        if isinstance(receipt, r.Defined | r.Updated):
            revisions[name] = PastRevision(
                self._lifecycle.revision(receipt.extension, name), receipt.seq, verified=True
            )
        elif isinstance(receipt, r.Removed):
            for past in revisions.values():
                _end_approval(past, receipt)
                past.removed = True
        elif isinstance(receipt, r.Approved | r.Revoked):
            _end_approval(past := revisions[name], receipt)
            if isinstance(receipt, r.Approved):
                baseline = baseline_of(past.revision, self._lifecycle)
                past.approvals.append(Approval(receipt, replace(baseline) if baseline else None))

    def _events(self, type: str) -> Iterator[Event]:
        start, more = 0, True
        while more:
            page = self._history.page(Listing(session=self._session, type=type, start=start, limit=500))
            yield from (each.event for each in page.events)
            start, more = page.events[-1].cited.seq + 1 if page.later else 0, page.later

    def _source(self, past: PastRevision) -> bytes:
        links = self._history.trace(Trace(citation=str(Citation(self._session, past.defined))), 1).links
        for link in (each for each in links if each.relation == "source"):
            stored = self._history.event(Citation(self._session, link.seq)).event
            if isinstance(stored, e.SourceStored) and digest(stored.text.encode()) == past.revision.target.hash:
                return stored.text.encode()
        raise SaysoError(Code.LEDGER_DAMAGED, f"the ledger holds no source with the hash of {past.revision.target}")

    def _subject(self, revision: Revision) -> Subject:
        """With the paths and packages that were approved, or else as they were declared."""
        target = revision.target
        past = self._find(target.extension, target.revision)
        source = self._source(past)
        approval = revision.approval or (past.approvals[-1].receipt if past.approvals else None)
        manifest = read_manifest(target.extension, source, Reserved(permissions=Permissions))
        read, write = (
            tuple(os.path.normpath(self._workspace / path) for path in paths)
            for paths in (manifest.permissions.read, manifest.permissions.write)
        )
        grants = approval.grants if approval else Grants(read=read, write=write)
        if (len(grants.read), len(grants.write)) != (len(read), len(write)):
            raise SaysoError(Code.GRANT_MOVED, f"the approval of {target} binds other paths than its source declares")
        resolved = self._events("packages/resolved") if manifest.dependencies else ()
        locks = [Lock(each.lock) for each in resolved if isinstance(each, e.Resolved) and each.hash == target.hash]
        lock = next((each for each in reversed(locks) if not approval or approval.lock == each.hash), None)
        return Subject(target, source, manifest, grants, lock.packages if lock else None, lock.hash if lock else None)


def _holds(approval: Approval, seq: int) -> bool:
    return approval.receipt.seq <= seq and not (approval.ended and approval.ended.seq <= seq)


def _end_approval(past: PastRevision, receipt: r.Receipt) -> None:
    if past.approvals and not past.approvals[-1].ended:
        past.approvals[-1] = replace(past.approvals[-1], ended=receipt)

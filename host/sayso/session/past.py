"""The extensions of one session as its receipts tell it, the removed ones included. Source is parsed, never run."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

from sayso.disk.home import Home
from sayso.extensions.packages import Lock
from sayso.extensions.permissions import Permissions
from sayso.extensions.review import baseline_of, in_words
from sayso.extensions.shown import Shown, ShownReviews
from sayso.history import History
from sayso.history.queries import Citation, Listing, Trace
from sayso.ledger import events as e
from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle
from sayso_approvals.manifest import Reserved
from sayso_approvals.reading import read_manifest
from sayso_approvals.record import Event
from sayso_approvals.review import Subject
from sayso_approvals.revision import digest
from sayso_approvals.transitions import Revision, Status
from sayso_approvals.visible import visible


@dataclass
class _Past:
    revision: Revision
    defined: int
    approval: r.Approved | None = None
    """The latest, even if it was revoked since."""
    removed: bool = False

    @property
    def status(self) -> str:
        return "removed" if self.removed else self.revision.status


class PastExtensions:
    """It believes receipts up to the first that breaks a rule, so a forged approval never shows as one."""

    def __init__(self, home: Home, history: History, session: str) -> None:
        self._home = home
        self._history = history
        self._session = session
        header = history.event(Citation(session, 0)).event
        assert isinstance(header, e.Header)
        self._workspace = Path(header.workspace)
        self._revisions: dict[str, dict[str, _Past]] = {}
        self._receipts: dict[str, list[r.Receipt]] = {}
        self._lifecycle = lifecycle = Lifecycle(session, PublicKey(header.key))
        with contextlib.suppress(SaysoError):  # The verification beside it names the line.
            for event in sorted(
                [*self._events("extension"), *self._events("session/key-changed")], key=attrgetter("seq")
            ):
                if isinstance(event, e.KeyChanged):
                    lifecycle.change_key(PublicKey(event.key), event.seq)
                elif isinstance(event, r.Receipt):
                    lifecycle.check(event)
                    lifecycle.apply(event)
                    self._note(event, lifecycle)

    def extensions(self) -> list[dict[str, Any]]:
        """Each extension with its revisions and its timeline."""
        return [
            {
                "id": name,
                "revisions": [
                    {"revision": each, "status": past.status} for each, past in self._revisions.get(name, {}).items()
                ],
                "receipts": [self._told(receipt) for receipt in receipts],
            }
            for name, receipts in self._receipts.items()
        ]

    def revision(self, extension: str, revision: str) -> dict[str, Any]:
        """One revision as a person would review it, against the same baseline."""
        past = self._revisions.get(extension, {}).get(revision)
        if past is None:
            raise SaysoError(Code.NOT_FOUND, f"this session has no revision {extension[:80]} {revision[:80]}")
        source, approval = self._source(past), past.approval
        found = {
            "hash": past.revision.target.hash,
            "status": past.status,
            "approval": approval and self._told(approval) | {"person": approval.by, "via": approval.via},
        }
        try:
            subject = self._subject(past)
        except SaysoError as error:  # Another version of sayso may have accepted it.
            return found | {"source": visible(source.decode()), "problem": error.message}
        baseline = None
        with contextlib.suppress(SaysoError):
            if other := baseline_of(past.revision, self._lifecycle):
                baseline = self._subject(self._revisions[extension][other.target.revision])
        told = in_words(subject, baseline, status=past.status, revision=past.revision, workspace=self._workspace)
        if past.status == Status.PENDING and not told.unresolved:
            ShownReviews(self._home).add(told.target, Shown(grants=told.grants, lock=told.lock))
        return found | {"source": told.source, "review": told}

    def _note(self, receipt: r.Receipt, lifecycle: Lifecycle) -> None:
        self._receipts.setdefault(receipt.extension, []).append(receipt)
        revisions = self._revisions.setdefault(receipt.extension, {})
        if isinstance(receipt, r.Defined | r.Updated):
            revision = lifecycle.revision(receipt.extension, receipt.revision)
            revisions[revision.target.revision] = _Past(revision, receipt.seq)
        elif isinstance(receipt, r.Approved):
            revisions[receipt.revision or ""].approval = receipt
        elif isinstance(receipt, r.Removed):
            for past in revisions.values():
                past.removed = True

    def _told(self, receipt: r.Receipt) -> dict[str, Any]:
        named = receipt.model_dump(include={"seq", "time", "type", "revision", "actor"})
        return named | {"citation": str(Citation(self._session, receipt.seq)), "outcome": receipt.outcome()}

    def _events(self, type: str) -> Iterator[Event]:
        start, more = 0, True
        while more:
            page = self._history.page(Listing(session=self._session, type=type, start=start, limit=500))
            yield from (each.event for each in page.events)
            start, more = page.events[-1].cited.seq + 1 if page.later else 0, page.later

    def _source(self, past: _Past) -> bytes:
        links = self._history.trace(Trace(citation=str(Citation(self._session, past.defined))), 1).links
        for link in (each for each in links if each.relation == "source"):
            stored = self._history.event(Citation(self._session, link.seq)).event
            if isinstance(stored, e.SourceStored) and digest(stored.text.encode()) == past.revision.target.hash:
                return stored.text.encode()
        raise SaysoError(Code.LEDGER_DAMAGED, f"the ledger holds no source with the hash of {past.revision.target}")

    def _subject(self, past: _Past) -> Subject:
        """An approved revision shows the paths and packages that were approved, wherever they would lead today."""
        target, source, approval = past.revision.target, self._source(past), past.approval
        manifest = read_manifest(target.extension, source, Reserved(permissions=Permissions))
        grants = approval.grants if approval else manifest.permissions.resolve(self._workspace)
        resolved = self._events("packages/resolved") if manifest.dependencies else ()
        locks = [Lock(each.lock) for each in resolved if isinstance(each, e.Resolved) and each.hash == target.hash]
        lock = next((each for each in reversed(locks) if not approval or approval.lock == each.hash), None)
        return Subject(target, source, manifest, grants, lock.packages if lock else None, lock.hash if lock else None)

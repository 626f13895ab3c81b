"""Step 3: sign the person's approval. Every way of approving ends here, and binds only what they saw."""

import os
import pwd

from sayso.extensions.receipts import PERSON
from sayso.extensions.review import Reviews
from sayso.extensions.revisions import Revisions
from sayso.extensions.scope import Scope
from sayso.extensions.shown import Shown, ShownReviews
from sayso.ledger.events import FORMAT
from sayso.sandbox import Access
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.permissions import Grants, is_format_1
from sayso_approvals.review import Subject
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Revision, Status


class Approvals:
    """The approvals of one session. A check returns the very `Subject` that it judged, and that is what is signed."""

    def __init__(self, scope: Scope, revisions: Revisions, reviews: Reviews) -> None:
        self._scope = scope
        self._revisions = revisions
        self._reviews = reviews

    async def check(self, target: Target, reviews: ShownReviews) -> Subject:
        """Raise, with a receipt, unless the person can approve `target` on the strength of these reviews."""
        with self._scope.receipts.attempt(self._named(target), PERSON):
            revision = self._scope.lifecycle.exactly(target)  # Raises unless the session, revision and hash all match.
            subject = await self._approvable(target)
            if shown := reviews.get(target):
                _require_as_shown(revision, subject, shown)
            else:
                checked = reviews.of_file(self._scope.workspace, target.hash)
                self._require_unsurprising(subject, checked.grants if checked else None, links_seen=bool(checked))
            self._require_grantable(subject)
        return subject

    async def check_unseen(self, target: Target, seen: Grants | None) -> Subject:
        """The same when nobody is reading a review. `seen` is what the person saw earlier, if anything."""
        subject = await self._approvable(target)
        self._require_unsurprising(subject, seen, links_seen=False)
        self._require_grantable(subject)
        return subject

    def standing(self, subject: Subject, format: int = FORMAT) -> r.Approved | None:
        """The approval that `subject` has already, if signing it in this format would add nothing."""
        revision = self._scope.lifecycle.exactly(subject.target)
        if not revision.approval or self._reviews.outdated(revision, subject):
            return None
        # A worker keeps the powers that it started with.
        return (
            revision.approval if format_of(revision.approval) >= format or revision.status is Status.RUNNING else None
        )

    def sign(
        self, subject: Subject, via: str, format: int = FORMAT, signers: tuple[r.Endorsement, ...] | None = None
    ) -> r.Approved:
        """Approve what a check returned, with the powers of this format. It does not start."""
        grants = subject.grants if format > 1 else Grants(read=subject.grants.read, write=subject.grants.write)
        details = {"person": account(), "via": via, "grants": grants, "lock": subject.lock, "signers": signers}
        return self._scope.journal.approve(self._scope.receipts.draft(r.Approved, subject.target, PERSON, **details))

    async def _approvable(self, target: Target) -> Subject:
        if refusal := self._scope.lifecycle.blocked(target):
            raise refusal
        await self._revisions.load(target)
        subject = self._revisions.subject(target)
        if subject.unresolved:
            hint = f"Look up its packages, and read the list, with: {command('resolve', target)}"
            raise SaysoError(Code.NOT_RESOLVED, f"the dependencies of {target} are not resolved", hint)
        return subject

    def _require_unsurprising(self, subject: Subject, seen: Grants | None, *, links_seen: bool) -> None:
        escapes = subject.manifest.permissions.escapes(subject.grants, self._scope.workspace)
        if escapes and not links_seen:
            raise _read_again(subject, f"a symbolic link leads {next(iter(escapes))} out of the workspace")
        if seen and (changes := seen.changes(subject.grants)):
            why = f"the paths or programs of {subject.target} have changed since its review"
            raise _read_again(subject, f"{why}: it would get {', '.join(changes)}")

    def _require_grantable(self, subject: Subject) -> None:
        if not all(map(str.isprintable, (*subject.grants.paths, *(subject.grants.powers or ())))):
            message = f"a path of {subject.target} has an unprintable name"
            raise SaysoError(Code.PERMISSION_DENIED, message, "Rename it.")
        self._scope.sandbox.boundary.check(Access.of(subject.grants))

    def _named(self, target: Target) -> Target | str:
        """What a refusal is about: the real revision if there is one, since the rest of `target` may be anything."""
        known = self._scope.lifecycle.extensions.get(target.extension)
        revision = known.revisions.get(target.revision) if known else None
        return revision.target if revision else target.extension


def format_of(approval: r.Approved) -> int:
    """The format whose powers an approval grants."""
    return 1 if is_format_1(approval.grants) else FORMAT


def overtaken(target: Target, why: str) -> SaysoError:
    """The refusal of a word that was typed at a stale screen."""
    hint = f"{target} was decided in another terminal, so nothing was changed. See: {command('inspect', target)}"
    return SaysoError(Code.WRONG_STATUS, f"{target} cannot be approved from an earlier review: {why}", hint)


def _require_as_shown(revision: Revision, now: Subject, shown: Shown) -> None:
    if revision.refused_at > shown.refused_at and not revision.approval:
        raise overtaken(now.target, f"it is {revision.status}")
    if shown.grants.changes(now.grants) or shown.lock != now.lock:
        raise _read_again(now, f"the paths, programs or packages of {now.target} have changed since you saw its review")


def _read_again(subject: Subject, why: str) -> SaysoError:
    return SaysoError(Code.GRANT_MOVED, why, f"Review it with: {command('inspect', subject.target)}")


def account() -> str:
    """The account that decides. Unlike $USER, it cannot be set to someone else's."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"

"""Step 2: put a revision to the person. Every front end shows this one object, and its approval is held to it."""

import os
from collections.abc import Collection, Container, Sequence
from dataclasses import replace
from pathlib import Path

from sayso.extensions.permissions import declared_powers
from sayso.extensions.project_code import beyond_the_shell
from sayso.extensions.revisions import Revisions
from sayso.extensions.scope import Scope
from sayso.extensions.shown import Shown, ShownReviews
from sayso.sandbox import Access
from sayso_approvals.lifecycle import Lifecycle
from sayso_approvals.permissions import is_format_1
from sayso_approvals.review import Review, Subject, review
from sayso_approvals.transitions import Revision, Status


class Reviews:
    """The reviews of one session."""

    def __init__(self, scope: Scope, revisions: Revisions) -> None:
        self._scope = scope
        self._revisions = revisions

    async def prepare(self, revision: Revision) -> None:
        """Read what `show` will need, without holding up the host."""
        for each in filter(None, (revision, baseline_of(revision, self._scope.lifecycle))):
            await self._revisions.load(each.target)

    def show(
        self,
        revision: Revision,
        shown: ShownReviews,
        variables: Container[str] | None = None,
        against: Revision | None = None,
    ) -> Review:
        """Everything that a person should know about a revision. `variables` are those set where it would run.

        It is compared with its baseline, unless the person wants it `against` another.
        """
        scope, subject = self._scope, self._revisions.subject(revision.target)
        outdated = self.outdated(revision, subject)
        notes = scope.sandbox.boundary.notes(Access.of(subject.grants))
        for power, value in declared_powers(subject.manifest.permissions):
            notes += power.notes(value, subject, scope)
        if refusal := scope.lifecycle.blocked(revision.target):
            notes.append(f"It cannot be approved or run: {refusal.message}.")
        if outdated:
            notes.append(f"{outdated}, so it needs a new approval.")
        if conflict := self._revisions.conflict(revision.target.extension, subject.manifest):
            notes.append(f"It cannot start yet: {conflict}.")
        needed = (name for power, value in declared_powers(subject.manifest.permissions) for name in power.needs(value))
        if variables is not None and (unset := [name for name in needed if name not in variables]):
            notes.append(f"Not set: {', '.join(unset)}. Set it before you start sayso, or pass --env-file.")
        if revision.approval and is_format_1(revision.approval.grants) and not outdated:
            notes += narrower(subject, "Stop it if it runs, and approve it again, to lift that.")
        found = in_words(
            subject,
            self._as_approved(against or (revision if outdated else baseline_of(revision, scope.lifecycle))),
            status=Status.PENDING if outdated else revision.status,
            revision=revision,
            workspace=scope.workspace,
            shell_writes=scope.sandbox.boundary.shell_writes,
            sandbox=scope.sandbox.describe(),
            notes=notes,
            absent=[path for path in subject.grants.paths if not os.path.lexists(path)],
        )
        if not found.unresolved:  # Otherwise it cannot be approved until it has been shown again.
            shown.add(revision.target, Shown(grants=found.grants, lock=found.lock, refused_at=revision.refused_at))
        return found

    def outdated(self, revision: Revision, now: Subject) -> str | None:
        """Why the revision's approval would start nothing, if it has such a one."""
        if (approval := revision.approval) is None:
            return None
        if why := self._scope.lifecycle.lapsed(revision):
            return f"It {why}"
        if approval.grants.paths != now.grants.paths:
            return "Its paths lead elsewhere than when it was approved"
        if approval.grants.changes(now.grants) or approval.lock != now.lock:
            return "Its programs or packages are not those that were approved"
        return None

    def _as_approved(self, revision: Revision | None) -> Subject | None:
        subject = self._revisions.subject(revision.target) if revision else None
        if not (subject and revision and revision.approval):
            return subject
        grants = revision.approval.grants
        if is_format_1(grants):  # Format 1 did not say where its programs were.
            grants = grants.model_copy(update={"powers": subject.grants.powers})
        return replace(subject, grants=grants)


def baseline_of(revision: Revision, lifecycle: Lifecycle) -> Revision | None:
    """What a review compares with: the other revision of that id which was approved last, and not revoked since.

    A removed one counts, or a model could shed every mark of what is new by removing the extension first.
    """
    extension = revision.target.extension
    present = lifecycle.extensions[extension].revisions.values() if extension in lifecycle.extensions else ()
    return revision.last_approved([*lifecycle.removed.get(extension, ()), *present])


def in_words(
    subject: Subject,
    baseline: Subject | None,
    *,
    status: str,
    revision: Revision,
    workspace: Path,
    shell_writes: Collection[Path] = (),
    sandbox: Sequence[str] = (),
    notes: Sequence[str] = (),
    absent: Sequence[str] = (),
) -> Review:
    """The review. Without the last four arguments it tells nothing of this machine, as befits a past revision."""
    if risk := beyond_the_shell(subject, workspace, shell_writes):
        notes = [*notes, f"{risk}. Only a review in the session approves that."]
    author = revision.origin
    return review(
        subject,
        baseline,
        status=status,
        author=author,
        workspace=workspace,
        sandbox=sandbox,
        notes=notes,
        absent=absent,
    )


def narrower(subject: Subject, next_step: str) -> list[str]:
    """What an approval of format 1 leaves out of the powers that a review lists."""
    lacking = (power.lacks_in_format_1 for power, _ in declared_powers(subject.manifest.permissions))
    return [
        f"Its approval has the powers of the first release, so {words}. {next_step}".strip()
        for words in lacking
        if words
    ]

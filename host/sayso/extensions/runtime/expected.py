"""The guards that the person counts on: by a pin, by `--approve` or by signatures. Each one starts, or is missed.

Every reason to miss one is here. `sayso_approvals.missed` folds the receipts that say so, and `guards.py` blocks calls.
"""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from sayso.extensions.receipts import HOST
from sayso.extensions.revisions import Revisions
from sayso.extensions.scope import Scope
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.receipts import Denied
from sayso_approvals.revision import Target, digest
from sayso_approvals.transitions import Revision, Status

MAYBE_A_GUARD = Code.HASH_MISMATCH
"""The code of a block for bytes that are gone, so that nobody can tell whether they were a guard."""


@dataclass(frozen=True)
class Offer:
    """Source that the host has found under an id, and what makes a revision of it once it has been read."""

    source: bytes
    define: Callable[[], Revision]


@dataclass(frozen=True)
class Expected:
    """Bytes that private state counts on in this workspace. `why` leads up to what is wrong with their file."""

    extension: str
    hash: str
    why: str
    surely_a_guard: bool


class ExpectedGuards:
    """Notes, with a receipt, each guard that one session should have and does not."""

    def __init__(self, scope: Scope, revisions: Revisions) -> None:
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._revisions = revisions

    async def require(self, expected: Expected, offer: Offer | None) -> None:
        """As a session opens, after all that could start: miss a guard unless the session has ever dealt with it."""
        extension, hash = expected.extension, expected.hash
        if (extension, hash) in self._lifecycle.missed.accounted:
            return
        revision = self._lifecycle.with_hash(extension, hash)
        problem = "no longer has that hash" if offer else "is missing or cannot be read"
        try:
            if revision:
                await self._revisions.load(revision.target)
            elif offer and digest(offer.source) == hash:
                if not (await self._revisions.read(extension, offer.source)).guards:
                    return
                revision = offer.define()
        except SaysoError:
            problem = "is not a valid extension"
        if revision:
            self.not_started(revision.target)
        elif hash not in self._lifecycle.refused:
            code = Code.NOT_RUNNING if expected.surely_a_guard else MAYBE_A_GUARD
            self._miss(extension, hash, code, f"{expected.why} {problem}")

    async def after_resume(self, missed_before: list[Denied]) -> None:
        """Remind the person of what is still missed, and miss a guard of `--approve` whose start a crash cut short."""
        for missed in filter(missed_before.__contains__, self._lifecycle.missed):
            self._warn(missed)
        for revision in self._lifecycle.revisions(Status.PENDING, Status.APPROVED):
            target, via = revision.target, revision.approval and revision.approval.via
            if via == "--approve" and target.extension not in self._scope.journal.state.launches:
                with contextlib.suppress(SaysoError):  # If its source cannot be read, it counts as a guard.
                    await self._revisions.load(target)
                self.not_started(target)

    def not_started(self, target: Target) -> None:
        """A revision did not start. That matters if it may be a guard, unless another of its revisions still guards."""
        if target.hash in self._lifecycle.refused or self._lifecycle.extension(target.extension).guard:
            return
        if (manifest := self._revisions.manifest_at_hand(target)) is None or manifest.guards:
            self._miss(target, target.hash, Code.NOT_RUNNING, "it is to guard tool calls and has not started")

    def changed(self, target: Target) -> None:
        """A file is not what was approved ahead of time under its id."""
        why = "it does not have the hash given to --approve, which may be a guard's"
        self._miss(target, target.hash, MAYBE_A_GUARD, why)

    def require_no_replacement(self, revision: Revision) -> None:
        """Raise if starting what the model wrote or could have put there would put it in the place of a guard."""
        target, planted = revision.target, revision.author == "model" or revision.file
        if planted and revision is not self._lifecycle.extension(target.extension).current:
            self._lifecycle.require_unguarded(target.extension)
            missed = self._lifecycle.missed.of(target.extension)
            awaited = {each.hash: each.subject for each in missed if each.code != MAYBE_A_GUARD}
            if awaited and target.hash not in awaited:
                message = f"it would take the place of the guard {min(awaited.values())}"
                raise SaysoError(Code.PERMISSION_DENIED, message, f"Review it with: {command('inspect', target)}")

    def _miss(self, about: Target | str, hash: str, code: Code, why: str) -> None:
        receipt = self._scope.receipts.draft(Denied, about, HOST, code=code, message=why, blocks=True)
        if not any(each.subject == receipt.subject for each in self._lifecycle.missed):
            self._warn(self._scope.journal.record(receipt.model_copy(update={"hash": hash})))

    def _warn(self, missed: Denied) -> None:
        news = f"The model's tool calls wait for {missed.subject}: {missed.message}."
        self._scope.tell(f"{news} Decide with: {ways_out(missed)}")


def ways_out(missed: Denied) -> str:
    """What the person can do about a guard that is missed."""
    start = f"{command('inspect', missed.subject)} and run it" if missed.revision else "/extension define FILE"
    return f"{start}, or {command('remove', missed.extension)}"

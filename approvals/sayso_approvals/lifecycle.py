"""The extensions of a session: a fold of receipts that obeys the table in `transitions.py`.

The same `check` judges a receipt before it is written, when a session resumes, and when a ledger is audited, so there
is one statement of the rules. A worker is launched only with a `Permit`, which `permit` issues by those same rules
before any code runs.
"""

import re
from collections.abc import Callable
from dataclasses import InitVar, dataclass

from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey, approval_statement
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.missed import MissedGuards
from sayso_approvals.next_step import command
from sayso_approvals.revision import Target, number
from sayso_approvals.transitions import Extension, Revision, Status, Step

_STEPS: dict[type[r.Receipt], Step] = {
    r.Approved: Step.APPROVE,
    r.Rejected: Step.REJECT,
    r.Revoked: Step.REVOKE,
    r.Started: Step.START,
    r.RolledBack: Step.START,
    r.Stopped: Step.STOP,
}
_FULFILS: dict[r.Request, tuple[type[r.Receipt], ...]] = {
    "define": (r.Defined, r.Updated),
    "run": (r.Started,),
    "rollback": (r.RolledBack,),
    "stop": (r.Stopped,),
    "remove": (r.Removed,),
}
_ONLY_A_PERSON = (r.Approved, r.Rejected, r.Revoked)


_ISSUED_HERE = object()


@dataclass(frozen=True)
class Permit:
    """Leave to launch one worker for an approved revision. Only `Lifecycle.permit` makes one."""

    target: Target
    approval: r.Approved
    restart: bool
    issuer: InitVar[object]

    def __post_init__(self, issuer: object) -> None:
        if issuer is not _ISSUED_HERE:  # This stops a mistake in the host. It is the sandbox that stops an extension.
            raise TypeError("only Lifecycle.permit issues a Permit")


class Lifecycle:
    """The extensions of one session, as its receipts have left them."""

    def __init__(self, session: str, key: PublicKey) -> None:
        self.session = session
        self.extensions: dict[str, Extension] = {}
        self.removed: dict[str, list[Revision]] = {}
        """The revisions that each id had when it was removed. Reviews still compare with them."""
        self.intents: dict[str, r.IntentScheduled] = {}
        """The intents that still await their final receipt, in order."""
        self.refused: set[str] = set()
        """Hashes that were rejected or revoked. They outlast `remove`, so that no earlier consent can revive them."""
        self.missed = MissedGuards()
        self.blocked: Callable[[Target], SaysoError | None] = lambda target: None
        """Why these bytes may not run right now. A live session looks that up, and a reader of its ledger cannot."""
        self.distrusted: dict[int, str] = {}
        """By its seq, why an approval's signatures no longer suffice. A session finds that out as it resumes."""
        self.in_turn = False
        self.key = key
        self.key_since = 0
        """The seq of the latest change of key. Approvals from before it start nothing."""
        self._numbers: dict[str, int] = {}
        self._intent_count = 0

    def extension(self, extension: str) -> Extension:
        """The extension with this id."""
        if found := self.extensions.get(extension):
            return found
        known = f"This session has: {', '.join(self.extensions)}." if self.extensions else "This session has none yet."
        raise SaysoError(Code.NOT_FOUND, f"there is no extension {extension[:80]!r}", known)

    def revision(self, extension: str, revision: str | None = None) -> Revision:
        """One revision of an extension: by default its latest."""
        revisions = self.extension(extension).revisions
        if found := revisions.get(next(reversed(revisions)) if revision is None else revision):
            return found
        known = f"It has: {', '.join(list(revisions)[-20:])}."
        raise SaysoError(Code.NOT_FOUND, f"{extension} has no revision {str(revision)[:80]!r}", known)

    def exactly(self, target: Target) -> Revision:
        """The revision that `target` names. Raises unless the session, revision and hash all match."""
        self._require_session(target.session)
        revision = self.revision(target.extension, target.revision)
        if revision.target.hash != target.hash:
            hint = f"Read what it really holds with: {command('inspect', target)}"
            raise SaysoError(Code.HASH_MISMATCH, f"that is not the hash of {target}", hint)
        return revision

    def revisions(self, *statuses: Status) -> list[Revision]:
        """Every revision that has one of these statuses."""
        extensions = self.extensions.values()
        return [each for extension in extensions for each in extension.revisions.values() if each.status in statuses]

    def with_hash(self, extension: str, hash: str) -> Revision | None:
        """The revision of this extension that has these bytes."""
        revisions = self.extensions[extension].revisions.values() if extension in self.extensions else ()
        return next((each for each in revisions if each.target.hash == hash), None)

    def waiting(self) -> list[Revision]:
        """The latest revision of each extension, where nobody has decided about it yet."""
        return [revision for revision in map(self.revision, self.extensions) if revision.status is Status.PENDING]

    def undecided(self) -> list[Revision]:
        """Those that wait, and those whose approval has lapsed. What the model waits for comes first."""
        in_use = (each.current or self.revision(each.id) for each in self.extensions.values())
        lapsed = [each for each in in_use if self.lapsed(each)]
        return sorted([*lapsed, *self.waiting()], key=lambda each: (not each.wanted, each.author == "host"))

    def lapsed(self, revision: Revision) -> str | None:
        """Why its approval starts nothing any more, if that is so. The words follow the revision's name."""
        if (approval := revision.approval) is None:
            return None
        if approval.seq < self.key_since:
            return "was approved with an earlier signing key"
        if why := self.distrusted.get(approval.seq):
            return f"has signatures that no longer suffice: {why}"
        return None

    def next_revision(self, extension: str) -> str:
        """The name for a new revision. A number is never used twice, even if its intent failed."""
        return f"r{self._numbers.get(extension, 0) + 1}"

    def next_intent(self) -> str:
        """The name for a new intent."""
        return f"i{self._intent_count + 1}"

    def change_key(self, key: PublicKey, seq: int) -> None:
        """Another key signs from the line `seq` on."""
        self.key, self.key_since = key, seq

    def permit(self, target: Target, actor: r.Actor, *, restart: bool = False) -> Permit:
        """Leave to start a revision at this actor's word, or to `restart` its worker. Raises unless the rules allow."""
        revision = self.exactly(target)
        if refusal := self.blocked(target):
            raise refusal
        revision.require(Step.RESTART if restart else Step.START)
        if not restart:
            self._require_between_turns(str(target))
        if actor == "model":
            self.require_unguarded(target.extension)
        if (why := self.lapsed(revision)) or not revision.approval:
            hint = f"Review it again with: {command('inspect', target)}"
            raise SaysoError(Code.NOT_APPROVED, f"{target} {why or 'is not approved'}", hint)
        return Permit(target, revision.approval, restart, _ISSUED_HERE)

    def check(self, receipt: r.Receipt) -> None:
        """Raise unless `receipt` may come next."""
        self._require_session(receipt.session)
        self._check_intent(receipt)
        step = _step(receipt)
        if step is not Step.RESTART and not isinstance(receipt, r.IntentScheduled | r.Setback):
            self._require_between_turns(receipt.subject)
        if isinstance(receipt, _ONLY_A_PERSON) and receipt.actor != "person":
            raise SaysoError(Code.PERMISSION_DENIED, f"only a person decides about {receipt.subject}")
        if isinstance(receipt, r.Launch):
            permit = self.permit(target_of(receipt), receipt.actor, restart=step is Step.RESTART)
            if permit.approval.seq != receipt.approval:
                raise SaysoError(Code.NOT_APPROVED, f"{receipt.subject} started under an approval that is not its own")
        elif step:
            self._check_step(receipt, step)
        elif isinstance(receipt, r.Removed):
            self._check_removal(receipt)
        elif isinstance(receipt, r.Denied) and receipt.blocks and receipt.revision:
            self.exactly(target_of(receipt))
        elif _reserves(receipt):
            self._check_number(receipt)

    def require_unguarded(self, extension: str) -> None:
        """Raise if the model would be lifting a guard by changing this extension."""
        if extension in self.extensions and self.extensions[extension].guard:
            message = f"{extension} guards tool calls, so only the person may stop, replace or remove it"
            raise SaysoError(Code.PERMISSION_DENIED, message, "Ask the person.")

    def _require_between_turns(self, subject: str) -> None:
        if self.in_turn:
            raise SaysoError(Code.SESSION_BUSY, f"{subject} cannot change inside a turn", "Wait for its end.")

    def _require_session(self, session: str) -> None:
        if session != self.session:
            message = f"that belongs to session {session[:80]}, and this is {self.session}"
            raise SaysoError(Code.SESSION_MISMATCH, message, "An approval holds in one session only.")

    def _check_intent(self, receipt: r.Receipt) -> None:
        if isinstance(receipt, r.IntentScheduled):
            if receipt.intent != self.next_intent():
                raise SaysoError(Code.WRONG_STATUS, f"intent {receipt.intent} is out of order")
        elif receipt.intent is not None:
            due = next(iter(self.intents.values()), None)
            if self.in_turn or due is None or (due.intent, due.extension) != (receipt.intent, receipt.extension):
                raise SaysoError(Code.WRONG_STATUS, f"intent {receipt.intent} is not the next to be settled")
            if due.hash is not None and (due.revision, due.hash) != (receipt.revision, receipt.hash):
                raise SaysoError(Code.HASH_MISMATCH, f"intent {receipt.intent} named another revision")
            if not isinstance(receipt, (*_FULFILS[due.request], r.Setback)):
                raise SaysoError(Code.WRONG_STATUS, f"intent {receipt.intent} asked for {due.request}, not for this")

    def _check_number(self, receipt: r.Receipt) -> None:
        if not receipt.hash or not re.fullmatch(r"r[1-9][0-9]{0,8}", receipt.revision or ""):
            raise SaysoError(Code.NOT_FOUND, f"{receipt.subject} is not a revision with a hash")
        if number(receipt.revision or "") < number(self.next_revision(receipt.extension)):
            raise SaysoError(Code.WRONG_STATUS, f"the number of {receipt.subject} is already taken")

    def _check_step(self, receipt: r.Receipt, step: Step) -> None:
        revision = self.exactly(target_of(receipt))
        revision.require(step)
        if step is Step.STOP and receipt.actor != "person" and revision is self.extensions[receipt.extension].current:
            self.require_unguarded(receipt.extension)
        if isinstance(receipt, r.Approved) and not self.key.signed(approval_statement(receipt), receipt.signature):
            raise SaysoError(Code.NOT_APPROVED, f"the approval of {receipt.subject} has a bad signature")

    def _check_removal(self, receipt: r.Removed) -> None:
        if self.missed.of(receipt.extension):
            if receipt.actor != "person":
                raise SaysoError(Code.PERMISSION_DENIED, f"only the person gives up the guard {receipt.extension}")
            if receipt.extension not in self.extensions:
                return
        for each in self.extension(receipt.extension).revisions.values():
            if each.status in (Status.RUNNING, Status.SUSPENDED):
                raise SaysoError(Code.WRONG_STATUS, f"{each.target} is {each.status}, so it cannot be removed")

    def apply(self, receipt: r.Receipt) -> None:
        """Fold in a receipt that has passed `check`."""
        if isinstance(receipt, r.IntentScheduled):
            self.intents[self.next_intent()] = receipt
            self._intent_count += 1
        elif receipt.intent:
            del self.intents[receipt.intent]
        if _reserves(receipt):
            self._numbers[receipt.extension] = number(receipt.revision or "")

        if isinstance(receipt, r.Defined | r.Updated):
            target = target_of(receipt)
            extension = self.extensions.setdefault(target.extension, Extension(target.extension))
            extension.revisions[target.revision] = Revision(target, receipt.actor, receipt.file)
        elif isinstance(receipt, r.Removed):
            if gone := self.extensions.pop(receipt.extension, None):
                self.removed.setdefault(gone.id, []).extend(gone.revisions.values())
        elif step := _step(receipt):
            self._apply_step(receipt, step)
        if receipt.actor == "model" and isinstance(receipt, r.Defined | r.Updated | r.Denied):
            known = self.extensions.get(receipt.extension)
            if revision := known and known.revisions.get(receipt.revision or ""):
                revision.wanted = True
        self.missed.apply(receipt)

    def _apply_step(self, receipt: r.Receipt, step: Step) -> None:
        extension, revision = self.extensions[receipt.extension], self.exactly(target_of(receipt))
        revision.status = revision.require(step)
        match receipt:
            case r.Approved():
                revision.approval, revision.wanted = receipt, False
                self.refused.discard(revision.target.hash)
            case r.Rejected() | r.Revoked():
                revision.approval, revision.refused_at = None, receipt.seq
                self.refused.add(revision.target.hash)
            case r.Launch() if step is not Step.RESTART:
                extension.current, extension.guard = revision, receipt.guard
            case r.Stopped(resumable=False) if revision is extension.current:
                extension.current, extension.guard = None, False


def _step(receipt: r.Receipt) -> Step | None:
    match receipt:
        case r.Started(restart=True):
            return Step.RESTART
        case r.Stopped(resumable=True):
            return Step.SUSPEND
    return _STEPS.get(type(receipt))


def _reserves(receipt: r.Receipt) -> bool:
    """Whether the receipt takes a new revision number. A define that settles an intent took it when scheduled."""
    if isinstance(receipt, r.IntentScheduled):
        return receipt.request == "define"
    return isinstance(receipt, r.Defined | r.Updated) and receipt.intent is None


def target_of(receipt: r.Receipt) -> Target:
    """The revision that a receipt names."""
    return Target(receipt.session, receipt.extension, receipt.revision or "", receipt.hash or "")

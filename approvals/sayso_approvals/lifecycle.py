"""The life of a revision: one transition table, and the fold of receipts that obeys it.

A revision is born pending. Only a signed approval makes it approved, and only an approved revision can run. The same
`check` judges a receipt before it is written, when a session resumes, and when a ledger is audited, so there is one
statement of the rules. It raises for whatever the table does not list.
"""

import re
from dataclasses import dataclass, field
from enum import StrEnum

from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey, approval_statement
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target, number


class Status(StrEnum):
    """Where a revision stands."""

    PENDING = "pending"
    APPROVED = "approved"
    RUNNING = "running"
    SUSPENDED = "suspended"
    """Approved, and stopped by nobody's wish: the session ended, or it is a guard that failed."""
    REJECTED = "rejected"
    REVOKED = "revoked"


class Step(StrEnum):
    """What can be done to a revision."""

    APPROVE = "approved"
    REJECT = "rejected"
    REVOKE = "revoked"
    START = "started"
    RESTART = "restarted"
    STOP = "stopped"
    SUSPEND = "suspended"


TRANSITIONS = {
    (Status.PENDING, Step.APPROVE): Status.APPROVED,
    (Status.PENDING, Step.REJECT): Status.REJECTED,
    (Status.APPROVED, Step.APPROVE): Status.APPROVED,  # Binds paths that have moved.
    (Status.APPROVED, Step.START): Status.RUNNING,
    (Status.APPROVED, Step.REVOKE): Status.REVOKED,
    (Status.RUNNING, Step.RESTART): Status.RUNNING,
    (Status.RUNNING, Step.STOP): Status.APPROVED,
    (Status.RUNNING, Step.SUSPEND): Status.SUSPENDED,
    (Status.SUSPENDED, Step.APPROVE): Status.SUSPENDED,
    (Status.SUSPENDED, Step.START): Status.RUNNING,
    (Status.SUSPENDED, Step.STOP): Status.APPROVED,
    (Status.REJECTED, Step.APPROVE): Status.APPROVED,
    (Status.REVOKED, Step.APPROVE): Status.APPROVED,
}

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


@dataclass
class Revision:
    """One revision and where it stands."""

    target: Target
    author: r.Actor
    status: Status = Status.PENDING
    approval: r.Approved | None = None

    def require(self, step: Step) -> Status:
        """The status that `step` leads to. Raises if the table does not allow it."""
        if after := TRANSITIONS.get((self.status, step)):
            return after
        review = f"Review it with: /extension inspect {self.target}"
        if step is Step.START and self.approval is None:
            why = "" if self.status is Status.PENDING else f": it was {self.status}"
            raise SaysoError(Code.NOT_APPROVED, f"{self.target} is not approved{why}", review)
        if step is Step.REJECT and self.approval:
            review = f"Take the approval back with: /extension revoke {self.target}"
        raise SaysoError(Code.WRONG_STATUS, f"{self.target} is {self.status}, so it cannot be {step}", review)


@dataclass
class Extension:
    """The revisions that share an id."""

    id: str
    revisions: dict[str, Revision] = field(default_factory=dict)
    current: Revision | None = None
    """The revision that is running or suspended."""
    guard: bool = False
    """Whether tool calls need its consent. Only the person's word clears this, so a dead guard still blocks."""
    missed: list[r.Denied] = field(default_factory=list)
    """Why revisions that were counted on as guards have not started. That blocks too, until the person decides."""

    @property
    def running(self) -> Revision | None:
        """The revision whose tools the model has."""
        return self.current if self.current and self.current.status is Status.RUNNING else None


class Lifecycle:
    """The extensions of one session, as its receipts have left them."""

    def __init__(self, session: str, key: PublicKey) -> None:
        self.session = session
        self.extensions: dict[str, Extension] = {}
        self.intents: dict[str, r.IntentScheduled] = {}
        """The intents that still await their final receipt, in order."""
        self.refused: set[str] = set()
        """Hashes that were rejected or revoked. They outlast `remove`, so that no earlier consent can revive them."""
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
            hint = f"Read what it really holds with: /extension inspect {target}"
            raise SaysoError(Code.HASH_MISMATCH, f"that is not the hash of {target}", hint)
        return revision

    def revisions(self, *statuses: Status) -> list[Revision]:
        """Every revision that has one of these statuses."""
        extensions = self.extensions.values()
        return [each for extension in extensions for each in extension.revisions.values() if each.status in statuses]

    def next_revision(self, extension: str) -> str:
        """The name for a new revision. A number is never used twice, even if its intent failed."""
        return f"r{self._numbers.get(extension, 0) + 1}"

    def next_intent(self) -> str:
        """The name for a new intent."""
        return f"i{self._intent_count + 1}"

    def check(self, receipt: r.Receipt) -> None:
        """Raise unless `receipt` may come next."""
        self._require_session(receipt.session)
        self._check_intent(receipt)
        step = _step(receipt)
        if self.in_turn and step is not Step.RESTART and not isinstance(receipt, r.IntentScheduled | r.Setback):
            raise SaysoError(Code.SESSION_BUSY, f"{receipt.subject} cannot change inside a turn", "Wait for its end.")
        if isinstance(receipt, _ONLY_A_PERSON) and receipt.actor != "person":
            raise SaysoError(Code.PERMISSION_DENIED, f"only a person decides about {receipt.subject}")
        if receipt.actor == "model" and isinstance(receipt, r.Launch):
            self.require_unguarded(receipt.extension)
        if step:
            self._check_step(receipt, step)
        elif isinstance(receipt, r.Removed):
            for each in self.extension(receipt.extension).revisions.values():
                if each.status in (Status.RUNNING, Status.SUSPENDED):
                    raise SaysoError(Code.WRONG_STATUS, f"{each.target} is {each.status}, so it cannot be removed")
        elif isinstance(receipt, r.Denied) and receipt.blocks:
            self.exactly(_target(receipt))
        elif _reserves(receipt):
            self._check_number(receipt)

    def require_unguarded(self, extension: str) -> None:
        """Raise if the model would be lifting a guard by changing this extension."""
        if extension in self.extensions and self.extensions[extension].guard:
            message = f"{extension} guards tool calls, so only the person may stop, replace or remove it"
            raise SaysoError(Code.PERMISSION_DENIED, message, "Ask the person.")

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
        revision = self.exactly(_target(receipt))
        revision.require(step)
        if step is Step.STOP and receipt.actor != "person" and revision is self.extensions[receipt.extension].current:
            self.require_unguarded(receipt.extension)
        if isinstance(receipt, r.Approved) and not self.key.signed(approval_statement(receipt), receipt.signature):
            raise SaysoError(Code.NOT_APPROVED, f"the approval of {receipt.subject} has a bad signature")
        if isinstance(receipt, r.Launch) and receipt.approval < self.key_since:
            raise SaysoError(Code.NOT_APPROVED, f"{receipt.subject} was approved with an earlier signing key")
        if isinstance(receipt, r.Launch) and (not revision.approval or revision.approval.seq != receipt.approval):
            raise SaysoError(Code.NOT_APPROVED, f"{receipt.subject} started under an approval that is not its own")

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
            target = _target(receipt)
            extension = self.extensions.setdefault(target.extension, Extension(target.extension))
            extension.revisions[target.revision] = Revision(target, receipt.actor)
        elif isinstance(receipt, r.Removed):
            del self.extensions[receipt.extension]
        elif isinstance(receipt, r.Denied) and receipt.blocks:
            self.extensions[receipt.extension].missed.append(receipt)
        elif step := _step(receipt):
            self._apply_step(receipt, step)

    def _apply_step(self, receipt: r.Receipt, step: Step) -> None:
        extension, revision = self.extensions[receipt.extension], self.exactly(_target(receipt))
        revision.status = revision.require(step)
        extension.missed = [each for each in extension.missed if not _settles(receipt, each)]
        match receipt:
            case r.Approved():
                revision.approval = receipt
                self.refused.discard(revision.target.hash)
            case r.Rejected() | r.Revoked():
                revision.approval = None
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


def _settles(receipt: r.Receipt, missed: r.Denied) -> bool:
    """Whether the person refuses the guard that is missed, or starts it, another guard or something newer."""
    if isinstance(receipt, r.Launch) and receipt.actor == "person":
        return receipt.guard or number(receipt.revision or "") >= number(missed.revision or "")
    return isinstance(receipt, r.Rejected | r.Revoked) and receipt.revision == missed.revision


def _reserves(receipt: r.Receipt) -> bool:
    """Whether the receipt takes a new revision number. A define that settles an intent took it when scheduled."""
    if isinstance(receipt, r.IntentScheduled):
        return receipt.request == "define"
    return isinstance(receipt, r.Defined | r.Updated) and receipt.intent is None


def _target(receipt: r.Receipt) -> Target:
    return Target(receipt.session, receipt.extension, receipt.revision or "", receipt.hash or "")

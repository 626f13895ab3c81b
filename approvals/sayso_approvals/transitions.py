"""The life of a revision, as one table.

A revision is born pending. Only a signed approval makes it approved, and only an approved revision can run. Whatever
the table does not list is refused.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum

from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import command
from sayso_approvals.revision import Target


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


@dataclass
class Revision:
    """One revision and where it stands."""

    target: Target
    author: r.Actor
    file: str | None = None
    """Where in the workspace the host found it, if it did."""
    status: Status = Status.PENDING
    approval: r.Approved | None = None
    refused_at: int = 0
    """The seq of its latest rejection or revocation."""
    wanted: bool = False
    """Whether the model wrote it or asked to run it, and it has not been approved since."""

    @property
    def origin(self) -> str:
        """Who defined it, or else "workspace"."""
        return "workspace" if self.file else self.author

    def require(self, step: Step) -> Status:
        """The status that `step` leads to. Raises if the table does not allow it."""
        if after := TRANSITIONS.get((self.status, step)):
            return after
        review = f"Review it with: {command('inspect', self.target)}"
        if step is Step.START and self.approval is None:
            why = "" if self.status is Status.PENDING else f": it was {self.status}"
            raise SaysoError(Code.NOT_APPROVED, f"{self.target} is not approved{why}", review)
        if step is Step.REJECT and self.approval:
            review = f"Take the approval back with: {command('revoke', self.target)}"
        raise SaysoError(Code.WRONG_STATUS, f"{self.target} is {self.status}, so it cannot be {step}", review)

    def last_approved(self, among: Iterable["Revision"]) -> "Revision | None":
        """The other one of these revisions that was approved last, and still is."""
        approved = [each for each in among if each.approval and each is not self]
        return max(approved, key=lambda each: each.approval.seq if each.approval else 0, default=None)


@dataclass
class Extension:
    """The revisions that share an id."""

    id: str
    revisions: dict[str, Revision] = field(default_factory=dict)
    current: Revision | None = None
    """The revision that is running or suspended."""
    guard: bool = False
    """Whether tool calls need its consent. Only the person's word clears this, so a dead guard still blocks."""

    @property
    def running(self) -> Revision | None:
        """The revision whose tools the model has."""
        return self.current if self.current and self.current.status is Status.RUNNING else None

"""The receipts: one type for each thing that can happen to an extension. None holds source."""

from typing import Literal

from sayso_approvals.permissions import Grants
from sayso_approvals.record import Event, Trait, Value

Actor = Literal["person", "model", "host"]
Request = Literal["define", "run", "rollback", "stop", "remove"]


class Receipt(Event):
    """What happened to which revision, and at whose word. One that names an `intent` opens or settles it."""

    __traits__ = Trait.LASTING | Trait.EVIDENCE

    session: str
    extension: str
    revision: str | None = None
    hash: str | None = None
    actor: Actor
    intent: str | None = None
    turn: int | None = None
    tool_call: str | None = None

    @property
    def subject(self) -> str:
        """The extension, with its revision if there is one."""
        return f"{self.extension} {self.revision}" if self.revision else self.extension

    def outcome(self) -> str:
        """What happened to the subject, in a few plain words."""
        return self.type.removeprefix("extension/").replace("-", " ")


class IntentScheduled(Receipt):
    """The model asked for a change, which waits for the end of the turn."""

    type: Literal["extension/intent-scheduled"] = "extension/intent-scheduled"
    request: Request

    def outcome(self) -> str:
        return f"{self.request} requested"


class Defined(Receipt):
    """An extension has its first revision. It has a `file` if the host found it in the workspace."""

    type: Literal["extension/defined"] = "extension/defined"
    file: str | None = None


class Updated(Receipt):
    """An extension has a further revision."""

    type: Literal["extension/updated"] = "extension/updated"
    file: str | None = None


class Endorsement(Value):
    """A person's SSH signature of an id, a hash and a lock, on which an approval rests. `key` is its fingerprint."""

    person: str
    key: str
    time: str
    signature: str


class Approved(Receipt):
    """A person allowed one revision to run, with these grants and this lock of packages."""

    type: Literal["extension/approved"] = "extension/approved"
    person: str
    via: str
    grants: Grants
    lock: str | None = None
    signers: tuple[Endorsement, ...] | None = None
    signature: str = ""

    @property
    def by(self) -> str:
        """Who read it: its signers, or else the account."""
        return ", ".join(each.person for each in self.signers or ()) or self.person

    def outcome(self) -> str:
        return f"approved by {self.by} ({self.via})"


class Rejected(Receipt):
    """A person turned a revision down."""

    type: Literal["extension/rejected"] = "extension/rejected"
    reason: str = ""

    def outcome(self) -> str:
        return f"rejected: {self.reason}" if self.reason else "rejected"


class Revoked(Receipt):
    """A person took an approval back."""

    type: Literal["extension/revoked"] = "extension/revoked"


class Launch(Receipt):
    """A worker began to serve a revision, under the approval whose seq is `approval`."""

    approval: int
    sandbox: str
    guard: bool = False

    def outcome(self) -> str:
        return f"{super().outcome()} (sandbox: {self.sandbox})"


class Started(Launch):
    """A revision started. A `restart` replaces the worker of one that is already running, and changes no tool."""

    type: Literal["extension/started"] = "extension/started"
    restart: bool = False

    def outcome(self) -> str:
        return ("re" if self.restart else "") + super().outcome()


class RolledBack(Launch):
    """An approved revision started in place of another."""

    type: Literal["extension/rolled-back"] = "extension/rolled-back"


class Stopped(Receipt):
    """A revision stopped. It is `resumable` when nobody wanted it stopped, so `restore` starts it again."""

    type: Literal["extension/stopped"] = "extension/stopped"
    reason: str = ""
    resumable: bool = False

    def outcome(self) -> str:
        return f"stopped: {self.reason}" if self.reason else "stopped"


class Removed(Receipt):
    """An extension is gone from the session. Its revision numbers stay taken."""

    type: Literal["extension/removed"] = "extension/removed"


class Setback(Receipt):
    """Something did not happen, for the reason that `code` names."""

    code: str
    message: str
    hint: str | None = None

    def outcome(self) -> str:
        return f"{super().outcome()}: {self.message} ({self.code})"


class Denied(Setback):
    """A request was refused."""

    type: Literal["extension/denied"] = "extension/denied"
    blocks: bool | None = None
    """Whether the person counted on this extension as a guard, so that tool calls now wait for their decision.

    If its source is gone, the receipt has its hash and no revision.
    """


class Failed(Setback):
    """A start, a worker or an intent failed."""

    type: Literal["extension/failed"] = "extension/failed"


class Blocked(Setback):
    """The hash of a running revision was blocked, so its worker was ended. `Stopped` follows once no turn is open."""

    __since__ = 2
    type: Literal["extension/blocked"] = "extension/blocked"

    def outcome(self) -> str:
        return f"was ended: {self.message} ({self.code})"


AnyReceipt = (
    IntentScheduled
    | Defined
    | Updated
    | Approved
    | Rejected
    | Revoked
    | Started
    | RolledBack
    | Stopped
    | Removed
    | Denied
    | Failed
    | Blocked
)

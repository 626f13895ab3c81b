"""What a ledger or an export turns out to prove: who signed it, who signed its approvals, and which seals it holds."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sayso.config.trust import Trust
from sayso.ledger import events as e
from sayso.ledger.export import ReceiptsHeader
from sayso.ledger.keys import Keys
from sayso_approvals.approval import PublicKey
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.receipts import Approved
from sayso_approvals.record import Event

_WHOSE = {
    "present": "this machine's key",
    "earlier": "an earlier key of this machine",
    "unknown": "not this machine's key: compare it with the one its owner gave you",
    "no key here": "not this machine's key, for it has none: compare it with a fingerprint that you have kept",
}
_OLD_SEALS = (
    "Its seals have format 1, and do not sign the receipts apart from the conversation. That none is changed or left "
    "out rests on the signature that was made at the export."
)


@dataclass(frozen=True)
class SigningKey:
    """A key that signs a ledger from `line` on, and what this home knows of it."""

    fingerprint: str
    line: int
    standing: Literal["present", "earlier", "unknown", "no key here"]


@dataclass(frozen=True)
class Signed:
    """The approval on a `line` of the ledger, and the trusted people who signed it, as the reader names them."""

    line: int
    subject: str
    hash: str
    people: tuple[str, ...]


@dataclass
class Verification:
    """A ledger that passed. Lines are counted as in the ledger, also if only its receipts were read."""

    session: str = ""
    lines: int = 0
    sealed: int = 0
    format: int = 0
    keys: tuple[SigningKey, ...] = ()
    approvals: tuple[Approved, ...] = ()
    receipts_only: bool = False

    def remarks(self, *, signers_checked: bool = False) -> list[str]:
        """Who signed it, and where the proof ends, in sentences."""
        said = []
        for key in self.keys:
            since = f", from line {key.line} on" if key.line > 1 else ""
            said.append(f"Signed by {key.fingerprint} ({_WHOSE[key.standing]}){since}.")
        if self.receipts_only:
            said.append(_OLD_SEALS if self.format == 1 else "No receipt up to its last seal is changed or left out.")
        if unsealed := self.lines - self.sealed:
            tail = "line is" if unsealed == 1 else f"{unsealed} lines are"
            said.append(f"The last {tail} not signed yet: the session is in a turn, or was interrupted.")
        if not signers_checked and any(each.signers for each in self.approvals):
            said.append("The people whom its approvals name were not checked. `audit verify --signers` does that.")
        return said


def verification(events: Iterable[Event], keys: Keys, seals: Collection[str] = ()) -> Verification:
    """Sum up events that a verifier passes. Raises unless a seal with each of the signatures `seals` is among them."""
    found, missing, approvals = Verification(), set(seals), []
    for event in events:
        found.lines = event.seq + 1
        if isinstance(event, e.Header):
            found.session, found.receipts_only = event.id, isinstance(event, ReceiptsHeader)
        if isinstance(event, e.Header | e.Upgraded):
            found.format = event.format
        if isinstance(event, e.Header | e.KeyChanged):
            found.keys += (_described(keys, PublicKey(event.key).fingerprint, found.lines),)
        elif isinstance(event, e.Seal):
            found.sealed = found.lines
            missing.discard(event.signature)
        elif isinstance(event, Approved):
            approvals.append(event)
    if missing:
        message = f"session {found.session} has no seal with the signature {min(missing)[:16]}…"
        raise SaysoError(
            Code.LEDGER_DAMAGED, message, "If that seal is this session's, it was wound back or rewritten."
        )
    found.approvals = tuple(approvals)
    return found


def _described(keys: Keys, fingerprint: str, line: int) -> SigningKey:
    if not (signer := keys.present()):
        return SigningKey(fingerprint, line, "no key here")
    if fingerprint == signer.public.fingerprint:
        return SigningKey(fingerprint, line, "present")
    return SigningKey(fingerprint, line, "earlier" if fingerprint in keys.fingerprints() else "unknown")


def signed(approvals: Iterable[Approved], allowed: Path, trust: Trust) -> list[Signed]:
    """Hold approvals to an allowed_signers file, and to the reader's own `required` and `revoked`.

    Raises unless each rests on enough signatures, all of which were good at the time that the approval states.
    """
    from sayso.ledger import signers

    revoked = Path(trust.revoked) if trust.revoked else None
    signers.verify([], allowed, revoked=revoked)  # A wrong path is an error even where nothing was approved.
    good, faults = [], []
    for approval in approvals:
        line, verdict = approval.seq + 1, signers.verify_approval(approval, allowed, revoked=revoked)
        good.append(Signed(line, approval.subject, approval.hash or "", tuple(each.person for each in verdict.people)))
        why = "; ".join(verdict.refusals or _shortfall(approval, len(verdict.people), trust.required))
        faults += [f"{approval.subject}, approved on line {line}: {why}"] if why else []
    if faults:
        message = f"the record is intact, but {allowed} does not vouch for {len(faults)} of its {len(good)} approvals"
        raise SaysoError(Code.NOT_APPROVED, message, "\n".join(faults))
    return good


def _shortfall(approval: Approved, people: int, required: int) -> Iterator[str]:
    if not approval.signers:
        yield f"nobody signed it. The account {approval.person} approved it ({approval.via})"
    elif people < required:
        yield f"{people} signed it, and your [trust] requires {required}"

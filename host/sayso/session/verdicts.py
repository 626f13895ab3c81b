"""How far a ledger can be believed: the answer of `sayso audit verify`, kept until its files change."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from sayso.ledger import events as e
from sayso.ledger.verify import UnknownKey
from sayso.session.records import Records
from sayso.session.verification import Verification
from sayso_approvals.errors import Code, SaysoError

Standing = Literal["verified", "damaged", "too new", "unknown key", "unreadable"]
Doubt = Literal["unsigned", "unverified"]
Doubts = Callable[[int], Doubt | None]
"""The doubt about each seq of one ledger."""
_STANDINGS: dict[Code, Standing] = {
    Code.LEDGER_DAMAGED: "damaged",
    Code.SESSION_MISMATCH: "damaged",
    Code.LEDGER_TOO_NEW: "too new",
}


@dataclass(frozen=True)
class Failure:
    """A ledger that did not pass. Its first `passed` lines did, and a good seal signs the first `sealed`."""

    error: SaysoError
    passed: int
    sealed: int

    @property
    def standing(self) -> Standing:
        """The kind of failure, in a word or two."""
        return "unknown key" if isinstance(self.error, UnknownKey) else _STANDINGS.get(self.error.code, "unreadable")


Verdict = Verification | Failure


def doubt(verdict: Verdict, seq: int, *, live: bool) -> Doubt | None:
    """Why not to rely on an event. After the last good seal a line may be anyone's, unless the session is `live`."""
    if seq < verdict.sealed:
        return None
    if isinstance(verdict, Verification):
        return None if live else "unsigned"
    return "unsigned" if seq < verdict.passed else "unverified"


class Verdicts:
    """The verdicts on the ledgers of a home. Any thread may ask, and those that ask at once share one reading."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._known: dict[str, tuple[str, Verdict]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def of(self, session: str) -> Verdict:
        """The verdict on a session as it is now. Raises if there is no such session."""
        with self._locks.setdefault(session, threading.Lock()):
            stamp, known = self._records.stamp(session), self._known.get(session)
            if not (stamp and known and known[0] == stamp):
                known = self._known[session] = stamp, self._judge(session)
            return known[1]

    def _judge(self, session: str) -> Verdict:
        try:
            return self._records.verify(session)
        except SaysoError as error:
            passed = sealed = 0
            with contextlib.suppress(SaysoError):
                for event in self._records.events(session) if error.code is not Code.SESSION_MISMATCH else ():
                    passed = event.seq + 1
                    sealed = passed if isinstance(event, e.Seal) else sealed
            return Failure(error.with_traceback(None), passed, sealed)

"""Write receipts that say who asked."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from sayso.config.masking import Mask
from sayso.ledger.journal import Journal
from sayso.values.tool import Invocation
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target

R = TypeVar("R", bound=r.Receipt)

_REFUSALS = {
    *(Code.NOT_FOUND, Code.NOT_APPROVED, Code.NOT_RUNNING, Code.NOT_RESOLVED, Code.WRONG_STATUS, Code.HASH_MISMATCH),
    *(Code.SESSION_MISMATCH, Code.GRANT_MOVED, Code.NAME_CONFLICT, Code.PERMISSION_DENIED, Code.SANDBOX_UNAVAILABLE),
    *(Code.FOLDER_MOVED, Code.BLOCKED),
}
"""A rule said no. Any other code means that something was tried and went wrong."""


@dataclass(frozen=True)
class Cause:
    """At whose word something happens. The receipt that carries an `intent` is that intent's last."""

    actor: r.Actor
    turn: int | None = None
    tool_call: str | None = None
    intent: str | None = None

    @property
    def aside(self) -> "Cause":
        """The same cause, for a receipt that is not the final one."""
        return Cause(self.actor, self.turn, self.tool_call)


PERSON, HOST = Cause("person"), Cause("host")


class Receipts:
    """The receipts of one session."""

    def __init__(self, journal: Journal, mask: Mask) -> None:
        self._journal = journal
        self._mask = mask

    def draft(self, kind: type[R], about: Target | str, cause: Cause, **details: Any) -> R:
        """A receipt about a revision, or about an extension as a whole."""
        subject = vars(about) if isinstance(about, Target) else {"session": self._journal.session, "extension": about}
        return kind(**subject, **vars(cause), **details)

    def write(self, kind: type[R], about: Target | str, cause: Cause, **details: Any) -> R:
        """Make a receipt durable."""
        return self._journal.record(self.draft(kind, about, cause, **details))

    def setback(self, about: Target | str, cause: Cause, error: SaysoError) -> None:
        """Write that something was denied or failed, unless the ledger itself is what failed."""
        named = isinstance(about, Target) or re.fullmatch(r"[\w-]{1,64}", about, re.ASCII)
        if named and error.code not in (Code.LEDGER_WRITE_FAILED, Code.SESSION_CLOSED):
            hint = self._mask(error.hint)[:2000] or None
            kind = r.Denied if error.code in _REFUSALS else r.Failed
            self.write(kind, about, cause, code=error.code, message=self._mask(error.message)[:2000], hint=hint)

    def of_worker(self, target: Target, invocation: Invocation, error: SaysoError) -> None:
        """The setback of a worker. It never raises: if the ledger cannot be written, its next write says so."""
        with suppress(SaysoError):
            self.setback(target, Cause("host", invocation.turn, invocation.id), error)

    @contextmanager
    def attempt(self, about: Target | str, cause: Cause) -> Iterator[None]:
        """Give an error that leaves the block its receipt."""
        try:
            yield
        except SaysoError as error:
            self.setback(about, cause, error)
            raise

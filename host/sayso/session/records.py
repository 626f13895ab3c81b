"""The stored sessions of one home, for whoever lists, searches, audits or exports them."""

import contextlib
import os
import re
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.disk.home import Home
from sayso.ledger import listing
from sayso.ledger.files import LedgerFiles
from sayso.ledger.listing import Summary
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event

if TYPE_CHECKING:  # Every start of a session, and every listing, would pay for these.
    from sayso.history import History
    from sayso.history.audits import Findings
    from sayso.history.pi import Imported
    from sayso.history.sending import Record, Sender
    from sayso.ledger.audit import Entry
    from sayso.ledger.rows import Filter
    from sayso.ledger.store import Store
    from sayso.session.verification import Verification


class Records:
    """The ledgers of one home. `trusted` always holds fingerprints, to be taken in place of the home's own keys."""

    def __init__(self, home: Home) -> None:
        self._files = LedgerFiles(home)

    @cached_property
    def _store(self) -> "Store":
        from sayso.ledger.store import Store

        return Store(self._files.home)

    def ids(self) -> list[str]:
        """The ids of all sessions."""
        return self._files.ids()

    def ledger(self, session: str) -> Path:
        """The file of a session. Raises if there is no such session."""
        return self._files.path(session)

    def summary(self, session: str) -> Summary:
        """One session at a glance."""
        return listing.summary(self._files, session)

    def summaries(self, workspace: Path | None = None) -> list[Summary]:
        """The sessions, of one workspace or of all, the latest first."""
        return listing.summaries(self._files, workspace)

    def is_live(self, session: str) -> bool:
        """Whether some process has the session open."""
        return self._store.is_live(session)

    def stamp(self, session: str) -> str:
        """What changes with all that `verify` reads for a session. It is empty while that cannot be told."""
        from sayso.history.indexing import stamp_of

        self.ledger(session)
        signer, known = self._store.keys.present(), sorted(self._store.keys.fingerprints())
        return (files := stamp_of(self._store, session)) and f"{files} {signer and signer.public} {known}"

    def latest(self, workspace: Path) -> str:
        """The session that `--continue` goes on with."""
        return listing.latest(self._files, workspace)

    def make_latest(self, session: str) -> None:
        """Have `latest` find this session, although another was written after it."""
        with contextlib.suppress(OSError):
            os.utime(self.ledger(session), ns=(now := time.time_ns(), now))

    def likeliest(self, workspace: Path) -> str:
        """The latest session of this workspace, or else the latest of all."""
        if found := sorted(self.summaries(), key=lambda each: (not each.may_be_in(workspace), each.empty)):
            return found[0].id
        raise SaysoError(Code.SESSION_NOT_FOUND, "there is no session yet", "Begin one with: sayso")

    def events(self, subject: str, trusted: Collection[str] = ()) -> Iterator[Event]:
        """The events of a session, or of the file that `subject` names, verified as they are read."""
        from sayso.ledger.export import ExportFile

        if subject not in self._store and (os.path.lexists(subject) or re.search("[./]", subject)):
            return ExportFile(self._store, Path(subject), trusted).events()
        return self._store.events(subject, trusted)

    def timeline(self, subject: str, trusted: Collection[str] = ()) -> Iterator["Entry"]:
        """What the extensions and the shell of a session or a file did."""
        from sayso.ledger.audit import timeline

        return timeline(self.events(subject, trusted))

    def verify(self, subject: str, trusted: Collection[str] = (), seals: Collection[str] = ()) -> "Verification":
        """Check a session or a file, which must hold the seals with these signatures. Raises at the first bad line."""
        from sayso.session.verification import verification

        return verification(self.events(subject, trusted), self._store.keys, seals)

    def audit(self, wanted: "Filter", trusted: Collection[str] = ()) -> "Findings":
        """The rows of all sessions that pass a filter, and which of those sessions verify."""
        from sayso.history.audits import audit

        return audit(self._store, wanted, trusted)

    def sender(self, address: str, deliver: "Callable[[Sequence[Record]], None]") -> "Sender":
        """What hands the receipts and seals of all sessions to one collector."""
        from sayso.history.sending import Sender

        return Sender(self._store, address, deliver)

    def trust(self, fingerprint: str) -> None:
        """Count a key that signed one of these sessions as an earlier key of this home."""
        self._store.trust(fingerprint)

    def export(self, session: str, path: Path, *, receipts_only: bool = False) -> list[str]:
        """Write a session to a new file, whole or not at all. Return the fingerprints of the keys that signed it."""
        from sayso.ledger.export import export

        verified = self._store.verify(session)
        try:
            with contextlib.ExitStack() as undo:
                with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    undo.callback(path.unlink)
                    export(self._store, verified, file, receipts_only=receipts_only)
                undo.pop_all()
        except OSError as error:
            message = f"cannot write {path}: {error.strerror}"
            raise SaysoError(Code.FILE_UNREADABLE, message, "Name a new file with --output.") from None
        return [key.fingerprint for key in verified.state.keys.values()]

    def history(self, workspace: Path | None = None) -> "History":
        """Search and browse the sessions of one workspace, or of all."""
        from sayso.history import History

        return History(self._store, workspace)

    def import_pi(self, file: Path, workspace: Path, keys: Iterable[str]) -> "Imported":
        """Make a session of a Pi file, with these provider keys masked."""
        from sayso.history.pi import import_pi

        return import_pi(self._store, file, workspace, keys)

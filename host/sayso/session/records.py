"""The stored sessions of one home, for whoever lists, searches, audits or exports them."""

import contextlib
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from sayso.disk.home import Home
from sayso.ledger import listing
from sayso.ledger.audit import Entry, timeline
from sayso.ledger.export import export, verify_file
from sayso.ledger.listing import Summary
from sayso.ledger.store import Store
from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from sayso.history import History
    from sayso.history.pi import Imported
    from sayso.session.past import PastExtensions


@dataclass(frozen=True)
class SigningKey:
    """A key that signs a ledger from `line` on, and what this home knows of it."""

    fingerprint: str
    line: int
    standing: Literal["present", "earlier", "unknown", "no key here"]


@dataclass(frozen=True)
class Verification:
    """A ledger that passed."""

    session: str
    lines: int
    sealed: int
    keys: tuple[SigningKey, ...]


class Records:
    """The ledgers of one home. `trusted` always holds fingerprints, to be taken in place of the home's own keys."""

    def __init__(self, home: Home) -> None:
        self._store = Store(home)

    def ids(self) -> list[str]:
        """The ids of all sessions."""
        return self._store.ids()

    def ledger(self, session: str) -> Path:
        """The file of a session. Raises if there is no such session."""
        return self._store.path(session)

    def summary(self, session: str) -> Summary:
        """One session at a glance."""
        return listing.summary(self._store, session)

    def summaries(self, workspace: Path | None = None) -> list[Summary]:
        """The sessions, of one workspace or of all, the latest first."""
        return listing.summaries(self._store, workspace)

    def is_live(self, session: str) -> bool:
        """Whether some process has the session open."""
        return self._store.is_live(session)

    def latest(self, workspace: Path) -> str:
        """The session that `--continue` goes on with."""
        return listing.latest(self._store, workspace)

    def make_latest(self, session: str) -> None:
        """Have `latest` find this session, although another was written after it."""
        with contextlib.suppress(OSError):
            os.utime(self.ledger(session), ns=(now := time.time_ns(), now))

    def likeliest(self, workspace: Path) -> str:
        """The latest session of this workspace, or else the latest of all."""
        if found := sorted(self.summaries(), key=lambda each: (not each.may_be_in(workspace), each.empty)):
            return found[0].id
        raise SaysoError(Code.SESSION_NOT_FOUND, "there is no session yet", "Begin one with: sayso")

    def timeline(self, session: str, trusted: Collection[str] = ()) -> Iterator[Entry]:
        """What a session's extensions did, verified as it is read."""
        return timeline(self._store.events(session, trusted))

    def verify(self, subject: str, trusted: Collection[str] = ()) -> Verification:
        """Check a session, or the file that `subject` names. Raises at the first bad line."""
        is_file = subject not in self._store and (os.path.lexists(subject) or re.search("[./]", subject))
        verified = verify_file(self._store, Path(subject), trusted) if is_file else self._store.verify(subject, trusted)
        state = verified.state
        keys = (self._described(key.fingerprint, seq + 1) for seq, key in state.keys.items())
        return Verification(state.header.id, verified.position.seq, state.sealed + 1, tuple(keys))

    def _described(self, fingerprint: str, line: int) -> SigningKey:
        if not (signer := self._store.keys.present()):
            return SigningKey(fingerprint, line, "no key here")
        if fingerprint == signer.public.fingerprint:
            return SigningKey(fingerprint, line, "present")
        return SigningKey(fingerprint, line, "earlier" if fingerprint in self._store.keys.fingerprints() else "unknown")

    def trust(self, fingerprint: str) -> None:
        """Count a key that signed one of these sessions as an earlier key of this home."""
        self._store.trust(fingerprint)

    def export(self, session: str, path: Path) -> list[str]:
        """Write a session to a new file, whole or not at all. Return the fingerprints of the keys that signed it."""
        verified = self._store.verify(session)
        try:
            with contextlib.ExitStack() as undo:
                with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                    undo.callback(path.unlink)
                    export(self._store, verified, file)
                undo.pop_all()
        except OSError as error:
            message = f"cannot write {path}: {error.strerror}"
            raise SaysoError(Code.FILE_UNREADABLE, message, "Name a new file with --output.") from None
        return [key.fingerprint for key in verified.state.keys.values()]

    def history(self, workspace: Path | None = None) -> "History":
        """Search and browse the sessions of one workspace, or of all."""
        from sayso.history import History  # Most commands need no SQLite.

        return History(self._store, workspace)

    def extensions(self, history: "History", session: str) -> "PastExtensions":
        """The extensions that a session has had."""
        from sayso.session.past import PastExtensions

        return PastExtensions(self._store.home, history, session)

    def import_pi(self, file: Path, workspace: Path, keys: Iterable[str]) -> "Imported":
        """Make a session of a Pi file, with these provider keys masked."""
        from sayso.history.pi import import_pi

        return import_pi(self._store, file, workspace, keys)

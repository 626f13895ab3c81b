"""The sessions of one home: create, open and verify their ledgers."""

import contextlib
import fcntl
import io
import os
import re
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from sayso.disk.files import publish
from sayso.disk.home import Home
from sayso.ledger import events as e
from sayso.ledger.files import LedgerFiles, reporting
from sayso.ledger.journal import Journal, stamp
from sayso.ledger.keys import Keys
from sayso.ledger.lines import START, Damage, chain_of, encode
from sayso.ledger.state import State
from sayso.ledger.storage import FileStorage, MemoryStorage
from sayso.ledger.verify import Anchor, UnknownKey, Verifier
from sayso_approvals.approval import PublicKey, Signer
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event


def draft(
    signer: Signer, workspace: Path, *, parent: e.Parent | None = None, imported_from: str | None = None
) -> Journal:
    """A new session, in memory. `Store.save` puts it on disk."""
    if not str(workspace).isprintable():
        raise SaysoError(Code.USAGE, f"the workspace {str(workspace)!r} has an unprintable name", "Rename the folder.")
    session = f"{datetime.now(UTC):%Y%m%d}-{os.urandom(5).hex()}"
    fields = {"id": session, "workspace": str(workspace), "key": signer.public.hex}
    header = stamp(e.Header.model_validate(fields | {"parent": parent, "imported_from": imported_from}), 0)
    line = encode(header, START.chain)
    return Journal(MemoryStorage(line), signer, State(header, line), START.after(line))


class Store(LedgerFiles):
    """The ledgers in one home, and the key that signs them."""

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.keys = Keys(home)

    @cached_property
    def signer(self) -> Signer:
        """The key with which to write. Whoever only reads must not ask for it, because it is made on first use."""
        with reporting(self.home.key):
            return self.keys.for_writing(self._keys_in_ledgers)

    def trust(self, fingerprint: str) -> None:
        """Count a key that signed one of the ledgers here as an earlier key of this home."""
        if not (key := next((each for each in self._keys_in_ledgers() if each.fingerprint == fingerprint), None)):
            message = f"no intact session here was signed by the key {fingerprint[:80]}"
            raise SaysoError(Code.USAGE, message, "Give the fingerprint that `sayso audit verify SESSION` names.")
        with reporting(self.home.known_keys):
            self.keys.remember(key)

    def _keys_in_ledgers(self) -> Iterator[PublicKey]:
        for session in self.ids():
            with contextlib.suppress(SaysoError), self.reader(session) as file:
                yield from Verifier(None, None).run(file, quick=True).state.keys.values()

    def anchor(self, session: str) -> Anchor | None:
        """The latest seal as it was kept outside the ledger. Read it first: a live ledger only grows."""
        path = self.home.seals / session
        try:
            seal = path.read_bytes().rstrip(b" ")
        except OSError as error:
            message = f"the seal {path} cannot be read ({error.strerror}), so a cut ledger would go unseen"
            raise SaysoError(Code.LEDGER_DAMAGED, message, _fork_hint(session)) from None
        if not seal.strip(b"\0"):  # A crash came before the first seal reached the disk.
            return None
        if found := re.match(rb'\{"type":"seal","seq":(\d{1,12}),', seal):
            return Anchor(int(found[1]), chain_of(seal))
        raise SaysoError(Code.LEDGER_DAMAGED, f"{path} is not a seal", _fork_hint(session))

    def create(self, workspace: Path, events: Iterable[Event] = (), *, imported_from: str | None = None) -> Journal:
        """A new session that begins with `events`, whose seqs count from 1 and whose turns all end."""
        journal = draft(self.signer, workspace, imported_from=imported_from)
        for event in events:
            journal.record(event)
        return self.save(journal)

    def save(self, journal: Journal) -> Journal:
        """Put a draft on disk, whole or not at all, and return its journal there."""
        journal.seal()
        path, anchor = map(Path, self.files_of(journal.session))
        with reporting(path, Code.LEDGER_WRITE_FAILED), contextlib.ExitStack() as undo:
            undo.callback(os.close, seals := publish(anchor, []))
            storage = FileStorage(path, publish(path, journal.lines()), seals)
            undo.pop_all()
        journal.move(storage)
        return journal

    def resume(self, session: str) -> tuple[Journal, int]:
        """Verify a session and become its writer. Also return how many bytes of a torn last line were dropped."""
        path = self.path(session)
        with reporting(path), contextlib.ExitStack() as undo:
            undo.callback(os.close, ledger := self._open(session, os.O_RDWR))
            if not _lock(ledger, fcntl.LOCK_EX, tries=10):
                message = f"session {session} is open in another process"
                raise SaysoError(Code.SESSION_LOCKED, message, f"Close it there, or branch off: sayso --fork {session}")
            anchor = self.anchor(session)
            with open(ledger, "rb", buffering=1 << 20, closefd=False) as file:
                verified = self._replay(session, file, anchor)
            signer = self.signer
            end, size = verified.position.offset, os.fstat(ledger).st_size
            if size != end:  # A torn line is cut off; a whole one gets the newline that it lacks.
                os.pwrite(ledger, b"\n", end - 1)
                os.ftruncate(ledger, end)
            undo.callback(os.close, seals := os.open(self.home.seals / session, os.O_WRONLY))
            storage = FileStorage(path, ledger, seals)
            if anchor is None or anchor.seq < verified.state.sealed:  # A crash came between a seal and its copy.
                os.fsync(ledger)
                storage.anchor(verified.seal)
            undo.pop_all()
        return Journal(storage, signer, verified.state, verified.position), max(size - end, 0)

    def snapshot(self, session: str) -> Journal:
        """A verified copy of a session in memory, to look at while another process may be writing it."""
        with self.reader(session) as file:
            anchor = self.anchor(session)
            data = file.read()
        verified = self._replay(session, io.BytesIO(data), anchor)
        signer = self.keys.present() or Signer(os.urandom(32))
        return Journal(MemoryStorage(data), signer, verified.state, verified.position)

    def doubt(self, session: str) -> str:
        """Why the present key cannot vouch for a session, or else nothing."""
        try:
            copy = self.snapshot(session)
        except SaysoError as error:
            return f"The parent does not verify, so check what the fork carries: {error.message}."
        if copy.state.key != copy.key:
            return f"The parent was signed with another signing key than the present one: {copy.state.key.fingerprint}."
        return ""

    def _replay(self, session: str, file: BinaryIO, anchor: Anchor | None) -> Verifier:
        try:
            verified = Verifier(self.keys.fingerprints() or None, anchor).run(file, quick=True)
        except Damage as damage:
            self.verify(session)  # The slow way finds the first bad line.
            raise _damaged(session, damage) from None
        return _own(session, verified)

    def verify(self, session: str, trusted: Collection[str] = ()) -> Verifier:
        """Check every line of a session against its anchor, and these fingerprints or else this home's keys."""
        verifier = self.verifier(session, trusted)
        deque(self._checked(session, verifier), maxlen=0)
        return verifier

    def events(self, session: str, trusted: Collection[str] = ()) -> Iterator[Event]:
        """Yield each event as `verify` passes it."""
        return self._checked(session, self.verifier(session, trusted))

    def verifier(self, session: str, trusted: Collection[str] = ()) -> Verifier:
        """What judges a session. A home that knows no key at all takes the ledger's word for it."""
        self.path(session)
        return Verifier(trusted or self.keys.fingerprints() or None, self.anchor(session))

    def _checked(self, session: str, verifier: Verifier) -> Iterator[Event]:
        with self.reader(session) as file:
            try:
                yield from verifier.events(file)
            except Damage as damage:
                raise _damaged(session, damage) from None
        _own(session, verifier)

    def is_live(self, session: str) -> bool:
        """Whether some process is the session's writer."""
        with self.reader(session) as file:
            return not _lock(file.fileno(), fcntl.LOCK_SH, tries=1)


def _own(session: str, verified: Verifier) -> Verifier:
    if verified.state.header.id != session:
        message = f"session {session} is damaged at line 1: it is the ledger of {verified.state.header.id}"
        raise SaysoError(Code.SESSION_MISMATCH, message, "Give the file its own name again.")
    return verified


def _damaged(session: str, damage: Damage) -> Damage:
    if isinstance(damage, UnknownKey):
        damage.message = f"session {session} is not vouched for at {damage.message}"
        damage.hint = (
            f"To read it on that key's word: sayso audit {session} --key {damage.key.fingerprint}\n"
            f"If that key was yours, and is lost: sayso audit trust {damage.key.fingerprint}"
        )
    else:
        damage.message, damage.hint = f"session {session} is damaged at {damage.message}", _fork_hint(session)
    return damage


def _fork_hint(session: str) -> str:
    return f"Carry its intact part into a new session with: sayso --fork {session}"


def _lock(descriptor: int, kind: int, *, tries: int) -> bool:
    """A writer tries a few times, because whoever asks `is_live` holds the lock for a moment."""
    for attempt in range(tries):
        if attempt:
            time.sleep(0.01)
        with contextlib.suppress(BlockingIOError):
            fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
            return True
    return False

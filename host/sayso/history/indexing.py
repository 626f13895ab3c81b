"""Bring the index up to date with the ledgers.

A ledger whose size and times have not changed is skipped. Otherwise the bytes that were indexed are hashed again: if
they are the same, reading goes on behind them, and if not, the session is indexed afresh.
"""

import contextlib
import json
import os
import sqlite3
import time
from dataclasses import astuple, dataclass
from typing import BinaryIO

from blake3 import blake3

from sayso.history.database import SPAN
from sayso.history.links import calls_of, names_of, pointers_of
from sayso.history.wording import fold, role_of, words
from sayso.ledger import events as e
from sayso.ledger.lines import Damage, Position, chain_of, parse, read, scan
from sayso.ledger.listing import problem_of
from sayso.ledger.store import Store
from sayso.ledger.verify import Anchor
from sayso.values.messages import Usage
from sayso_approvals import receipts as r
from sayso_approvals.errors import SaysoError
from sayso_approvals.record import Event

CALL_MARK = "\x1f"
"""Stands on both sides of each id in `events.calls`."""

_BATCH_BYTES = 4 << 20
_SETTLED_NANOSECONDS = 50_000_000


@dataclass
class Indexed:
    """A row of `sessions`: how far a ledger has been read, and what it has said so far."""

    base: int
    id: str
    stamp: str = ""
    seq: int = 0
    offset: int = 0
    chain: bytes = b""
    digest: bytes = blake3().digest()
    workspace: str | None = None
    title: str = ""
    turns: int = 0
    usage: str = "{}"
    summary: int = 0
    """The seq of the latest compaction."""
    kept: int = 0
    problem: str | None = None


def load(db: sqlite3.Connection, session: str) -> Indexed | None:
    """What the index knows of a session."""
    row = db.execute("SELECT * FROM sessions WHERE id = ?", [session]).fetchone()
    return Indexed(*row) if row else None


def header_of(store: Store, session: str) -> e.Header | None:
    """The first line of a ledger, if it can be read."""
    with contextlib.suppress(SaysoError, OSError), store.reader(session) as file:
        for event, _ in read(filter(None, [file.readline(1 << 16)])):
            if isinstance(event, e.Header) and event.id == session:
                return event
    return None


class Indexer:
    """Indexes the sessions of one workspace, or of all. With `gaps` their seqs may skip, as those of receipts do."""

    def __init__(self, store: Store, workspace: str | None, *, gaps: bool = False) -> None:
        self._store = store
        self._gaps = gaps
        self._workspace = workspace
        self._foreign: set[str] = set()

    def catch_up(self, db: sqlite3.Connection, only: str | None) -> None:
        """Index what is new, in one session or in all, and forget what is gone."""
        known = {row["id"]: row for row in db.execute("SELECT id, stamp, workspace FROM sessions")}
        present = set(self._store.ids())
        for session in known.keys() - present:
            self._forget(db, session)
        for session in sorted(present if only is None else present & {only}):
            row = known.get(session)
            if not (row and row["workspace"] == self._workspace) and self._is_foreign(session):
                continue
            stamp = stamp_of(self._store, session)
            if not (row and stamp and row["stamp"] == stamp):
                _Pass(db, self._store, session, self._gaps).run(stamp)

    def _is_foreign(self, session: str) -> bool:
        if self._workspace is not None and session not in self._foreign:
            header = header_of(self._store, session)
            if header and header.workspace != self._workspace:
                self._foreign.add(session)
        return session in self._foreign

    def _forget(self, db: sqlite3.Connection, session: str) -> None:
        db.execute("BEGIN IMMEDIATE")
        if row := load(db, session):
            _erase(db, row.base)
        db.execute("COMMIT")


def stamp_of(store: Store, session: str) -> str:
    """What changes whenever a ledger or its outside seal does, since no program can set a file's ctime.

    It is empty just after a write: the next could fall in the same tick.
    """
    parts = []
    for path in (f"{store.home.sessions}/{session}.jsonl", f"{store.home.seals}/{session}"):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NANOSECONDS:
                return ""
            parts.append(f"{status.st_ino} {status.st_size} {status.st_ctime_ns}")
    return " ".join(parts)


def _erase(db: sqlite3.Connection, base: int) -> None:
    ids = f"id BETWEEN {base:d} AND {base + SPAN - 1:d}"
    db.execute(f"INSERT INTO trigrams (trigrams, rowid, text) SELECT 'delete', id, text FROM texts WHERE {ids}")
    for table in ("texts", "links", "events"):
        db.execute(f"DELETE FROM {table} WHERE {ids}")
    for table in ("names", "sessions"):
        db.execute(f"DELETE FROM {table} WHERE base = ?", [base])


class _Pass:
    """One reading of one ledger, a batch to a transaction, so that an interrupted first search is not wasted."""

    def __init__(self, db: sqlite3.Connection, store: Store, session: str, gaps: bool) -> None:
        self._db = db
        self._gaps = gaps
        self._store = store
        self._row = Indexed(0, session)
        self._hasher = blake3()
        self._usage = Usage()

    def run(self, stamp: str) -> None:
        db, more = self._db, True
        while more:
            db.execute("BEGIN IMMEDIATE")
            self._row = load(db, self._row.id) or self._fresh()
            more, problem = self._read()
            self._row.stamp, self._row.problem = "" if more else stamp, problem
            self._row.digest, self._row.usage = self._hasher.digest(), self._usage.model_dump_json()
            values = astuple(self._row)
            db.execute(f"REPLACE INTO sessions VALUES ({', '.join('?' * len(values))})", values)
            db.execute("COMMIT")

    def _fresh(self) -> Indexed:
        (last,) = self._db.execute("SELECT coalesce(max(base), 0) FROM sessions").fetchone()
        self._hasher, self._usage = blake3(), Usage()
        return Indexed(last + SPAN, self._row.id)

    def _restart(self) -> None:
        _erase(self._db, self._row.base)
        self._row = self._fresh()

    def _read(self) -> tuple[bool, str | None]:
        """Index one batch. Return whether there is more, and what is wrong with the ledger."""
        anchor, unanchored = None, None
        try:
            anchor = self._store.anchor(self._row.id)  # Before the ledger, which it may lag but never lead.
        except SaysoError as error:
            unanchored = error.message
        try:
            file = self._store.reader(self._row.id)
        except SaysoError as error:
            self._restart()
            return False, error.message
        with file:
            if not self._still_begins_the_same(file):
                self._restart()
            try:
                if self._take_batch(file):
                    return True, None
                self._check_end(file, anchor)
            except SaysoError as error:
                return False, problem_of(error)
        return False, unanchored

    def _still_begins_the_same(self, file: BinaryIO) -> bool:
        if self._hasher.digest() != self._row.digest:  # Else the batch before was ours.
            self._hasher, left = blake3(), self._row.offset
            while left and (chunk := file.read(min(left, 1 << 20))):
                self._hasher.update(chunk)
                left -= len(chunk)
        return self._hasher.digest() == self._row.digest

    def _take_batch(self, file: BinaryIO) -> bool:
        row, start = self._row, self._row.offset
        self._usage = Usage.model_validate_json(row.usage)
        texts: list[tuple[int, str]] = []
        file.seek(start)
        try:
            for line in scan(file, Position(row.seq, row.offset, row.chain)):
                event = parse(line, json.loads(line)["seq"] if self._gaps else row.seq)
                self._summarise(event)
                self._insert(event, len(line))
                if text := fold(words(event, echoes=False)):
                    texts.append((row.base + event.seq, text))
                self._hasher.update(line)
                row.seq, row.offset, row.chain = event.seq + 1, row.offset + len(line), chain_of(line)
                if row.offset - start > _BATCH_BYTES:
                    return True
            return False
        finally:  # Last, because FTS5 writes out its buffer whenever some other statements run.
            self._db.executemany("INSERT INTO texts VALUES (?, ?)", texts)
            self._db.executemany("INSERT INTO trigrams (rowid, text) VALUES (?, ?)", texts)

    def _summarise(self, event: Event) -> None:
        row = self._row
        match event:
            case e.Header():
                if event.id != row.id:
                    raise Damage(1, "it is the ledger of another session")
                row.workspace = event.workspace
            case e.Titled(title=text) | e.Prompted(text=text) if isinstance(event, e.Titled) or not row.title:
                row.title = " ".join(text[:400].split())[:100]
            case e.TurnStarted():
                row.turns += 1
            case e.Replied():
                self._usage += event.message.usage
            case e.ModelUsed():
                self._usage += event.usage
            case e.Compacted():
                row.summary, row.kept, self._usage = event.seq, _bounded(event.kept) or 0, event.total

    def _insert(self, event: Event, size: int) -> None:
        db, base, fields = self._db, self._row.base, vars(event)
        own, calls, extension = base + event.seq, calls_of(event), fields.get("extension")
        for to, relation, inverse in pointers_of(event):
            if (other := self._find(to, event.seq)) is None:
                continue
            db.execute("REPLACE INTO links VALUES (?, ?, ?), (?, ?, ?)", (own, relation, other, other, inverse, own))
            # A result and a source do not name their extension themselves.
            if relation == "checkpoint":
                (extension,) = db.execute("SELECT extension FROM events WHERE id = ?", [other]).fetchone()
            elif isinstance(event, e.Withdrawn):
                db.execute("UPDATE events SET message = FALSE WHERE id = ?", [other])
            elif isinstance(event, r.Receipt) and relation == "source":
                db.execute("UPDATE events SET extension = ? WHERE id = ?", (extension, other))
        for name in names_of(event):
            db.execute("REPLACE INTO names VALUES (?, ?, ?)", (base, name, own))
        place = (own, base, self._row.offset, size)
        kind = (event.time, event.type, role_of(event), _is_message(event), _bounded(fields.get("turn")))
        marked = CALL_MARK.join(["", *calls, ""]) if calls else None
        kept = self._row.kept if isinstance(event, e.Compacted) else None
        db.execute("INSERT INTO events VALUES (?,?,?,?,?,?,?,?,?,?,?,?)", (*place, *kind, marked, extension, kept))

    def _find(self, to: int | str | None, seq: int) -> int | None:
        if isinstance(to, str):
            row = self._db.execute("SELECT id FROM names WHERE base = ? AND name = ?", (self._row.base, to)).fetchone()
            return int(row[0]) if row else None
        return self._row.base + to if to is not None and 0 <= to < seq else None

    def _check_end(self, file: BinaryIO, anchor: Anchor | None) -> None:
        """A cut, or a rewrite with a new chain, shows only against the copy of the latest seal."""
        count = self._row.seq
        if anchor and count <= anchor.seq:
            raise Damage(count + 1, f"the ledger was cut: it had been sealed up to line {anchor.seq + 1}")
        if anchor:
            place = "SELECT offset, size FROM events WHERE id = ?"
            offset, size = self._db.execute(place, [self._row.base + anchor.seq]).fetchone()
            if chain_of(line_at(file, offset, size)) != anchor.chain:
                raise Damage(anchor.seq + 1, "it is not the line that was sealed: something before it was rewritten")
        if not count:
            raise Damage(1, "the ledger has no header")


def line_at(file: BinaryIO, offset: int, size: int) -> bytes:
    """An indexed line. The last one of a crashed session may lack its newline."""
    return os.pread(file.fileno(), size - 1, offset) + b"\n"


def _is_message(event: Event) -> bool:
    if isinstance(event, e.ToolFinished):
        return event.reply is not None or event.attached is not None
    return isinstance(event, e.Prompted | e.Briefed | e.Replied | e.Compacted)


def _bounded(number: int | None) -> int | None:
    """JSON's integers have no limit, and SQLite's do."""
    return number if number is not None and 0 <= number < SPAN else None

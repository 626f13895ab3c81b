"""One pass over one ledger, which puts what is new in it into the index.

The bytes that were indexed are hashed again: if they are the same, reading goes on behind them, and if not, the session
is indexed afresh.
"""

import json
import os
import sqlite3
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from typing import BinaryIO

from blake3 import blake3

from sayso.history.database import SPAN
from sayso.history.links import calls_of, names_of, pointers_of
from sayso.history.wording import fold, role_of, words
from sayso.ledger import events as e
from sayso.ledger.lines import Damage, Position, chain_of, parse, scan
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
_BEARING_ON_OTHERS = frozenset([e.Header, e.Compacted, e.Withdrawn, r.Defined, r.Updated])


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


def erase(db: sqlite3.Connection, base: int) -> None:
    ids = f"id BETWEEN {base:d} AND {base + SPAN - 1:d}"
    db.execute(f"INSERT INTO trigrams (trigrams, rowid, text) SELECT 'delete', id, text FROM texts WHERE {ids}")
    for table in ("texts", "links", "events"):
        db.execute(f"DELETE FROM {table} WHERE {ids}")
    for table in ("names", "sessions"):
        db.execute(f"DELETE FROM {table} WHERE base = ?", [base])


class Pass:
    """One reading of one ledger."""

    def __init__(self, db: sqlite3.Connection, store: Store, session: str, gaps: bool) -> None:
        self._db = db
        self._gaps = gaps
        self._store = store
        self._row = Indexed(0, session)
        self._hasher = blake3()
        self._usage = Usage()
        self._anchor: Anchor | None = None
        self._unanchored: str | None = None
        try:
            self._anchor = store.anchor(session)  # Before the ledger, which it may lag but never lead.
        except SaysoError as error:
            self._unanchored = error.message

    def step(self, stamp: str) -> bool:
        """Index one batch, within a transaction, and return whether there is more."""
        if self._row.id not in self._store:  # It was deleted while it waited for its turn.
            return False
        self._row = load(self._db, self._row.id) or self._fresh()
        more, problem = self._read()
        self._row.stamp, self._row.problem = "" if more else stamp, problem
        self._row.digest, self._row.usage = self._hasher.digest(), self._usage.model_dump_json()
        values = astuple(self._row)
        self._db.execute(f"REPLACE INTO sessions VALUES ({', '.join('?' * len(values))})", values)
        return more

    def _fresh(self) -> Indexed:
        (last,) = self._db.execute("SELECT coalesce(max(base), 0) FROM sessions").fetchone()
        self._hasher, self._usage = blake3(), Usage()
        return Indexed(last + SPAN, self._row.id)

    def _restart(self) -> None:
        erase(self._db, self._row.base)
        self._row = self._fresh()

    def _read(self) -> tuple[bool, str | None]:
        """Index one batch. Return whether there is more, and what is wrong with the ledger."""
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
                self._check_end(file)
            except SaysoError as error:
                return False, problem_of(error)
        return False, self._unanchored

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
        taken: list[bytes] = []
        file.seek(start)
        try:
            for line in scan(file, Position(row.seq, row.offset, row.chain)):
                event = parse(line, json.loads(line)["seq"] if self._gaps else row.seq)
                text = (said := words(event, echoes=False)) and fold(said)
                if self._wants(event, text):
                    self._summarise(event)
                    self._insert(event, len(line))
                    texts += [(row.base + event.seq, text)] if text else []
                taken.append(line)
                row.seq, row.offset = event.seq + 1, row.offset + len(line)
                if row.offset - start > _BATCH_BYTES:
                    return True
            return False
        finally:
            self._hasher.update(b"".join(taken))
            row.chain = chain_of(taken[-1]) if taken else row.chain
            # Last, because FTS5 writes out its buffer whenever some other statements run.
            self._db.executemany("INSERT INTO texts VALUES (?, ?)", texts)
            self._add_trigrams(texts)

    def _wants(self, event: Event, text: str) -> bool:
        return True

    def _add_trigrams(self, texts: list[tuple[int, str]]) -> None:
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
            if relation == "checkpoint":  # `max` gives NULL for one that a skim has left out.
                (extension,) = db.execute("SELECT max(extension) FROM events WHERE id = ?", [other]).fetchone()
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

    def _check_end(self, file: BinaryIO) -> None:
        """A cut, or a rewrite with a new chain, shows only against the copy of the latest seal."""
        count, anchor = self._row.seq, self._anchor
        if anchor and count <= anchor.seq:
            raise Damage(count + 1, f"the ledger was cut: it had been sealed up to line {anchor.seq + 1}")
        if anchor:
            place = "SELECT offset, size FROM events WHERE id = ?"
            offset, size = self._db.execute(place, [self._row.base + anchor.seq]).fetchone()
            if chain_of(line_at(file, offset, size)) != anchor.chain:
                raise Damage(anchor.seq + 1, "it is not the line that was sealed: something before it was rewritten")
        if not count:
            raise Damage(1, "the ledger has no header")


class Skim(Pass):
    """A pass that checks every line as usual, but keeps only what a search for `terms` looks at, and no trigrams."""

    def __init__(self, db: sqlite3.Connection, store: Store, session: str, gaps: bool, terms: Sequence[str]) -> None:
        super().__init__(db, store, session, gaps)
        self._terms = terms
        self._sealed = self._anchor and self._anchor.seq

    def _wants(self, event: Event, text: str) -> bool:
        if self._terms[0] in text and all(term in text for term in self._terms):
            return True
        if type(event) is e.ToolStarted:
            return event.extension is not None
        return type(event) in _BEARING_ON_OTHERS or event.seq == self._sealed

    def _add_trigrams(self, texts: list[tuple[int, str]]) -> None:
        pass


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

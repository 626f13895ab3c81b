"""The timelines of all sessions, from the index.

A ledger's rows are stored only as it passes a whole verification. They count for as long as its file and its
outside seal stay as they were then. After any change it is verified again, from its first line.
"""

import json
import sqlite3
from collections.abc import Collection, Container, Iterable, Iterator
from dataclasses import dataclass

from sayso.history.answers import Damaged
from sayso.history.database import Database
from sayso.history.indexing import stamp_of
from sayso.ledger import events as e
from sayso.ledger.audit import timeline
from sayso.ledger.lines import Damage
from sayso.ledger.listing import problem_of
from sayso.ledger.rows import Filter, Row
from sayso.ledger.store import Store
from sayso.ledger.verify import Verifier
from sayso_approvals.errors import SaysoError
from sayso_approvals.record import Event


@dataclass(frozen=True)
class Checked:
    """What an answer rests on. Of the `verified` sessions, some were read `now`, and the rest are as they were."""

    verified: int
    now: int
    unsealed: dict[str, int]
    """The sessions whose last lines no seal signs yet, each with the seq of its last seal."""
    failed: tuple[Damaged, ...]
    """Of these, the answer holds only what a good seal covers."""


@dataclass(frozen=True)
class Findings:
    """The rows that pass a filter, the oldest session first."""

    rows: list[Row]
    workspaces: dict[str, str | None]
    checked: Checked
    unmatched: list[str]
    """If there are no rows: the parts of the filter that match nothing even by themselves."""


def audit(store: Store, wanted: Filter, trusted: Collection[str]) -> Findings:
    """Verify what has changed, and answer. `trusted` fingerprints take the place of the home's own keys."""
    return Database(store.home.index).run(lambda db: _findings(db, store, wanted, trusted))


def _findings(db: sqlite3.Connection, store: Store, wanted: Filter, trusted: Collection[str]) -> Findings:
    now = _catch_up(db, store)
    keys = set(trusted or store.keys.fingerprints())
    db.execute("BEGIN")
    workspaces, unsealed, failed = {}, {}, []
    sessions = "SELECT id, workspace, keys, lines, sealed, problem FROM audited ORDER BY created, id"
    for session, workspace, signed_by, lines, sealed, problem in db.execute(sessions).fetchall():
        if keys and (strangers := set(signed_by.split()) - keys):
            problem = f"it was signed by the key {min(strangers)}, which is not trusted here"
        else:
            workspaces[session] = workspace
        if problem:
            failed.append(Damaged(session=session, problem=problem))
        elif lines > sealed + 1:
            unsealed[session] = sealed
    verified = workspaces.keys() - {each.session for each in failed}
    checked = Checked(len(verified), len(verified & now), unsealed, tuple(failed))

    order = {session: number for number, session in enumerate(workspaces)}
    rows = sorted(_rows(db, wanted, order), key=lambda row: order[row.session])
    parts = {} if rows else wanted.parts()
    return Findings(rows, workspaces, checked, [name for name in parts if not any(_rows(db, parts[name], order))])


def _rows(db: sqlite3.Connection, wanted: Filter, sessions: Container[str]) -> Iterator[Row]:
    """SQLite only narrows the field. The filter decides, as it does for a single session."""
    narrowing = {
        "hash >= :hash AND hash < :hash || 'g'": wanted.hash,
        "extension = :extension": wanted.extension,
        "(denial OR type IN (SELECT value FROM json_each(:types)))": wanted.types,
        "time >= :since": wanted.since,
        "time <= :until": wanted.until,
        "NOT call": not wanted.calls and not wanted.types,
    }
    where = " AND ".join(condition for condition, applies in narrowing.items() if applies) or "TRUE"
    values = vars(wanted) | {"types": json.dumps(list(wanted.types))}
    rows = map(Row._make, db.execute(f"SELECT * FROM entries WHERE {where} ORDER BY rowid", values))
    return (row for row in rows if row.session in sessions and wanted.admits(row))


def _catch_up(db: sqlite3.Connection, store: Store) -> set[str]:
    """Return the sessions that had to be read. Each is read under the write lock, so the latest verdict stands."""
    known = dict(db.execute("SELECT id, stamp FROM audited").fetchall())
    stamps = {session: stamp_of(store, session) for session in store.ids()}
    stale = {session for session, stamp in stamps.items() if not stamp or known.get(session) != stamp}
    for session in sorted(stale | (known.keys() - stamps.keys())):
        db.execute("BEGIN IMMEDIATE")
        db.execute("DELETE FROM entries WHERE session = ?", [session])
        db.execute("DELETE FROM audited WHERE id = ?", [session])
        if session in store:
            _verify(db, store, session)
        db.execute("COMMIT")
    return stale


def _verify(db: sqlite3.Connection, store: Store, session: str) -> None:
    stamp, verifier, problem = stamp_of(store, session), Verifier(None, None), None
    try:
        verifier = Verifier(None, store.anchor(session))
        with store.reader(session) as file:
            rows = (entry.row(session) for entry in timeline(_own(session, verifier.events(file))))
            db.executemany(f"INSERT INTO entries VALUES ({', '.join('?' * len(Row._fields))})", rows)
    except SaysoError as error:
        problem = problem_of(error)
        stamp = stamp if isinstance(error, Damage) else ""  # Any other cause can pass while the files stay the same.
    found: tuple[str | int | None, ...] = (None, "", "", 0, 0)
    if verifier.position.seq:
        state = verifier.state
        keys = " ".join(key.fingerprint for key in state.keys.values())
        found = (state.header.workspace, state.header.time, keys, verifier.position.seq, state.sealed)
    if problem:  # What follows the last good seal may be anyone's.
        db.execute("DELETE FROM entries WHERE session = ? AND seq > ?", [session, found[-1]])
    db.execute("INSERT INTO audited VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (session, stamp, *found, problem))


def _own(session: str, events: Iterable[Event]) -> Iterator[Event]:
    for event in events:
        if isinstance(event, e.Header) and event.id != session:
            raise Damage(1, "it is the ledger of another session")
        yield event

"""Bring the index up to date with the ledgers. One whose size and times have not changed is skipped."""

import contextlib
import math
import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from sayso.history.passes import Pass, Skim, erase, load
from sayso.ledger import events as e
from sayso.ledger.lines import read
from sayso.ledger.store import Store
from sayso_approvals.errors import SaysoError

_SETTLED_NANOSECONDS = 50_000_000


def header_of(store: Store, session: str) -> e.Header | None:
    """The first line of a ledger, if it can be read."""
    with contextlib.suppress(SaysoError, OSError), store.reader(session) as file:
        for event, _ in read(filter(None, [file.readline(1 << 16)])):
            if isinstance(event, e.Header) and event.id == session:
                return event
    return None


class Behind(NamedTuple):
    """A ledger that the index may lag, and by about how many bytes."""

    session: str
    stamp: str
    unread: int


class Indexer:
    """Indexes the sessions of one workspace, or of all. With `gaps` their seqs may skip, as those of receipts do."""

    def __init__(self, store: Store, workspace: str | None, *, gaps: bool = False) -> None:
        self._store = store
        self._gaps = gaps
        self._workspace = workspace
        self._foreign: set[str] = set()

    def behind(self, db: sqlite3.Connection, only: str | None) -> list[Behind]:
        """Forget what is gone, and find what is new, in one session or in all."""
        known = {row["id"]: row for row in db.execute("SELECT id, stamp, workspace, offset FROM sessions")}
        present, found = set(self._store.ids()), []
        for session in known.keys() - present:
            self._forget(db, session)
        for session in sorted(present if only is None else present & {only}):
            row = known.get(session)
            if not (row and row["workspace"] == self._workspace) and self._is_foreign(session):
                continue
            stamp = stamp_of(self._store, session)
            if not (row and stamp and row["stamp"] == stamp):
                found.append(Behind(session, stamp, max(self._size(session) - (row["offset"] if row else 0), 0)))
        return found

    def catch_up(self, db: sqlite3.Connection, behind: list[Behind], seconds: float = math.inf) -> list[Behind]:
        """Index these, a batch to a transaction, for about `seconds` at most. Return those that are not done."""
        deadline = time.monotonic() + seconds
        for done, (session, stamp, _) in enumerate(behind):
            reading, more = Pass(db, self._store, session, self._gaps), True
            while more:
                db.execute("BEGIN IMMEDIATE")
                more = reading.step(stamp)
                db.execute("COMMIT")
                if time.monotonic() > deadline:
                    return behind[done + (not more) :]
        return []

    def skim(
        self, db: sqlite3.Connection, behind: Sequence[Behind], terms: Sequence[str], check: Callable[[], None]
    ) -> None:
        """Add just what one search needs of these, in a transaction that is never committed. `check` can end it."""
        db.execute("BEGIN IMMEDIATE")
        for session, stamp, _ in behind:
            reading, more = Skim(db, self._store, session, self._gaps, terms), True
            while more:
                check()
                more = reading.step(stamp)

    def _size(self, session: str) -> int:
        try:
            return self._store.path(session).lstat().st_size
        except (SaysoError, OSError):
            return 0

    def _is_foreign(self, session: str) -> bool:
        if self._workspace is not None and session not in self._foreign:
            header = header_of(self._store, session)
            if header and header.workspace != self._workspace:
                self._foreign.add(session)
        return session in self._foreign

    def _forget(self, db: sqlite3.Connection, session: str) -> None:
        db.execute("BEGIN IMMEDIATE")
        if row := load(db, session):
            erase(db, row.base)
        db.execute("COMMIT")


def stamp_of(store: Store, session: str) -> str:
    """What changes whenever a ledger or its outside seal does, since no program can set a file's ctime.

    It is empty just after a write: the next could fall in the same tick.
    """
    parts = []
    for path in store.files_of(session):
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if abs(time.time_ns() - status.st_ctime_ns) < _SETTLED_NANOSECONDS:
                return ""
            parts.append(f"{status.st_ino} {status.st_size} {status.st_ctime_ns}")
    return " ".join(parts)

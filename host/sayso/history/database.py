"""The index as a file: its tables, sharing it between processes, and throwing it away when it is damaged.

Every query opens its own connection, so threads share nothing, and the folder can be deleted at any time.
"""

import contextlib
import fcntl
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from sayso.disk.home import private_folder
from sayso.ledger.lines import Damage
from sayso_approvals.errors import Code, SaysoError

T = TypeVar("T")

SPAN = 1 << 32
"""An event's id is its session's `base` plus its seq, and bases lie this far apart: a session is one range of ids."""

# Whoever changes a table, or what goes into it, changes this name too. A new table only raises `_VERSION`.
_FILE = "history-1.sqlite"
_VERSION = 2
_TABLES = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sessions (
    base INTEGER PRIMARY KEY, id TEXT UNIQUE, stamp TEXT, seq INTEGER, offset INTEGER, chain BLOB, digest BLOB,
    workspace TEXT, title TEXT, turns INTEGER, usage TEXT, summary INTEGER, kept INTEGER, problem TEXT);
CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY, base INTEGER, offset INTEGER, size INTEGER, time TEXT, type TEXT, role TEXT,
    message INTEGER, turn INTEGER, calls TEXT, extension TEXT, kept INTEGER);
CREATE INDEX IF NOT EXISTS turns ON events (base, turn) WHERE turn IS NOT NULL;
CREATE INDEX IF NOT EXISTS compactions ON events (base) WHERE kept IS NOT NULL;
CREATE TABLE IF NOT EXISTS names (base INTEGER, name TEXT, id INTEGER, PRIMARY KEY (base, name)) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS links (id INTEGER, relation TEXT, other INTEGER, PRIMARY KEY (id, relation, other))
    WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS texts (id INTEGER PRIMARY KEY, text TEXT);
CREATE VIRTUAL TABLE IF NOT EXISTS trigrams USING fts5 (
    text, content = texts, content_rowid = id, tokenize = 'trigram case_sensitive 1', detail = none, columnsize = 0);
CREATE TABLE IF NOT EXISTS audited (
    id TEXT PRIMARY KEY, stamp TEXT, workspace TEXT, created TEXT, keys TEXT, lines INTEGER, sealed INTEGER,
    problem TEXT);
CREATE TABLE IF NOT EXISTS entries (
    session TEXT, seq INTEGER, time TEXT, type TEXT, actor TEXT, extension TEXT, hash TEXT, denial INTEGER,
    call INTEGER, host TEXT, program TEXT, text TEXT, json TEXT);
CREATE INDEX IF NOT EXISTS entries_by_session ON entries (session);
CREATE INDEX IF NOT EXISTS entries_by_hash ON entries (hash);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_PATIENCE_SECONDS = 300
_CONTENDED = ("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")
_NOT_ITS_FAULT = ("SQLITE_FULL", "SQLITE_NOMEM")


class Database:
    """The way to the index in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._closed = threading.Event()

    def run(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Do `work`, which is begun again if another process is writing, and once more if the index is damaged."""
        deadline, rebuilt = time.monotonic() + _PATIENCE_SECONDS, False
        try:
            while True:
                self.require_open()
                try:
                    return self._attempt(work)
                except (sqlite3.DatabaseError, Damage) as error:  # Damage: a line is not where the index has it.
                    name = getattr(error, "sqlite_errorname", "")
                    if name.startswith(_CONTENDED) and time.monotonic() < deadline:
                        self._closed.wait(0.02)
                    elif not self._closed.is_set():
                        if rebuilt or name.startswith(_CONTENDED + _NOT_ITS_FAULT):
                            raise
                        self.discard()
                        rebuilt = True
        except (sqlite3.DatabaseError, OSError) as error:
            hint = "Check that the disk has room. The folder is only a cache, and can be deleted."
            raise SaysoError(Code.FILE_UNREADABLE, f"cannot use the index in {self._folder}: {error}", hint) from None

    def require_open(self) -> None:
        """Raise once it has been closed."""
        if self._closed.is_set():
            raise SaysoError(Code.SESSION_CLOSED, "history is closed")

    def close(self) -> None:
        """End the queries in progress. What they have indexed so far stays."""
        self._closed.set()

    def _attempt(self, work: Callable[[sqlite3.Connection], T]) -> T:
        with (
            self._held(fcntl.LOCK_SH),
            contextlib.closing(sqlite3.connect(self._folder / _FILE, timeout=0.5, isolation_level=None)) as connection,
        ):
            connection.row_factory = sqlite3.Row
            connection.set_progress_handler(self._closed.is_set, 10_000)
            connection.executescript("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY")
            if connection.execute("PRAGMA user_version").fetchone()[0] < _VERSION:
                connection.executescript(_TABLES)
            return work(connection)

    def discard(self) -> None:
        """Delete the index. The next query builds it again."""
        with self._held(fcntl.LOCK_EX):  # SQLite's files must not be unlinked under another connection.
            for suffix in ("-wal", "-shm", ""):
                (self._folder / (_FILE + suffix)).unlink(missing_ok=True)

    @contextlib.contextmanager
    def _held(self, kind: int) -> Iterator[None]:
        descriptor = os.open(private_folder(self._folder), os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(descriptor, kind)
            yield
        finally:
            os.close(descriptor)

"""The snapshots of one workspace, as one SQLite file that its sessions share. A snapshot is there whole or not at all.

`objects` holds bytes by their hash. `roots` names the snapshots that each session has taken, and whatever no root
leads to can be deleted.
"""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from blake3 import blake3

from sayso.undo.entries import Folder

_TABLES = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE IF NOT EXISTS objects (hash BLOB PRIMARY KEY, data BLOB);
CREATE TABLE IF NOT EXISTS roots (session TEXT, hash BLOB, whole INTEGER, time REAL, PRIMARY KEY (session, hash));
PRAGMA user_version = 1;
"""


class Missing(sqlite3.DataError):
    """An object has been cleaned up, or no longer has its hash."""


def hashed(data: bytes) -> bytes:
    """The name of an object."""
    return blake3(data).digest()


class Objects:
    """The open file. One thread at a time may use it. It waits for another writer for `patience` seconds."""

    def __init__(self, folder: Path, patience: float = 30) -> None:
        self.path = folder / "objects-1.sqlite"
        self._db = sqlite3.connect(self.path, timeout=patience, isolation_level=None, check_same_thread=False)
        try:
            self._db.executescript("PRAGMA journal_mode = TRUNCATE; PRAGMA cache_size = -16384")
            if not self._db.execute("PRAGMA user_version").fetchone()[0]:
                self._db.executescript(_TABLES)
        except sqlite3.Error:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One transaction, beside which nobody else writes or deletes."""
        self._db.execute("BEGIN IMMEDIATE")
        with self._db:
            yield

    def put(self, data: bytes) -> bytes:
        """Keep `data`, and return its hash."""
        self._db.execute("INSERT OR IGNORE INTO objects VALUES (?, ?)", (hash := hashed(data), data))
        return hash

    def get(self, hash: bytes) -> bytes:
        """The bytes that have this hash."""
        row = self._db.execute("SELECT data FROM objects WHERE hash = ?", (hash,)).fetchone()
        if row is None or hashed(row[0]) != hash:
            raise Missing("a part of the snapshot is missing")
        return bytes(row[0])

    def folder(self, hash: bytes) -> Folder:
        """The folder that has this hash. The empty hash gives an empty one."""
        return Folder.load(self.get(hash)) if hash else Folder()

    def keep(self, session: str, root: bytes, *, whole: bool) -> None:
        """Note that a session has this snapshot, of the `whole` workspace or of some paths."""
        self._db.execute("INSERT OR REPLACE INTO roots VALUES (?, ?, ?, ?)", (session, root, whole, time.time()))

    def latest(self) -> bytes:
        """The latest snapshot of the whole workspace, whoever took it."""
        row = self._db.execute("SELECT hash FROM roots WHERE whole ORDER BY rowid DESC LIMIT 1").fetchone()
        return bytes(row[0]) if row else b""

    def sessions(self) -> dict[str, float]:
        """When each session took its last snapshot."""
        return dict(self._db.execute("SELECT session, max(time) FROM roots GROUP BY session"))

    def forget(self, session: str, check: Callable[[], None]) -> None:
        """Delete what only this session's snapshots hold. `check` may raise to give up."""
        self._db.execute("PRAGMA secure_delete = ON")
        with self.writing():
            self._db.execute("DELETE FROM roots WHERE session = ?", (session,))
            ahead = [root for (root,) in self._db.execute("SELECT hash FROM roots")]
            folders: set[bytes] = set()  # Apart from the files, one of which could have a folder's very bytes.
            files: set[bytes] = set()
            while ahead:
                check()
                if (hash := ahead.pop()) not in folders:
                    folders.add(hash)
                    with suppress(Missing):
                        for entry in self.folder(hash).entries().values():
                            (ahead.append if entry.is_folder else files.add)(entry.content)
            for row in self._db.execute("SELECT hash FROM objects").fetchall():
                if row[0] not in files and row[0] not in folders:
                    check()
                    self._db.execute("DELETE FROM objects WHERE hash = ?", row)

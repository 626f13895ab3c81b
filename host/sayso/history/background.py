"""Finish the index in a thread, once a search has had to do without it."""

import contextlib
import sqlite3
import threading
import time
from functools import partial

from sayso.history.database import Database
from sayso.history.indexing import Indexer
from sayso_approvals.errors import SaysoError

_WORK_SECONDS = 0.75
_REST_SECONDS = 0.11
"""It holds no lock meanwhile. Whoever waits to write, here or in another process, tries at least every 0.1 s."""


class Background:
    """One thread at most, which ends when its work is done or the database closes."""

    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def running(self) -> bool:
        """Whether it has work left."""
        return bool(self._thread and self._thread.is_alive())

    def start(self, only: str | None) -> None:
        """Begin to index one session or all, unless the thread is running."""
        with self._starting:
            if not self.running:
                (thread := threading.Thread(target=self._run, args=[only], daemon=True)).start()
                self._thread = thread

    def wait(self) -> None:
        """Block until the thread has ended."""
        with self._starting:
            thread = self._thread
        if thread:
            thread.join()

    def _run(self, only: str | None) -> None:
        with contextlib.suppress(SaysoError):  # It was closed, or else the next query meets the same error.
            while not self._database.run(partial(self._work, only)):
                time.sleep(_REST_SECONDS)

    def _work(self, only: str | None, db: sqlite3.Connection) -> bool:
        return self._indexer.catch_up(db, self._indexer.behind(db, only), _WORK_SECONDS)

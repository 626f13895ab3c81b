"""Finish the index in a thread, once a search has had to do without it."""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator

from sayso.history.database import Database
from sayso.history.indexing import Indexer
from sayso_approvals.errors import SaysoError


class Background:
    """The thread gives way to this process's queries at the end of each batch, and ends when the database closes."""

    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer
        self._changed = threading.Condition()
        self._queries = 0
        self._thread: threading.Thread | None = None

    @property
    def running(self) -> bool:
        """Whether it has work left."""
        return bool(self._thread and self._thread.is_alive())

    @contextlib.contextmanager
    def query(self) -> Iterator[None]:
        """Surrounds each query."""
        with self._changed:
            self._queries += 1
        try:
            yield
        finally:
            with self._changed:
                self._queries -= 1
                self._changed.notify_all()

    def start(self) -> None:
        """Start the thread, unless it is running."""
        with self._changed:
            if not self.running:
                self._thread = threading.Thread(target=self._run, name="sayso index", daemon=True)
                self._thread.start()

    def wait(self) -> None:
        """Block until the thread has ended."""
        if thread := self._thread:
            thread.join()

    def _run(self) -> None:
        with contextlib.suppress(SaysoError):  # It was closed, or else the next query meets the same error.
            finished = False
            while not finished:
                with self._changed:  # With no connection open, since a query may have to discard the index.
                    self._changed.wait_for(lambda: not self._queries)
                finished = self._database.run(self._catch_up)

    def _catch_up(self, db: sqlite3.Connection) -> bool:
        return self._indexer.catch_up(db, self._indexer.behind(db, None), lambda: self._queries)

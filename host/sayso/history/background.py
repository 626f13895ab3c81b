"""Finish the index in a thread, once a search has had to do without it."""

import contextlib
import threading
import time
from functools import partial

from sayso.history.database import Database
from sayso.history.indexing import Behind, Indexer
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

    def start(self, behind: list[Behind]) -> None:
        """Begin to index these, unless the thread is running."""
        with self._starting:
            if not self.running:
                (thread := threading.Thread(target=self._run, args=[behind], daemon=True)).start()
                self._thread = thread

    def wait(self) -> None:
        """Block until the thread has ended."""
        with self._starting:
            thread = self._thread
        if thread:
            thread.join()

    def _run(self, behind: list[Behind]) -> None:
        with contextlib.suppress(SaysoError):  # It was closed, or else the next query meets the same error.
            while behind:
                behind = index_some(self._database, self._indexer, behind)


def index_some(database: Database, indexer: Indexer, behind: list[Behind]) -> list[Behind]:
    """Work for a while, and then give others a turn. Return what is left."""
    if behind := database.run(partial(indexer.catch_up, behind=behind, seconds=_WORK_SECONDS)):
        time.sleep(_REST_SECONDS)
    return behind

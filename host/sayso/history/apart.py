"""Finish the index in a process of its own, so that a command can end as soon as it has answered."""

import contextlib
import fcntl
import os
from pathlib import Path

from sayso.history.background import index_some
from sayso.history.database import Database
from sayso.history.indexing import Behind, Indexer


def finish_apart(folder: Path, indexer: Indexer, behind: list[Behind]) -> None:
    """Fork a process that indexes these, and outlives this one. No other thread may be running.

    It ends early if another such process is at work, or if the index is deleted.
    """
    with contextlib.suppress(OSError):  # The next search tries again.
        if not os.fork():
            try:
                _detach()
                lock = os.open(folder / "builder.lock", os.O_CREAT | os.O_WRONLY, 0o600)
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                while behind and os.fstat(lock).st_nlink:
                    behind = index_some(Database(folder), indexer, behind)
            finally:
                os._exit(0)  # Also after an error, which the next search meets and reports.


def _detach() -> None:
    """Let go of the terminal, and of every pipe whose reader waits for the command's end."""
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nothing, stream)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))

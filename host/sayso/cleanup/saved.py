"""Delete one session's share of a workspace's snapshots. Being busy for `patience` seconds is an OSError."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from sayso.disk.holding import discard, held
from sayso.undo.objects import Objects


def sessions(folder: Path, patience: float) -> dict[str, float]:
    """When each session last took a snapshot. A folder that is damaged holds nobody's."""
    try:
        with closing(Objects(folder, patience)) as objects:
            return objects.sessions()
    except sqlite3.OperationalError as error:
        raise _unusable(folder, error) from None
    except sqlite3.DatabaseError:
        return {}


def forget(folder: Path, session: str, patience: float, check: Callable[[], None]) -> None:
    """The folder itself goes with its last session, unless another is about to save there."""
    if sessions(folder, patience).keys() <= {session} and discard(folder):
        return
    try:
        with held(folder, create=False), closing(Objects(folder, patience)) as objects:
            objects.forget(session, check)
    except sqlite3.Error as error:
        raise _unusable(folder, error) from None
    for note in folder.glob(f"{session}.*"):
        note.unlink()


def _unusable(folder: Path, error: sqlite3.Error) -> OSError:
    return OSError(f"the snapshots in {folder} cannot be used: {error}")

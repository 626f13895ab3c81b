"""Remember in which session of each workspace a person last typed, so that `-c` can pass over later scripts."""

import contextlib
import os
from pathlib import Path

from sayso.disk.home import Home, private_folder
from sayso.session.records import Records
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import digest


def note_typed(home: Home, workspace: Path, session: str) -> None:
    """The person has typed in this session. If that cannot be noted, `-c` takes the latest session."""
    with contextlib.suppress(OSError, SaysoError):
        private_folder((note := _note(home, workspace)).parent)
        note.write_text(session)


def last_typed(home: Home, workspace: Path) -> str | None:
    """That session, if it is still there."""
    with contextlib.suppress(OSError, ValueError, SaysoError):
        summary = Records(home).summary(_note(home, workspace).read_text())
        return summary.id if summary.may_be_in(workspace) else None
    return None


def _note(home: Home, workspace: Path) -> Path:
    return home.state / "last-typed" / digest(os.fsencode(workspace))

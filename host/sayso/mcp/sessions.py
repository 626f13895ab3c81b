"""Which session a server serves. A workspace keeps its own from one start to the next, and one more for each rival."""

import contextlib
from pathlib import Path

from sayso.config.settings import Settings
from sayso.disk.home import private_folder
from sayso.session.session import Session
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import digest

_LOST = (Code.SESSION_NOT_FOUND, Code.LEDGER_DAMAGED, Code.SESSION_MISMATCH, Code.WORKSPACE_MISMATCH)


def open_session(settings: Settings, workspace: Path, session: str | None) -> tuple[Session, list[str]]:
    """The session named, or else the workspace's oldest that is free, with notes on any that were passed over."""
    settings = settings.model_copy(update={"model": None})
    if session is not None:
        return Session(resume=session, settings=settings, builtin_tools=False), []

    # One empty file for each session: there is nothing to parse, and servers that start together need no lock.
    markers = settings.home.state / "mcp" / digest(bytes(workspace))
    notes: list[str] = []
    for marker in _oldest_first(markers):
        try:
            return Session(workspace, resume=marker.name, settings=settings, builtin_tools=False), notes
        except SaysoError as error:
            if error.code in _LOST:
                notes.append(f"An earlier session of this workspace is lost, with its approvals: {error}")
                with contextlib.suppress(OSError):
                    marker.unlink()
            elif error.code is Code.SESSION_LOCKED:
                notes.append(f"Session {marker.name} is open elsewhere, so this server has a session of its own.")
            else:
                raise
    opened = Session(workspace, settings=settings, builtin_tools=False)
    try:
        (private_folder(markers) / opened.id).touch(0o600)
    except OSError as error:
        notes.append(f"Cannot write to {markers}: {error.strerror}. To come back here, use: --session {opened.id}")
    return opened, notes


def _oldest_first(folder: Path) -> list[Path]:
    made = {}
    for marker in folder.glob("*"):
        with contextlib.suppress(OSError):  # Another server has just removed it.
            made[marker] = marker.lstat().st_mtime_ns
    return sorted(made, key=made.__getitem__)

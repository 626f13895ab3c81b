"""Find the ledger that a session is to run on: a new one, an old one, or a fork."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sayso.disk.scratch import sweep
from sayso.ledger import listing
from sayso.ledger.fork import fork as fork_draft
from sayso.ledger.journal import Journal
from sayso.ledger.store import Store, draft
from sayso_approvals.approval import Signer
from sayso_approvals.errors import Code, SaysoError


@dataclass(frozen=True)
class Opened:
    """A ledger, with how many torn bytes it lost on opening, and what the person should be told."""

    journal: Journal
    new: bool = False
    dropped: int = 0
    notes: tuple[str, ...] = ()


def open_journal(
    store: Store, workspace: str | os.PathLike[str] | None, *, resume: str | None, fork: str | None, memory: bool
) -> Opened:
    """Open the ledger for writing. An old session stays in its own workspace, so `workspace` may only confirm it."""
    if resume is not None and (fork is not None or memory):
        raise SaysoError(Code.USAGE, "a resumed session is neither a fork nor in memory", "Choose one.")
    if (old := resume if fork is None else fork) is None:
        folder = _folder(workspace or ".")
        return Opened(draft(Signer(os.urandom(32)), folder) if memory else store.create(folder), new=True)

    home = listing.summary(store, old).workspace
    if home and not workspace and not os.path.lexists(home):
        hint = f"Create that folder again, or carry the session into another, from there: sayso --fork {old}"
        raise SaysoError(Code.FILE_UNREADABLE, f"the workspace of session {old} is gone: {home}", hint)
    folder = _folder(workspace or home or ".")
    if home is not None and str(folder) != home and fork is None:
        first = "Resume it from there, or" if os.path.isdir(home) else "That folder was moved or deleted. You can"
        hint = f"{first} carry it over without its approvals: sayso --fork {old}"
        raise SaysoError(Code.WORKSPACE_MISMATCH, f"session {old} belongs to the workspace {home}", hint)
    if fork is None:
        journal, dropped = store.resume(old)
        return Opened(journal, dropped=dropped)
    with store.reader(old) as file:
        journal, note = (
            fork_draft(file, Signer(os.urandom(32)), folder) if memory else fork_journal(store, file, folder)
        )
    return Opened(journal, notes=tuple(filter(None, [note or store.doubt(old)])))


def fork_journal(store: Store, lines: Iterable[bytes], workspace: Path, turn: int | None = None) -> tuple[Journal, str]:
    """A fork on disk, and a note if its parent is damaged."""
    journal, note = fork_draft(lines, store.signer, workspace, turn)
    return store.save(journal), note


def sweep_scratch(store: Store, opened: str) -> None:
    """Delete the scratch folders that a killed host left: those of the session just `opened`, and of closed ones."""

    def abandoned(session: str) -> bool:
        try:
            return session == opened or not store.is_live(session)
        except SaysoError:  # It has no ledger, so it may be alive in some program's memory.
            return False

    sweep(store.home.scratch, abandoned)


def _folder(workspace: str | os.PathLike[str]) -> Path:
    try:
        folder = Path(os.path.realpath(workspace, strict=True))
        os.scandir(folder).close()
    except (OSError, ValueError) as error:
        message = f"the workspace {os.fspath(workspace)} cannot be used: {getattr(error, 'strerror', error)}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Name a folder that exists.") from None
    return folder

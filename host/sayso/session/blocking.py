"""Block a hash for every session of a home, and find the sessions in which it runs."""

import contextlib
from datetime import UTC, datetime
from pathlib import Path

from sayso.config.blocklist import read_list, set_blocked
from sayso.config.settings import Settings
from sayso.disk.home import Home
from sayso.extensions.approval import account
from sayso.ledger.store import Store
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target, check_hash
from sayso_approvals.transitions import Status


def block(home: Home, hash: str, why: str) -> str:
    """Put a hash on the person's own list, and return it as it is written there."""
    note = f"{why.strip() or 'no reason given'} (by {account()}, {datetime.now(UTC):%Y-%m-%d})"
    # A reason that begins with a hash would read as two hashes on one line.
    set_blocked(home, hash := check_hash(hash), f"reason: {note}" if len(note.partition(" ")[0]) >= 64 else note)
    return hash


def unblock(settings: Settings, hash: str) -> str:
    """Take a hash off the person's own list. Raises if it was not there, or is on a shared list too."""
    was_there = set_blocked(settings.home, hash := check_hash(hash), None)
    for path in settings.trust.blocked:
        if hash in read_list(Path(path)):
            message = f"{hash} is {'off your own list, but still ' * was_there}blocked in {path}"
            raise SaysoError(Code.BLOCKED, message, "Have whoever keeps that list take it off.")
    if not was_there:
        raise SaysoError(
            Code.NOT_FOUND, f"{hash} is not blocked", "`sayso extension list` shows what you have blocked."
        )
    return hash


def running(home: Home, hash: str) -> dict[Target, str]:
    """Each revision with these bytes that runs in a live session on disk, with its workspace."""
    store = Store(home)
    found: dict[Target, str] = {}
    for session in sorted(folder.name for folder in home.inbox.glob("*")):  # Only an open session has an inbox.
        with contextlib.suppress(SaysoError):  # It has just closed, or is damaged and says so itself.
            if store.is_live(session):
                state = store.snapshot(session).state
                targets = (each.target for each in state.lifecycle.revisions(Status.RUNNING))
                found |= {target: state.header.workspace for target in targets if target.hash == hash}
    return found

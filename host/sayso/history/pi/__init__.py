"""Bring a session over from the Pi coding agent: its conversation, and none of its extensions or approvals."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sayso.history.pi.conversion import Conversion
from sayso.history.pi.reading import read_branch
from sayso.ledger.store import Store
from sayso_approvals.errors import Code, SaysoError

__all__ = ["Imported", "import_pi"]


@dataclass(frozen=True)
class Imported:
    """The new session. `left_out` counts what did not come over, by kind."""

    id: str
    ledger: Path
    messages: int
    left_out: dict[str, int]
    unanswered: int
    """How many tool calls had no result, and were given one that says so."""


def import_pi(store: Store, path: Path, workspace: Path, keys: Iterable[str] = ()) -> Imported:
    """Make a session of `workspace` from the current branch of a Pi file, whole or not at all, and without `keys`."""
    try:
        with path.open("rb") as file:
            branch = read_branch(file, keys)
        conversion = Conversion(branch)
    except OSError as error:
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot read {path}: {error.strerror}", "Check the path.") from None
    except SaysoError as error:
        raise SaysoError(error.code, f"cannot import {path}: {error.message}", error.hint) from None
    journal = store.create(workspace, conversion.events, imported_from="pi")
    journal.close()
    left_out = dict(sorted(branch.left_out.items()))
    return Imported(journal.session, store.path(journal.session), len(conversion.messages), left_out, conversion.closed)

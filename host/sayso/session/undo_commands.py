"""`/diff`, `/undo` and `/redo`."""

import re
from typing import TYPE_CHECKING

from sayso.session.grammar import Outcome
from sayso.session.session import Session
from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from sayso.undo.reports import Report

_STEP = re.compile(r"[bc]?[0-9]{1,9}")


async def diff(session: Session, turn: str | None = None, file: str | None = None) -> Outcome:
    if turn is not None and not _STEP.fullmatch(turn):
        turn, file = None, " ".join(filter(None, (turn, file))).strip("'\"")
    return _outcome(await session._undo.diff(turn, file))


async def undo(session: Session, turn: str | None = None, force: str | None = None) -> Outcome:
    # Forcing needs its turn: after a plain /undo, the default has moved on to the one before.
    if (turn is not None and not _STEP.fullmatch(turn)) or force not in (None, "force"):
        raise SaysoError(Code.USAGE, "wrong arguments for /undo", "Write: /undo, /undo TURN or /undo TURN force")
    return _outcome(await session._undo.undo(turn, force=force is not None))


async def redo(session: Session) -> Outcome:
    return _outcome(await session._undo.redo())


def _outcome(report: "Report") -> Outcome:
    return Outcome(report.message, report.data, diffs=report.diffs)

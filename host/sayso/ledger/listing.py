"""Tell sessions apart at a glance, from the beginning of each ledger. Nothing here is verified."""

import contextlib
import io
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from sayso.ledger import events as e
from sayso.ledger.files import LedgerFiles
from sayso.ledger.lines import kind_of, parse, read, scan
from sayso_approvals.errors import Code, SaysoError

_GLANCE = 256 * 1024
_UNASKED = (b"session", b"session/upgraded", b"session/key-changed", b"seal", b"source/stored")
"""What merely opening a session can write."""


@dataclass(frozen=True)
class Summary:
    """A session at a glance. It is `empty` if nothing happened in it, and has a `problem` if it cannot be read."""

    id: str
    ledger: Path
    updated: str
    workspace: str | None = None
    created: str | None = None
    title: str = ""
    parent: str | None = None
    empty: bool = False
    problem: str | None = None

    def may_be_in(self, workspace: Path) -> bool:
        """Whether it belongs to this workspace, or has no header left to say."""
        return self.workspace == str(workspace) or self.created is None


def problem_of(error: SaysoError) -> str:
    """What a listing or the index keeps of the reason why a ledger cannot be read."""
    return f"{error.message} ({error.code})" if error.code is Code.LEDGER_TOO_NEW else error.message


def is_too_new(problem: str) -> bool:
    """Whether such a ledger is of a newer format, and so not damaged."""
    return problem.endswith(f"({Code.LEDGER_TOO_NEW})")


def summaries(store: LedgerFiles, workspace: Path | None = None) -> list[Summary]:
    """The sessions, of one workspace or of all, the latest first."""
    found = []
    for session in store.ids():
        with contextlib.suppress(SaysoError, OSError):  # It has been deleted since it was listed.
            found.append(summary(store, session))
    mine = (each for each in found if workspace is None or each.workspace == str(workspace))
    return sorted(mine, key=lambda each: each.updated, reverse=True)


def summary(store: LedgerFiles, session: str) -> Summary:
    """What the beginning of a ledger says about its session."""
    path = store.path(session)
    updated = datetime.fromtimestamp(path.lstat().st_mtime, UTC).isoformat(timespec="microseconds")[:-6] + "Z"
    header, title, problem, empty = None, "", None, True
    try:
        with store.reader(session) as file:
            for seq, line in enumerate(scan(io.BytesIO(file.read(_GLANCE)))):
                kind = kind_of(line)
                empty = empty and (kind in _UNASKED or b'"actor":"host"' in line)
                if kind in (b"session", b"session/titled") or (kind == b"message/user" and not title):
                    match parse(line, seq):
                        case e.Header() as event:
                            header = event
                        case e.Titled(title=text) | e.Prompted(text=text):
                            title = " ".join(text[:400].split())[:100]
    except SaysoError as error:
        problem = _first_problem(store, session) or problem_of(error)
    if header is None:
        return Summary(session, path, updated, problem=problem or "line 1: it has no header")
    if header.id != session:
        return Summary(session, path, updated, None, header.time, problem=f"line 1: it is the ledger of {header.id}")
    parent = header.parent.session if header.parent else None
    return Summary(session, path, updated, header.workspace, header.time, title, parent, empty, problem)


def _first_problem(store: LedgerFiles, session: str) -> str | None:
    """A glance parses few lines, and one that it skipped may have begun a newer format."""
    try:
        with store.reader(session) as file:
            deque(read(io.BytesIO(file.read(_GLANCE))), maxlen=0)
    except SaysoError as error:
        return problem_of(error)
    return None


def latest(store: LedgerFiles, workspace: Path) -> str:
    """The session of this workspace in which something last happened."""
    if found := sorted(filter(lambda each: each.may_be_in(workspace), summaries(store)), key=lambda each: each.empty):
        if found[0].workspace is None and not is_too_new(found[0].problem or ""):
            message = f"the latest session, {found[0].id}, may be this folder's but is damaged at {found[0].problem}"
            raise SaysoError(Code.LEDGER_DAMAGED, message, "Name another with --resume. See: sayso sessions list")
        return found[0].id
    raise SaysoError(Code.SESSION_NOT_FOUND, f"{workspace} has no session yet", "See all: sayso sessions list")

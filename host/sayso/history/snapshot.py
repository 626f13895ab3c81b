"""One consistent look at the index. It says where events lie; what they say is read from the ledgers themselves."""

import contextlib
import sqlite3
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple, cast

from sayso.history.answers import Cited, Damaged, Excerpt
from sayso.history.database import SPAN
from sayso.history.passes import CALL_MARK, Indexed, line_at, load
from sayso.history.queries import Citation, Filters
from sayso.history.wording import fold, words
from sayso.ledger.lines import parse
from sayso.ledger.listing import is_too_new
from sayso.ledger.store import Store
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event

EVENTS = "events e CROSS JOIN sessions s ON s.base = e.base"
_SURFACE = """CASE WHEN NOT e.message THEN 'log-only'
    WHEN e.id - e.base >= iif(e.kept IS NULL, s.kept, s.summary) THEN 'current' ELSE 'shadowed' END"""
_MAX_TRIGRAMS = 16


class Found(NamedTuple):
    """An event, with its place in history."""

    cited: Cited
    event: Event

    def excerpt(self, characters: int, offset: int = 0) -> Excerpt:
        """Up to so many characters of it."""
        text, end = words(self.event), offset + characters
        return Excerpt(**vars(self.cited), text=text[offset:end], continues=end if end < len(text) else None)


class Selection(NamedTuple):
    """The FROM and WHERE of a statement about events `e`, sessions `s` and, if it names text, texts `t`."""

    sql: str
    values: dict[str, Any]
    key: str
    """The column of ids that the statement walks along."""


def terms_of(text: str) -> list[str]:
    """The words of a search, as they are compared."""
    return list(dict.fromkeys(fold(text).split()))


def no_session(session: str) -> SaysoError:
    """The same error for a session that is gone and for one of another workspace."""
    return SaysoError(Code.SESSION_NOT_FOUND, f"there is no session {session[:80]!r}", "Take an id from a search hit.")


class Snapshot(contextlib.ExitStack):
    """The sessions of one workspace, or of all, while the `with` block lasts."""

    def __init__(
        self, db: sqlite3.Connection, store: Store, workspace: str | None, *, gaps: bool, skimmed: bool
    ) -> None:
        super().__init__()
        self._gaps = gaps
        self.db = db
        self._store = store
        self._workspace = workspace
        self._open: tuple[str, BinaryIO] | None = None
        self._skimmed = skimmed
        if not skimmed:  # `Indexer.skim` has begun one. Closing the connection rolls either back.
            db.execute("BEGIN")

    def session(self, session: str) -> Indexed:
        """A session that may be seen from here. One without a header has no workspace, and no events either."""
        row = load(self.db, session)
        if not row or (self._workspace is not None and row.workspace not in (None, self._workspace)):
            raise no_session(session)
        return row

    def locate(self, citation: str) -> tuple[Indexed, int]:
        """The session and the id of a cited event."""
        name, seq = Citation.parse(citation)
        session = self.session(name)
        if seq < session.seq:
            if self._gaps and not self.ids("SELECT id FROM events WHERE id = ?", [session.base + seq]):
                raise SaysoError(Code.NOT_FOUND, f"line {seq + 1} is no receipt, so this export leaves it out")
            return session, session.base + seq
        if session.problem and is_too_new(session.problem):
            raise SaysoError(Code.LEDGER_TOO_NEW, f"session {name} is too new: {session.problem}", "Upgrade sayso.")
        if session.problem:
            message = f"session {name} is damaged: {session.problem}"
            raise SaysoError(Code.LEDGER_DAMAGED, message, "Only the lines before the damage can be read.")
        message = f"session {name} has no event {seq}"
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, f"Its last is {Citation(name, session.seq - 1)}.")

    def damaged(self, only: str | None) -> tuple[Damaged, ...]:
        """The ledgers that a search could not cover."""
        rows = self.db.execute(
            """SELECT id, problem FROM sessions WHERE problem IS NOT NULL AND coalesce(id = :only, TRUE)
            AND coalesce(workspace = :workspace, TRUE) ORDER BY id""",
            {"only": only, "workspace": self._workspace},
        )
        return tuple(Damaged(session=session, problem=problem) for session, problem in rows)

    def select(self, filters: Filters, terms: Sequence[str]) -> Selection:
        """The events that pass `filters` and hold all the `terms`."""
        base = None if filters.session is None else self.session(filters.session).base
        values = dict(filters) | {"workspace": self._workspace, "base": base, "mark": CALL_MARK}
        # The trigrams only narrow the field, and `instr` decides. So a word of two letters needs no rule of its own.
        grams = list(dict.fromkeys(term[at : at + 3] for term in terms for at in range(len(term) - 2)))
        grams = [] if self._skimmed else grams[:: len(grams) // _MAX_TRIGRAMS + 1]
        key = "trigrams.rowid" if grams else "e.id"
        conditions = {
            "workspace": "s.workspace = :workspace",
            "base": f"{key} BETWEEN :base AND :base + {SPAN - 1}",
            "role": "e.role = :role",
            "type": "(e.type = :type OR e.type GLOB :type || '/*')",
            "turn": "e.turn = :turn",
            "tool_call": "instr(e.calls, :mark || :tool_call || :mark)",
            "extension": "e.extension = :extension",
            "surface": f"{_SURFACE} = :surface",
        }
        where = [condition for name, condition in conditions.items() if values[name] is not None]
        where += [f"instr(t.text, :term{number})" for number in range(len(terms))]
        values |= {f"term{number}": term for number, term in enumerate(terms)}
        tables = f"{EVENTS} CROSS JOIN texts t ON t.id = e.id" if terms else EVENTS
        if grams:
            tables = f"trigrams CROSS JOIN {tables}"
            where += ["trigrams MATCH :grams", "e.id = trigrams.rowid"]
            values["grams"] = " ".join('"' + gram.replace('"', '""') + '"' for gram in grams)
        return Selection(f"FROM {tables} WHERE {' AND '.join(where) or 'TRUE'}", values, key)

    def time_of(self, key: int) -> str | None:
        """When the event with this id happened. None if a skim has left it out."""
        (time,) = self.db.execute("SELECT max(time) FROM events WHERE id = ?", [key]).fetchone()
        return cast(str | None, time)

    def ids(self, sql: str, values: Sequence[Any] | dict[str, Any]) -> list[int]:
        """The first column of a statement's rows."""
        return [row[0] for row in self.db.execute(sql, values)]

    def get(self, key: int) -> Found:
        """The event with this id."""
        row = self.db.execute(
            f"""SELECT s.id AS session, e.id - e.base AS seq, e.time, e.type, e.role, {_SURFACE} AS surface,
            e.turn, e.extension, e.offset, e.size FROM {EVENTS} WHERE e.id = ?""",
            [key],
        ).fetchone()
        if row is None:
            raise sqlite3.DatabaseError("an event is missing")
        fields = dict(row)
        event = parse(line_at(self._ledger(row["session"]), fields.pop("offset"), fields.pop("size")), row["seq"])
        return Found(Cited(citation=str(Citation(row["session"], row["seq"])), **fields), event)

    def _ledger(self, session: str) -> BinaryIO:
        """One file at a time, for hits may lie in more sessions than a process can have open."""
        if not self._open or self._open[0] != session:
            self.close()
            self._open = session, self.enter_context(self._store.reader(session))
        return self._open[1]

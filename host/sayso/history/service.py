"""The one query service behind the model's tools, `ctx.history`, the command line and the viewer."""

import asyncio
import json
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from sayso.history import browsing
from sayso.history.answers import Family, Hits, Links, Overview, Surroundings
from sayso.history.apart import finish_apart
from sayso.history.background import Background
from sayso.history.database import Database
from sayso.history.indexing import Behind, Indexer
from sayso.history.lineage import lineage
from sayso.history.queries import Citation, Lineage, Listing, Query, Search, Trace, Window
from sayso.history.search import search, sought
from sayso.history.snapshot import Found, Snapshot
from sayso.history.trace import trace
from sayso.history.wording import TOOL_NAMES
from sayso.ledger.store import Store
from sayso.values.messages import ToolSpec
from sayso.values.tool import MAX_SHOWN_BYTES, Action, Invocation, Output, Tool
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject, Value

T = TypeVar("T")

_QUERIES: dict[str, type[Query]] = {"search": Search, "window": Window, "trace": Trace, "lineage": Lineage}
_MAX_HITS = 1000
_CHARACTERS = 16_000
_LINKS = 20
_RELATIVES = 1000
_WORKER_BYTES = 4 << 20
_MOST_INDEXED_FIRST = 2 << 20
"""The bytes of ledgers that a search waits to have indexed. Reading more of them is quicker than that."""
_UNTOLD: dict[str, Any] = {"hits": {"__all__": {"marks"}}}


class _Skim(NamedTuple):
    """How a search can do without the index."""

    terms: Sequence[str]
    index_later: Callable[[list[Behind]], None]


class History:
    """The sessions of one workspace, or with None of all. The typed methods block, and any thread may call them."""

    def __init__(self, store: Store, workspace: Path | None = None, *, gaps: bool = False) -> None:
        self._store = store
        self._workspace = None if workspace is None else str(workspace)
        self._gaps = gaps
        self._database = Database(store.home.index)
        self._indexer = Indexer(store, self._workspace, gaps=gaps)
        self._background = Background(self._database, self._indexer)

    def search(self, query: Search) -> Hits:
        """A page of the events that hold some text."""
        return self._ask(query.session, partial(search, query=query), _Skim(sought(query), self._background.start))

    def search_once(self, query: Search) -> tuple[Hits, bool]:
        """The same for a command that is about to end, and whether it has left a process to finish the index."""
        left: list[Behind] = []
        hits = self._ask(query.session, partial(search, query=query), _Skim(sought(query), left.extend))
        if left:
            finish_apart(self._store.home.index, self._indexer, left)
        return hits, bool(left)

    def window(self, query: Window, characters: int = _CHARACTERS) -> Surroundings:
        """An event among its neighbours."""
        session = Citation.parse(query.citation).session
        return self._ask(session, lambda snapshot: browsing.window(snapshot, query, characters))

    def trace(self, query: Trace, most: int = _LINKS) -> Links:
        """The recorded links of an event, up to `most` of each relation."""
        return self._ask(Citation.parse(query.citation).session, lambda snapshot: trace(snapshot, query, most))

    def lineage(self, session: str, most: int = _RELATIVES) -> Family:
        """The ancestors and descendants of a session."""
        return lineage(self._store, self._workspace, session, most)

    def event(self, citation: Citation) -> Found:
        """One event, whole."""
        return self._ask(citation.session, lambda snapshot: snapshot.get(snapshot.locate(str(citation))[1]))

    def page(self, query: Listing) -> browsing.Page:
        """Whole events of one session, in order."""
        return self._ask(query.session, lambda snapshot: browsing.page(snapshot, query))

    def overview(self, session: str) -> Overview:
        """A session in figures."""
        return self._ask(session, lambda snapshot: browsing.overview(snapshot, session))

    def tools(self, session: str) -> list[Tool]:
        """The tools with which the model of `session` asks."""
        return [Tool(_spec(name), partial(self._plan, kind, session)) for name, kind in _QUERIES.items()]

    async def answer(
        self, query: Literal["search", "window", "trace", "lineage"], arguments: Mapping[str, Any], session: str
    ) -> Any:
        """The JSON answer to a question from an extension of `session`."""
        if query not in _QUERIES or not isinstance(arguments, Mapping):
            message = f"history answers {', '.join(_QUERIES)}, each with named arguments"
            raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message)
        return (await asyncio.to_thread(self._fitted, _QUERIES[query].read(arguments), session, _WORKER_BYTES)).value

    def close(self) -> None:
        """End the queries that are still running, and the indexing."""
        self._database.close()
        self._background.wait()

    def _ask(self, session: str | None, question: Callable[[Snapshot], T], skim: _Skim | None = None) -> T:
        def work(db: sqlite3.Connection) -> T:
            behind, skimmed = self._indexer.behind(db, session), False
            if skim and (skimmed := sum(each.unread for each in behind) > _MOST_INDEXED_FIRST):
                self._indexer.skim(db, behind, skim.terms, self._database.require_open)
                skim.index_later(behind)
            else:
                self._indexer.catch_up(db, behind)
            with Snapshot(db, self._store, self._workspace, gaps=self._gaps, skimmed=skimmed) as snapshot:
                return question(snapshot)

        return self._database.run(work)

    def _plan(self, kind: type[Query], session: str, arguments: JsonObject) -> Action:
        query = kind.read(arguments)

        async def run(invocation: Invocation) -> Output:
            # An abort does not wait for the thread, which changes nothing but the index.
            return await asyncio.to_thread(self._fitted, query, session, MAX_SHOWN_BYTES)

        return Action(run)

    def _fitted(self, query: Query, session: str, room: int) -> Output:
        """Ask for less until the answer fits. Each kind of answer says what it left out, so it is never just cut."""
        size, ask = self._sized(query, session)
        while size:
            value = ask(size).model_dump(mode="json", exclude=_UNTOLD)
            text = json.dumps(_without_nulls(value), ensure_ascii=False, separators=(",", ":"))
            if (length := len(text.encode())) <= room:
                return Output(text, value=value)
            size = min(size - 1, max(size * room * 9 // (length * 10), 1))
        raise SaysoError(Code.TOOL_FAILED, f"the answer is over the limit of {room:,} bytes", "Narrow the question.")

    def _sized(self, query: Query, session: str) -> tuple[int, Callable[[int], Value]]:
        named = (query.session or "current") if isinstance(query, Lineage) else vars(query).get("session")
        if named in ("current", session) and session not in self._store:
            hint = "Only sessions on disk have one. Search without naming a session."
            raise SaysoError(Code.SESSION_NOT_FOUND, "this session is in memory, so it has no history to ask", hint)
        if named == "current":
            query = query.model_copy(update={"session": session})
        if isinstance(query, Search):
            return min(query.limit, _MAX_HITS), lambda limit: self.search(query.model_copy(update={"limit": limit}))
        if isinstance(query, Window):
            return _CHARACTERS, partial(self.window, query)
        if isinstance(query, Trace):
            return _LINKS, partial(self.trace, query)
        return _RELATIVES, partial(self.lineage, vars(query)["session"])


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


@cache
def _spec(name: str) -> ToolSpec:
    """A query's schema, less what would only cost a model tokens on every request."""
    schema = _QUERIES[name].model_json_schema()
    properties = {}
    for field, spec in sorted(schema["properties"].items(), key=lambda item: item[0] not in schema.get("required", ())):
        merged = spec.get("anyOf", [{}])[0] | spec
        properties[field] = {key: merged[key] for key in ("type", "enum", "description") if key in merged}
    input_schema = {"type": "object", "properties": properties, "additionalProperties": False}
    if "required" in schema:
        input_schema["required"] = schema["required"]
    return ToolSpec(name=TOOL_NAMES[name], description=schema["description"], input_schema=input_schema)

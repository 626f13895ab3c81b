"""The JSON that the page asks for. Starlette runs each plain method in a thread."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sayso.history import History
from sayso.history.queries import Citation, Listing, Search, Trace, Window
from sayso.history.snapshot import Found
from sayso.ledger import events as e
from sayso.session.exported import Exported
from sayso.session.records import Records
from sayso_approvals.errors import Code, SaysoError

_POLL_SECONDS = 0.2
_ROW_CHARACTERS = 240
_MESSAGE_CHARACTERS = 6000
_WINDOW_CHARACTERS = 2000
_MAX_HITS = 200
_STATUS = {Code.SESSION_NOT_FOUND: 404, Code.NOT_FOUND: 404, Code.TOOL_INVALID_ARGUMENTS: 400, Code.LEDGER_DAMAGED: 409}


def error_response(request: Request, error: Exception) -> Response:
    """A SaysoError, as the page shows it."""
    assert isinstance(error, SaysoError)
    return _json({"code": error.code, "message": error.message, "hint": error.hint}, _STATUS.get(error.code, 503))


class Api:
    """The routes. Live streams end once `stopping` says so."""

    def __init__(self, records: Records, history: History, stopping: Callable[[], bool]) -> None:
        self._records = records
        self._history = history
        self._stopping = stopping

    def routes(self) -> list[Route]:
        """Each answers GET and HEAD."""
        return [
            Route("/sessions", self._sessions),
            Route("/search", self._search),
            Route("/events", self._events),
            Route("/event", self._event),
            Route("/sessions/{session}", self._overview),
            Route("/sessions/{session}/live", self._live),
            Route("/sessions/{session}/lineage", self._lineage),
            Route("/sessions/{session}/verification", self._verification),
            Route("/sessions/{session}/extensions", self._extensions),
            Route("/sessions/{session}/extensions/{extension}/{revision}", self._revision),
        ]

    def _sessions(self, request: Request) -> Response:
        return _json(self._records.summaries())

    def _search(self, request: Request) -> Response:
        query = Search.read(request.query_params, from_text=True)
        return _json(self._history.search(query.model_copy(update={"limit": min(query.limit, _MAX_HITS)})))

    def _events(self, request: Request) -> Response:
        query = Listing.read(request.query_params, from_text=True)
        page = self._history.page(query)
        return _json(page._asdict() | {"events": [_row(each, with_record=query.messages) for each in page.events]})

    def _event(self, request: Request) -> Response:
        query = Trace.read(request.query_params, from_text=True)
        found = self._history.event(Citation.parse(query.citation))
        owner = event = found.event
        if isinstance(event, e.ToolFinished) and event.started and found.cited.extension:
            owner = self._history.event(Citation(found.cited.session, event.started)).event
        more = {
            "record": event.model_dump(exclude_none=True),
            "revision": vars(owner).get("revision"),
            "trace": self._history.trace(query),
            "window": self._history.window(Window(citation=query.citation), _WINDOW_CHARACTERS),
        }
        return _json(_row(found, with_record=False) | more)

    def _overview(self, request: Request) -> Response:
        return _json(self._figures(request.path_params["session"]))

    def _figures(self, session: str) -> dict[str, Any]:
        export = self._records.verified if isinstance(self._records, Exported) else None
        kind = {"export": "receipts" if export.receipts_only else "whole"} if export else {}
        return dict(self._history.overview(session)) | kind

    def _lineage(self, request: Request) -> Response:
        return _json(self._history.lineage(request.path_params["session"]))

    def _verification(self, request: Request) -> Response:
        session = request.path_params["session"]
        self._records.ledger(session)
        try:
            verified = self._records.verify(session)
        except SaysoError as error:
            return _json({"ok": False, "message": error.message, "hint": error.hint})
        key, lines = verified.keys[-1], verified.lines
        found = {"lines": lines, "unsealed": lines - verified.sealed, "key": key.fingerprint, "standing": key.standing}
        return _json({"ok": True, "receipts_only": verified.receipts_only} | found)

    def _extensions(self, request: Request) -> Response:
        return _json(self._records.extensions(self._history, request.path_params["session"]).extensions())

    def _revision(self, request: Request) -> Response:
        session, extension, revision = request.path_params.values()
        return _json(self._records.extensions(self._history, session).revision(extension, revision))

    async def _live(self, request: Request) -> Response:
        session = request.path_params["session"]
        self._records.ledger(session)
        stream = iter(()) if request.method == "HEAD" else self._changes(session)
        return StreamingResponse(stream, media_type="text/event-stream")

    async def _changes(self, session: str) -> AsyncIterator[bytes]:
        """The overview, now and whenever the ledger changes. The page then asks for the events that it wants."""
        seen = None
        with contextlib.suppress(SaysoError, OSError):  # It is gone, which the page learns when it connects again.
            while not self._stopping():
                status = self._records.ledger(session).lstat()
                if seen != (seen := (status.st_size, status.st_ctime_ns)):
                    yield b"data: %b\n\n" % to_json(await asyncio.to_thread(self._figures, session))
                await asyncio.sleep(_POLL_SECONDS)


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, media_type="application/json")


def _row(found: Found, *, with_record: bool) -> dict[str, Any]:
    event = found.event
    row = dict(found.excerpt(_ROW_CHARACTERS))
    row["milliseconds"] = vars(event).get("milliseconds")
    row["usage"] = event.message.usage if isinstance(event, e.Replied) else vars(event).get("usage")
    row["code"] = event.result.code if isinstance(event, e.ToolFinished) else vars(event).get("code")
    return row | {"record": _clipped(event.model_dump(exclude_none=True))} if with_record else row


def _clipped(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _clipped(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_clipped(each) for each in value]
    if isinstance(value, str) and len(value) > _MESSAGE_CHARACTERS:
        rest = len(value) - _MESSAGE_CHARACTERS
        return f"{value[:_MESSAGE_CHARACTERS]}\n[{rest:,} more characters: follow the citation to read them]"
    return value

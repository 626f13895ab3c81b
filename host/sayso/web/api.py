"""The JSON that the page asks for. Starlette runs each plain method in a thread."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import asdict
from itertools import takewhile
from typing import Any

from pydantic import ConfigDict, Field
from pydantic_core import to_json
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from sayso.history.answers import Relative
from sayso.history.browsing import Chat
from sayso.history.queries import Listing, Query, Search, Trace
from sayso.session.verdicts import Failure, Verdict
from sayso.session.viewing import Viewing
from sayso.web import live, shapes
from sayso.web.asking import CHOICES, read
from sayso.web.details import detail
from sayso.web.hashes import hash_page
from sayso.web.shapes import Json
from sayso_approvals.errors import Code, SaysoError

_MAX_HITS = 200
_STATUS = {
    Code.SESSION_NOT_FOUND: 404,
    Code.NOT_FOUND: 404,
    Code.TOOL_INVALID_ARGUMENTS: 400,
    Code.LEDGER_DAMAGED: 409,
    Code.LEDGER_TOO_NEW: 409,
}


class _Comparison(Query):
    model_config = ConfigDict(extra="ignore")

    against: str | None = Field(default=None, max_length=1000)
    at: int | None = None


def error_response(request: Request, error: Exception) -> Response:
    """A SaysoError, as the page shows it."""
    assert isinstance(error, SaysoError)
    return _json({"code": error.code, "message": error.message, "hint": error.hint}, _STATUS.get(error.code, 503))


class Api:
    """The routes. Each asks for a verdict after it has read, so that the verdict covers what was read.

    Live streams and long lists end once `stopping` says so.
    """

    def __init__(self, viewing: Viewing, stopping: Callable[[], bool]) -> None:
        self._viewing = viewing
        self._records = viewing.records
        self._history = viewing.history
        self._stopping = stopping

    def routes(self) -> list[Route]:
        """Each answers GET and HEAD."""
        return [
            Route("/about", self._about),
            Route("/sessions", self._sessions),
            Route("/search", self._search),
            Route("/events", self._events),
            Route("/chat", self._chat),
            Route("/event", self._event),
            Route("/hashes/{hash}", self._hash),
            Route("/sessions/{session}", self._overview),
            Route("/sessions/{session}/live", self._live),
            Route("/sessions/{session}/lineage", self._lineage),
            Route("/sessions/{session}/verification", self._verification),
            Route("/sessions/{session}/extensions", self._extensions),
            Route("/sessions/{session}/extensions/{extension}/{revision}", self._revision),
        ]

    def _about(self, request: Request) -> Response:
        export = self._viewing.export
        return _json({"choices": CHOICES, "export": export and shapes.verdict_of(export)})

    def _verdicts(self, sessions: Iterable[str]) -> dict[str, Verdict]:
        found = {}
        for session in takewhile(lambda _: not self._stopping(), dict.fromkeys(sessions)):
            with contextlib.suppress(SaysoError):  # It has been deleted since it was listed.
                found[session] = self._viewing.verdict(session)
        return found

    def _sessions(self, request: Request) -> Response:
        """With `unjudged`, the list comes at once and without verdicts."""
        found = {each.id: asdict(each) for each in self._records.summaries()}
        if "unjudged" in request.query_params:
            return _json(list(found.values()))
        return _json(
            [
                found[session] | shapes.judged(verdict) | {"running": self._viewing.is_open(session)}
                for session, verdict in self._verdicts(found).items()
            ]
        )

    def _search(self, request: Request) -> Response:
        query = read(Search, request.query_params)
        page = self._history.search(query.model_copy(update={"limit": min(query.limit, _MAX_HITS)}))
        verdicts = self._verdicts([*(each.session for each in page.hits), *(each.session for each in page.damaged)])
        doubts = {session: self._viewing.doubts(session) for session in verdicts}
        hits = [dict(it) | {"doubt": doubts[it.session](it.seq)} for it in page.hits if it.session in doubts]
        failing = {session: shapes.verdict_of(it) for session, it in verdicts.items() if isinstance(it, Failure)}
        return _json(dict(page) | {"hits": hits, "failing": failing})

    def _events(self, request: Request) -> Response:
        query = read(Listing, request.query_params)
        page, doubts = self._history.page(query), self._viewing.doubts(query.session)
        rows = [(shapes.whole if query.messages else shapes.row)(each, doubts) for each in page.events]
        return _json(page._asdict() | {"events": shapes.clipped(rows)})

    def _chat(self, request: Request) -> Response:
        query = read(Chat, request.query_params)
        page, doubts = self._history.page(query), self._viewing.doubts(query.session)
        return _json(page._asdict() | {"events": [shapes.message(each, doubts) for each in page.events]})

    def _event(self, request: Request) -> Response:
        return _json(detail(self._viewing, read(Trace, request.query_params)))

    def _hash(self, request: Request) -> Response:
        return _json(hash_page(self._viewing, request.path_params["hash"]))

    def _overview(self, request: Request) -> Response:
        return _json(live.standing(self._viewing, request.path_params["session"]))

    def _lineage(self, request: Request) -> Response:
        family = self._history.lineage(request.path_params["session"])
        verdicts = self._verdicts(each.id for each in (family.session, *family.ancestors, *family.descendants))

        def told(relative: Relative) -> Json:
            return dict(relative) | (shapes.judged(verdicts[relative.id]) if relative.id in verdicts else {})

        ancestors, descendants = list(map(told, family.ancestors)), list(map(told, family.descendants))
        return _json(
            dict(family) | {"session": told(family.session), "ancestors": ancestors, "descendants": descendants}
        )

    def _verification(self, request: Request) -> Response:
        return _json(shapes.verdict_of(self._viewing.verdict(request.path_params["session"])))

    def _extensions(self, request: Request) -> Response:
        past = self._viewing.extensions(session := request.path_params["session"])
        doubts = self._viewing.doubts(session)
        return _json(
            [
                {
                    "id": name,
                    "revisions": [
                        {
                            "revision": each,
                            "status": past.status(it),
                            "blocked": self._viewing.blocked(it.revision.target.hash),
                        }
                        for each, it in past.revisions[name].items()
                    ],
                    "receipts": [shapes.receipt_row(session, each, doubts) for each in receipts],
                }
                for name, receipts in past.receipts.items()
            ]
        )

    def _revision(self, request: Request) -> Response:
        (session, extension, revision), asked = request.path_params.values(), read(_Comparison, request.query_params)
        past, doubts = self._viewing.extensions(session), self._viewing.doubts(session)
        found = past.revision(extension, revision, against=asked.against, at=asked.at)
        approvals = [
            shapes.receipt_row(session, each.receipt, doubts)
            | {"ended": each.ended and shapes.receipt_row(session, each.ended, doubts)}
            for each in found.approvals
        ]
        chosen = next((each for each in approvals if found.approval and each["seq"] == found.approval.seq), None)
        standing = {"blocked": self._viewing.blocked(found.hash), "verified": past.verified}
        return _json(vars(found) | {"approvals": approvals, "approval": chosen} | standing)

    async def _live(self, request: Request) -> Response:
        self._records.ledger(session := request.path_params["session"])
        changes = live.changes(self._viewing, session, self._stopping)
        return StreamingResponse(iter(()) if request.method == "HEAD" else changes, media_type="text/event-stream")


def _json(value: Any, status: int = 200) -> Response:
    return Response(to_json(value, inf_nan_mode="null"), status, media_type="application/json")

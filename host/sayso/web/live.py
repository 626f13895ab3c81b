"""How a session stands, and a stream that says so again whenever that changes."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from pydantic_core import to_json

from sayso.history.queries import Listing
from sayso.ledger import events as e
from sayso.session.viewing import Viewing
from sayso.web import shapes
from sayso.web.shapes import Json
from sayso_approvals.errors import SaysoError
from sayso_approvals.record import Event

_POLL_SECONDS = 0.2


def standing(viewing: Viewing, session: str) -> Json:
    """The figures and the verdict, and whatever else can change the look of events that are already shown."""

    def last(type: str) -> Event | None:
        found = viewing.history.page(Listing(session=session, type=type, limit=1)).events
        return found[0].event if found else None

    running = viewing.is_open(session)  # First: a session that closes in order ends its turn before it lets go.
    overview, began, ended = viewing.history.overview(session), last("turn/started"), last("turn/ended")
    unended = began.turn if isinstance(began, e.TurnStarted) and began.seq > (ended.seq if ended else 0) else None
    found = {
        "running": running,
        "interrupted": None if running or viewing.export else unended,
        "surfaces": [each.seq for each in map(last, ("context/compacted", "message/withdrawn")) if each],
        "neighbours": str(hash(tuple(viewing.records.ids()))),
    }
    return dict(overview) | found | shapes.judged(viewing.verdict(session))


async def changes(viewing: Viewing, session: str, stopping: Callable[[], bool]) -> AsyncIterator[bytes]:
    """Server-sent events. The page asks for the ledger's events itself."""

    def signs() -> object:
        return (stamp := viewing.records.stamp(session)) and (stamp, viewing.is_open(session), viewing.records.ids())

    seen = told = None
    with contextlib.suppress(SaysoError, OSError):  # It is gone, which the page learns when it connects again.
        while not stopping():
            began = time.monotonic()
            if seen != (seen := await asyncio.to_thread(signs)) or not seen:
                now = to_json(await asyncio.to_thread(standing, viewing, session), inf_nan_mode="null")
                if told != (told := now):
                    yield b"data: %b\n\n" % now
            # A long ledger that keeps growing is verified again and again, which must not take a whole core.
            rest = time.monotonic() * 2 - began + _POLL_SECONDS
            while time.monotonic() < rest and not stopping():
                await asyncio.sleep(_POLL_SECONDS)

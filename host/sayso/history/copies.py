"""Where an event that a fork copied first happened. A copy keeps its type, its time, its turn and its call."""

from typing import NamedTuple

from sayso.history.links import calls_of
from sayso.history.queries import Citation, Listing
from sayso.history.service import History
from sayso.history.snapshot import Found
from sayso.ledger import events as e
from sayso_approvals.errors import SaysoError


class Original(NamedTuple):
    """The earliest form of an event that can be read, and the session from which on its way is lost, if any."""

    gone: str | None
    found: Found | None


def original(history: History, copy: Found) -> Original:
    """Follow a copy up through the forks. An event that is no copy has neither field."""
    found, seen = None, {copy.cited.session}
    while True:
        header = history.event(Citation(copy.cited.session, 0)).event
        assert isinstance(header, e.Header)
        parent = header.parent
        if not parent or parent.session in seen or copy.cited.time > header.time or not copy.cited.seq:
            return Original(None, found)
        seen.add(parent.session)  # Only forged headers make a ring.
        try:
            theirs = [each for each in _alike(history, parent.session, copy) if each.cited.seq <= parent.seq]
        except SaysoError:
            return Original(parent.session if copy.cited.time < header.time else None, found)
        number = sum(each.cited.seq < copy.cited.seq for each in _alike(history, copy.cited.session, copy))
        if number >= len(theirs):
            return Original(None, found)
        copy = found = theirs[number]


def _alike(history: History, session: str, event: Found) -> list[Found]:
    """Usually one: more only if they fall in the same millisecond."""
    cited, call = event.cited, next(iter(calls_of(event.event)), None)
    listing = Listing(session=session, type=cited.type, turn=cited.turn, tool_call=call and call[:1000], limit=500)
    found, start = [], 0
    while True:
        page = history.page(listing.model_copy(update={"start": start}))
        found += [each for each in page.events if (each.cited.type, each.cited.time) == (cited.type, cited.time)]
        if not page.later:
            return found
        start = page.events[-1].cited.seq + 1

"""Events in the order of their ledger: the window around one, and pages of a whole session."""

from typing import NamedTuple

from sayso.history.answers import Overview, Surroundings
from sayso.history.database import SPAN
from sayso.history.queries import Listing, Window
from sayso.history.snapshot import Found, Snapshot, terms_of
from sayso.values.messages import Usage

_NEIGHBOUR_SHARE = 16
_QUIET = (
    *("session", "session/titled", "session/upgraded", "seal", "turn/started", "queue/added", "model/request"),
    *("prompt/stored", "tools/stored", "source/stored", "extension/intent-scheduled", "network/traffic"),
    "file/seen",
)
_TEXT = "coalesce((SELECT text FROM texts WHERE id = e.id), '')"
_TOLD = " OR ".join(f"{_TEXT} GLOB '* used {power}: *'" for power in ("tool_output", "http", "run"))
# A turn's end has a text only if the turn failed. A checkpoint with no call behind it is the person's own.
_IN_CHAT = f"""e.kept IS NULL AND e.type NOT IN {_QUIET} AND CASE e.type
    WHEN 'turn/ended' THEN {_TEXT} != ''
    WHEN 'broker/used' THEN {_TOLD}
    WHEN 'tool/started' THEN NOT EXISTS (SELECT 1 FROM links WHERE id = e.id AND relation = 'call')
    ELSE TRUE END"""


class Chat(Listing):
    """A page of the messages, and of what else a reader of them should know.

    A summary stands where the model gets it, before the first message that it kept. `start` and `end` count so too.
    """


class Page(NamedTuple):
    """Some events of a session, and whether the listing has others on either side of them."""

    events: list[Found]
    earlier: bool
    later: bool


def window(snapshot: Snapshot, query: Window, characters: int) -> Surroundings:
    """So many characters of the cited event, and the beginning of each neighbour."""
    session, key = snapshot.locate(query.citation)
    side = "SELECT id FROM events WHERE id BETWEEN ? AND ? ORDER BY id {} LIMIT ?"
    keys = snapshot.ids(side.format("DESC"), (session.base, key - 1, query.before))[::-1]
    keys += [key, *snapshot.ids(side.format("ASC"), (key + 1, session.base + SPAN - 1, query.after))]
    events = (
        snapshot.get(each).excerpt(*(characters, query.offset) if each == key else (characters // _NEIGHBOUR_SHARE,))
        for each in keys
    )
    return Surroundings(citation=query.citation, events=tuple(events), problem=session.problem)


def page(snapshot: Snapshot, query: Listing) -> Page:
    """One page of a listing."""
    base = snapshot.session(query.session).base
    # The range below is narrower than the whole session's, and SQLite would use only one of the two.
    selection = snapshot.select(query.model_copy(update={"session": None}), terms_of(query.text))

    kinds = _IN_CHAT if isinstance(query, Chat) else "e.message" if query.messages else "TRUE"

    def between(first: int, last: int, order: str, limit: int) -> list[int]:
        sql = f"""SELECT e.id {selection.sql} AND {selection.key} BETWEEN :first AND :last
            AND {kinds} ORDER BY {selection.key} {order} LIMIT :limit"""
        return snapshot.ids(sql, selection.values | {"first": base + first, "last": base + last, "limit": limit})

    if query.start is not None:
        keys = between(query.start, SPAN - 1, "ASC", query.limit + 1)
        earlier, later = bool(between(0, query.start - 1, "DESC", 1)), len(keys) > query.limit
        keys = keys[: query.limit]
        first, last = query.start, keys[-1] - base if later else SPAN
    else:
        end = SPAN if query.end is None else query.end
        keys = between(0, end - 1, "DESC", query.limit + 1)
        earlier, later = len(keys) > query.limit, bool(between(end, SPAN - 1, "ASC", 1))
        keys = keys[: query.limit][::-1]
        first, last = keys[0] - base if earlier else 0, end - 1
    if isinstance(query, Chat):
        sql = f"SELECT e.id, e.kept {selection.sql} AND e.base = :own AND e.kept IS NOT NULL"
        places = dict(map(tuple, snapshot.db.execute(sql, selection.values | {"own": base})))
        earlier = earlier or any(place < first for place in places.values())
        later = later or any(place > last for place in places.values())
        keys += (key for key, place in places.items() if first <= place <= last)
        keys.sort(key=lambda key: (places.get(key, key - base), key not in places, key))
    return Page([snapshot.get(key) for key in keys], earlier, later)


def overview(snapshot: Snapshot, session: str) -> Overview:
    """The figures of one session."""
    row = snapshot.session(session)
    named = {name: vars(row)[name] for name in ("id", "workspace", "title", "turns", "problem")}
    return Overview(**named, events=row.seq, usage=Usage.model_validate_json(row.usage))

"""Why an event happened, and what came of it, by recorded links only."""

from collections import Counter, deque
from collections.abc import Iterator

from sayso.history.answers import Link, Links
from sayso.history.queries import Citation, Trace
from sayso.history.snapshot import Found, Snapshot
from sayso.ledger import events as e

_ONWARD = {
    "checkpoint": ("launch", "intent", "receipt", "power", "job", "restored"),
    "job": ("job-end",),
    "launch": ("approval", "revision"),
    "intent": ("call", "outcome"),
    "outcome": ("approval",),
    "revision": ("source",),
}
"""Where a trace goes on from each relation. So a result leads to its checkpoint, that launch, and that approval."""

_CHARACTERS = 200
_MESSAGES = "SELECT id FROM events WHERE id >= ? AND id < ? AND message AND kept IS NULL"


def trace(snapshot: Snapshot, query: Trace, most: int) -> Links:
    """The links of one event, with up to `most` of each relation."""
    session, key = snapshot.locate(query.citation)
    found = snapshot.get(key)
    direct = [*_recorded(snapshot, key), *_turn(snapshot, key, found), *_compaction(snapshot, key, found)]
    waiting: deque[tuple[str, list[int], str | None]] = deque((relation, keys, None) for relation, keys in direct)
    links: list[Link] = []
    seen, shown, omitted = {key}, Counter[str](), Counter[str]()
    while waiting:
        relation, keys, via = waiting.popleft()
        keys = [each for each in keys if each != key and (via is None or each not in seen)]
        seen.update(keys)
        room = most - shown[relation]
        if len(keys) > room:
            omitted[relation] += len(keys) - room
            keys = keys[: (room + 1) // 2] + keys[len(keys) - room // 2 :]
        shown[relation] += len(keys)
        for each in keys:
            links.append(Link(**dict(snapshot.get(each).excerpt(_CHARACTERS)), relation=relation, via=via))
            for onward in _ONWARD.get(relation, ()):
                further = snapshot.ids("SELECT other FROM links WHERE id = ? AND relation = ?", (each, onward))
                waiting.append((onward, further, str(Citation(session.id, each - session.base))))
    return Links(event=found.excerpt(_CHARACTERS), links=tuple(links), omitted=omitted, problem=session.problem)


def _recorded(snapshot: Snapshot, key: int) -> Iterator[tuple[str, list[int]]]:
    groups: dict[str, list[int]] = {}
    for relation, other in snapshot.db.execute("SELECT relation, other FROM links WHERE id = ? ORDER BY other", [key]):
        groups.setdefault(relation, []).append(other)
    yield from groups.items()


def _turn(snapshot: Snapshot, key: int, found: Found) -> Iterator[tuple[str, list[int]]]:
    place = (key - found.cited.seq, found.cited.turn)
    members = "SELECT id FROM events WHERE base = ? AND turn = ?"
    yield "turn-start", snapshot.ids(f"{members} AND type = 'turn/started'", place)
    yield "turn-end", snapshot.ids(f"{members} AND type = 'turn/ended'", place)
    if isinstance(found.event, e.TurnStarted | e.TurnEnded):
        yield "member", snapshot.ids(f"{members} AND type NOT IN ('turn/started', 'turn/ended')", place)


def _compaction(snapshot: Snapshot, key: int, found: Found) -> Iterator[tuple[str, list[int]]]:
    if found.cited.surface == "log-only":
        return
    base = key - found.cited.seq
    cuts = snapshot.db.execute("SELECT id, base + kept FROM events WHERE base = ? AND kept IS NOT NULL", [base])
    earlier: list[tuple[int, int]] = []
    later: list[tuple[int, int]] = []
    for compaction, kept in cuts:
        (earlier if compaction <= key else later).append((compaction, kept))
    if isinstance(found.event, e.Compacted):
        kept, start = earlier[-1][1], max((kept for _, kept in earlier[:-1]), default=base)
        yield "shadowed", [each for each, _ in earlier[-2:-1]] + snapshot.ids(_MESSAGES, (start, min(kept, key)))
        yield "kept", snapshot.ids(_MESSAGES, (kept, key))
        yield "shadowed-by", [each for each, _ in later[:1]]
    else:
        yield "kept-by", [each for each, kept in later if kept <= key]
        yield "shadowed-by", [each for each, kept in later if kept > key][:1]

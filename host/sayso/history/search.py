"""Ranked search, with snippets and cursors.

An event's score depends on that event alone. The order of hits therefore stays the same while history grows, and a
cursor, which names the last hit of its page, can neither skip nor repeat one.
"""

import contextlib
import re
from bisect import bisect_left, bisect_right

from blake3 import blake3

from sayso.history.answers import Hit, Hits
from sayso.history.database import SPAN
from sayso.history.queries import Search
from sayso.history.snapshot import Found, Snapshot, terms_of
from sayso.history.wording import fold, words
from sayso_approvals.errors import Code, SaysoError

_MAX_TERMS = 32
_BEFORE, _AFTER = 70, 170


def sought(query: Search) -> list[str]:
    """The words that each hit holds."""
    terms = terms_of(query.text)
    if not 0 < len(terms) <= _MAX_TERMS:
        message = f"the search text has {len(terms)} words"
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, f"Give from 1 to {_MAX_TERMS}.")
    return terms


def search(snapshot: Snapshot, query: Search) -> Hits:
    """One page of hits: the best first, and among equals the latest."""
    terms = sought(query)
    phrase, limit = " ".join(fold(query.text).split()), min(query.limit, SPAN)
    selection = snapshot.select(query, terms)
    fingerprint = blake3(query.model_dump_json(exclude={"limit", "cursor"}).encode()).hexdigest(6)
    after = _resume(snapshot, query.cursor, fingerprint) if query.cursor else {}
    rows = snapshot.db.execute(
        f"""WITH found AS (
            SELECT {_score(len(terms))} AS score, e.time, s.id AS session, e.id - e.base AS seq, e.id {selection.sql})
        SELECT *, (SELECT count(*) FROM found) AS total FROM found
        {"WHERE (score, time, session, seq) < (:at_score, :at_time, :at_session, :at_seq)" if after else ""}
        ORDER BY score DESC, time DESC, session DESC, seq DESC LIMIT :limit + 1""",
        selection.values | after | {"phrase": phrase, "limit": limit},
    ).fetchall()
    last = rows[limit - 1] if len(rows) > limit else None
    anywhere = re.compile("|".join(map(re.escape, sorted(terms, key=len, reverse=True))))
    damaged = snapshot.damaged(query.session)
    return Hits(
        hits=tuple(_hit(snapshot.get(row["id"]), phrase, anywhere) for row in rows[:limit]),
        total=rows[0]["total"] if rows else 0,
        cursor=f"{fingerprint}.{last['score']}.{last['session']}.{last['seq']}" if last else None,
        damaged=damaged,
        complete=not last and not damaged,
    )


def _score(terms: int) -> str:
    """The words in a row count most, then being a message, then BM25's measure of how much of the text they are."""
    counts = (f"(length(t.text) - length(replace(t.text, :term{n}, ''))) / length(:term{n})" for n in range(terms))
    density = " + ".join(f"1 - 1 / (1 + {count} / (0.3 + length(t.text) / 500.0))" for count in counts)
    return f"2000 * (instr(t.text, :phrase) > 0) + 1000 * e.message + CAST(999 * ({density}) / {terms} AS INTEGER)"


def _resume(snapshot: Snapshot, cursor: str, fingerprint: str) -> dict[str, int | str]:
    hint = "Repeat the text and the filters of the search that gave it, or start again without a cursor."
    match = re.fullmatch(rf"{fingerprint}\.(\d{{1,4}})\.([\w-]{{1,64}})\.(\d{{1,9}})", cursor, re.ASCII)
    if not match:
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, "the cursor belongs to another search", hint)
    with contextlib.suppress(SaysoError):
        if (time := snapshot.time_of(snapshot.locate(f"{match[2]}:{match[3]}")[1])) is not None:
            return {"at_score": int(match[1]), "at_time": time, "at_session": match[2], "at_seq": int(match[3])}
    message = "the hit at which the cursor stands is gone"
    raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Start again without a cursor.")


def _hit(found: Found, phrase: str, anywhere: re.Pattern[str]) -> Hit:
    text = words(found.event, echoes=False)
    folded = fold(text)
    shown = phrase if phrase in folded else max(anywhere.findall(folded), key=len, default="")
    first, last = _unfolded(text, folded.find(shown), len(shown))
    start, end = max(first - _BEFORE, 0), min(last, first + _AFTER) + _AFTER
    lead, body, tail = "…" if start else "", " ".join(text[start:end].split()), "…" if end < len(text) else ""
    spans = (_unfolded(body, each.start(), len(each[0])) for each in anywhere.finditer(fold(body)))
    marks = tuple((len(lead) + left, len(lead) + right) for left, right in spans)
    return Hit(**vars(found.cited), snippet=lead + body + tail, marks=marks)


def _unfolded(text: str, start: int, length: int) -> tuple[int, int]:
    """Where a range of `fold(text)` lies in `text`. Folding can change lengths: ß becomes ss."""
    if text.isascii():
        return start, start + length

    def folded(end: int) -> int:
        return len(fold(text[:end]))

    places = range(len(text) + 1)
    first = bisect_right(places, start, key=folded) - 1
    last = max(bisect_left(places, start + length, key=folded), bisect_right(places, start + length, key=folded) - 1)
    return first, min(last, len(text))

"""Find what a model nearly typed, and spell out the difference. It is only ever told: nothing is guessed for it."""

import difflib
import unicodedata
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, islice

_LOOKALIKES = str.maketrans(
    dict.fromkeys('\u2018\u2019\u201a\u201b\u2032\u02bc\u00b4`\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb"', "'")
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-")
    | dict.fromkeys("\u00ad\u200b\u200c\u200d\u200e\u200f\u2060\ufe0e\ufe0f\ufeff", "")
    | dict.fromkeys("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069", "")
)
_LONGEST_LINE = 400
_MOST_COMPARED = 20_000
_MOST_DIFFERENCES = 3


def folded(text: str) -> str:
    """`text` without what is hard to see: white space, case, the kind of a quote or a dash, how an accent is made."""
    return "".join(unicodedata.normalize("NFKD", text.translate(_LOOKALIKES)).casefold().split())


def near_name(typed: str, names: Sequence[str], *, or_similar: bool) -> str | None:
    """The name that looks like `typed`. With `or_similar`, one that a slip of the finger leads to will do."""
    plain = folded(typed)
    if alike := [name for name in names if folded(name) == plain]:
        return min(alike)
    return next(iter(difflib.get_close_matches(typed, names, n=1, cutoff=0.85)), None) if or_similar else None


def near_text(typed: str, text: str) -> str | None:
    """Where `text` has something like `typed`, and how its first line that differs does so."""
    lines, wanted = text.split("\n"), typed.split("\n")
    plain = list(map(folded, lines))
    filled = [(index, key) for index, line in enumerate(wanted) if (key := folded(line))]
    if not filled:
        return None
    if (found := "".join(plain).find("".join(key for _, key in filled))) >= 0:
        start = bisect_right(list(accumulate(map(len, plain))), found) - filled[0][0]
    elif (alike := _most_alike(filled, plain)) is not None:
        start = alike
    else:
        return None
    for index, line in enumerate(wanted):
        if 0 <= start + index < len(lines):
            first, last, real = index == 0, index == len(wanted) - 1, lines[start + index]
            if how := differences(line, real, open_start=first, open_end=last):
                begins, at = max(start, 0) + 1, start + index + 1
                where = f"is at line {at}" if at == begins else f"begins at line {begins}, and differs at line {at}"
                return f"The nearest text {where}, which has {how}:\n{_excerpt(real, line)}"
    return None


def differences(typed: str, real: str, *, open_start: bool = False, open_end: bool = False) -> str:
    """What `real` has in place of what was typed. At an open side it may go on, as a line does around a piece of it."""
    real = _excerpt(real, typed)
    if open_start and (typed in real if open_end else real.endswith(typed)):
        return ""
    typed, told = typed[:_LONGEST_LINE], []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, typed, real, autojunk=False).get_opcodes():
        before, after = open_start and a == 0, open_end and b == len(typed)
        if kind == "equal" or (kind == "insert" and (before or after)):
            continue
        if not typed[a:b].isspace() or not real[c:d].isspace():
            c, d = (max(c, d - (b - a)), d) if before else (c, min(d, c + (b - a))) if after else (c, d)
        told.append(f"{_spelled(real[c:d])} where you wrote {_spelled(typed[a:b])}")
    return ", and ".join(islice(dict.fromkeys(told), _MOST_DIFFERENCES))


def _most_alike(filled: list[tuple[int, str]], plain: list[str]) -> int | None:
    """The start at which most of the typed lines are found, or else that which the longest one's best match gives."""
    places = {key: index for index, key in filled if len(key) > 3}
    starts = Counter(number - places[key] for number, key in enumerate(plain) if key in places)
    for start, count in starts.most_common(1):
        if count * 2 >= len(places):
            return start
    index, key = max(filled, key=lambda each: len(each[1]))
    short = dict.fromkeys(line for line in plain[:_MOST_COMPARED] if len(line) <= _LONGEST_LINE)
    close = difflib.get_close_matches(key[:_LONGEST_LINE], short, n=1, cutoff=0.8)
    return plain.index(close[0]) - index if close else None


def _excerpt(line: str, typed: str) -> str:
    """The line, or of a long one the part around what was typed."""
    if len(line) <= _LONGEST_LINE:
        return line
    pieces = ((at, line.find(typed[at : at + 8])) for at in range(0, min(len(typed), _LONGEST_LINE), 4))
    start = max(next((found - at for at, found in pieces if found >= 0), 0) - 20, 0)
    return line[start : start + _LONGEST_LINE]


def _spelled(piece: str) -> str:
    if not piece:
        return "nothing"
    if len(set(piece)) == 1 and piece[0] in " \t":
        return f"{len(piece)} {'space' if piece[0] == ' ' else 'tab'}{'s' * (len(piece) > 1)}"
    odd = [each for each in dict.fromkeys(piece) if not " " <= each <= "~"][:_MOST_DIFFERENCES]
    names = ", ".join(f"U+{ord(each):04X} {unicodedata.name(each, '')}".strip() for each in odd)
    return f"{piece[:40]!r} ({names})" if names else repr(piece[:40])

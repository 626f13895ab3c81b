"""Show a person how a file changed."""

import difflib
import io
import re
from bisect import bisect_left
from itertools import islice

from sayso.values.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES

_CONTEXT = 3


def unified(label: str, old: bytes, new: bytes) -> str:
    """A unified diff of bounded size, which says so if it leaves something out."""
    # difflib takes quadratic time, so it gets only the lines around what differs, and not too many of those.
    start, tail = shared_ends(old, new)
    end = len(old) - tail
    for _ in range(_CONTEXT + 1):
        start = old.rfind(b"\n", 0, max(start, 0))
        end = old.find(b"\n", end) + 1 or len(old)
    start += 1
    skipped, tail = old.count(b"\n", 0, start), len(old) - end
    sides = [list(islice(io.BytesIO(data[start : len(data) - tail]), MAX_SHOWN_LINES + 1)) for data in (old, new)]
    before, after = ([line.decode(errors="replace") for line in side[:MAX_SHOWN_LINES]] for side in sides)
    lines = []
    for line in difflib.unified_diff(before, after, label, label, n=_CONTEXT):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + skipped), line)
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    text = "".join(lines)
    if len(text) > MAX_SHOWN_BYTES or max(map(len, sides)) > MAX_SHOWN_LINES:
        return text[:MAX_SHOWN_BYTES].removesuffix("\n") + "\n[The rest of the change is too long to show.]\n"
    return text


def shared_ends(a: bytes, b: bytes) -> tuple[int, int]:
    """How many bytes the two share at their start, and how many of the others at their end."""
    view, most = memoryview(b), min(len(a), len(b))
    head = bisect_left(range(1, most + 1), True, key=lambda size: not a.startswith(view[:size]))
    return head, bisect_left(range(1, most - head + 1), True, key=lambda size: not a.endswith(view[-size:]))

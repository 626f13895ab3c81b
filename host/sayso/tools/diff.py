"""Show a person how a file changed."""

import difflib
import io
import re
from collections.abc import Sequence

from sayso.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES

_CONTEXT = 3


def unified(label: str, old: bytes, new: bytes) -> str:
    """A unified diff of bounded size, which says so if it leaves something out."""
    before, after = io.BytesIO(old).readlines(), io.BytesIO(new).readlines()
    # difflib takes quadratic time, so it gets only the stretch that differs, and not too much of that.
    start = max(common_start(before, after) - _CONTEXT, 0)
    before, after = before[start:], after[start:]
    end = max(common_start(before[_CONTEXT:][::-1], after[_CONTEXT:][::-1]) - _CONTEXT, 0)
    before, after = before[: len(before) - end], after[: len(after) - end]
    sides = ([line.decode(errors="replace") for line in side[:MAX_SHOWN_LINES]] for side in (before, after))
    lines = []
    for line in difflib.unified_diff(next(sides), next(sides), label, label, n=_CONTEXT):
        if line.startswith("@@"):
            line = re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        lines.append(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n")
    text = "".join(lines)
    if len(text) > MAX_SHOWN_BYTES or max(len(before), len(after)) > MAX_SHOWN_LINES:
        return text[:MAX_SHOWN_BYTES].removesuffix("\n") + "\n[The rest of the change is too long to show.]\n"
    return text


def common_start(a: Sequence[object], b: Sequence[object]) -> int:
    """How many items the two share at their start."""
    differing = (index for index, (one, other) in enumerate(zip(a, b, strict=False)) if one != other)
    return next(differing, min(len(a), len(b)))

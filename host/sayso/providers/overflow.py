"""Tell from a server's words that a request was too large, and how large one may be."""

import re

_SMALLEST_WINDOW, _LARGEST_WINDOW = 512, 20_000_000

_SIZE = re.compile(r"context|\btokens?\b|prompt|input|messages?\b|conversation|payload|request (body|entity|size|too)")
_EXCESS = re.compile(
    r"exceed|overflow|too (long|large|big|many)|(long|larg|great)er than|(over|above|beyond) the|not fit|is full"
    r"|(maximum|max) (context|prompt|model|input|sequence) length|reduce the length|length should be|must be <="
    r"|at most [\d,]+ tokens"
)
_SURELY = re.compile(r"context[ _](length|window|size|limit)|n_ctx|model[ _]len|total tokens")
_THE_ANSWER = re.compile(r"max_(\w+_)?tokens|(output|completion) tokens")
_THE_QUESTION = re.compile(r"context|prompt|input|messages")
_ANOTHER_CAUSE = re.compile(
    r"tool|function|schema|\brole|image|temperature|thinking|reasoning|signature|unsupported|not supported|unknown"
    r"|policy|filter|flagged|safety|moderation|inappropriate|\bkey\b|quota|rate.limit|billing|credit|deadline"
)

_NUMBER = r"(?<![\d,.])(\d{1,3}(?:,\d{3})+|\d+)(?!,?\d| *\+)"
_LIMITS = (
    rf"(?:\blimit|\bmaximum|\bmax|context (?:length|size|window)|n_ctx|at most|cannot exceed|max_prompt_tokens)\b"
    rf"(?:(?!\bby\b)[^\d.,]){{0,30}}{_NUMBER}",
    rf"(?:>|<=|\[1,) *{_NUMBER}",
    rf"{_NUMBER}[ -](?:tokens?[ -])?(?:maximum|limit|context)",
)
# Some limits are of something else, and MiniMax ends its message with a code.
_NO_WINDOW = re.compile(r"bytes|characters|string|per min|\btpm\b|payload|entity|\(2013\)")


def says_too_large(said: str) -> bool:
    """Whether an error speaks of the request's size, and of too much of it."""
    said = said.lower()
    return bool(_SIZE.search(said) and _EXCESS.search(said) and (_SURELY.search(said) or not names_a_cause(said)))


def counts_tokens(said: str) -> bool:
    """Whether an error says that the request has too many tokens, and how many it may have."""
    return says_too_large(said) and stated_window(said) is not None


def names_a_cause(said: str) -> bool:
    """Whether an error blames something that a shorter history would not mend."""
    said = said.lower()
    return bool(_ANOTHER_CAUSE.search(said) or (_THE_ANSWER.search(said) and not _THE_QUESTION.search(said)))


def stated_window(said: str) -> int | None:
    """The number of tokens that an error about an overflow gives as the limit."""
    said = said.lower()
    if _NO_WINDOW.search(said):
        return None
    numbers = (int(found.replace(",", "")[:12]) for pattern in _LIMITS for found in re.findall(pattern, said))
    return min((number for number in numbers if _SMALLEST_WINDOW <= number <= _LARGEST_WINDOW), default=None)

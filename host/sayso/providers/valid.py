"""The forms of text, names, ids and arguments that every provider accepts and the ledger can store."""

import math
import re
from collections.abc import Container
from typing import Any

MAX_DEPTH = 64
NO_NAME = "(no name)"
_NAME_LENGTH = 64
_ID_LENGTH = 40  # The shortest limit among the providers, that of Chat Completions.
_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")


def text(value: str) -> str:
    """The text with U+FFFD for each lone surrogate. A pair that arrived in two pieces becomes its character."""
    return value if value.isascii() else value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def tool_name(name: str) -> str:
    """The name itself if it is valid, and otherwise one that looks like it."""
    return _FORBIDDEN.sub("_", name)[:_NAME_LENGTH] or "_"


def call_id(wanted: str, taken: Container[str], position: int) -> str:
    """The id itself if it is valid and free, and otherwise one made from it and the call's position."""
    candidate = stem = _FORBIDDEN.sub("_", wanted)[:_ID_LENGTH] or "call"
    while candidate in taken:
        suffix = f"_{position}"
        candidate = stem[: _ID_LENGTH - len(suffix)] + suffix
        position += 1
    return candidate


def json_value(value: object, depth: int = 1) -> Any:
    """The value with all its text made valid. Raises ValueError, with the reason, if it is not plain JSON."""
    if isinstance(value, str):
        return text(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("a number is NaN or infinite")
    if value is None or isinstance(value, int | float):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(f"the nesting is deeper than {MAX_DEPTH} levels")
    if isinstance(value, list | tuple):
        return [json_value(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {text(str(key)): json_value(item, depth + 1) for key, item in value.items()}
    raise ValueError(f"{type(value).__name__} is not a JSON type")

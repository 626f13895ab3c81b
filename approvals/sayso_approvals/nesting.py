"""How deeply a JSON value may be nested."""

from typing import Any

MAX_NESTING = 64


def nests_too_deeply(value: Any) -> bool:
    """Whether a JSON value is over the limit of nesting."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        if not (level := [each for each in level if isinstance(each, dict | list)]):
            return False
        level = [child for each in level for child in (each.values() if isinstance(each, dict) else each)]
    return True

"""The paths of config.toml that may hold wildcards: `*` stays within one name, and `**` crosses folders."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

_WILDCARD = re.compile(r"[*?[]")


def checked(pattern: str) -> str:
    """`pattern`, unless it cannot mean what it seems to. Raises ValueError."""
    if re.search(r"\{[^{}]*,[^{}]*\}", pattern):
        raise ValueError("a path cannot list choices in braces: write a rule for each")
    if "\0" in pattern:
        raise ValueError("a path cannot hold a NUL character")
    if ".." in split(pattern)[1]:
        raise ValueError('".." cannot follow a wildcard in a path')
    return pattern


def is_wild(text: str) -> bool:
    """Whether it holds a wildcard."""
    return bool(_WILDCARD.search(text))


def split(pattern: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The parts of a path before its first wildcard, and the rest."""
    parts = Path(pattern).parts
    first = next((index for index, part in enumerate(parts) if is_wild(part)), len(parts))
    fixed = Path(*parts[:first])
    return (Path(os.path.expanduser(fixed)) if pattern.startswith("~") else fixed).parts, parts[first:]


def match(pattern: Sequence[str], names: Sequence[str]) -> tuple[bool, bool]:
    """Whether `names` start with a match of `pattern`, and whether further names could complete one."""

    def skipping_stars(positions: set[int]) -> set[int]:
        for index, part in enumerate(pattern):
            if part == "**" and index in positions:
                positions.add(index + 1)
        return positions

    positions = skipping_stars({0})
    for name in names:
        if len(pattern) in positions:
            break
        # A name such as "[id]" also matches itself.
        fitting = (index for index in positions if name == pattern[index] or fnmatchcase(name, pattern[index]))
        positions = skipping_stars({index if pattern[index] == "**" else index + 1 for index in fitting})
    return len(pattern) in positions, bool(positions)

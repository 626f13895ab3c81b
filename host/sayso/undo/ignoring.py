"""Match paths against .gitignore files. These only choose what a snapshot skips, so in doubt nothing is ignored."""

import os
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from sayso.undo.objects import hashed
from sayso.undo.reading import read

_MOST_BYTES = 128 * 1024
_MATCH_SECONDS = 0.1
_PIECE = r"(?s)\\.|(?<![^/])\*\*+(?:/|\Z)|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^]])*+\]|."
_WILD = {"*": r"[^/\0]*", "?": r"[^/\0]", "[": "(?!)", "\\": "(?!)"}


class _Patterns:
    """One file as one expression. The last line comes first, and each that negates is a group.

    It is matched against NAME/PATH, where both end with a NUL for a folder. Most lines then look at the name alone.
    """

    def __init__(self, text: str) -> None:
        import regex  # Unlike `re`, it can be given a deadline.

        choices = []
        for line in reversed(text.removeprefix("\xef\xbb\xbf").replace("\r\n", "\n").split("\n")):
            trimmed = line.rstrip(" ")
            line = line[: len(trimmed) + trimmed.endswith("\\")]
            pattern = line.removeprefix("!").removesuffix("/")
            if pattern and not line.startswith("#"):
                body = "".join(map(_translated, regex.findall(_PIECE, pattern.removeprefix("/"))))
                body += r"\x00" if line.endswith("/") else r"\x00?"
                choice = f"[^/]*+/{body}" if "/" in pattern else f"{body}/.*"
                choices.append(f"({choice})" if line.startswith("!") else choice)
        self._expression = None
        with suppress(regex.error, RecursionError):
            self._expression = regex.compile("|".join(choices), regex.DOTALL, cache_pattern=False)

    def verdict(self, path: str) -> bool | None:
        """Whether the last line that matches `path` ignores it. A folder's path ends with a slash."""
        path = f"{path[:-1]}\0" if path.endswith("/") else path
        try:
            subject = f"{path.rpartition('/')[2]}/{path}"
            found = self._expression and self._expression.fullmatch(subject, timeout=_MATCH_SECONDS)
        except TimeoutError:
            found = self._expression = None
        return found.lastindex is None if found else None


def _translated(piece: str) -> str:
    if piece in _WILD:
        return _WILD[piece]
    if piece.startswith("**"):
        return "(?:.*/)?" if piece.endswith("/") else r"[^\0]*"
    if piece.startswith("["):
        inner = "".join(part[-1] if part[1:].isalnum() else part for part in re.findall(r"(?s)\\.|.", piece[1:]))
        return r"(?![/\0])[" + (f"^{inner[1:]}" if inner.startswith("!") else inner)
    return rf"\x{ord(piece[-1]):02x}"


_patterns = lru_cache(maxsize=1024)(_Patterns)


@dataclass(frozen=True)
class Ignores:
    """The rules that hold in one folder. Folders are named by absolute paths that end with a slash."""

    hash: bytes
    files: tuple[tuple[str, str], ...] = ()
    """Each .gitignore in force, the nearest first: its folder, and its text as Latin-1, since git matches bytes."""
    repository: str | None = None
    everything: bool = False
    """The folder is itself ignored."""

    @classmethod
    def above(cls, workspace: Path, salt: bytes) -> Self:
        """The rules of the checkout that `workspace` is a subfolder of, if it is one."""
        rules = cls(hashed(salt))
        for folder in reversed(workspace.parents):
            if (root := os.path.lexists(folder / ".git")) or rules.repository:
                rules = rules.inside(os.path.join(folder, ""), None, (".gitignore", *[".git"] * root))
        # A checkout that ignores the whole workspace, as one of dotfiles may, has nothing to say about it.
        outside = any(rules.match(f"{folder}/") for folder in (workspace, *workspace.parents))
        return cls(hashed(salt)) if outside else rules

    def inside(self, path: str, folder: int | None, names: Container[str]) -> Self:
        """The rules for the subfolder at `path`, which holds `names` and may be open as `folder`."""
        rules = self
        if ".git" in names:
            rules = replace(rules, hash=hashed(rules.hash + b"git"), files=(), repository=path)
        if ".gitignore" in names:
            with suppress(OSError):
                data = read(f"{path}.gitignore" if folder is None else ".gitignore", _MOST_BYTES, folder)
                files = ((path, data.decode("latin-1")), *rules.files)
                rules = replace(rules, hash=hashed(rules.hash + hashed(data)), files=files)
        return rules

    def of_ignored_folder(self) -> Self:
        """The rules for a subfolder that these ignore."""
        return replace(self, hash=hashed(self.hash + b"all"), everything=True)

    def match(self, path: str) -> bool:
        """Whether they ignore `path`."""
        if self.everything:
            return True
        for folder, text in self.files:
            rest = os.fsencode(path[len(folder) :]).decode("latin-1")
            if rest and (verdict := _patterns(text).verdict(rest)) is not None:
                return verdict
        return False

"""What a line that the person sends can hold: a slash command, `!command`, or a message with `@path` in it."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from sayso.session.grammar import is_command

MENTION = re.compile(r"""(?<![^\s(])@(?=("[^"\n]+"|'[^'\n]+'|(?:\\ |(?!\(@)\S)*))""")
"""Its path is in quotes, or has a backslash before each space. One mention cannot hide another that lies within it."""
_LINES = re.compile(r"(.+)(?::|#L)([1-9]\d{0,8})(?:-L?(\d{1,9}))?")
_PUNCTUATION = ".,;:!?)\"'"


class Attachment(NamedTuple):
    """A file, or `limit` lines of it from line `offset` on."""

    path: str
    offset: int | None = None
    limit: int | None = None


@dataclass(frozen=True)
class Entry:
    """What the person sent. During a turn a plain message steers it, unless it is for `afterwards`."""

    text: str
    command: bool
    afterwards: bool = False
    mentions: tuple[str, ...] = ()
    """What follows each `@` that they typed themselves."""

    @property
    def shell(self) -> str | None:
        """The command after a `!`."""
        return self.text.lstrip()[1:] if self.command and is_shell(self.text) else None

    @property
    def files(self) -> list[Attachment]:
        """What it attaches."""
        return files_among(self.mentions)

    @property
    def unattached(self) -> list[str]:
        """The mentions that look like a path or name a folder, and yet attach nothing."""
        paths = (as_path(each).rstrip(_PUNCTUATION) for each in self.mentions if not _attachment(each))
        return [path for path in paths if "/" in path or "." in path or os.path.isdir(path)]


def files_among(mentions: Iterable[str]) -> list[Attachment]:
    """The mentions that name a file. Any other, such as a decorator or a person, is just text."""
    return list(dict.fromkeys(filter(None, map(_attachment, mentions))))


def as_path(text: str) -> str:
    """A path without the quotes or backslashes with which a person types it, or a terminal drops it."""
    return text[1:-1] if text.startswith(("'", '"')) and text.endswith(text[0]) else re.sub(r"\\(\W)", r"\1", text)


def mention_at_end(text: str) -> str | None:
    """The path that is being typed after an `@`, if one is."""
    last = [*MENTION.finditer(text.rpartition("\n")[2])][-1:]
    return next((each[1].replace("\\ ", " ") for each in last if each.end(1) == len(each.string)), None)


def is_shell(text: str) -> bool:
    """Whether a typed line is for the shell."""
    return text.lstrip().startswith("!") and bool(text.lstrip()[1:].strip())


def is_order(text: str) -> bool:
    """Whether a typed line is for sayso or the shell, and so not a message."""
    return is_command(text) or is_shell(text)


def is_file(path: str) -> bool:
    """Whether there is such a file, however strange the text."""
    return "\0" not in path and os.path.isfile(os.path.expanduser(path))


def _attachment(mention: str) -> Attachment | None:
    """A file of exactly that name comes before any other reading."""
    bare = (path := as_path(mention)).rstrip(_PUNCTUATION)
    if found := next(filter(is_file, (path, bare, bare.removesuffix("'s"))), None):
        return Attachment(found)
    if not ((lines := _LINES.fullmatch(bare)) and is_file(lines[1])):
        return None
    if lines[3] and int(lines[3]) >= int(lines[2]):
        return Attachment(lines[1], int(lines[2]), int(lines[3]) - int(lines[2]) + 1)
    return Attachment(lines[1])  # One line means little without those around it.

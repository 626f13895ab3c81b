"""What a line that the person sends can hold: a slash command, `!command`, or a message with `@path` in it."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from sayso.session.grammar import is_command

MENTION = re.compile(r"(?<!\S)@((?:\\ |\S)*)")
"""A space in its path has a backslash before it."""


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
    def files(self) -> list[str]:
        """What it attaches."""
        return files_among(self.mentions)


def files_among(mentions: Iterable[str]) -> list[str]:
    """The mentions that name a file. Any other, such as a decorator or a person, is just text."""
    paths = (mention.replace("\\ ", " ") for mention in mentions)
    found = (next(filter(_is_file, (path, path.rstrip(".,;:!?)\"'"))), None) for path in paths)
    return list(dict.fromkeys(filter(None, found)))


def mention_at_end(text: str) -> str | None:
    """The path that is being typed after an `@`, if one is."""
    last = [*MENTION.finditer(text.rpartition("\n")[2])][-1:]
    return next((each[1].replace("\\ ", " ") for each in last if each.end() == len(each.string)), None)


def is_shell(text: str) -> bool:
    """Whether a typed line is for the shell."""
    return text.lstrip().startswith("!") and bool(text.lstrip()[1:].strip())


def is_order(text: str) -> bool:
    """Whether a typed line is for sayso or the shell, and so not a message."""
    return is_command(text) or is_shell(text)


def _is_file(path: str) -> bool:
    return "\0" not in path and os.path.isfile(os.path.expanduser(path))

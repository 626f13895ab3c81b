"""Lists of blocked hashes: a hash on each line, and after it any reason. The person has one, and teams share others."""

import os
import re
from pathlib import Path

from sayso.disk.files import locked, replace_file
from sayso.disk.home import Home, private_folder
from sayso_approvals.errors import Code, SaysoError

_MAX_BYTES = 16 * 1024 * 1024
_HASH = "[0-9a-fA-F]{64}"
_LINE = re.compile(rf"({_HASH})(?:[\s#]+(?!{_HASH}|\s)(.*))?")


def own_list(home: Home) -> Path:
    """The list that `sayso extension block` writes. Unlike a shared one, it need not exist."""
    return home.state / "blocked"


def read_list(path: Path) -> dict[str, str]:
    """The reason for each hash. A line that cannot be understood spoils the list, since it was meant to block."""
    found = {}
    for number, line in enumerate(map(str.strip, _lines(path)), 1):
        if entry := _LINE.fullmatch(line):
            found[entry[1].lower()] = entry[2] or ""
        elif line and not line.startswith("#"):
            hint = "Write one hash of 64 hex digits on each line, and save the file as UTF-8."
            raise SaysoError(Code.FILE_UNREADABLE, f"{path}, line {number}: this is not one hash", hint)
    return found


def set_blocked(home: Home, hash: str, why: str | None) -> bool:
    """Put a hash on the person's own list, or with no `why` take it off. Return whether it was there."""
    path = own_list(home)
    try:
        with locked(private_folder(path.parent)):
            before = _lines(path) if os.path.lexists(path) else []
            others = [line for line in before if not line.strip().lower().startswith(hash)]
            after = others if why is None else [*others, " ".join([hash, *why.split()])]
            replace_file(path, "".join(f"{line}\n" for line in after).encode(errors="replace"))
    except OSError as error:
        message = f"{path} cannot be written: {error.strerror}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Check its permissions and the free space.") from None
    return others != before


def _lines(path: Path) -> list[str]:
    try:
        if path.exists() and not (path.is_file() and path.stat().st_size <= _MAX_BYTES):
            raise OSError(0, f"it is not a file of at most {_MAX_BYTES >> 20} MiB")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return [line.removesuffix("\n") for line in file]
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Check the path and its permissions.") from None

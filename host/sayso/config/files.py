"""Read a file of settings, and say where in it a mistake is."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from sayso.disk.home import Home
from sayso_approvals.errors import Code, SaysoError

_MAX_FILE_BYTES = 1024 * 1024


def read_text(path: Path) -> str:
    """The text of a small file in UTF-8."""
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise invalid(f"{path} is over the limit of 1 MiB", "Check that it is the right file.")
        return content.decode("utf-8-sig")
    except OSError as error:
        raise invalid(f"{path} cannot be read: {error.strerror}", "Check the path and its permissions.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise invalid(f"{path}, line {line}: this is not UTF-8", "Save the file as UTF-8.") from None


def invalid(message: str, hint: str) -> SaysoError:
    """The error for a setting that cannot be used."""
    return SaysoError(Code.SETTINGS_INVALID, message, hint)


def locate(path: Path, text: str, place: Sequence[int | str]) -> str:
    """The file, the line and the name of a key in some TOML."""
    return f"{path}, line {_line(text, place)}: {_named(place)}"


def _line(text: str, place: Sequence[int | str]) -> int:
    """The line of a key such as ("rules", 1, "tool"), or of as much of it as can be found."""
    at, key = 0, ""
    for part in place:
        key, skip = (key, part) if isinstance(part, int) else (re.escape(part), 0)
        found = list(re.compile(rf"""^[ \t\["']*{key}["' \t]*[=\].]""", re.MULTILINE).finditer(text, at))
        at = found[skip].start() if skip < len(found) else at
    return text.count("\n", 0, at) + 1


def _named(place: Sequence[int | str]) -> str:
    if len(place) == 1:
        return str(place[0])
    if place[0] in ("shell", "workspaces", "trust", "storage"):
        return ".".join(part for part in place if isinstance(part, str) and part != "[key]")
    return f"{place[2]} in [[{place[0]}]]" if len(place) > 2 else f"[[{place[0]}]]"


def refuse_slips(environ: Mapping[str, str], names: Sequence[str]) -> None:
    """Other programs may use sayso's prefix too, so only a variable that is nearly one of `names` is refused."""
    for name in environ:
        if name.startswith("SAYSO_") and not name.startswith(tuple(names)):
            from difflib import get_close_matches

            for near in get_close_matches(name, names, n=1, cutoff=0.9):
                raise invalid(f"{name} is not a setting", f"Did you mean {near}?")


def find_home(flag: Home | Path | str | None, environ: Mapping[str, str]) -> Home:
    """The folders that a flag names, or else the environment."""
    refuse_slips(environ, ["SAYSO_HOME"])
    source = "--home" if flag else "SAYSO_HOME"
    try:
        home = flag if isinstance(flag, Home) else Home.locate(flag or environ.get("SAYSO_HOME"))
    except (OSError, RuntimeError, ValueError) as error:
        raise invalid(f"sayso's folder cannot be found: {error}", f"Set {source} to an absolute path.") from None
    if os.path.isfile(home.state):
        raise invalid(f"{home.state} is a file, where sayso needs a folder", f"Set {source} to a folder.")
    return home

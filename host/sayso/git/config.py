"""git's configuration files as data. git itself parses them, so that no file can mean one thing here and another there.

It is handed the bytes alone: it finds no repository, follows no include, and obeys none of what it reads.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

MOST_INCLUDES = 10
"""How deep git follows them."""
_ALONE = {"GIT_DIR": os.devnull, "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
_SECONDS = 20
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


class Setting(NamedTuple):
    """One line of a file. Its key is in lower case, except for the middle part. A key that stands alone has None."""

    key: str
    value: str | None

    @property
    def includes(self) -> bool:
        """Whether its value names another file of settings."""
        return self.key == "include.path" or (self.key.startswith("includeif.") and self.key.endswith(".path"))

    @property
    def on(self) -> bool:
        """Its value as a switch."""
        return self.value is None or self.value.lower() not in ("", "0", "false", "no", "off")


class Configs:
    """Finds and parses files of settings. `find_git` gives a git that no model could have written, if there is one.

    It is asked each time, since the person may let the shell write in further folders.
    """

    def __init__(self, find_git: Callable[[], Path | None], environ: Mapping[str, str]) -> None:
        self._find_git = find_git
        self.home = environ.get("HOME") or os.path.expanduser("~")
        self.folder = os.path.join(environ.get("XDG_CONFIG_HOME") or os.path.join(self.home, ".config"), "git")
        """Where git looks for the person's `ignore` and `attributes`."""
        own = [environ["GIT_CONFIG_GLOBAL"]] if "GIT_CONFIG_GLOBAL" in environ else []
        system = [] if environ.get("GIT_CONFIG_NOSYSTEM") else [environ.get("GIT_CONFIG_SYSTEM", "/etc/gitconfig")]
        files = [*system, *(own or [os.path.join(self.folder, "config"), os.path.join(self.home, ".gitconfig")])]
        self.personal = [file for file in files if os.path.isabs(file)]
        """The files that apply to all of the person's repositories, the weakest first."""

    def expand(self, path: str) -> str:
        """A path as a setting spells it, with `~` filled in."""
        path = path.removeprefix(":(optional)")
        return self.home + path[1:] if path == "~" or path.startswith("~/") else os.path.expanduser(path)

    def parse(self, text: bytes) -> tuple[Setting, ...] | None:
        """The settings in `text`, or None if git refuses it. Raises OSError if git cannot be run."""
        return _parse(git, text) if (git := self._find_git()) else None

    def edit(self, text: bytes, drop: Iterable[str], add: Iterable[Setting]) -> bytes:
        """`text` without the keys in `drop`, and with `add` at its end. Comments stay."""
        git = self._find_git()
        assert git
        for key in drop:
            with tempfile.TemporaryDirectory() as folder:
                (file := Path(folder, "config")).write_bytes(text)
                _run(git, ["--file", str(file), "--unset-all", "--", key])
                text = file.read_bytes()
        added = render(add)
        return text + b"\n\n" + added if text and added else text + added  # The last line may end in a backslash.


def render(settings: Iterable[Setting]) -> bytes:
    """A file that holds exactly these settings."""
    lines, heading = [], ""
    for key, value in settings:
        (section, dot, middle), name = key.rpartition(".")[0].partition("."), key.rpartition(".")[2]
        if heading != (heading := f'[{section} "{middle.translate(_ESCAPES)}"]\n' if dot else f"[{section}]\n"):
            lines.append(heading)
        lines.append(f"\t{name}\n" if value is None else f'\t{name} = "{value.translate(_ESCAPES)}"\n')
    return os.fsencode("".join(lines))


@lru_cache(maxsize=512)
def _parse(git: Path, text: bytes) -> tuple[Setting, ...] | None:
    done = _run(git, ["--file", "-", "--no-includes", "--null", "--list"], text)
    if done.returncode:
        return None
    lines = (os.fsdecode(line).partition("\n") for line in done.stdout.split(b"\0")[:-1])
    return tuple(Setting(key, value if has_value else None) for key, has_value, value in lines)


def _run(git: Path, arguments: list[str], stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            [git, "config", *arguments],
            cwd="/",
            env=_ALONE,
            input=stdin,
            capture_output=True,
            timeout=_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise TimeoutError(f"git did not answer within {_SECONDS} s") from None

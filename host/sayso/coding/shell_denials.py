"""Tell the model when the sandbox is why a command failed, and which grant is the narrowest that would help.

An ordinary user cannot read the kernel's record of what it denied. So the paths in a command's complaints are
held against what it had. That can miss a denial, and it decides nothing: a grant still takes the person's answer.
"""

import json
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from sayso.coding.shell_grants import ShellGrants
from sayso.sandbox import toolchains
from sayso.sandbox.paths import Rule, inside
from sayso.sandbox.view import TMP
from sayso.values.tool import Effect
from sayso_worker import linux

_MOST_PATHS, _MOST_REMARKS, _LONGEST_LINE = 24, 4, 2000
_DENIED = re.compile(r"(?i)denied|not permitted|read-only file system|resource busy|EACCES|EPERM|EROFS|EBUSY")
_MISSING = re.compile(r"(?i)no ?such ?file|ENOENT|not found|not exist|not appear to be|can(no|.)?t (open|find)")
_WRITING = re.compile(r"\b(creat|writ|remov|mkdir|touch|unlink|renam|tee\b|chang|install)|read-only", re.IGNORECASE)
_CD = re.compile(r"""(?:\bcd|\s-C)\s+(['"])?((?(1)[^'"]+|[^\s;&|)]+))""")
_QUOTED = re.compile("""['"`\u2018]([^'"`\u2019]+)['"\u2019]""")
_BETWEEN = re.compile(r"""[\s'"`\u2018\u2019,;:=()<>|&\[\]]+""")


class Denials:
    """For one command `line`, which had the `rules` of the sandbox, `home` as its `~`, and read-only `hooks`."""

    def __init__(
        self, line: str, workspace: Path, home: str, rules: Sequence[Rule], grants: ShellGrants, hooks: Sequence[Path]
    ) -> None:
        self._hooks = [*map(str, hooks)]
        self._line = line
        self._home = home
        self._folders = [workspace]
        """Those that it may have been in, from which a relative path starts."""
        for _, name in _CD.findall(line[:_LONGEST_LINE]):
            self._folders += filter(None, [self._resolve(name)])
        self._grants = grants
        self._readable = [os.fsdecode(path) for path, rights in rules if rights & linux.READ & ~linux.LIST]
        self._writable = [os.fsdecode(path) for path, rights in rules if rights & linux.WRITE]

    def explain(self, text: str, asked: Mapping[Effect, Sequence[Path]], *, failed: bool, own_tmp: bool) -> list[str]:
        """A line for each path that was out of reach, and how to ask for those that can be had."""
        remarks: dict[str, None] = {}
        wanted = {effect: dict.fromkeys(map(str, paths)) for effect, paths in asked.items()}
        more = False
        for path, effect in self._blocked(text, failed):
            place = path if os.path.lexists(path) else next(folder for folder in path.parents if folder.exists())
            if place == Path(TMP) and own_tmp:
                continue
            if not (reason := self._not_to_ask(effect, place)):
                reason, more = f"the shell may not {effect} {place}", True
                wanted[effect][str(place)] = None
            remarks[f"Sandbox: {reason}."] = None
            if len(remarks) == _MOST_REMARKS:
                break
        if more:
            arguments = (f"{key}={json.dumps([*each], ensure_ascii=False)}" for key, each in wanted.items() if each)
            again = f"call bash again with {', '.join(arguments)}"
            remarks[f"If the command needs that, {again}, and the person is asked."] = None
        return list(remarks)

    def _blocked(self, text: str, failed: bool) -> Iterator[tuple[Path, Effect]]:
        """Many programs keep quiet about a file that they could not read, so the command's own words come next."""
        found = False
        for name, complaint in list(_complaints(text).items())[-_MOST_PATHS:]:
            if (path := self._resolve(name)) and (effect := self._lack(path, name, complaint)):
                found = True
                yield path, effect
        for name in _names(self._line[:_LONGEST_LINE])[:_MOST_PATHS] if failed and not found else ():
            if (path := self._resolve(name)) and self._lack(path, name, "") and os.path.exists(path):
                yield path, Effect.READ

    def _lack(self, path: Path, name: str, complaint: str) -> Effect | None:
        """What the command lacked here, if the person has it."""
        denied, exists = bool(_DENIED.search(complaint)), os.path.exists(path)
        if denied and exists and self._grants.is_hidden(path):
            return Effect.READ
        if denied and inside(str(path), self._hooks):
            return Effect.WRITE
        if inside(str(path), self._writable) or (path in self._folders[0].parents and not complaint):
            return None
        writes = bool(_WRITING.search(complaint) or re.search(rf">\s*['\"]?{re.escape(name)}", self._line))
        readable = inside(str(path), self._readable)
        if exists and not readable and not writes:
            return Effect.READ if os.access(path, os.R_OK) else None
        if not (exists or writes or ("/" in name and os.path.isdir(path.parent))):
            return None  # It may be no path at all, or one from another folder.
        if denied or (writes and not readable and (exists or inside(str(path), [TMP]))):
            nearest = next(place for place in (path, *path.parents) if os.path.exists(place))
            return Effect.WRITE if os.access(nearest, os.W_OK) else None
        return None

    def _not_to_ask(self, effect: Effect, path: Path) -> str:
        if reason := self._grants.never(effect, path):
            return reason
        if inside(str(path), self._hooks):
            return "git's hooks are read-only, since git runs them outside the sandbox. Only the person can change them"
        if path == Path(TMP):
            return "the shell cannot use /tmp on this machine. Use $TMPDIR"
        if effect is Effect.WRITE and toolchains.is_the_persons(str(path)):
            return f"{path} is the person's own toolchain or cache, and stays as it is. Install into the workspace"
        if Path.home().is_relative_to(path):
            return f"the shell may not {effect} {path}. Use the workspace, or the shell's own $HOME"
        if toolchains.is_credential(str(path)):
            return f"{path} holds the person's credentials, which the shell does not get"
        return ""

    def _resolve(self, name: str) -> Path | None:
        """The shell's `~` stands for the person's where it has nothing of that name."""
        try:
            name = re.sub(r"^(~|\$HOME)(?=/)", lambda _: self._home, name)
            if inside(name, [self._home]) and not os.path.lexists(name):
                theirs = Path.home() / os.path.relpath(name, self._home)
                name = str(theirs) if theirs.exists() else name
            places = [folder / name for folder in reversed(self._folders)]
            likeliest = max(places, key=lambda place: (os.path.lexists(place), os.path.isdir(place.parent)))
            return Path(os.path.realpath(likeliest))
        except (ValueError, OSError, RecursionError):
            return None


def may_explain(text: str) -> bool:
    """Whether the output of a command that succeeded is worth a look."""
    return bool(_DENIED.search(text) or _MISSING.search(text))


def withheld_variables(text: str, withheld: Collection[str]) -> list[str]:
    """A line for the person's variables that a failed command names, and did not get."""
    names = [name for name in dict.fromkeys(re.findall(r"\b[A-Z][A-Z0-9]*_[A-Z0-9_]+\b", text)) if name in withheld]
    hint = f"They can put env = {json.dumps(names[:_MOST_REMARKS])} under [shell] in config.toml."
    return [f"Sandbox: the shell does not get the person's variables. {hint}"] if names else []


def _complaints(text: str) -> dict[str, str]:
    """Whatever may be a path in a line that complains, with that line."""
    lines = (line[:_LONGEST_LINE] for line in text.splitlines())
    return {name: line for line in lines if may_explain(line) for name in _names(line)}


def _names(line: str) -> list[str]:
    """A path with spaces in it is found if it is quoted, or stands between colons. Its pieces are then left out."""
    whole = [name for name in (*_QUOTED.findall(line), *line.split(": ")) if name.startswith(("/", "../", "~/"))]
    whole = [name for name in whole if " " in name and not re.search(r" ['\"]?[./~]", name)]
    for name in whole:
        line = line.replace(name, " ")
    words = (word for word in _BETWEEN.split(line) if re.fullmatch(r"(?!//).*(/.*|\.\w+)|\.\.?", word))
    return list(dict.fromkeys([*whole, *words]))

"""Visit every file from which git takes orders, as git would find them, and put back what confined code changed.

Each file is settled before anything that it names is visited. So a planted setting never decides what is looked at,
let alone what is removed.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sayso.git import entries, judging
from sayso.git.config import MOST_INCLUDES, Configs, Setting
from sayso.git.entries import Entry, pointed_at
from sayso.git.folders import too_deep
from sayso.git.judging import Change, Judge, Ruling, fixed
from sayso.sandbox.paths import inside

_MOST_LINKS = 40
_HOOK = re.compile(r"(pre|post)-[a-z-]+|[a-z-]+-msg|reference-transaction")
_RUNS = re.compile(
    r"core\.(fsmonitor|editor|pager)|(pager|filter|trailer|hook)\..*|diff\.(external|.*\.(textconv|command))"
    r"|gpg\..*(program|command)"
)
"""The settings whose commands `git status` and `git commit` run."""
_FILE_IN_COMMAND = re.compile(r"[\w.~@+-]*/[\w./@+-]+|[\w.-]+\.(?:sh|py|js|pl|rb)\b")
_TOP = re.compile(r"(\$\(|`)(git rev-parse --show-toplevel|pwd)[)`]|\$PWD\b|\$\{PWD\}")
_HOME = re.compile(r"\$HOME\b|\$\{HOME\}")

Rule = Callable[[Change], Ruling]


class Trusted(NamedTuple):
    """git's files below `roots`, as they were before confined code could change them."""

    roots: tuple[str, ...]
    files: Mapping[str, Entry]


class Restored(NamedTuple):
    """A file that was put back or removed, and where what had been there is `kept`. With a `problem` that failed."""

    path: str
    keys: tuple[str, ...] = ()
    kept: Path | None = None
    problem: str | None = None


class Survey:
    """One pass. A path below `roots` is held to the first of `trusted` that covers it, or else taken as it is."""

    def __init__(
        self, configs: Configs, workspace: str, roots: Sequence[str], trusted: Sequence[Trusted], kept: Path
    ) -> None:
        self._may_be_going = False
        self.files: dict[str, Entry] = {}
        """What is below `roots` afterwards."""
        self.restored: list[Restored] = []
        self.hook_folders: set[str] = set()
        self.visited: dict[str, Entry | None] = {}
        """Every path that git would try, whether anything is there or not."""
        self._configs = configs
        self._roots = roots
        self._trusted = trusted
        self._kept = kept
        known = {(os.path.basename(path), entry) for each in trusted for path, entry in each.files.items()}
        self._judge = Judge(configs, workspace, roots, known)
        self.personal = [setting for file in configs.personal for setting in self._settings("/", file)]
        """The settings that may apply to any repository."""

    def run(self, sites: Iterable[str], *, mid_call: bool = False) -> None:
        """Visit the repositories at these folders, and those that hold the roots.

        In `mid_call`, a nested one may be half deleted. What it lacks is left to a later pass, or `rm` would fail.
        """
        around = {str(folder) for root in self._roots for folder in (Path(root), *Path(root).parents)}
        self._named(self.personal, ["/"])
        for site in (*sorted(around), *sorted({*sites} - around)):  # The first visit settles a file.
            self._may_be_going = mid_call and site not in around
            if too_deep(site):
                self._settle(site, fixed, Entry("other", b""))
                continue
            self.checkout(site)
            signs = [os.path.lexists(os.path.join(site, name)) for name in ("HEAD", "objects", "commondir")]
            if signs[0] and any(signs[1:]):  # git takes such a folder for a repository, whatever its name.
                self._repository(site, [site])

    def checkout(self, root: str) -> list[Setting]:
        """Visit the repository that `root/.git` is or names, and return its own settings."""
        folder, entry = self._follow(root, ".git", self._judge.gitfile)
        if entry and entry.kind == "file":
            folder, _ = self._follow(root, pointed_at(entry, "gitdir: "), fixed)
        return self._repository(folder, [root, folder]) if os.path.isdir(folder) else []

    def _repository(self, folder: str, bases: list[str]) -> list[Setting]:
        _, entry = self._follow(folder, "commondir", judging.commondir)
        common = self._follow(folder, pointed_at(entry), fixed)[0] if entry and entry.kind == "file" else folder
        own = [*self._settings(common, "config"), *self._settings(folder, "config.worktree")]
        self._follow(common, "info/attributes", fixed)
        self._hooks(common, "hooks")
        elsewhere = [value for key, value in own if key == "core.worktree" and value]
        self._named(self.personal + own, bases + [self._follow(folder, value, fixed)[0] for value in elsewhere])
        return own

    def _settings(self, base: str, name: str, depth: int = 0) -> list[Setting]:
        """A file's settings, with all that it includes: confined code can make any condition true."""
        _, entry = self._follow(base, name, self._judge.config)
        found = []
        for setting in (self._configs.parse(entry.data) or ()) if entry and entry.kind == "file" else ():
            found.append(setting)
            if setting.includes and setting.value and depth < MOST_INCLUDES:
                included = os.path.join(os.path.dirname(name), self._configs.expand(setting.value))
                found += self._settings(base, included, depth + 1)
        return found

    def _named(self, settings: Sequence[Setting], bases: Sequence[str]) -> None:
        """Visit the hooks folders and the scripts that settings name. A relative one may start at any of `bases`."""
        for key, value in settings:
            for base in bases if value else ():
                if key == "core.hookspath":
                    self._hooks(base, self._configs.expand(value or ""))
                elif _RUNS.fullmatch(key):
                    for name in map(self._configs.expand, _files_in(value or "")):
                        self._follow(base, name, fixed if os.path.isabs(name) else self._rule_for_code(base))

    def _rule_for_code(self, base: str) -> Rule:
        """A checkout that is new may have copies of the person's hooks and scripts."""
        paths = (path for each in self._trusted for path in each.files)
        is_new = inside(base, self._roots) and not any(path.startswith(base + "/") for path in paths)
        return self._judge.hook if is_new else fixed

    def _hooks(self, base: str, name: str) -> None:
        top, _ = self._follow(base, name, fixed)
        if top in self.hook_folders:
            return
        self.hook_folders.add(top)
        if os.path.basename(top) == "_":  # Each of husky's hooks runs its namesake one folder up.
            self._hooks(base, os.path.dirname(top))
        # What hooks run often lies beside them. But a folder that holds the whole project is not frozen for that.
        shared = inside(self._judge.workspace, [top]) or (inside(base, [top]) and not os.path.isabs(name))
        had = [path for each in self._trusted for path in each.files if path.startswith(top + "/")]
        rule, ahead = self._rule_for_code(base), [top]
        while ahead:
            folder = ahead.pop()
            there = {each.name: each.is_dir(follow_symlinks=False) for each in entries.listing(folder)}
            lost = {os.path.relpath(path, top): False for path in had} if folder == top else {}
            for inner, is_folder in sorted((lost | there).items()):
                if inner.endswith(".sample") or (shared and not _HOOK.fullmatch(inner.lower())):
                    continue
                path, _ = self._follow(folder, inner, rule)
                if is_folder and not shared and not too_deep(path) and path == os.path.join(folder, inner):
                    ahead.append(path)

    def _follow(self, base: str, name: str, rule: Rule) -> tuple[str, Entry | None]:
        """Where `name` leads from a resolved folder, and what is there. Each link on the way is settled first."""
        here, ahead, links = "/" if os.path.isabs(name) else base, name.split("/"), 0
        entry = None
        while ahead and links < _MOST_LINKS:
            step = os.path.normpath(os.path.join(here, ahead.pop(0)))
            if step not in self.visited:
                content = inside(step, self._roots) or rule not in (fixed, self._judge.hook)
                self._settle(step, fixed if ahead else rule, entries.read(step, content=content))
            entry = self.visited[step]
            if entry and entry.kind == "link":
                target, links = os.fsdecode(entry.data), links + 1
                here, ahead = "/" if os.path.isabs(target) else here, target.split("/") + ahead
            else:
                here = step
        return here, entry

    def _settle(self, path: str, rule: Rule, entry: Entry | None) -> None:
        if inside(path, self._roots):
            trusted = next((each for each in self._trusted if inside(path, each.roots)), None)
            if trusted and (old := trusted.files.get(path)) != entry:
                ruling = rule(Change(path, old, entry))
                if ruling.entry != entry and not self._can_wait(path, ruling):
                    self._restore(path, entry, ruling)
                # What could not be copied cannot be put back either.
                entry = None if ruling.entry and ruling.entry.kind == "other" else ruling.entry
            if entry:
                self.files[path] = entry
        self.visited[path] = entry

    def _can_wait(self, path: str, ruling: Ruling) -> bool:
        """Only a deleted file can, and not one whose absence sends git to what the model may have written."""
        redirects = os.path.basename(path) in ("commondir", "attributes")
        plain = ruling.entry is not None and ruling.entry.kind == "file" and not redirects
        return self._may_be_going and plain and not os.path.lexists(path)

    def _restore(self, path: str, found: Entry | None, ruling: Ruling) -> None:
        kept = problem = None
        try:
            if found or os.path.isdir(path):
                kept = entries.keep(path, found, self._kept)
            entries.put(path, ruling.entry)
        except OSError as error:
            problem = error.strerror
        self.restored.append(Restored(path, ruling.keys, kept, problem))


def _files_in(command: str) -> list[str]:
    """What may be a file in a shell command that git runs at the top of a checkout."""
    command = _HOME.sub("~", _TOP.sub(".", command))
    words = [command]  # Some settings hold one path, which no shell sees.
    with suppress(ValueError):
        words += shlex.split(command)
    whole = [word for word in words if "/" in word or _FILE_IN_COMMAND.search(word)]
    return sorted({*whole, *(part for word in whole for part in _FILE_IN_COMMAND.findall(word))})

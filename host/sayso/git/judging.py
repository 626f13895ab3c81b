"""What may stay of a change that confined code could have made to one of git's files. Nothing here touches a file."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sayso.git.config import Configs, Setting
from sayso.git.entries import Entry, pointed_at
from sayso.git.harmless import MAY_STAY
from sayso.sandbox.paths import inside

_PLAIN = re.compile(r"(/|(\.\./)*)(?!(.*/)?\.\.(/|$))[^\x00-\x1f]*")
_NO_HOOKS = (".git", "commondir", "config", "config.worktree")


class Change(NamedTuple):
    """What was at a path, and what is there now."""

    path: str
    old: Entry | None
    new: Entry | None


class Ruling(NamedTuple):
    """What is to be there. For a file of settings, `keys` are those that could not stay."""

    entry: Entry | None
    keys: tuple[str, ...] = ()


def fixed(change: Change) -> Ruling:
    """No change stays."""
    return Ruling(change.old)


def commondir(change: Change) -> Ruling:
    """A new worktree may name the repository that it lies in."""
    path, old, new = change
    added = old is None and os.path.basename(os.path.dirname(os.path.dirname(path))) == "worktrees"
    return Ruling(new if added and new and new.kind == "file" and pointed_at(new) in ("", "../..") else old)


@dataclass(frozen=True)
class Judge:
    """The rules that depend on a session: its workspace, the folders that are watched, and what is trusted."""

    configs: Configs
    workspace: str
    roots: Sequence[str]
    known: Collection[tuple[str, Entry]]
    """The name and the content of each trusted file."""

    def hook(self, change: Change) -> Ruling:
        """A new worktree or a moved repository may have the very hooks that the person has under those names."""
        name, new = os.path.basename(change.path), change.new
        same = new and new.kind == "file" and (name, new) in self.known and name not in _NO_HOOKS
        return Ruling(new if same else change.old)

    def gitfile(self, change: Change) -> Ruling:
        """Worktrees and submodules come and go, but each must lead to a folder that is watched too."""
        path, old, new = change
        if old and os.path.dirname(path) == self.workspace:
            return Ruling(old)
        stays = new is None or (
            new.kind == "file" and self._watched(os.path.dirname(path), pointed_at(new, "gitdir: "))
        )
        return Ruling(new if stays else old)

    def config(self, change: Change) -> Ruling:
        """Harmless settings stay as they are now, and all others as they were."""
        path, old, new = change
        if new is None or new.kind != "file" or (old and old.kind != "file"):
            return Ruling(old)
        try:
            return self._merged(path, old or Entry("file", b"", new.mode), new) or Ruling(old)
        except OSError:
            return Ruling(old)

    def _merged(self, path: str, old: Entry, new: Entry) -> Ruling | None:
        before, now = self.configs.parse(old.data), self.configs.parse(new.data)
        if before is None or now is None:
            return None
        # In a partial clone even `git status` fetches, so there a remote's address is an order too.
        partial = any(key.endswith((".promisor", ".partialclone")) for key, _ in before)

        def stays(setting: Setting) -> bool:
            if setting.key == "core.worktree":  # As a submodule has it.
                return "/modules/" in path and self._watched(os.path.dirname(path), setting.value or "")
            return setting in MAY_STAY and not (partial and setting.key.endswith(".url"))

        orders_before, orders_now = ([each for each in side if not stays(each)] for side in (before, now))
        if orders_before == orders_now:
            return Ruling(new)
        keys = {each.key for each in set(orders_before) ^ set(orders_now)} or {each.key for each in orders_now}
        was, wanted = _by_key(before), _by_key(now)
        changed = [key for key in was | wanted if was.get(key) != wanted.get(key)]
        changed = [key for key in changed if all(map(stays, was.get(key, []) + wanted.get(key, [])))]
        added = [setting for key in changed for setting in wanted.get(key, [])]
        text = self.configs.edit(old.data, [key for key in changed if key in was], added)
        return Ruling(Entry("file", text, old.mode), tuple(sorted(keys)))

    def _watched(self, folder: str, target: str) -> bool:
        """Whether `target` leads from `folder` to a watched place, by a way that nobody can bend later."""
        place = os.path.normpath(os.path.join(folder, target))
        return bool(_PLAIN.fullmatch(target)) and os.path.realpath(place) == place and inside(place, self.roots)


def _by_key(settings: Sequence[Setting]) -> dict[str, list[Setting]]:
    grouped: dict[str, list[Setting]] = {}
    for setting in settings:
        grouped.setdefault(setting.key, []).append(setting)
    return grouped

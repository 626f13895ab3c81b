"""Gather the hundreds of rules that every worker or every program has, while its process is still starting."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from sayso.sandbox.kept_open import keep_open
from sayso.sandbox.paths import Rule
from sayso_worker import linux


class FixedRules:
    """A Landlock ruleset for one process, which inherits `descriptor`, adds the rest of its plan, and applies it."""

    def __init__(self, abi: int, rules: list[Rule], in_proc: Sequence[Rule] = ()) -> None:
        self.descriptor = linux.new_ruleset(abi)
        self.abi = abi
        self.in_proc = list(in_proc)
        """The rules that the process adds itself while it waits, because it has to keep their files open."""
        self._rules = rules
        self._folders: dict[bytes, int | None] | None = None
        self._open = True

    def gather(self) -> None:
        """Add the rules, once the process has the descriptor."""
        # Nobody replaces a file in /sys, and a look at each folder is part of every start.
        watched = {path.rpartition(b"/")[0] for path, _ in self._rules if not path.startswith(b"/sys/")}
        folders = {folder: _changed(folder) for folder in watched}
        keep_open(self._rules)
        with suppress(OSError):  # The process will meet the same error, and report it.
            linux.allow(self.descriptor, self.abi, self._rules)
            self._folders = folders

    def rest_of(self, plan: dict[str, Any]) -> dict[str, Any]:
        """What is left for the process to do, of a plan whose kernel's rules begin with these."""
        self.close()
        kernel = plan["kernel"]
        rest, in_proc = _after(self._rules, kernel["rules"]), _after(self.in_proc, kernel.get("in_proc", []))
        # A rule holds for one inode, so a file that was replaced while a spare waited needs its rule again.
        current = self._folders is not None and all(_changed(each) == at for each, at in self._folders.items())
        left = {"ruleset": self.descriptor, "rules": rest if current else kernel["rules"], "in_proc": in_proc}
        return plan | {"kernel": kernel | left}

    def close(self) -> None:
        """Close the host's copy of the descriptor."""
        if self._open:
            self._open = False
            os.close(self.descriptor)


def _after(first: list[Rule], rules: list[Rule]) -> list[Rule]:
    if rules[: len(first)] != first:
        raise ValueError("the ruleset was begun for another plan")
    return rules[len(first) :]


def _changed(folder: bytes) -> int | None:
    try:
        return os.stat(folder + b"/").st_ctime_ns
    except OSError:
        return None

"""The paths that the shell has beyond the workspace: from config.toml, from the person's answers, and for one call."""

import os
from collections.abc import Sequence
from pathlib import Path

from sayso.config import globs
from sayso.config.policy import Policy
from sayso.config.shell import Shell
from sayso.sandbox import Access, Boundary, toolchains
from sayso.sandbox.paths import inside, route
from sayso.values.tool import SHELL, Effect, Use
from sayso_approvals.errors import Code, SaysoError


class ShellGrants:
    """Those of one session. The paths in `settings` are resolved once, here."""

    def __init__(self, workspace: Path, boundary: Boundary, policy: Policy, settings: Shell) -> None:
        self.notes: list[str] = []
        """For the person: each entry that does not do what it says."""
        self._workspace = workspace
        self._boundary = boundary
        self._policy = policy
        writable = [str(workspace), *(os.path.realpath(self._spelled(name)) for name in settings.write)]
        entries = [(Effect.READ, name) for name in settings.read] + [(Effect.WRITE, name) for name in settings.write]
        self.configured = [use for entry in entries if (use := self._configure(*entry, writable))]
        self.writable = paths(self.configured, Effect.WRITE)

    def standing(self) -> list[Use]:
        """What every command gets: what is configured, and what the person has allowed for the session."""
        return [*self.configured, *(use for use in self._policy.allowed_for_session(SHELL) if _is_further(use))]

    def request(self, effect: Effect, name: str) -> Use:
        """What it amounts to if a call asks for a path. Refuses what no answer could open."""
        try:
            path = Path(os.path.realpath(named := self._spelled(name)))
            os.stat(path)
        except (ValueError, OSError) as error:
            message = f"in {effect}, {name[:200]!r} cannot be used: {getattr(error, 'strerror', error)}"
            hint = "Name a file or a folder that exists, with no wildcard or variable. The write tool can make one."
            raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, hint) from None
        if reason := self.never(effect, path):
            raise SaysoError(Code.TOOL_DENIED, reason, "Nothing was run.")
        enough = (Effect.WRITE, effect)
        had = [self._workspace, *(use.path for use in self.standing() if use.path and use.effect in enough)]
        if (confined := any(map(path.is_relative_to, had))) or effect is Effect.READ:
            return Use(effect, path, confined, named)
        if toolchains.is_the_persons(str(path)):
            message = f"{path} is one of the person's own toolchains or caches, whose content later runs unconfined"
            raise SaysoError(Code.TOOL_DENIED, message, "Install into the workspace. The shell has its own caches.")
        return Use(effect, path, confined, named)

    def never(self, effect: Effect, path: Path) -> str:
        """Why no grant opens a resolved path, or else nothing."""
        if self.is_hidden(path):
            return f"{path} is hidden by the person, and no grant opens it"
        try:
            self._boundary.check(Access(write=(path,)) if effect is Effect.WRITE else Access(read=(path,)))
        except SaysoError as error:
            return error.message.removesuffix(".")
        return ""

    def is_hidden(self, path: Path) -> bool:
        """Whether the person hides a resolved path."""
        return bool(self._boundary.hiding and self._boundary.hiding.covers(path))

    def _configure(self, effect: Effect, name: str, writable: Sequence[str]) -> Use | None:
        *links, path = route(self._spelled(name))
        planted = [f"the model could have made the link {link}" for link in links if inside(link, writable)]
        if reason := next(iter(planted), "") or self.never(effect, Path(path)):
            self.notes.append(f"The shell does not get {name}: {reason}.")
            return None
        if not os.path.exists(path):
            wild = " Wildcards work only in hide and env." * globs.is_wild(name)
            self.notes.append(f"The shell is to {effect} {path}, which does not exist.{wild}")
        if effect is Effect.WRITE and toolchains.is_the_persons(path):
            self.notes.append(f"The shell may write {path}, a toolchain or cache which you run unconfined.")
        return Use(effect, Path(path), named=self._spelled(name))

    def _spelled(self, name: str) -> Path:
        return self._workspace / os.path.expanduser(name)


def paths(uses: Sequence[Use], effect: Effect) -> tuple[Path, ...]:
    """The paths of the uses that have this effect."""
    return tuple(dict.fromkeys(use.path for use in uses if use.path and use.effect is effect))


def _is_further(use: Use) -> bool:
    return use.path is not None and not use.confined

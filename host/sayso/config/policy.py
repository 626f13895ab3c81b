"""Decide whether a call may go ahead, from what it would do and the person's rules.

Doubt counts against the call. A rule that denies or asks matches every use that could reach its path, and a rule
that allows matches only a use that lies wholly inside its path.
"""

import glob
import json
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from sayso.config import globs
from sayso.values.tool import CODING_TOOLS, SHELL, Effect, Use
from sayso_approvals.endpoints import LOOPBACK_NAMES, Endpoint, Entry, Origin
from sayso_approvals.errors import SaysoError
from sayso_approvals.permissions import real_path
from sayso_approvals.record import Value
from sayso_approvals.visible import visible_line

_WITHOUT_PATH = {
    Effect.READ: "read files",
    Effect.WRITE: "write files",
    Effect.RUN: "run programs",
    Effect.NETWORK: "reach the network",
    Effect.MODEL: "ask the model",
}


class Rule(Value):
    """One [[rules]] table of config.toml. It matches a use that fits every key it has."""

    action: Literal["allow", "deny", "ask"]
    effect: Effect | None = None
    tool: str | None = Field(default=None, min_length=1)
    """A tool's name, or a glob."""
    path: str | None = Field(default=None, min_length=1)
    """A file, a folder or a glob: absolute, under `~`, or relative to the workspace."""
    host: Entry | None = None
    """An endpoint, spelled as in `network`."""

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if self.tool and self.tool not in CODING_TOOLS and self.tool.lower() in CODING_TOOLS:
            raise ValueError(f'the tool is called "{self.tool.lower()}"')
        if self.host and (self.path or self.effect not in (None, Effect.NETWORK)):
            raise ValueError('a rule with a host cannot have a path, or an effect other than "network"')
        if self.path is None:
            return self
        if self.effect in (Effect.NETWORK, Effect.MODEL):
            raise ValueError(f'a rule with effect = "{self.effect}" cannot have a path')
        globs.checked(self.path)
        return self


@dataclass(frozen=True)
class Verdict:
    """What the policy says about one call."""

    action: Literal["allow", "deny", "ask"]
    uses: tuple[Use, ...]
    """Those that are denied or need asking."""
    what: str
    """The same in plain words, to follow "may it" or "it may not"."""
    hint: str
    """Which rule denied the call, or the rule that would allow it."""
    once_only: bool = False
    """Whether it must be asked every time, so that no answer holds for the session."""
    can_be_saved: bool = False
    """Whether `[shell]` could grant all of it, so that the answer can be "always"."""


@dataclass(frozen=True)
class _Finding:
    """The answer for one use, or for a call that has none. `rule` counts from 1."""

    use: Use | None
    action: str
    rule: int | None = None


class Policy:
    """The person's rules, and what they have allowed for this session. `save` keeps what they allow for good."""

    def __init__(
        self,
        rules: Sequence[Rule],
        workspace: Path,
        *,
        sandboxed: bool,
        save: Callable[[Sequence[Use]], None] | None = None,
    ) -> None:
        self._save = save
        self._rules = tuple(rules)
        self._workspace = Path(os.path.realpath(workspace))
        self._sandboxed = sandboxed
        self._remembered: dict[tuple[str, Use | None], None] = {}

    def judge(self, tool: str, uses: Sequence[Use]) -> Verdict:
        """The first matching rule decides each use. Of those answers, deny beats ask and ask beats allow."""
        findings = [self._find(tool, use) for use in _each(uses)]
        if denied := [each for each in findings if each.action == "deny"]:
            return Verdict("deny", _uses(denied), self._words(tool, denied), self._why_denied(tool, denied[0]))
        if tool == SHELL and not self._sandboxed:
            hint = "Without a sandbox every shell command asks, whatever the rules say. Leave out --no-sandbox."
            return Verdict("ask", tuple(uses), "run a command without a sandbox", hint, once_only=True)
        if asked := [each for each in findings if each.action == "ask" and (tool, each.use) not in self._remembered]:
            grants = all(not each.rule and each.use and (each.use.path or each.use.host) for each in asked)
            can_be_saved = grants and tool == SHELL and self._save is not None
            hint = _how_to_allow(tool, asked)
            return Verdict("ask", _uses(asked), self._words(tool, asked), hint, can_be_saved=can_be_saved)
        return Verdict("allow", (), "", "")

    def allows_by_path(self, path: Path) -> bool:
        """Whether a rule that allows something names this resolved path."""
        patterns = (rule.path for rule in self._rules if rule.path and rule.action == "allow")
        return any(self._locate(path, pattern, follow=False)[0] for pattern in patterns)

    def allow_for_session(self, tool: str, verdict: Verdict) -> None:
        """Ask no more about exactly these uses by this tool. A denial stands."""
        if verdict.action == "ask":
            self._remembered |= {(tool, use): None for use in _each(verdict.uses)}

    def allow_always(self, verdict: Verdict) -> SaysoError | None:
        """Keep a verdict that `can_be_saved` for later sessions. If that fails, return why."""
        assert self._save is not None
        try:
            self._save(verdict.uses)
        except SaysoError as error:
            return error
        return None

    def allowed_for_session(self, tool: str) -> list[Use]:
        """The uses that `allow_for_session` was given."""
        return [use for name, use in self._remembered if name == tool and use]

    def _find(self, tool: str, use: Use | None) -> _Finding:
        for number, rule in enumerate(self._rules, 1):
            if self._matches(rule, tool, use):
                return _Finding(use, rule.action, number)
        return _Finding(use, "allow" if use is None or use.confined else "ask")

    def _matches(self, rule: Rule, tool: str, use: Use | None) -> bool:
        if rule.tool is not None and not fnmatchcase(tool, rule.tool):
            return False
        if use is None:
            return rule.effect is None and rule.path is None and rule.host is None
        if rule.effect not in (None, use.effect):
            return False
        if rule.host:
            return use.effect is Effect.NETWORK and _fits(use, rule.host, wholly=rule.action == "allow")
        if rule.path is None:
            # Whoever allows "bash" means the shell in its sandbox, and not every file that it may ask for.
            return not (rule.action == "allow" and rule.tool and tool == SHELL and use.path and not use.confined)
        if use.path is None:
            # Such as a shell, which could run the program that the rule names.
            return rule.action != "allow" and rule.effect is use.effect
        inside, reaches = self._locate(use.path, rule.path, follow=rule.action != "allow")
        return inside if rule.action == "allow" else inside or reaches or self._names(use, rule.path)

    def _names(self, use: Use, pattern: str) -> bool:
        """Whether the call spelled a path that `pattern` names, wherever a link then led it."""
        return use.named is not None and self._locate(use.named, pattern, follow=False)[0]

    def _locate(self, path: Path, pattern: str, *, follow: bool) -> tuple[bool, bool]:
        """Whether `path` is inside what `pattern` names, and whether it could contain some of that.

        The model can make links in the workspace, so those are followed only where that makes a rule stricter.
        """
        fixed, wild = globs.split(pattern)
        base = self._workspace
        for part in fixed:
            trusted = follow or part == "/" or not base.is_relative_to(self._workspace)
            base = base.parent if part == ".." else Path(real_path(base / part)) if trusted else base / part
        if not path.is_relative_to(base):
            return False, base.is_relative_to(path)
        inside, unfinished = globs.match(wild, path.relative_to(base).parts)
        return inside, unfinished and os.path.isdir(path)

    def _words(self, tool: str, findings: Sequence[_Finding]) -> str:
        phrases = [self._phrase(each.use) if each.use else f"use {tool}" for each in findings]
        return " and ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))

    def _phrase(self, use: Use) -> str:
        if use.host:
            return f"reach {use.host}"
        if use.path is None:
            return _WITHOUT_PATH[use.effect]
        name = "the workspace" if use.path == self._workspace else visible_line(str(use.path))
        return f"{use.effect} {name}"

    def _why_denied(self, tool: str, finding: _Finding) -> str:
        assert finding.rule is not None  # Nothing is denied by default.
        rule, use = self._rules[finding.rule - 1], finding.use
        hint = f"Rule {finding.rule} in config.toml denies it:\n{_toml(rule)}"
        if (
            rule.path
            and use
            and not (use.path and (self._locate(use.path, rule.path, follow=True)[0] or self._names(use, rule.path)))
        ):
            hint += (
                f"\nThe rule applies because {tool} could reach that path. To keep it for other tools only,"
                ' name them with `tool`, such as tool = "read".'
            )
        return hint


def conflict(a: Sequence[Use], b: Sequence[Use]) -> bool:
    """Whether two calls must run one after the other, because the order could change what either does."""
    return any(_clash(one, other) for one in a for other in b)


def _clash(one: Use, other: Use) -> bool:
    effects = {one.effect, other.effect}
    if Effect.NETWORK in effects:
        return len(effects) == 1
    if Effect.RUN in effects:
        # A program also touches files that no use names: the system, and its own temporary folder.
        return True
    if Effect.WRITE not in effects:
        return False
    if one.path is None or other.path is None:
        return True
    return one.path.is_relative_to(other.path) or other.path.is_relative_to(one.path)


def _fits(used: Use, ruled: str, *, wholly: bool) -> bool:
    """Whether `used` lies `wholly` inside the entry `ruled`, or else whether it could reach any port of that host."""
    if used.host is None:
        return not wholly
    use, rule = Endpoint.parse(used.host), Endpoint.parse(ruled)
    if wholly:
        widens = use.private and not rule.private and not used.confined
        return use == rule or (rule.covers(Origin(*use[:3])) and not widens)
    return rule.names(use.host) or use.names(rule.host) or {use.host, rule.host} <= set(LOOPBACK_NAMES)


def _each(uses: Sequence[Use]) -> list[Use | None]:
    return [*dict.fromkeys(uses)] if uses else [None]


def _uses(findings: Iterable[_Finding]) -> tuple[Use, ...]:
    return tuple(each.use for each in findings if each.use)


def _how_to_allow(tool: str, findings: Sequence[_Finding]) -> str:
    rules = [
        Rule(action="allow", tool=glob.escape(tool)).model_copy(
            update={"effect": use.effect, "path": use.path and glob.escape(str(use.path)), "host": use.host}
            if use
            else {}
        )
        for use in (each.use for each in findings)
    ]
    asking = min((each.rule for each in findings if each.rule), default=None)
    place = f", above rule {asking}" if asking else ""
    return "\n".join([f"To allow it without asking, put this in config.toml{place}:", *map(_toml, rules)])


def _toml(rule: Rule) -> str:
    # A JSON string is a TOML string, except that TOML also wants DEL escaped.
    pairs = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in rule if value is not None)
    return "\n".join(["[[rules]]", *pairs]).replace("\x7f", "\\u007f")

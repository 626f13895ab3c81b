"""What a shell command gets so that git works in it: the checkout around the workspace, and the person's settings."""

import asyncio
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path

from sayso.coding.checkout import Addition
from sayso.extensions.scope import Scope
from sayso.git.checkout import Checkout, worktrees
from sayso.git.config import Configs
from sayso.git.survey import Survey
from sayso.ledger import events as e
from sayso.values.messages import ToolCall
from sayso.values.tool import SHELL, Effect, Invocation, Use
from sayso_approvals.visible import visible

_GIT = re.compile(r"\bgit\b(?![.-])")
_HOOKS = "core.hookspath"
_SIGNING = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")


class ShellGit:
    """That of one session, whose `checkout` was found as it opened."""

    def __init__(self, scope: Scope, configs: Configs, checkout: Checkout | None) -> None:
        self._scope = scope
        self._configs = configs
        self._checkout = checkout
        self._uses = _uses(scope.workspace, checkout, configs.home) if checkout else []
        self._refused = False
        self._said: set[str] = set()
        self._inapplicable: tuple[dict[str, str], list[str]] | None = None

    def granted(self, effect: Effect) -> tuple[Path, ...]:
        """What commands have beyond the workspace without a question."""
        allowed = self._uses and self._scope.policy.judge(SHELL, self._uses).action == "allow"
        return _paths(self._uses if allowed else [], effect)

    async def prepare(self, command: str, invocation: Invocation) -> Addition:
        """What one command gets. The person is asked, or told, only about one that names git."""
        scope, checkout, about_git = self._scope, self._current(), bool(_GIT.search(command))
        shell_writes = [*scope.sandbox.boundary.shell_writes]
        by_hand = not checkout or any(map(checkout.folder.is_relative_to, shell_writes))
        allowed = await self._allowed(command, invocation, may_ask=about_git and not by_hand)
        read, write = (_paths(self._uses if allowed else [], effect) for effect in (Effect.READ, Effect.WRITE))
        if about_git or self._inapplicable is None:
            readable = [scope.workspace, *shell_writes, *read, *write]
            self._inapplicable = await asyncio.to_thread(self._what_cannot_apply, readable)
        overrides, news = self._inapplicable
        variables = {"GIT_CONFIG_COUNT": str(len(overrides))} if overrides else {}
        for number, (key, value) in enumerate(overrides.items()):
            variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        remarks = [each for each in map(visible, news) if about_git and each not in self._said]
        if about_git and checkout and not by_hand and (checkout.unconfirmed or not allowed):
            remarks = [visible(_why_closed(checkout, scope.workspace))]  # The model hears this each time.
        for each in [each for each in remarks if each not in self._said]:
            self._said.add(each)
            scope.tell(each)
        present = await asyncio.to_thread(worktrees, checkout) if checkout and not checkout.unconfirmed else []
        return Addition(read, write, self._hooks([scope.workspace, *write]), variables, remarks, present)

    def _current(self) -> Checkout | None:
        """The checkout, unless the workspace is a folder in it to which `git init` has since given its own."""
        checkout, workspace = self._checkout, self._scope.workspace
        return (
            None if checkout and checkout.root != workspace and os.path.lexists(workspace / ".git/HEAD") else checkout
        )

    async def _allowed(self, command: str, invocation: Invocation, *, may_ask: bool) -> bool:
        if not self._uses:
            return True
        scope = self._scope
        verdict = scope.policy.judge(SHELL, self._uses)
        if verdict.action != "ask" or not may_ask or self._refused or scope.person is None:
            return verdict.action == "allow"
        call = ToolCall(id=invocation.id or "", name=SHELL, arguments={"command": command})
        what = f"{verdict.what}, so that git can use that repository"
        answer = await scope.person.allow(call, what, once_only=False)
        self._refused = answer not in ("once", "session")
        fields = {"turn": invocation.turn, "tool_call": call.id, "tool": SHELL, "what": what, "by": "person"}
        scope.journal.record(e.Decided.model_validate(fields | {"decision": "denied" if self._refused else answer}))
        if answer == "session":
            scope.policy.allow_for_session(SHELL, verdict)
        return not self._refused

    def _what_cannot_apply(self, readable: Sequence[Path]) -> tuple[dict[str, str], list[str]]:
        """The settings to override, because they would make every commit fail, and what to say about them."""
        scope, checkout = self._scope, self._current()
        root = checkout.root if checkout else scope.workspace
        survey = Survey(self._configs, str(scope.workspace), (), (), scope.home.state)
        own = survey.checkout(str(root)) if checkout and not checkout.unconfirmed else []
        settings = survey.personal + own
        overrides = {each.key: "false" for each in settings if each.key in _SIGNING and each.on}
        news = ["Commits and tags made in the sandbox are not signed, because it has no signing key."] * bool(overrides)
        named = dict(settings).get(_HOOKS)
        if hooks := root / self._configs.expand(named) if named else checkout and checkout.folder / "hooks":
            folder = Path(os.path.realpath(hooks))
            if folder.is_dir() and not any(map(folder.is_relative_to, readable)):
                news.append(f"The git hooks in {folder} do not run in the sandbox, which cannot read them.")
                if not named or _HOOKS in dict(own):  # The copy of the person's own settings sees to the rest.
                    overrides[_HOOKS] = os.devnull
        return overrides, news

    def _hooks(self, writable: Sequence[Path]) -> tuple[Path, ...]:
        """What can be read-only. `config` cannot, since it takes upstreams, nor can hooks that are checked out."""
        if not self._checkout or not (hooks := self._checkout.folder / "hooks").is_dir():
            return ()
        return (hooks,) if os.path.realpath(hooks) == str(hooks) and any(map(hooks.is_relative_to, writable)) else ()


def _why_closed(checkout: Checkout, workspace: Path) -> str:
    read = f"read = {json.dumps([str(checkout.root)])} and " * (checkout.root != workspace)
    grant = f"the shell needs {read}write = {json.dumps([str(checkout.folder)])}, in the call or under [shell]."
    if checkout.unconfirmed:
        return (
            f"git cannot use the repository {checkout.folder}: {checkout.root / '.git'} names it, but it does not name "
            f"that checkout in return. After a move, `git worktree repair` outside sayso mends that. Otherwise {grant}"
        )
    return f"git cannot use the checkout at {checkout.root}, which the person has not opened. For that, {grant}"


def _paths(uses: Sequence[Use], effect: Effect) -> tuple[Path, ...]:
    return tuple(use.path for use in uses if use.path and use.effect is effect)


def _uses(workspace: Path, checkout: Checkout, home: str) -> list[Use]:
    """What git needs beyond the workspace. Dotfiles, and a repository of somebody else's, take a question."""
    if checkout.unconfirmed:
        return []
    root, folder = checkout.root, checkout.folder
    foreign = os.path.exists(folder) and folder.stat().st_uid not in (os.geteuid(), workspace.stat().st_uid)
    usual = not foreign and not Path(os.path.realpath(home)).is_relative_to(root)
    needed = {Effect.READ: root, Effect.WRITE: folder}
    return [Use(effect, path, usual) for effect, path in needed.items() if not path.is_relative_to(workspace)]

"""What every part of one session shares: its ledger, its folders, its sandbox and its person."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from sayso.config.masking import Mask
from sayso.config.policy import Policy
from sayso.config.trust import Trust
from sayso.disk.home import Home
from sayso.disk.stores import Stores
from sayso.extensions.blocks import Blocks
from sayso.extensions.receipts import Receipts
from sayso.gateway.gateway import Gateway
from sayso.ledger.journal import Journal
from sayso.sandbox import Sandbox
from sayso.sandbox.paths import route
from sayso.values.messages import Reply, UserMessage
from sayso.values.updates import Answerer, Emit, Notice, Person
from sayso.values.watching import Watcher
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle
from sayso_approvals.record import JsonObject

Query = Callable[[Any, JsonObject], Awaitable[Any]]
"""Answers `search`, `window`, `trace` or `lineage` about this workspace's sessions."""
Complete = Callable[[str, UserMessage, int], Awaitable[Reply]]
"""Gives a model's reply to a system prompt and one message, in at most so many tokens."""


def _no_model() -> tuple[str, Complete]:
    raise SaysoError(Code.MODEL_NOT_CONFIGURED, "no model is set", "The person can set one with: /model NAME")


@dataclass(frozen=True)
class Scope:
    """The surroundings of one session. It decides nothing about extensions."""

    journal: Journal
    home: Home
    sandbox: Sandbox
    policy: Policy
    mask: Mask
    environ: Mapping[str, str]
    emit: Emit
    person: Person | None
    history: Query
    trust: Trust = field(default_factory=Trust)
    program_folders: Sequence[str] | None = None
    """The PATH of the process in which the session runs, if that is not this one."""
    model: Callable[[], tuple[str, Complete]] = _no_model
    """The name of the session's model as it is now, and how to ask it. Raises if there is none."""
    answerers: list[Answerer] = field(default_factory=list)
    """The last of these, if there is any, gets extensions' questions in the place of `person`."""
    watchers: list[Watcher] = field(default_factory=list)
    """These surround every call that may change files."""
    checkout: list[Path] = field(default_factory=list)
    """The top of the git checkout that the workspace is in, and its repository."""

    _workspace_inode: int | None = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_workspace_inode", _inode(self.workspace))

    @property
    def lifecycle(self) -> Lifecycle:
        """Where the extensions stand."""
        return self.journal.state.lifecycle

    @cached_property
    def workspace(self) -> Path:
        """The folder that the session belongs to."""
        return Path(self.journal.state.header.workspace)

    @cached_property
    def receipts(self) -> Receipts:
        """Writes the session's receipts."""
        return Receipts(self.journal, self.mask)

    @cached_property
    def stores(self) -> Stores:
        """What extensions keep in this workspace."""
        return Stores(self.home, self.workspace)

    @cached_property
    def gateway(self) -> Gateway:
        """Carries the connections of workers, their programs and the shell."""
        return Gateway(self.home.scratch / f"{self.journal.session}.trust", self.environ)

    @cached_property
    def blocks(self) -> Blocks:
        """The hashes that may not run."""
        return Blocks(self.home, self.trust.blocked, self.require_out_of_reach)

    def out_of_reach(self, path: Path) -> bool:
        """Whether neither the model nor a checkout can change this file, or a link on the way to it."""
        boundary = self.sandbox.boundary
        for step in (step for step in route(path) if not boundary.private(step)):
            places = [self.workspace, *(() if boundary.trust(step) else boundary.shell_writes)]
            if any(map(Path(step).is_relative_to, places)):
                return False
        return True

    def require_out_of_reach(self, path: Path) -> None:
        """Raise unless the host can rely on this file."""
        if not self.out_of_reach(path):
            hint = f"Keep it outside the workspace, for instance in {self.home.configuration}."
            raise SaysoError(
                Code.SETTINGS_INVALID, f"{path} lies in, or leads through, a place that the model can write", hint
            )

    def tell(self, message: str) -> None:
        """Give the person a notice."""
        self.emit(Notice(message=self.mask(message)))

    def moved(self) -> SaysoError | None:
        """What to say if the workspace or the state has left its place. Grants and protections name the old one."""
        session, ledger = self.journal.session, self.journal.storage.path
        if _inode(self.workspace) != self._workspace_inode:
            hint = f"Put it back. Or close the session, and go on from the new place with: sayso --fork {session}"
            return SaysoError(Code.FOLDER_MOVED, f"the workspace {self.workspace} was moved or deleted", hint)
        if ledger and (not os.path.exists(ledger) or os.path.islink(self.home.state)):
            hint = f"Put it back. Or close the session, set SAYSO_HOME to the new place, and: sayso --resume {session}"
            return SaysoError(Code.FOLDER_MOVED, f"sayso's state in {self.home.state} was moved or deleted", hint)
        return None


def _inode(path: Path) -> int | None:
    try:
        return os.lstat(path).st_ino
    except OSError:
        return None

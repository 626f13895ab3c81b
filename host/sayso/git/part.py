"""git's part of a session. What watches git's files is loaded only when something is about to write."""

import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.coding.checkout import Addition
from sayso.extensions.scope import Scope
from sayso.git.checkout import Checkout, find
from sayso.git.config import Configs
from sayso.sandbox.writers import Writer
from sayso.values.tool import Effect, Invocation
from sayso.values.watching import Writing

if TYPE_CHECKING:
    from sayso.git.guard import Guard
    from sayso.git.shell import ShellGit
    from sayso.git.survey import Restored


class Git:
    """The checkout is found once, as the session opens, so that nothing that the model writes can move it."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._configs = Configs(lambda: scope.sandbox.find_program("git", (scope.workspace,)), scope.environ)
        self._checkout: Checkout | None = find(scope.workspace, self._configs, scope.environ)
        self._shelf = scope.home.state / "git" / "watching"
        self._writing: list[Writing] = []

    async def start(self) -> None:
        """Begin to watch, and put back what a killed session left."""
        scope, checkout = self._scope, self._checkout
        scope.watchers.append(self._watch)
        scope.sandbox.overseer = self._oversee
        scope.checkout.extend([checkout.root, checkout.folder] if checkout else [])
        if self._shelf.is_dir() and os.listdir(self._shelf):
            await self._guard.look()

    async def dispose(self) -> None:
        """The last look."""
        if "_guard" in vars(self):
            await self._guard.close()

    def readable(self) -> Sequence[Path]:
        """What the tools may read beyond the workspace."""
        in_part = self._checkout and self._checkout.root != self._scope.workspace
        return self._shell.granted(Effect.READ) if in_part else ()

    def furnish(self, home: Path) -> None:
        """Put the person's harmless settings into the shell's new home."""
        from sayso.git.personal import Copier

        boundary = self._scope.sandbox.boundary
        Copier(self._configs, boundary, [*map(str, (self._scope.workspace, *boundary.shell_writes))], home).run()

    async def prepare(self, command: str, invocation: Invocation) -> Addition:
        """What one command or job gets."""
        return await self._shell.prepare(command, invocation)

    def _watch(self, call: Writing) -> AbstractAsyncContextManager[None]:
        # A job is followed as a writer, so that it is blamed only for what changes while it is awake.
        return contextlib.nullcontext() if call.lasting else self._watch_call(call)

    @contextlib.asynccontextmanager
    async def _watch_call(self, call: Writing) -> AsyncIterator[None]:
        paths = [use.path for use in call.uses if use.path and use.effect is Effect.WRITE]
        # The shell's call does not name the repository. With it here, the command needs no looks of its own.
        if self._checkout and any(use.effect is Effect.RUN for use in call.uses):
            paths += self._shell.granted(Effect.WRITE)
        self._writing.append(call)
        try:
            async with self._guard.call(paths, call.invocation):
                yield
        finally:
            self._writing = [each for each in self._writing if each is not call]

    def _oversee(self, writer: Writer) -> AbstractAsyncContextManager[None]:
        return self._guard.writer(writer) if writer.paths else contextlib.nullcontext()

    def _report(self, restored: "Sequence[Restored]", invocation: Invocation | None) -> None:
        from sayso.git.reporting import report

        calls = (each for each in self._writing if each.invocation.id)  # Only those have a result for the model.
        call = next((each for each in calls if invocation in (None, each.invocation)), None)
        report(self._scope, restored, invocation, call.remarks if call else None)

    @cached_property
    def _shell(self) -> "ShellGit":
        from sayso.git.shell import ShellGit

        return ShellGit(self._scope, self._configs, self._checkout)

    @cached_property
    def _guard(self) -> "Guard":
        from sayso.git.guard import Guard
        from sayso.git.inspector import Inspector

        scope = self._scope
        kept = scope.home.removed / scope.journal.session
        inspector = Inspector(self._configs, str(scope.workspace), scope.sandbox.boundary.hidden, self._shelf, kept)
        return Guard(inspector, scope.workspace, self._report)

"""Step 5: which revisions are running. Start, replace, stop and remove them."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from sayso.extensions.power import Phase
from sayso.extensions.receipts import HOST, Cause
from sayso.extensions.revisions import Revisions
from sayso.extensions.runtime.hooks import Hooks
from sayso.extensions.runtime.launch import Launcher
from sayso.extensions.runtime.running_revision import RunningRevision, start
from sayso.extensions.scope import Scope
from sayso.values.tool import NEWER_TOOLS, Invocation, Tool, Use
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Hook, Manifest
from sayso_approvals.next_step import command
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Revision

MOST_RUNNING = 64
_SESSION_END_SECONDS = 5


class RunningSet:
    """The running revisions of one session. `host_tools` are all of the session's, whose names none may take."""

    def __init__(
        self, scope: Scope, revisions: Revisions, launcher: Launcher, host_tools: Callable[[], list[Tool]]
    ) -> None:
        self.by_id: dict[str, RunningRevision] = {}
        self.hooks = Hooks(scope, self.by_id)
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._receipts = scope.receipts
        self._revisions = revisions
        self._launcher = launcher
        self._host_tools = host_tools
        self._saw_results: set[str] = set()
        """The extensions that have had a `tool_output` hook, whose log may quote what the model was not to see."""

    def manifests(self) -> dict[Target, Manifest]:
        """The running revisions, with the manifests that were reviewed."""
        return {each.target: each.manifest for each in self.by_id.values()}

    def tools(self) -> list[Tool]:
        """The tools of all running revisions."""
        return [tool for each in self.by_id.values() for tool in each.tools]

    def blocked_tool(self, name: str) -> SaysoError | None:
        """The refusal of a tool whose revision is blocked. It stays among the tools until the turn ends."""
        self._scope.blocks.enforce()
        blocked = (each for each in self.by_id.values() if each.blocked)
        return next((each.blocked for each in blocked if any(tool.spec.name == name for tool in each.tools)), None)

    def uses(self) -> list[Use]:
        """What the running revisions can do, also between calls."""
        return [use for each in self.by_id.values() for use in each.uses]

    def prompt(self) -> str:
        """The prompts of all running revisions."""
        prompts = ((each.target, prompt) for each in self.by_id.values() for prompt in each.manifest.prompts)
        return "\n\n".join(f"## {prompt.name} (extension {target})\n{prompt.text}" for target, prompt in prompts)

    def log(self, extension: str) -> str:
        """The latest output of an extension's workers."""
        return self._scope.mask(self._launcher.logs[extension].text())

    def log_for_model(self, extension: str) -> str:
        """The end of that, unless it could hold a result that was withheld or rewritten."""
        if extension in self._saw_results:
            return f"It may quote tool results, so only the person can read it: {command('logs', extension)}"
        return self.log(extension)[-2000:]

    def warm(self) -> None:
        """Have a worker ready, because something may soon be approved."""
        self._launcher.workers.warm()

    async def start(self, revision: Revision, cause: Cause, kind: type[r.Launch] = r.Started) -> None:
        """Start a revision. Whatever it replaces keeps running until the new worker is verified."""
        target = revision.target
        old = self._lifecycle.extensions[target.extension].current
        try:
            permit = self._lifecycle.permit(target, cause.actor)
            self._require_room(target, await self._revisions.load(target))
            launched = await start(self._scope, self._launcher, permit, kind, cause)
        except SaysoError as error:
            if (other := self.by_id.get(target.extension)) and other.target != target:
                error.hint = f"{other.target.revision} is still running. {error.hint}".strip()
            self._receipts.setback(target, cause, error)
            raise
        new = RunningRevision(self._scope, self._launcher, launched)
        if any(self.hooks.listening(Hook.TOOL_OUTPUT, [new])):
            self._saw_results.add(target.extension)
        replaced, self.by_id[target.extension] = self.by_id.get(target.extension), new
        try:
            if old and old is not revision:
                self._receipts.write(r.Stopped, old.target, cause.aside, reason=f"replaced by {target.revision}")
        finally:
            if replaced:
                await replaced.stop()
        self._note_start(new)
        for name in sorted(NEWER_TOOLS.keys() & {tool.spec.name for tool in new.tools}):
            if any(tool.other_name == NEWER_TOOLS[name] for tool in self._host_tools()):
                self._scope.tell(f"{name} is now the tool of {target}. sayso's own is called {NEWER_TOOLS[name]}.")
        await self.hooks.tell(Hook.SESSION_START, {"session": target.session}, only=new)

    def _require_room(self, target: Target, manifest: Manifest) -> None:
        if target.extension not in self.by_id and len(self.by_id) >= MOST_RUNNING:
            raise SaysoError(Code.LIMIT_EXCEEDED, f"{MOST_RUNNING} extensions are running already", "Stop one first.")
        conflict = self._revisions.conflict(target.extension, manifest)
        own = {tool.spec.name for tool in self._host_tools() if tool.target is None and not tool.other_name}
        if taken := own & {tool.name for tool in manifest.tools}:
            conflict = f"the tool {min(taken)} belongs to the program that runs this session"
        if conflict:
            raise SaysoError(Code.NAME_CONFLICT, f"{target} cannot start: {conflict}", "Rename or stop one.")

    def _note_start(self, new: RunningRevision) -> None:
        """Record what a start involved: the checks that it passed, and the names of its variables."""
        caller = new.caller(Phase.CHECK, Invocation())
        if checks := new.manifest.checks:
            caller.note(self._scope, "checks", f"passed {', '.join(check.name for check in checks)}")
        if timers := new.manifest.timers:
            caller.note(self._scope, "every", ", ".join(f"{each.name} every {each.seconds:g} s" for each in timers))
        # A placeholder is not the person's variable.
        if given := [name for name, value in new.environ.items() if self._scope.environ.get(name) == value]:
            caller.note(self._scope, "env", ", ".join(given))

    async def command(self, name: str, args: str) -> tuple[str, Any, list[str]]:
        """Run an extension's slash command. Return the extension, the value, and its follow-up messages."""
        mask = self._scope.mask
        for running in self.by_id.values():
            for handler in (each for each in running.manifest.commands if each.name == name):
                caller = running.caller(Phase.COMMAND, Invocation())
                caller.note(self._scope, "command", f"/{name} {args}".strip())
                value = await running.invoke(handler, {"args": mask(args)}, caller)
                return running.target.extension, mask.value(value), caller.follow_ups
        raise SaysoError(Code.UNKNOWN_COMMAND, f"there is no command /{name}", "See: /help")

    async def stop(self, extension: str, cause: Cause, reason: str = "", *, resumable: bool = False) -> None:
        """Stop the revision that is running, or let go of one that was."""
        with self._receipts.attempt(extension, cause):
            current = self._lifecycle.extension(extension).current
            if current is None:
                hint = f"Start it with: {command('run', self._lifecycle.revision(extension).target)}"
                raise SaysoError(Code.NOT_RUNNING, f"{extension} is not running", hint)
            self._receipts.write(r.Stopped, current.target, cause, reason=reason, resumable=resumable)
        if running := self.by_id.pop(extension, None):
            await running.stop()

    async def remove(self, extension: str, cause: Cause) -> None:
        """Stop an extension, and forget its revisions and approvals, or that it is missed as a guard."""
        found = self._lifecycle.extensions.get(extension)
        with self._receipts.attempt(extension, cause):
            if cause.actor == "model":
                self._lifecycle.require_unguarded(extension)
            if not self._lifecycle.missed.of(extension):
                self._lifecycle.extension(extension)
        if found and found.current:
            await self.stop(extension, cause.aside, "removed")
        self._receipts.write(r.Removed, self._lifecycle.revision(extension).target if found else extension, cause)
        self._launcher.logs.pop(extension, None)
        self._saw_results.discard(extension)

    async def clear_store(self, extension: str) -> None:
        """Empty an extension's store. Its worker ends first, because it may have files open there."""
        running = self.by_id.get(extension)
        async with running.without_worker() if running else contextlib.nullcontext():
            await asyncio.to_thread(self._scope.stores.clear, extension)

    async def stop_failed(self) -> None:
        """Stop the revisions whose workers have failed for good. A stopped guard goes on blocking."""
        for extension, running in list(self.by_id.items()):
            if running.fault:
                await self.stop(extension, HOST, running.fault.message, resumable=running.manifest.guards)

    async def close(self) -> None:
        """Stop everything, in a way that `restore` can undo. The workers end even if no receipt can be written."""
        async with contextlib.AsyncExitStack() as stack:  # In reverse order.
            stack.callback(self._scope.gateway.close)
            stack.push_async_callback(self._launcher.close)
            stack.callback(self.by_id.clear)
            stack.push_async_callback(lambda: asyncio.gather(*(each.stop() for each in self.by_id.values())))
            if not self._scope.journal.needs_repair:
                stack.callback(self._note_close)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_SESSION_END_SECONDS):
                        await self.hooks.tell(Hook.SESSION_END, {"session": self._scope.journal.session})

    def _note_close(self) -> None:
        for running in self.by_id.values():
            self._receipts.write(r.Stopped, running.target, HOST, reason="the session closed", resumable=True)

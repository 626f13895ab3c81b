"""The one object that ties a session together: its ledger, its model, its tools and its extensions."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from sayso.agent.calls import Calls
from sayso.agent.compaction import compact
from sayso.agent.components import Components
from sayso.agent.loop import Agent, context_used
from sayso.agent.run import HostRun, Run
from sayso.agent.turn import HostTurn, Turn, aborted
from sayso.coding import Instructions
from sayso.coding.jobs import Jobs
from sayso.config.settings import Settings, load_settings
from sayso.disk.home import in_use
from sayso.extensions.ahead import Given, parse_approvals
from sayso.extensions.core import Core
from sayso.extensions.teaching import PROCEED
from sayso.git.part import Git
from sayso.ledger import events as e
from sayso.ledger.change_lock import ChangeLock
from sayso.ledger.inbox import Inbox
from sayso.ledger.repair import repair
from sayso.ledger.store import Store
from sayso.library.kept import KeptExtensions
from sayso.library.pinned import Pins
from sayso.library.signed import WorkspaceFiles
from sayso.providers.model import Model
from sayso.session import parts
from sayso.session.controls import Controls
from sayso.session.extensions import Extensions
from sayso.session.models import Models
from sayso.session.opening import fork_journal, open_journal, sweep_scratch
from sayso.session.orders import receive
from sayso.undo.undo import Undo
from sayso.values.messages import Message, ToolSpec, Usage
from sayso.values.tool import Tool
from sayso.values.updates import Notice, Person, Update
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.receipts import Blocked, Receipt
from sayso_approvals.record import Event


class Session:
    """A session. Making one opens its ledger; `async with` starts it, and closes it in order."""

    def __init__(
        self,
        workspace: str | os.PathLike[str] | None = None,
        *,
        resume: str | None = None,
        fork: str | None = None,
        in_memory: bool = False,
        settings: Settings | None = None,
        model: str | Model | None = None,
        tools: Iterable[Callable[..., Any]] = (),
        system_prompt: str | None = None,
        builtin_tools: bool = True,
        person: Person | None = None,
        approve: Iterable[str] = (),
    ) -> None:
        """Begin a session in `workspace`, which is by default the current folder, or `resume` or `fork` one by id.

        With `in_memory` no ledger is written. `tools` are the caller's own, and `system_prompt` replaces sayso's.
        Without `builtin_tools` the model gets neither files, a shell nor history: only extensions. `person` answers
        questions, and `approve` holds that person's approvals ahead of time, each as `ID@HASH`.
        """
        self.settings = settings = settings or load_settings(os.environ)
        self._store = Store(settings.home)
        self._listeners: dict[object, Callable[[Update], None]] = {}
        self._run: HostRun | None = None
        self._turn: HostTurn | None = None
        self._turn_task: asyncio.Task[Any] | None = None
        self._entered = False
        self._folders = ExitStack()
        approvals, own = parse_approvals(approve), parts.own_tools(tools)
        self._models = Models(settings, model)
        self._opened = open_journal(self._store, workspace, resume=resume, fork=fork, memory=in_memory)
        self._journal = journal = self._opened.journal
        try:
            self._models.attach(journal)
            history, query = parts.history(self._store, self.workspace, self.id, builtin_tools)
            scope = parts.scope(journal, settings, query, self._emit, person)
            self._scope = scope = replace(scope, model=self._models.for_extension)
            given = Given(approvals, Pins(scope, settings.pins).terms, WorkspaceFiles(scope).terms)
            self._core = core = Core(scope, given, self._tools)
            self._kept = kept = KeptExtensions(scope, core)
            git, boundary = Git(scope), scope.sandbox.boundary
            self._instructions = Instructions(self.workspace, settings.home, boundary, scope.policy, git.readable)
            self._jobs = Jobs(scope)
            coding = parts.coding(scope, settings, self._jobs, self._instructions, git) if builtin_tools else []
            self._change_lock = ChangeLock(journal, core.running.manifests, core.running.stop_failed)
            self._undo = Undo(scope, self._change_lock, settings.storage, core.running.uses)
            basics = [parts.model(self._models), parts.system(self.workspace, system_prompt), *coding, own]
            on_disk = [parts.cleanup(settings), parts.undo(self._undo), parts.git(git)]
            self._components = Components([*on_disk, *basics, history, parts.extensions(scope, core, kept)])
        except BaseException:
            journal.close()
            raise
        self._calls = Calls(scope, core.guards, core.running.hooks, core.revisions.why_absent)
        self._agent = Agent(scope, settings.max_steps, self._models.record)
        self._controls = Controls(scope, core, kept, self._change_lock, self._calls.for_person)
        self.extensions: Extensions = self._controls
        """What the person can do with this session's extensions."""
        orders = partial(receive, self._controls, settings.home)
        self._inbox = (
            None if in_memory else Inbox(self._store, self.id, orders, settings.sandbox, boundary.shell_writes)
        )
        journal.listeners.insert(0, self._announce)

    @property
    def id(self) -> str:
        """The session's id."""
        return self._journal.session

    @property
    def workspace(self) -> Path:
        """The folder that the session belongs to."""
        return Path(self._journal.state.header.workspace)

    @property
    def ledger(self) -> Path | None:
        """The ledger's file, unless the session is in memory."""
        return self._journal.storage.path

    @property
    def model(self) -> Model | None:
        """The model, if one has been chosen."""
        return self._models.current

    @property
    def effort(self) -> str:
        """How much the model is asked to reason. With "default" its provider decides."""
        return self._models.effort or "default"

    @property
    def messages(self) -> Sequence[Message]:
        """The conversation as the model sees it."""
        return self._journal.state.conversation.messages

    @property
    def usage(self) -> Usage:
        """The tokens and money spent so far."""
        return self._journal.state.conversation.usage

    @property
    def context_used(self) -> int:
        """About how many tokens the next request will take."""
        return context_used(self._journal.state.conversation, self._agent.fixed_tokens)

    @property
    def tools(self) -> Sequence[ToolSpec]:
        """The tools of the next turn."""
        return [tool.spec for tool in self._tools()]

    def _tools(self) -> list[Tool]:
        return self._components.tools()

    @property
    def constraints(self) -> dict[str, str]:
        """The rules that go into every request, by id."""
        return dict(self._journal.state.constraints)

    def subscribe(self, listener: Callable[[Update], None]) -> Callable[[], None]:
        """Have `listener` told of every update but a prompt's `Result`, until the returned function is called."""

        def unsubscribe() -> None:
            self._listeners.pop(unsubscribe, None)

        self._listeners[unsubscribe] = listener
        return unsubscribe

    def _emit(self, update: Update) -> None:
        if self._run:
            self._run.hear(update)
        for listener in tuple(self._listeners.values()):
            try:
                listener(update)
            except Exception as error:  # A watcher's fault must not cut a change in half.
                asyncio.get_running_loop().call_exception_handler({"message": "a listener failed", "exception": error})

    def _announce(self, event: Event) -> None:
        if isinstance(event, Receipt):
            self._emit(event)
            if isinstance(event, Blocked):
                self._change_lock.settle_soon()
        elif isinstance(event, e.ToolFinished):
            self._emit(event.result)

    async def __aenter__(self) -> Self:
        self._journal.require_open()
        if self._entered:
            raise SaysoError(Code.USAGE, "the session has already started", "Use `async with` once.")
        self._entered = True
        try:
            self._folders.enter_context(in_use(self.workspace, *[self.settings.home.state] * bool(self.ledger)))
            if (key := self._journal.state.key) != self._journal.key:
                news = f"The key {key.fingerprint} is lost, so this session goes on under a new one."
                self._emit(Notice(message=f"{news} Its approvals have lapsed: review again what you need."))
            undelivered = repair(self._journal, dropped=self._opened.dropped)
            lost = (f"This message was never delivered: {text}" for text in undelivered)
            for note in (*self._opened.notes, *self._models.notes, *lost):
                self._emit(Notice(message=note))
            await asyncio.to_thread(sweep_scratch, self._store, self.id)
            await self._components.start()
            self._change_lock.admitting = True
            async with self._change_lock.command():
                await self._kept.bring_back(new=self._opened.new)
                if not self._opened.new:
                    await self._core.ahead.resume()
            if self._inbox:
                await self._inbox.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.close()

    async def close(self) -> None:
        """Stop admitting, abort any turn, carry out its intents, dispose, seal and close. Every step is tried."""
        self._require_outside_turn()
        journal, change_lock = self._journal, self._change_lock
        change_lock.admitting = False
        async with AsyncExitStack() as steps:  # In reverse order.
            steps.callback(self._folders.close)
            steps.callback(journal.close)
            if self._entered:  # Otherwise what a crash left is not repaired yet, and must not be signed.
                steps.callback(lambda: None if journal.needs_repair else journal.seal())
            steps.push_async_callback(self._components.dispose)
            steps.push_async_callback(change_lock.drained)
            steps.callback(self.abort)
            if self._inbox:
                steps.push_async_callback(self._inbox.stop)

    def prompt(self, text: str, *, follow_on: bool = False) -> Run:
        """Begin a turn. With `follow_on`, an extension that starts at its end earns the model one more turn."""
        return self._begin(text, "person", follow_on)

    def proceed(self, *, follow_on: bool = False) -> Run:
        """Begin a turn in which the model hears what the person decided, and goes on with its task."""
        return self._begin(PROCEED, "host", follow_on)

    def _begin(self, text: str, origin: str, follow_on: bool) -> Run:
        self._change_lock.require_open()
        self._change_lock.require_idle()
        if not text.strip():
            raise SaysoError(Code.USAGE, "the prompt is empty", "Say what you want done.")
        model = self._models.require()
        if self._journal.state.turn == 0:
            self._models.start_title(self._scope, text)
        self._run = HostRun(self._scope, self._change_lock, self._agent, model, self._new_turn, text, origin, follow_on)
        return self._run

    def _new_turn(self) -> HostTurn:
        return HostTurn(
            self._scope, self._change_lock, self._components, self._calls, self._core.running.hooks, self._core.intents
        )

    async def steer(self, text: str) -> bool:
        """Queue a message for after the current step. False means that no turn is running, and it was not taken."""
        return self._run is not None and await self._run.queue("steering", text)

    async def follow_up(self, text: str) -> bool:
        """Queue a message for when the model would stop. False means that no turn is running, and it was not taken."""
        return self._run is not None and await self._run.queue("follow-up", text)

    def abort(self) -> None:
        """End the current turn, if there is one. What was queued comes back in its `Result`."""
        if self._run:
            self._run.abort()
        if self._turn:
            self._turn.abort()

    @asynccontextmanager
    async def turn(self, prompt: str | None = None) -> AsyncIterator[Turn]:
        """One turn of another agent's loop. It waits for any earlier turn, and its intents apply as the block ends."""
        self._require_outside_turn()
        change_lock, turn = self._change_lock, self._new_turn()
        failure: SaysoError | None = aborted()
        change_lock.turns += 1
        try:
            await turn.enter()
            try:
                self._turn, self._turn_task = turn, asyncio.current_task()
                turn.begin(prompt and self._scope.mask(prompt), "person")
                await turn.supervise(turn.prepare(self._scope.mask(prompt or "")))
                yield turn
                failure = None
            finally:
                self._turn_task = None
                await self._end(turn, failure)
        finally:
            change_lock.turns -= 1

    async def _end(self, turn: HostTurn, failure: SaysoError | None) -> None:
        try:
            if failure:
                turn.abort()
            await asyncio.shield(turn.end(failure))
        except asyncio.CancelledError:
            turn.abort()
            raise

    def _require_outside_turn(self) -> None:
        if asyncio.current_task() in (self._turn_task, *self._calls.tasks):  # It would wait for itself.
            hint = "Do this after the turn: outside its `async with` block, and not from a tool."
            raise SaysoError(Code.SESSION_BUSY, "this task is inside a turn", hint)

    async def compact(self, focus: str = "") -> int:
        """Summarise the older messages, heeding any `focus`, and return how many: 0 if there is too little history."""
        async with self._change_lock.command():
            if not self._journal.state.conversation.entries:
                return 0
            model = self._models.require()
            compacted = await compact(self._journal, model, "manual", self._emit, self._scope.mask(focus))
        return compacted.shadowed if compacted else 0

    async def fork(self, turn: int | None = None) -> str:
        """Copy the session, up to the end of `turn` if one is given, and return the id under which to resume it."""
        async with self._change_lock.command():
            if moved := self._scope.moved():
                raise moved
            child, _ = fork_journal(self._store, self._journal.lines(), self.workspace, turn)
            child.close()
        return child.session

    async def add_constraint(self, id: str, text: str) -> None:
        """Set a rule for every later request, in place of any with this id."""
        async with self._change_lock.command():
            self._journal.record(e.ConstraintAdded(id=id, text=self._scope.mask(text)))

    async def revoke_constraint(self, id: str) -> None:
        """Lift a constraint."""
        async with self._change_lock.command():
            if id not in self.constraints:
                hint = f"There are: {', '.join(self.constraints)}." if self.constraints else "There are none."
                raise SaysoError(Code.USAGE, f"there is no constraint {id[:80]!r}", hint)
            self._journal.record(e.ConstraintRevoked(id=id))

    async def set_model(self, model: str | Model) -> None:
        """Use another model from the next turn on."""
        async with self._change_lock.command():
            await self._models.choose(model)

    async def set_effort(self, effort: str) -> None:
        """From the next turn on, reason this much: default, off, minimal, low, medium, high, xhigh or max."""
        async with self._change_lock.command():
            self._models.set_effort(effort)

    async def set_tools(self, tools: Iterable[Callable[..., Any]]) -> None:
        """Replace the caller's own tools. If a name is taken, the old ones stay."""
        async with self._change_lock.command():
            await self._components.replace(parts.own_tools(tools))

    async def set_system_prompt(self, text: str | None) -> None:
        """Replace the beginning of the system prompt. None brings back sayso's own."""
        async with self._change_lock.command():
            await self._components.replace(parts.system(self.workspace, text))

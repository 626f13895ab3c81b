"""What sayso's own front ends show and do beyond the public API. It is kept here so that the API can stay small."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sayso.agent.calls import direct_call
from sayso.agent.components import ComponentView
from sayso.agent.run import Run
from sayso.config.settings import Settings
from sayso.extensions import teaching
from sayso.extensions.ahead import Unmet
from sayso.ledger import events as e
from sayso.session.extension_commands import find, with_review_if_refused
from sayso.session.grammar import Outcome
from sayso.session.session import Session
from sayso.values.messages import ToolResult
from sayso.values.skill import Skill
from sayso.values.tool import MAX_SHELL_SECONDS, SHELL, Effect
from sayso.values.updates import Answerer
from sayso_approvals.errors import SaysoError
from sayso_approvals.lifecycle import target_of
from sayso_approvals.next_step import command
from sayso_approvals.receipts import IntentScheduled, Receipt
from sayso_approvals.record import Event, JsonObject
from sayso_approvals.review import Review
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Status


class Decisions(Protocol):
    """A session that takes the person's decisions: `SessionView` in this process, or `Remote` in another."""

    @property
    def live(self) -> bool:
        """Whether anything can run in it."""

    def is_pending(self, target: Target) -> bool:
        """Whether a revision is still there, and nobody has decided about it."""

    async def show(self, extension: str, revision: str | None = None) -> Review:
        """A review, to which a later approval is held."""

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        """Carry out `/extension NAME WORDS…`."""


@dataclass(frozen=True)
class Waiting:
    """A revision that needs a decision. If it is `unresolved`, its packages must be looked up first."""

    target: Target
    author: str
    unresolved: bool


class SessionView:
    """One session of this process."""

    live = True

    def __init__(self, session: Session) -> None:
        self.controls = session._controls
        self._session = session
        self._state = session._journal.state

    def is_pending(self, target: Target) -> bool:
        """Whether a revision is still there, and nobody has decided about it."""
        return self.controls.status(target) is Status.PENDING

    async def show(self, extension: str, revision: str | None = None) -> Review:
        """A review, to which a later approval is held."""
        return await self.controls.show(extension, revision)

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        """Carry out `/extension NAME WORDS…`."""
        return await with_review_if_refused(name, words, find(name).run(self.controls, words), self.show)

    async def waiting(self, targets: Sequence[Target] | None = None) -> list[Waiting]:
        """What to say of these revisions: by default, of all that wait."""
        revisions, found = self._session._core.revisions, []
        for target in self.controls.waiting() if targets is None else targets:
            unresolved = False
            with contextlib.suppress(SaysoError):  # Its stored source is damaged, which its review would report.
                await revisions.load(target)
                unresolved = revisions.subject(target).unresolved
            found.append(Waiting(target, self._state.lifecycle.exactly(target).origin, unresolved))
        return found

    async def approved_before(self) -> tuple[Target, ...]:
        """The waiting revisions that were kept, and are unchanged since the person last approved them."""
        return tuple(await self._session._kept.approved_before())

    def suspended(self) -> list[str]:
        """A note on what was running when the session last ended, and has not been restored."""
        names = ", ".join(str(each.target) for each in self._state.lifecycle.revisions(Status.SUSPENDED))
        return [f"Last running: {names}. Nothing starts again without --restore or {command('restore')}"] * bool(names)

    def unmet_approvals(self) -> list[Unmet]:
        """Each `--approve` that has started nothing."""
        return self._session._core.ahead.unmet()

    def defined(self, intent: IntentScheduled) -> str:
        """What the model wrote with an intent to define, in its own terms."""
        manifest = self._session._core.revisions.manifest_at_hand(target_of(intent))
        return teaching.defined(intent, manifest) if manifest else ""

    @property
    def in_turn(self) -> bool:
        """Whether a turn is open."""
        return self._state.lifecycle.in_turn

    @property
    def unheard(self) -> list[Receipt]:
        """The receipts that the model has not been told about."""
        return list(self._state.unheard)

    @property
    def queued(self) -> list[tuple[str, str]]:
        """The kind and the text of each message that waits in this turn."""
        return [(each.kind, each.text) for each in self._state.conversation.queue.values()]

    @property
    def running_jobs(self) -> list[str]:
        """The ids of the background jobs that are running."""
        return self._session._jobs.running

    def skills(self) -> Sequence[Skill]:
        """The skills of the workspace and of the person."""
        return self._session._instructions.skills()

    def skill_prompt(self, name: str, args: str) -> str:
        """The prompt that uses a skill."""
        return self._session._instructions.expand(name, args)

    @property
    def model_problem(self) -> SaysoError | None:
        """Why the model in the settings cannot be used."""
        return self._session._models.problem

    @property
    def settings(self) -> Settings:
        """The settings with which another session would use the current model."""
        return self._session._models.settings

    @property
    def components(self) -> tuple[ComponentView, ...]:
        """The parts that the session is made of, in the order in which they start."""
        return self._session._components.snapshot()

    def watch(self, *, replied: Callable[[], None], delivered: Callable[[str], None]) -> None:
        """Updates say neither where a reply ends nor when a queued message reaches the model. These are told."""

        def listen(event: Event) -> None:
            if isinstance(event, e.Replied):
                replied()
            elif isinstance(event, e.Prompted) and event.queued:
                delivered(event.text)

        self._session._journal.listeners.append(listen)

    def answer_with(self, answerer: Answerer) -> None:
        """Have extensions' questions put to `answerer`. What the person's rules ask about is not."""
        self._session._scope.answerers.append(answerer)

    @property
    def reports(self) -> str:
        """What running extensions had for the model when the latest `turn` began."""
        return self._session._turn.reports if self._session._turn else ""

    async def shell(self, command: str) -> ToolResult:
        """Run the person's command as `bash` would. The model sees it and its output."""
        heading = f"[sayso] The person ran this in the shell:\n$ {command}"
        return await self._attach(SHELL, {"command": command, "timeout": MAX_SHELL_SECONDS}, heading)

    async def attach(self, path: str, offset: int | None = None, limit: int | None = None) -> ToolResult:
        """Give the model a file, some of its lines or a picture, as `read` would."""
        lines = {"offset": offset, "limit": limit} if offset else {}
        return await self._attach("read", {"path": path, **lines}, f"[sayso] The person attached {path}:")

    async def _attach(self, tool: str, arguments: JsonObject, heading: str) -> ToolResult:
        session = self._session
        async with session._change_lock.command():
            tools = {each.spec.name: each for each in session._tools()}
            call = direct_call(tool, arguments, session._journal.next_seq)
            with session._undo.own_edits():
                [(result, _)] = await session._calls.run([call], tools, heading=heading)
        return result

    def find_program(self, name: str) -> Path | None:
        """A program that the host may run: one on PATH that the model cannot have changed."""
        return self._session._scope.sandbox.find_program(name, [self._session.workspace])

    @property
    def returned_value(self) -> bool:
        """Whether the latest call of a `turn` returned a value other than text."""
        return bool(self._session._turn and self._session._turn.returned_value)

    def effects(self) -> dict[str, set[Effect]]:
        """All that each tool of an extension can do, by its name. Without a sandbox that is not known."""
        tools = self._session._tools() if self._session.settings.sandbox else []
        return {tool.spec.name: {use.effect for use in tool.plan({}).uses} for tool in tools if tool.target}

    def safe_folders(self) -> list[str]:
        """The entries of PATH that the model cannot write."""
        return [each for each in os.get_exec_path() if self._session._scope.out_of_reach(Path(each).absolute())]

    def send(self, text: str, origin: str, *, follow_on: bool) -> Run:
        """Begin a turn with one of an `Outcome`'s prompts."""
        return self._session._begin(text, origin, follow_on)

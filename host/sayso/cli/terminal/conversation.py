"""One person and one session: take what they send, run it, and put to them whatever is waiting."""

import asyncio
import time
from collections.abc import Coroutine, Iterable
from importlib import import_module
from typing import Any, TypeVar

from prompt_toolkit.document import Document
from rich.text import Text

from sayso import Run
from sayso.cli.last_typed import note_typed
from sayso.cli.opening import Opening
from sayso.cli.terminal import outcomes, welcome
from sayso.cli.terminal.completion import REVIEW
from sayso.cli.terminal.composer import Composer
from sayso.cli.terminal.deciding import Decision, decide
from sayso.cli.terminal.editor import edited
from sayso.cli.terminal.entries import Entry
from sayso.cli.terminal.person import AtTerminal
from sayso.cli.terminal.picker import pick_session
from sayso.cli.terminal.rows import Rows, clip, tame
from sayso.cli.terminal.screen import Screen
from sayso.cli.terminal.status import status
from sayso.cli.terminal.transcript import Transcript
from sayso.providers.catalog import ProviderModel
from sayso.session.commands import execute, own_name
from sayso.session.extension_commands import ReviewAgain
from sayso.session.grammar import Outcome, Switch, first_word
from sayso.session.records import Records
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso.values.messages import ToolResult
from sayso.values.updates import Notice, Update
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target, digest

T = TypeVar("T")

_SECOND_PRESS_SECONDS = 2


class Conversation:
    """Has the screen and the input line for as long as its session is the current one."""

    def __init__(self, opening: Opening, session: Session, screen: Screen, composer: Composer) -> None:
        self.next: tuple[Opening, Session] | None = None
        """The session to go on in, once a command has asked for one and it has opened."""
        self.gave_up = False
        """Whether Ctrl-C came while the session opened or closed, either of which may wait for a worker."""
        self._holder = asyncio.current_task()
        self._conversing = False
        self._opening = opening
        self._session = session
        self._view = SessionView(session)
        self._screen = screen
        self._composer = composer
        self._entries = composer.entries
        self._arrived = asyncio.Event()
        self._transcript = Transcript(screen)
        self._turning = False
        self._step: asyncio.Task[Any] | None = None
        self._reviewing: Target | None = None
        self._interrupted = float("-inf")
        self._background: set[asyncio.Task[None]] = set()
        screen.live, screen.interrupt = self._live, self._interrupt
        screen.status = lambda: status(session, opening.settings.sandbox)
        composer.deliver, composer.working = self._deliver, lambda: self._turning
        composer.edit = lambda: self._spawn(self._edit())
        welcome.greet(screen, session)
        self._transcript.recall(session.messages)
        session.subscribe(self._update)
        self._view.watch(replied=self._transcript.settle, delivered=self._transcript.said)

    async def run(self) -> None:
        """Go on until the person quits, or moves to the `next` session."""
        await self._opening.prepare(self._session)
        self._conversing = True
        try:
            await self._converse()
        finally:
            self._conversing = False

    async def _converse(self) -> None:
        for note in self._opening.notes(self._session):
            self._update(Notice(message=note))
        await self._stoppable(welcome.choose_model(self._screen, self._session, self._opening.settings))
        self._spawn(self._warm())
        given = {(id, digest(source)) for id, source in self._opening.files}
        kept = await self._stoppable(welcome.offer_kept(self._screen, self._session)) or ()
        waiting = self._session.extensions.waiting()
        await self._review(each for each in waiting if each in kept or (each.extension, each.hash) in given)
        while True:
            while not self._entries:
                self._arrived.clear()
                await self._arrived.wait()
            try:
                outcome = await self._handle(self._entries.popleft())
            except SaysoError as error:
                self._screen.error(error.code, str(error))
                continue
            if outcome.quit or self.next:
                for unmet in self._view.unmet_approvals():
                    self._update(Notice(message=str(unmet)))
                return

    async def _handle(self, entry: Entry) -> Outcome:
        self._transcript.said(entry.text)
        if entry.shell:
            await self._for_the_model(self._view.shell(entry.shell), whole=True)
            return Outcome()
        for path in entry.unattached:
            self._update(Notice(message=f"@{path} is no file, so only its name is sent."))
        for file in entry.files:
            if not await self._for_the_model(self._view.attach(*file)):
                self._composer.hand_back([entry])
                return Outcome()
        outcome = await self._command(entry.text) if entry.command else Outcome(prompts=((entry.text, "person"),))
        if outcome.switch:
            await self._switch(outcome.switch)
        for text, origin in outcome.prompts:
            self._note_typed()
            if origin != "person":
                self._update(Notice(message=f"sends the model: {text}", extension=origin.partition(":")[2]))
            if not await self._turns(self._view.send(text, origin, follow_on=True)):
                break
        return outcome

    def _note_typed(self) -> None:
        note_typed(self._opening.settings.home, self._session.workspace, self._session.id)

    async def _for_the_model(self, call: Coroutine[Any, Any, ToolResult], *, whole: bool = False) -> bool:
        """See a call of the person's own through, and say whether it succeeded."""
        self._note_typed()
        self._transcript.whole = whole
        with self._screen.busy("Working"):
            result = await self._stoppable(call)
        self._transcript.rest()
        return result is not None and result.code is None

    async def _switch(self, to: Switch) -> None:
        """The next session opens before this one closes, so that a mistake leaves the person where they were."""
        session, records = self._session, Records(self._opening.settings.home)
        if to == Switch("resume"):
            to = Switch("resume", await pick_session(self._screen, records, session.workspace, session.id))
        if to != Switch("resume"):
            opening = self._opening.switched(session, to)
            self.next = opening, opening.open(AtTerminal(self._screen))

    async def _edit(self) -> None:
        buffer = self._composer.buffer
        try:
            buffer.document = Document(await edited(buffer.text, self._view))
        except SaysoError as error:
            self._screen.error(error.code, str(error))

    async def _command(self, line: str) -> Outcome:
        if (name := _name(line)) == REVIEW[0]:
            waiting = self._session.extensions.waiting()
            self._screen.say("" if waiting else "Nothing is waiting for a decision.")
            wanted = any(each.author == "model" for each in await self._view.waiting())
            if await self._review(waiting) and wanted and self._session.model:
                await self._turns(self._session.proceed(follow_on=True))
            return Outcome()
        self._transcript.results = False
        with self._screen.busy("Working"):
            outcome = await self._stoppable(execute(self._session, line)) or Outcome()
        self._transcript.results = True
        self._transcript.rest()
        if name == "help":
            outcomes.show_help(self._screen, outcome.message)
        else:
            outcomes.show(self._screen, outcome)
        if name == "model":
            self._spawn(self._warm())
        return outcome

    async def _turns(self, run: Run) -> bool:
        """See a prompt through: its turn, the reviews that it leads to, and the turns that those lead to."""
        while True:
            self._turning = True
            try:
                with self._screen.busy("Working"):
                    result = await run
            finally:
                self._turning = False
                self._transcript.rest()
            # A huge paste would be in the way of the next message. The Up key still finds it.
            editable = [text for text in result.undelivered if len(text) <= 100_000]
            self._composer.hand_back(Entry(text, command=False) for text in editable)
            if result.code == Code.TURN_ABORTED:
                self._screen.say("Stopped.", "yellow")
            elif not result.ok:
                self._screen.error(result.code, result.message)
            if self._leaving() or not await self._review(result.waiting) or self._leaving():
                return result.ok
            run = self._session.proceed(follow_on=True)

    async def _review(self, targets: Iterable[Target]) -> bool:
        """Put revisions to the person, and say whether the model has news."""
        news = False
        for target in targets:
            if self._leaving() or not self._view.is_pending(target):
                continue
            self._reviewing = target
            decision = await self._stoppable(decide(self._screen, self._view, target))
            self._reviewing = None
            if decision is Decision.LATER:
                self._screen.say(f"{target} can wait. Come back to it with: /review", "dim")
            elif decision is Decision.APPROVED:
                self._screen.say(f"Start it with: /extension run {target}", "dim")
            news |= decision is not None and decision.is_news
        return news

    async def _stoppable(self, work: Coroutine[Any, Any, T]) -> T | None:
        """Run something that Ctrl-C can stop. If it is stopped or fails, say so and return None."""
        self._step = step = asyncio.create_task(work)
        try:
            return await step
        except SaysoError as error:
            self._screen.error(error.code, str(error))
            if isinstance(error, ReviewAgain):
                outcomes.show(self._screen, Outcome(review=error.review))
        except asyncio.CancelledError as cancelled:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            self._screen.say(str(cancelled), "yellow")
        finally:
            self._step = None
        return None

    def _stop(self, why: str) -> None:
        if self._step and not self._step.cancelling():
            self._step.cancel(why)

    def _interrupt(self) -> None:
        if not self._conversing:
            if self._holder and not self.gave_up:
                self.gave_up = True
                self._holder.cancel()
        elif self._turning or self._step:
            self._composer.hand_back(self._entries)
            self._entries.clear()
            self._session.abort()
            self._stop("Stopped.")
        elif self._composer.buffer.text:
            self._composer.clear()
        elif time.monotonic() - self._interrupted < _SECOND_PRESS_SECONDS:
            self._composer.send("/quit")
        else:
            self._interrupted, self._screen.hint = time.monotonic(), "Press Ctrl-C again to close the session."

    def _deliver(self, entry: Entry) -> None:
        if self._turning and not entry.command and not entry.files:
            self._spawn(self._pass_on(entry))
            return
        self._queue(entry)
        if self._turning and self._leaving():
            self._session.abort()

    def _queue(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._arrived.set()

    def _leaving(self) -> bool:
        return any(entry.command and _name(entry.text) == "quit" for entry in self._entries)

    async def _pass_on(self, entry: Entry) -> None:
        try:
            if not await (self._session.follow_up if entry.afterwards else self._session.steer)(entry.text):
                self._queue(entry)
        except SaysoError as error:
            self._screen.error(error.code, str(error))
            self._composer.hand_back([entry])

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        self._background.add(task := asyncio.create_task(work))
        task.add_done_callback(self._background.discard)

    async def _warm(self) -> None:
        """Load what the first reply will need while the person types."""
        if isinstance(model := self._session.model, ProviderModel):
            await model.warm()
            self._screen.refresh()
            await asyncio.to_thread(import_module, "sayso.cli.terminal.markdown")

    def _update(self, update: Update) -> None:
        self._transcript.update(update)
        decided = isinstance(update, r.Approved | r.Rejected | r.Removed)
        if decided and self._screen.asking and self._reviewing and not self._view.is_pending(self._reviewing):
            self._stop(f"{self._reviewing} was decided in another terminal.")
        self._screen.refresh()

    def _live(self) -> Rows:
        queued = self._view.queued
        queued += [("next", entry.text) for entry in self._entries if self._turning]
        rows = [Text(f"  ↳ {kind}: {tame(' '.join(text[:400].split()))}", "dim") for kind, text in queued]
        return self._transcript.live() + [clip(row, self._screen.width) for row in ([Text(), *rows] if rows else [])]


def _name(command: str) -> str:
    return own_name(first_word(command)[0].removeprefix("/"))

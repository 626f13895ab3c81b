"""A session for scripts: one prompt from `-p`, or one prompt or command for each piped line."""

import asyncio
import contextlib
import fcntl
import json
import os
import sys
import termios
from collections.abc import AsyncIterator
from functools import partial
from typing import Protocol

from sayso.cli.opening import Opening
from sayso.cli.output import error_text, json_line, result_object, say
from sayso.cli.review_text import review_text, with_review
from sayso.disk.stdin import Stdin
from sayso.ledger.audit import receipt_object
from sayso.session.commands import execute
from sayso.session.grammar import Outcome, is_command
from sayso.session.session import Session
from sayso.session.view import SessionView, Waiting
from sayso.values.messages import Text, Thinking, ToolCall, ToolResult
from sayso.values.updates import Notice, Progress, Question, Result, Update, failed
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.receipts import Defined, Receipt, Stopped

_FOUND_IN = {"host": "your library", "workspace": "this workspace"}
_UNREAD = "With a prompt, standard input is not read. To send it too, end the command with: -"


class Printer(Protocol):
    """How a script's output looks."""

    def session(self, session: Session) -> None:
        """A session has opened."""

    def update(self, update: Update, *, commanded: bool) -> None:
        """Something happened in it. If a slash command is running, it is `commanded`."""

    def result(self, result: Result, *, streamed: bool) -> None:
        """A line is done. If it was a prompt, the model's text has been `streamed` already."""


class JsonPrinter:
    """One JSON object a line."""

    def session(self, session: Session) -> None:
        json_line({"type": "session", "id": session.id, "ledger": str(session.ledger)})

    def update(self, update: Update, *, commanded: bool) -> None:
        match update:
            case Receipt():
                json_line({"type": "receipt", "receipt": receipt_object(update)})
            case ToolResult():
                json_line(update.model_dump(exclude={"image", "more_images"}) | {"ok": update.code is None})
            case Text() | Thinking() | ToolCall() | Notice() | Progress(extension=str()):
                json_line(update.model_dump(exclude={"native", "problem"}))

    def result(self, result: Result, *, streamed: bool) -> None:
        json_line(result_object(result.ok, result.code, result.message, result.data))


class TextPrinter:
    """Answers on standard output, and everything else on standard error."""

    def __init__(self) -> None:
        self._mid_line = False

    def session(self, session: Session) -> None:
        self._aside(f"session {session.id}")

    def update(self, update: Update, *, commanded: bool) -> None:
        if commanded and _result_will_tell(update):
            return
        match update:
            case Text(text=text) if text:
                say(text, end="")
                self._mid_line = not text.endswith("\n")
            case ToolCall():
                self._aside(f"{update.name} {json.dumps(update.arguments, ensure_ascii=False)[:100]}")
            case ToolResult(code=str()):
                self._aside(f"{update.name} failed: {update.text[:300]}")
            case Progress(extension=str()):
                self._aside(f"[{update.extension}] {update.line}")
            case Defined(actor="host"):
                pass  # It comes from the library, and what becomes of it is said next.
            case Receipt():
                self._aside(f"{update.subject} {update.outcome()}")
            case Notice():
                self._aside(f"[{update.extension}] {update.message}" if update.extension else update.message)

    def result(self, result: Result, *, streamed: bool) -> None:
        self._end_line()
        if not result.ok:
            say(error_text(result.code, result.message), err=True)
        elif result.message and not streamed:
            say(result.message)

    def _aside(self, text: str) -> None:
        self._end_line()
        say("· " + text.replace("\n", "\n  "), err=True)

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            say("")


def _result_will_tell(update: Update) -> bool:
    """A command's result says what the person did and what went wrong, but not what else followed from it."""
    if isinstance(update, Stopped) and update.reason:
        return False
    if isinstance(update, Receipt):
        return update.actor == "person"
    return isinstance(update, ToolCall | ToolResult)


async def run_script(opening: Opening, printer: Printer, prompt: str | None, *, answers: bool = False) -> int:
    """Handle every line. A piped line that fails has its own result, so only `-p` lets one decide the exit status."""
    stdin = Stdin()
    lines = _only(prompt) if prompt is not None else _piped(stdin)
    all_met = True
    session = opening.open()
    while True:
        script = _Script(opening, session, printer, follow_on=prompt is not None)
        if answers:
            SessionView(session).answer_with(partial(_answer, stdin))
        async with session:
            await opening.prepare(session)
            script.tell(*opening.notes(session), *[_UNREAD] * (prompt is not None and not answers and _input_waits()))
            await script.report_waiting()
            outcome, ok = Outcome(), True
            async for line in lines:
                outcome, ok = await script.handle(line)
                if outcome.quit or script.next:
                    break
            script.tell(*map(str, unmet := SessionView(session).unmet_approvals()))
        all_met = all_met and not any(each.fails(open_ended=prompt is None) for each in unmet)
        if not script.next:
            if not all_met:
                hint = "The notices above say why. `sayso extension check FILE` prints a file's review and its hash."
                raise SaysoError(Code.NOT_APPROVED, "an approval given with --approve started nothing", hint)
            return int(prompt is not None and not ok)
        opening, session = script.next
        opening.follows()


class _Script:
    def __init__(self, opening: Opening, session: Session, printer: Printer, *, follow_on: bool) -> None:
        self.next: tuple[Opening, Session] | None = None
        """The session to go on in, once a command has asked for one and it has opened."""
        self._opening = opening
        self._session = session
        self._view = SessionView(session)
        self._printer = printer
        self._follow_on = follow_on
        self._commanded = False
        self._task = asyncio.current_task()
        printer.session(session)
        session.subscribe(self._print)

    def _print(self, update: Update) -> None:
        try:
            self._printer.update(update, commanded=self._commanded)
        except OSError:  # Nobody is reading any more.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if self._task and not self._task.cancelling():
                self._task.cancel()

    def tell(self, *notes: str) -> None:
        for note in notes:
            self._print(Notice(message=note))

    async def report_waiting(self) -> None:
        for waiting in await self._view.waiting():
            if place := _FOUND_IN.get(waiting.author):  # Every script meets all of these, so each gets one line.
                self.tell(f"From {place}, waiting for approval: {_approving(waiting)}")
            else:
                self.tell(_how_to_approve(waiting))

    async def handle(self, line: str) -> tuple[Outcome, bool]:
        outcome = Outcome()
        try:
            if "\0" in line:
                raise SaysoError(
                    Code.USAGE, "the line holds a NUL, so it is not UTF-8 text", "Save the input as UTF-8."
                )
            if is_command(line):
                outcome = await self._command(line)
                if outcome.switch:
                    opening = self._opening.switched(self._session, outcome.switch)
                    self.next = opening, opening.open()
            elif line.strip() or self._follow_on:
                outcome = Outcome(prompts=((line, "person"),))
            result = await self._conclude(outcome)
        except SaysoError as error:
            result = failed(with_review(error))
        except asyncio.CancelledError:
            with contextlib.suppress(OSError):
                self._printer.result(Result(ok=False, code=Code.TURN_ABORTED, message="interrupted"), streamed=False)
            raise
        self._printer.result(result, streamed=bool(outcome.prompts))
        return outcome, result.ok

    async def _command(self, line: str) -> Outcome:
        self._commanded = True
        try:
            return await execute(self._session, line)
        finally:
            self._commanded = False

    async def _conclude(self, outcome: Outcome) -> Result:
        message = review_text(outcome.review) if outcome.review else outcome.message
        message = "".join(f"{heading}\n{diff}" for heading, diff in outcome.diffs) + message
        result = Result(ok=True, message=message, data=outcome.data)
        if outcome.prompts and message:
            self.tell(message)
        for text, origin in outcome.prompts:
            result = await self._view.send(text, origin, follow_on=self._follow_on)
            self.tell(*map(_how_to_approve, await self._view.waiting(result.waiting)))
            if not result.ok:
                return result
        return result.model_copy(update={"data": outcome.data})


def _how_to_approve(waiting: Waiting) -> str:
    target = waiting.target
    return (
        f"{target} is waiting for approval. Read it with: /extension inspect {target}\n"
        f"Approve it with: {_approving(waiting)}\n"
        f"Or from a shell: sayso review --session {target.session}"
    )


def _approving(waiting: Waiting) -> str:
    target = waiting.target
    return f"/extension resolve {target}, and then " * waiting.unresolved + f"/extension approve {target} {target.hash}"


def _input_waits() -> bool:
    """Whether something has been piped in. It is not waited for: a caller may hold the pipe open and send nothing."""
    with contextlib.suppress(OSError):
        return not os.isatty(0) and any(fcntl.ioctl(0, termios.FIONREAD, bytes(4)))
    return False


async def _only(prompt: str) -> AsyncIterator[str]:
    yield prompt


async def _answer(stdin: Stdin, question: Question) -> object:
    """The next line is the answer, whatever it holds. It is never a prompt or a command."""
    json_line(question.model_dump())
    line = await stdin.readline()
    with contextlib.suppress(ValueError, RecursionError, TypeError, KeyError):
        return json.loads(line)["answer"]
    if line:
        json_line(Notice(message='That line is no answer. Write {"answer": VALUE}.').model_dump())
    return None


async def _piped(stdin: Stdin) -> AsyncIterator[str]:
    while line := await stdin.readline():
        yield line.removesuffix("\n")

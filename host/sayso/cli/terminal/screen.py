"""The terminal while sayso has it: finished rows scroll away above, and a few live ones are redrawn below.

The keyboard is read all the time, so no key waits in a buffer for a question to find it. Keys go to the message that
the person is writing. A question takes them only once it has been drawn and the keyboard has then been still.
"""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from prompt_toolkit.application import Application
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import ConditionalKeyBindings, KeyBindings, KeyPressEvent, merge_key_bindings
from prompt_toolkit.layout import ConditionalContainer, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.styles import Style
from rich.text import Text

from sayso.cli.terminal.composer import Composer
from sayso.cli.terminal.device import Display, Keyboard
from sayso.cli.terminal.questions import Answer, Question
from sayso.cli.terminal.rows import Page, Rows, clip, paint, tame, wrap
from sayso.session.grammar import is_command

STILL_SECONDS = 0.5
STILL_SECONDS_AFTER_TYPING = 2.0
"""Someone who was in the middle of a sentence may only be thinking of the next word."""
BELL_SECONDS = 10.0

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_STYLE = {
    "completion-menu": "bg:default fg:default",
    "completion-menu.completion.current": "bg:default fg:ansicyan bold noreverse",
    "completion-menu.meta.completion": "bg:default fg:ansibrightblack",
    "completion-menu.meta.completion.current": "bg:default fg:default",
    "scrollbar.background": "bg:default",
    "scrollbar.button": "bg:default",
}


def spinner() -> str:
    """The glyph of this moment."""
    return _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]


class Screen(Page):
    """A page with a keyboard. Without a `composer` it takes no messages, and only asks questions."""

    def __init__(self, composer: Composer | None = None) -> None:
        super().__init__()
        self.live: Callable[[], Rows] = list
        """What is still changing."""
        self.status: Callable[[], Text] = Text
        self.interrupt: Callable[[], None] = lambda: signal.raise_signal(signal.SIGINT)
        """What Ctrl-C does, and Esc during an activity."""
        self.hint = ""
        """Takes the place of the status until the next key."""
        self._composer = composer
        self._printed: list[str] = []
        self._activity: tuple[str, float] | None = None
        self._question: Question | None = None
        self._drawn = asyncio.Event()
        self._answer: asyncio.Future[Answer | None] | None = None
        self._one_question = asyncio.Lock()
        self._keyboard, self._display = Keyboard(sys.stdin), Display.on(sys.stdout)
        self._line = Buffer(multiline=False)
        self._nowhere = Window(FormattedTextControl(focusable=True, show_cursor=False), height=0)
        self._app: Application[None] = Application(
            self._layout(),
            Style.from_dict(_STYLE),
            key_bindings=self._keys(),
            erase_when_done=True,
            min_redraw_interval=0.04,
            before_render=self._scroll,
            after_render=self._show,
            input=self._keyboard,
            output=self._display,
        )
        self._app.ttimeoutlen, self._app.timeoutlen = 0.05, 0.25  # How long Esc waits to become part of another key.
        self._app.key_processor.before_key_press += lambda _: setattr(self, "hint", "")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Take the terminal for this block, which is cancelled if the terminal goes away."""
        owner = asyncio.current_task()

        def lost(drawing: object) -> None:
            if owner and not owner.cancelling():
                owner.cancel()

        drawing = asyncio.create_task(
            self._app.run_async(set_exception_handler=False, handle_sigint=self._composer is not None)
        )
        drawing.add_done_callback(lost)
        ticking = asyncio.create_task(self._tick())
        try:
            await self._drawn.wait()
            yield
        finally:
            drawing.remove_done_callback(lost)
            for task in (ticking, drawing):
                task.cancel()
            await asyncio.wait([ticking, drawing])
            with suppress(asyncio.CancelledError, EOFError):
                drawing.result()

    @contextmanager
    def busy(self, doing: str) -> Iterator[None]:
        """Show that something is going on, and for how long it has been."""
        before, self._activity = self._activity, (doing, time.monotonic())
        self.refresh()
        try:
            yield
        finally:
            self._activity = before
            self.refresh()

    @property
    def asking(self) -> bool:
        """Whether a question is open."""
        return self._question is not None

    def stop_activity(self) -> None:
        """Interrupt what is going on, if anything is."""
        if self._activity:
            self.interrupt()

    def refresh(self) -> None:
        """Draw the live rows again, soon."""
        self._app.invalidate()

    async def ask(self, frame: Rows, question: Question) -> Answer | None:
        """Print a frame, and wait for the answer to its question. None means that the person dismissed it."""
        async with self._one_question:
            self.print(frame)
            answer, self._question = None, question
            ringing = asyncio.create_task(self._ring())
            try:
                self._line.reset()
                if question.decides:
                    await self._stillness()
                self._answer = asyncio.get_running_loop().create_future()
                self._app.layout.focus(self._line)
                self.refresh()
                answer = await self._answer
            finally:
                ringing.cancel()
                self._question, self._answer, self.hint = None, None, ""
                self._app.layout.focus(self._composer.buffer if self._composer else self._nowhere)
                said = Text(tame(" ".join(answer).strip())) if answer else Text("no answer", "dim")
                self._write(paint(wrap(said, self.width, question.prompt)))
        return answer

    async def _ring(self) -> None:
        """Ring the bell, once, when the question has waited and the keyboard has been still for a while."""
        wait = BELL_SECONDS
        while wait > 0:
            await asyncio.sleep(wait)
            wait = self._keyboard.heard + BELL_SECONDS - time.monotonic()
        self._display.bell()

    async def _stillness(self) -> None:
        self._drawn.clear()
        self.refresh()
        await self._drawn.wait()
        shown, wait = time.monotonic(), STILL_SECONDS
        while wait > 0:
            await asyncio.sleep(wait)
            heard = self._keyboard.heard
            typing = heard > shown or self._draft_shown()
            until = max(shown + STILL_SECONDS, heard + (STILL_SECONDS_AFTER_TYPING if typing else STILL_SECONDS))
            wait = until - time.monotonic()

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            if self._activity and not self._question:
                self.refresh()

    def _size(self) -> tuple[int, int]:
        size = self._display.get_size()
        return size.columns - 1, size.rows  # prompt_toolkit leaves the last column free.

    def _write(self, painted: str) -> None:
        if self._app.is_running:
            self._printed.append(painted)
            self.refresh()
        else:
            self._display.write_raw(painted)
            self._display.flush()

    def _scroll(self, app: Application[None]) -> None:
        if self._printed:
            with self._display.amid_drawing():
                app.renderer.erase()
                self._display.write_raw("".join(self._printed))
            self._printed.clear()

    def _show(self, app: Application[None]) -> None:
        self._drawn.set()

    def _above(self) -> Rows:
        if question := self._question:
            waiting = Text("waiting for a pause in your typing" if self._draft_shown() else "", "dim")
            return question.menu(self.width, self._line.text) + ([] if self._answer else [question.foot + waiting])
        rows = self.live()
        if self._activity:
            doing, began = self._activity
            about = f" {time.monotonic() - began:.0f}s · Esc to stop"
            rows = [*rows, Text(), clip(Text.assemble((f"{spinner()} ", "cyan"), doing, (about, "dim")), self.width)]
        return rows[-max(self.height - 8, 2) :] + ([Text(), self._rule()] if self._composer else [])

    def _below(self) -> Rows:
        if self._question:
            hint = Text(self.hint, "bold red") if self.hint else Text(self._question.reminder, "dim")
            return [clip(Text("   ") + hint, self.width)] if self._answer else []
        if not self._composer:
            return []
        hint = Text(self.hint or self._composer.hint(), "yellow")
        return [self._rule(), clip(Text("  ") + (hint or self.status()), self.width)]

    def _rule(self) -> Text:
        return Text("─" * self.width, "dim")

    def _draft_shown(self) -> bool:
        if self._composer is None or self._answer:
            return False
        return not self._question or bool(self._composer.buffer.text)

    def _layout(self) -> Layout:
        def prompt(line: int, wrapped: int) -> ANSI | str:
            return "   " if wrapped or not self._question else _ansi([self._question.prompt])

        def window(rows: Callable[[], Rows]) -> Window:
            control = FormattedTextControl(lambda: _ansi(rows()))
            return Window(control, dont_extend_height=True)

        line = Window(BufferControl(self._line), get_line_prefix=prompt, wrap_lines=True, dont_extend_height=True)
        parts = [
            ConditionalContainer(window(self._above), Condition(self._anything_shown)),
            ConditionalContainer(line, Condition(lambda: self._answer is not None)),
            ConditionalContainer(self._composer or self._nowhere, Condition(self._draft_shown)),
            ConditionalContainer(window(self._below), Condition(self._anything_shown)),
            self._nowhere,
        ]
        return Layout(
            HSplit(parts, align=VerticalAlign.TOP), self._composer.buffer if self._composer else self._nowhere
        )

    def _anything_shown(self) -> bool:
        return bool(self._composer or self._question or self._activity)

    def _keys(self) -> ConditionalKeyBindings:
        keys, answering = KeyBindings(), Condition(lambda: self._answer is not None and not self._answer.done())

        def settle(answer: Answer | None) -> None:
            if self._answer and not self._answer.done():
                self._answer.set_result(answer)
                self._app.layout.focus(self._composer.buffer if self._composer else self._nowhere)

        @keys.add("enter", filter=answering)
        def _answer(event: KeyPressEvent) -> None:
            assert self._question
            if answer := self._question.read(line := self._line.text):
                settle(answer)
            elif self._question.yields and self._composer and is_command(line):
                settle(None)
                self._composer.send(line)
            else:
                self._line.text = line if " " in line.strip() else ""  # A sentence is worth correcting.
                self.hint = f"That is no answer. {self._question.reminder}"

        @keys.add("<bracketed-paste>", filter=answering)
        def _paste(event: KeyPressEvent) -> None:
            if self._line.document.text_before_cursor.strip() or (self._question and not self._question.choices):
                self._line.insert_text(" ".join(event.data.split()))
            else:
                self.hint = "A paste cannot begin an answer."

        @keys.add("up", filter=answering)
        @keys.add("down", filter=answering)
        def _move(event: KeyPressEvent) -> None:
            assert self._question
            self._question.move(self._line.text, 1 if event.key_sequence[0].key == "down" else -1)

        @keys.add("c-o")  # Elsewhere it does nothing: by default it would throw the draft away.
        def _shortcut(event: KeyPressEvent) -> None:
            for choice in self._question.choices if self._question else ():
                if choice.key == "c-o":
                    settle(Answer(choice.word))

        @keys.add("escape", filter=answering)
        @keys.add("c-d", filter=answering & Condition(lambda: not self._line.text))
        def _dismiss(event: KeyPressEvent) -> None:
            settle(None)

        @keys.add("c-c")
        @keys.add("<sigint>")
        def _interrupt(event: KeyPressEvent) -> None:
            if self._composer and answering():
                settle(None)
            else:
                self.interrupt()

        keys.add("escape", filter=~answering)(lambda event: self.stop_activity())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        asked = Condition(lambda: self._question is not None)
        writing = [ConditionalKeyBindings(self._composer.keys(held=asked), ~answering)] if self._composer else []
        return ConditionalKeyBindings(merge_key_bindings([*writing, keys]))


def _ansi(rows: Rows) -> ANSI:
    return ANSI(paint(rows).removesuffix("\n"))

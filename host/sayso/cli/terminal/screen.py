"""The terminal while sayso has it: finished rows scroll away above, and a few live ones are redrawn below.

The keyboard is read all the time, so no key waits in a buffer for a question to find it. Keys go to the message that
the person is writing, until the answer line takes them.
"""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from prompt_toolkit.application import Application
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import ANSI
from prompt_toolkit.key_binding import ConditionalKeyBindings, KeyBindings, KeyPressEvent, merge_key_bindings
from prompt_toolkit.layout import ConditionalContainer, HSplit, Layout, VerticalAlign, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.styles import Style
from rich.text import Text

from sayso.cli.terminal.answering import AnswerLine
from sayso.cli.terminal.composer import Composer
from sayso.cli.terminal.device import Display, Keyboard
from sayso.cli.terminal.questions import Answer, Question
from sayso.cli.terminal.rows import Page, Rows, clip, paint, tame, wrap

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
        self._drawn = asyncio.Event()
        self._one_question = asyncio.Lock()
        self._keyboard, self._display = Keyboard(sys.stdin), Display.on(sys.stdout)
        self._line = AnswerLine(self._keyboard, composer, lambda: self._app.layout.focus(self._usual_focus))
        self._nowhere = Window(FormattedTextControl(focusable=True, show_cursor=False), height=0)
        self._usual_focus = composer.buffer if composer else self._nowhere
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
        self._app.key_processor.before_key_press += self._clear_hints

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
        return self._line.question is not None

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
            answer, self._line.question = None, question
            ringing = asyncio.create_task(self._line.ring(self._display.bell))
            try:
                if question.decides:
                    self._drawn.clear()
                    self.refresh()
                    await self._drawn.wait()
                    await self._line.stillness()
                answering = self._line.listen()
                self._app.layout.focus(self._line.buffer)
                self.refresh()
                answer = await answering
            finally:
                ringing.cancel()
                self._line.close()
                said = Text(tame(" ".join(answer).strip())) if answer else Text("no answer", "dim")
                self._write(paint(wrap(said, self.width, question.prompt)))
        return answer

    def _clear_hints(self, sender: object) -> None:
        self.hint = self._line.problem = ""

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(0.1)
            if self._activity and not self.asking:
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
        if question := self._line.question:
            waiting = Text("waiting for a pause in your typing" if self._draft_shown() else "", "dim")
            menu = question.menu(self.width, self._line.buffer.text)
            return menu if self._line.shown else [*menu, question.foot + waiting]
        rows = self.live()
        if self._activity:
            doing, began = self._activity
            about = f" {time.monotonic() - began:.0f}s · Esc to stop"
            rows = [*rows, Text(), clip(Text.assemble((f"{spinner()} ", "cyan"), doing, (about, "dim")), self.width)]
        return rows[-max(self.height - 8, 2) :] + ([Text(), self._rule()] if self._composer else [])

    def _below(self) -> Rows:
        if question := self._line.question:
            hint = Text(self._line.problem, "bold red") or Text(question.reminder, "dim")
            return [clip(Text("   ") + hint, self.width)] if self._line.shown else []
        if not self._composer:
            return []
        hint = Text(self.hint or self._composer.hint(), "yellow")
        return [self._rule(), clip(Text("  ") + (hint or self.status()), self.width)]

    def _rule(self) -> Text:
        return Text("─" * self.width, "dim")

    def _draft_shown(self) -> bool:
        if self._composer is None or self._line.shown:
            return False
        return not self.asking or bool(self._composer.buffer.text)

    def _layout(self) -> Layout:
        def prompt(line: int, wrapped: int) -> ANSI | str:
            return "   " if wrapped or not self._line.question else _ansi([self._line.question.prompt])

        def window(rows: Callable[[], Rows]) -> Window:
            control = FormattedTextControl(lambda: _ansi(rows()))
            return Window(control, dont_extend_height=True)

        typed = BufferControl(self._line.buffer)
        line = Window(typed, get_line_prefix=prompt, wrap_lines=True, dont_extend_height=True)
        parts = [
            ConditionalContainer(window(self._above), Condition(self._anything_shown)),
            ConditionalContainer(line, Condition(lambda: self._line.shown)),
            ConditionalContainer(self._composer or self._nowhere, Condition(self._draft_shown)),
            ConditionalContainer(window(self._below), Condition(self._anything_shown)),
            self._nowhere,
        ]
        return Layout(HSplit(parts, align=VerticalAlign.TOP), self._usual_focus)

    def _anything_shown(self) -> bool:
        return bool(self._composer or self.asking or self._activity)

    def _keys(self) -> ConditionalKeyBindings:
        keys, answering = KeyBindings(), self._line.listening

        @keys.add("c-c")
        @keys.add("<sigint>")
        def _interrupt(event: KeyPressEvent) -> None:
            if self._composer and answering():
                self._line.settle(None)
            else:
                self.interrupt()

        keys.add("escape", filter=~answering)(lambda event: self.stop_activity())
        keys.add("c-z")(lambda event: event.app.suspend_to_background())
        asked = Condition(lambda: self.asking)
        writing = [ConditionalKeyBindings(self._composer.keys(held=asked), ~answering)] if self._composer else []
        return ConditionalKeyBindings(merge_key_bindings([*writing, self._line.keys(), keys]))


def _ansi(rows: Rows) -> ANSI:
    return ANSI(paint(rows).removesuffix("\n"))

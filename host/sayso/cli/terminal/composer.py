"""The message that the person is writing: its keys, its history, and whether it is a command."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, Filter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import FileHistory
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import CompletionsMenu, Container, Dimension, HSplit, Window
from prompt_toolkit.layout.controls import BufferControl

from sayso.config.masking import Mask
from sayso.disk.home import private_folder
from sayso.session.commands import is_command
from sayso_approvals.visible import well_formed

MARK = "❯ "  # noqa: RUF001


@dataclass(frozen=True)
class Entry:
    """What the person sent. During a turn a message steers it, unless it is for `afterwards`."""

    text: str
    command: bool
    afterwards: bool = False


class PrivateHistory(FileHistory):
    """Earlier input, without keys, in a file that only its owner can read. Sessions work without it."""

    def __init__(self, path: Path, mask: Mask) -> None:
        super().__init__(path)
        self._path = path
        self._mask = mask

    def load_history_strings(self) -> Iterable[str]:
        with suppress(OSError):
            return super().load_history_strings()
        return ()

    def store_string(self, string: str) -> None:
        with suppress(OSError):
            private_folder(self._path.parent)
            os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
            super().store_string(self._mask(string))


class Composer:
    """The input line. `deliver` gets each entry, and `working` says whether a turn is running."""

    def __init__(self, history: PrivateHistory, completer: Completer) -> None:
        self.deliver: Callable[[Entry], None] = lambda entry: None
        self.working: Callable[[], bool] = bool
        self._completer = completer
        self._untyped = False
        """Whether the text begins with something that was pasted or handed back, and so cannot be a command."""
        self.buffer = Buffer(
            completer,
            history=history,
            complete_while_typing=Condition(lambda: self._is_command()),
            on_text_changed=self._changed,
        )
        control = BufferControl(self.buffer)
        window = Window(
            control, height=Dimension(max=10), get_line_prefix=_margin, wrap_lines=True, dont_extend_height=True
        )
        self._container = HSplit([window, CompletionsMenu(max_height=8)])

    def __pt_container__(self) -> Container:
        return self._container

    def send(self, command: str) -> None:
        """Deliver a command that was typed elsewhere."""
        self.deliver(Entry(command, command=True))

    def hand_back(self, entries: Iterable[Entry]) -> None:
        """Put what was not delivered before whatever has been typed since."""
        if returned := list(entries):
            self.buffer.document = Document("\n".join(filter(None, [*(e.text for e in returned), self.buffer.text])))
            self._untyped = not returned[0].command

    def hint(self) -> str:
        """What Enter will do, where that may not be obvious."""
        if self._untyped and is_command(self.buffer.text):
            return "A paste is sent as a message. For a command, type its beginning yourself."
        if self.working() and self.buffer.text:
            waits = "This command will wait for the end of the turn."
            return waits if self._is_command() else "Enter steers this turn · Tab queues it for afterwards"
        return ""

    def keys(self, held: Filter) -> KeyBindings:
        """Its keys. While it is `held`, the person can write but not send."""
        keys, buffer = KeyBindings(), self.buffer

        @keys.add("enter", filter=~held)
        def _enter(event: KeyPressEvent) -> None:
            if buffer.document.text_before_cursor.endswith("\\"):
                buffer.delete_before_cursor()
                buffer.insert_text("\n")
            else:
                self._submit()

        @keys.add("enter", filter=held)
        @keys.add("escape", "enter")
        def _newline(event: KeyPressEvent) -> None:
            buffer.insert_text("\n" if buffer.text else "")

        @keys.add("tab", filter=~held)
        def _tab(event: KeyPressEvent) -> None:
            if self._is_command():
                self._complete()
            elif self.working():
                self._submit(afterwards=True)

        @keys.add("<bracketed-paste>")
        def _paste(event: KeyPressEvent) -> None:
            text = event.data.replace("\r\n", "\n").replace("\r", "\n")
            if text.lstrip().startswith("/extension ") and is_command(text):  # sayso prints such lines to be copied.
                text = text.strip()
            else:
                self._untyped |= not buffer.document.text_before_cursor.strip()
            buffer.insert_text(text, fire_event=False)

        keys.add("c-d", filter=~held & Condition(lambda: not buffer.text))(lambda event: self.send("/quit"))
        return keys

    def _is_command(self) -> bool:
        return not self._untyped and is_command(self.buffer.text)

    def _changed(self, buffer: Buffer) -> None:
        self._untyped &= bool(buffer.text)

    def _complete(self) -> None:
        buffer, state = self.buffer, self.buffer.complete_state
        found = list(self._completer.get_completions(buffer.document, CompleteEvent(completion_requested=True)))
        if len(found) == 1 and not (state and state.current_completion):
            buffer.apply_completion(found[0])
            buffer.insert_text("" if found[0].text.endswith("/") else " ")
        elif state:
            buffer.complete_next()
        else:
            buffer.start_completion(insert_common_part=True)

    def _submit(self, afterwards: bool = False) -> None:
        entry = Entry(well_formed(self.buffer.text).strip("\n"), self._is_command(), afterwards)
        if entry.text.strip():
            # Once recalled, a pasted line could not be told from a typed command.
            self.buffer.reset(append_to_history=entry.command == is_command(entry.text))
            self._untyped = False
            self.deliver(entry)


def _margin(line: int, wrapped: int) -> StyleAndTextTuples:
    return [("bold ansicyan", "  " if line or wrapped else MARK)]

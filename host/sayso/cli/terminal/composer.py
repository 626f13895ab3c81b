"""The message that the person is writing: its keys, its history, and whether it is a command."""

from collections import deque
from collections.abc import Callable, Iterable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.completion import CompleteEvent, Completer
from prompt_toolkit.document import Document
from prompt_toolkit.filters import Condition, Filter
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.history import History
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.layout import CompletionsMenu, Container, Dimension, HSplit, Window
from prompt_toolkit.layout.controls import BufferControl

from sayso.cli.terminal.entries import MENTION, Entry, as_path, files_among, is_file, is_order, is_shell, mention_at_end
from sayso.session.grammar import is_command
from sayso_approvals.visible import well_formed

MARK = "❯ "  # noqa: RUF001
_STEERS = "Enter steers this turn · Tab queues it for afterwards"
_RUNS = "Enter runs this in the confined shell. The model sees its output."
_STAYS = "Each command starts in the workspace. Write: !cd FOLDER && COMMAND"


class Composer:
    """The input line. `deliver` gets each entry, and `working` says whether a turn is running."""

    def __init__(self, first: str = "") -> None:
        self.entries = deque([Entry(first, is_command(first))] * bool(first.strip()))
        """What has been sent, and is yet to be handled."""
        self.deliver: Callable[[Entry], None] = self.entries.append
        self.working: Callable[[], bool] = bool
        self.edit: Callable[[], None] = lambda: None
        """What Ctrl-G does."""
        self._untyped = False
        """Whether the text begins with something that was pasted or handed back, and so cannot be a command."""
        self._pasted: set[str] = set()
        """The mentions that were not typed, and so attach nothing."""
        self._dropped = ""
        """The latest paste, if it is the path of a file, as when one is dropped on the terminal."""
        self.buffer = Buffer(complete_while_typing=Condition(lambda: self._completes()), on_text_changed=self._changed)
        control = BufferControl(self.buffer)
        window = Window(
            control, height=Dimension(max=10), get_line_prefix=_margin, wrap_lines=True, dont_extend_height=True
        )
        self._container = HSplit([window, CompletionsMenu(max_height=8)])

    def __pt_container__(self) -> Container:
        return self._container

    def equip(self, history: History, completer: Completer) -> None:
        """Give it what needs the settings. What has been typed meanwhile stays."""
        self.buffer.history, self.buffer.completer = history, completer
        self.buffer.reset(self.buffer.document)

    def clear(self, *, remember: bool = False) -> None:
        """Empty it, so that whatever is typed next counts as typed."""
        self.buffer.reset(append_to_history=remember)
        self._untyped, self._pasted = False, set()

    def send(self, command: str) -> None:
        """Deliver a command that was typed elsewhere."""
        self.deliver(Entry(command, command=True))

    def hand_back(self, entries: Iterable[Entry]) -> None:
        """Put what was not delivered before whatever has been typed since."""
        if returned := list(entries):
            texts = [*filter(None, [*(e.text for e in returned), self.buffer.text])]
            self.buffer.document = Document("\n".join(texts))
            self._untyped = len(texts) > 1 or not returned[0].command  # A command would take in what follows it.
            self._pasted.update(each for e in returned for each in MENTION.findall(e.text) if each not in e.mentions)

    def hint(self) -> str:
        """What Enter will do, where that may not be obvious."""
        if self._untyped and is_order(self.buffer.text):
            return "A paste is sent as a message. For a command, type its beginning yourself."
        if self.working() and self.buffer.text:
            waits = self._is_command() or self._entry().files
            return "This will wait for the end of the turn." if waits else _STEERS
        text = self.buffer.text.strip()
        if self._entry().shell or (text == "!" and not self._untyped):
            return _STAYS if text[1:].split()[:1] == ["cd"] and len(text.split()) < 3 else _RUNS
        if text.lower() in ("exit", "quit", ":q"):
            return "Enter sends this to the model. To leave, type /quit or press Ctrl-D."
        return "To attach that file, type @ before its path." * bool(
            self._dropped and f" {self._dropped}" in f" {text}"
        )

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
            if self._completes():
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
            self._pasted.update(MENTION.findall(text))
            self._dropped = text.strip() if is_file(as_path(text.strip()[:4096])) else ""
            buffer.insert_text(text, fire_event=False)

        keys.add("c-g", filter=~held)(lambda event: self.edit())
        keys.add("c-x", "c-e", filter=~held)(lambda event: self.edit())
        keys.add("c-d", filter=~held & Condition(lambda: not buffer.text))(lambda event: self.send("/quit"))
        return keys

    def _is_command(self) -> bool:
        return not self._untyped and is_order(self.buffer.text)

    def _completes(self) -> bool:
        if self._is_command():
            return not is_shell(self.buffer.text)
        return mention_at_end(self.buffer.document.text_before_cursor) is not None

    def _entry(self, afterwards: bool = False) -> Entry:
        text = well_formed(self.buffer.text).strip("\n")
        typed = (each for each in MENTION.findall(text) if not any(map(each.startswith, filter(None, self._pasted))))
        return Entry(text, self._is_command(), afterwards, () if self._is_command() else tuple(typed))

    def _changed(self, buffer: Buffer) -> None:
        if not buffer.text:
            self._untyped, self._pasted = False, set()

    def _complete(self) -> None:
        buffer, state = self.buffer, self.buffer.complete_state
        found = list(buffer.completer.get_completions(buffer.document, CompleteEvent(completion_requested=True)))
        if len(found) == 1 and not (state and state.current_completion):
            buffer.apply_completion(found[0])
            buffer.insert_text("" if found[0].text.endswith("/") else " ")
        elif state:
            buffer.complete_next()
        else:
            buffer.start_completion(insert_common_part=True)

    def _submit(self, afterwards: bool = False) -> None:
        if (entry := self._entry(afterwards)).text.strip():
            # Once recalled, what was pasted could not be told from a typed command or mention.
            harmless = entry.command == is_order(entry.text) and not files_among(self._pasted)
            self.clear(remember=harmless)
            self.deliver(entry)


def _margin(line: int, wrapped: int) -> StyleAndTextTuples:
    return [("bold ansicyan", "  " if line or wrapped else MARK)]

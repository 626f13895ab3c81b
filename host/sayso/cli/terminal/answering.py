"""The line in which a question is answered, and the rules for which keys can reach it.

A question takes keys only once it has been drawn and the keyboard has then been still. A paste cannot begin an answer.
"""

import asyncio
import time
from collections.abc import Callable

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent

from sayso.cli.terminal.composer import Composer
from sayso.cli.terminal.device import Keyboard
from sayso.cli.terminal.questions import Answer, Question
from sayso.session.grammar import is_command

STILL_SECONDS = 0.5
STILL_SECONDS_AFTER_TYPING = 2.0
"""Someone who was in the middle of a sentence may only be thinking of the next word."""
BELL_SECONDS = 10.0


class AnswerLine:
    """Takes the answer to its `question`. `release` gives the keys back to whatever had them."""

    def __init__(self, keyboard: Keyboard, composer: Composer | None, release: Callable[[], None]) -> None:
        self.question: Question | None = None
        self.buffer = Buffer(multiline=False)
        self.problem = ""
        """Why the last key gave no answer."""
        self.listening = Condition(lambda: self._answer is not None and not self._answer.done())
        self._keyboard, self._composer, self._release = keyboard, composer, release
        self._answer: asyncio.Future[Answer | None] | None = None

    @property
    def shown(self) -> bool:
        """Whether the question has begun to take keys."""
        return self._answer is not None

    async def stillness(self) -> None:
        """Wait until no key can have been meant for something else. The question must have been drawn."""
        drawn, wait = time.monotonic(), STILL_SECONDS
        while wait > 0:
            await asyncio.sleep(wait)
            heard = self._keyboard.heard
            typing = heard > drawn or bool(self._composer and self._composer.buffer.text)
            until = max(drawn + STILL_SECONDS, heard + (STILL_SECONDS_AFTER_TYPING if typing else STILL_SECONDS))
            wait = until - time.monotonic()

    async def ring(self, bell: Callable[[], None]) -> None:
        """Ring, once, when the question has waited and the keyboard has been still for a while."""
        wait = BELL_SECONDS
        while wait > 0:
            await asyncio.sleep(wait)
            wait = self._keyboard.heard + BELL_SECONDS - time.monotonic()
        bell()

    def listen(self) -> asyncio.Future[Answer | None]:
        """Begin to take keys."""
        self._answer = asyncio.get_running_loop().create_future()
        return self._answer

    def settle(self, answer: Answer | None) -> None:
        """Give the answer, or None to dismiss the question. The very next key goes elsewhere."""
        if self._answer and not self._answer.done():
            self._answer.set_result(answer)
            self._release()

    def close(self) -> None:
        """The question is gone, answered or not."""
        self.question, self._answer, self.problem = None, None, ""
        self.buffer.reset()
        self._release()

    def keys(self) -> KeyBindings:
        """Its keys."""
        keys, buffer, listening = KeyBindings(), self.buffer, self.listening

        @keys.add("enter", filter=listening)
        def _answer(event: KeyPressEvent) -> None:
            assert self.question
            if answer := self.question.read(line := buffer.text):
                self.settle(answer)
            elif self.question.yields and self._composer and is_command(line):
                self.settle(None)
                self._composer.send(line)
            else:
                buffer.text = line if " " in line.strip() else ""  # A sentence is worth correcting.
                self.problem = f"That is no answer. {self.question.reminder}"

        @keys.add("<bracketed-paste>", filter=listening)
        def _paste(event: KeyPressEvent) -> None:
            if buffer.document.text_before_cursor.strip() or (self.question and not self.question.choices):
                buffer.insert_text(" ".join(event.data.split()))
            else:
                self.problem = "A paste cannot begin an answer."

        @keys.add("up", filter=listening)
        @keys.add("down", filter=listening)
        def _move(event: KeyPressEvent) -> None:
            assert self.question
            self.question.move(buffer.text, 1 if event.key_sequence[0].key == "down" else -1)

        @keys.add("c-o")  # Elsewhere it does nothing: by default it would throw the draft away.
        def _shortcut(event: KeyPressEvent) -> None:
            for choice in self.question.choices if self.question else ():
                if choice.key == "c-o":
                    self.settle(Answer(choice.word))

        @keys.add("escape", filter=listening)
        @keys.add("c-d", filter=listening & Condition(lambda: not buffer.text))
        def _dismiss(event: KeyPressEvent) -> None:
            self.settle(None)

        return keys

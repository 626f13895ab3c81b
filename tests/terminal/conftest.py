"""The installed command on a real pseudo-terminal, and a terminal emulator to read what a person would see."""

import contextlib
import os
import time

import pexpect
import pyte
import pytest

from driving import COMMAND, events


class Scrolling(pyte.Screen):
    """A screen that keeps the text of the rows that have left it."""

    gone = ()

    def row(self, y):
        return "".join(self.buffer[y][x].data for x in range(self.columns)).rstrip()

    def index(self):
        if self.cursor.y == self.lines - 1:
            self.gone += (self.row(0),)
        super().index()


class Terminal:
    """`raw` is every character that sayso has sent, and `lines` what is on the screen or has scrolled off it."""

    def __init__(self, workspace, arguments, env, columns):
        self.raw, self.lines = "", []
        self._screen = Scrolling(columns, 30)
        self._stream = pyte.Stream(self._screen)
        unset = ("NO_COLOR", "FORCE_COLOR", "COLUMNS", "LINES")
        env = {name: value for name, value in os.environ.items() if name not in unset} | {"TERM": "xterm"} | env
        self.child = pexpect.spawn(
            COMMAND, [*map(str, arguments)], cwd=workspace, env=env, dimensions=(30, columns), encoding="utf-8"
        )
        self.child.delaybeforesend = None
        self.child.ptyproc.delayafterclose = 0

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def cursor_line(self):
        return self._screen.row(self._screen.cursor.y)

    def until(self, condition):
        """Read until `condition` holds."""
        deadline = time.monotonic() + 60
        while True:
            alive = self._read()
            if condition():
                return
            assert alive and time.monotonic() < deadline, f"it never happened:\n{self.text}"

    def _read(self):
        before = len(self.raw)
        try:
            while True:
                data = self.child.read_nonblocking(1 << 16, timeout=0.01)
                self.raw += data
                self._stream.feed(data)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        finally:
            if len(self.raw) > before:
                self.lines = [*self._screen.gone, *map(self._screen.row, range(self._screen.lines))]

    def see(self, words, times=1):
        """Wait for these words, however they are wrapped."""
        self.until(lambda: " ".join(self.text.split()).count(words) >= times)

    def idle(self):
        """Wait for an empty input line, with nothing running."""
        self.until(lambda: self.cursor_line == "❯" and "Esc to stop" not in self.text)  # noqa: RUF001

    def asked(self, subject):
        """Wait until a question is ready for its answer."""
        self.until(lambda: self.cursor_line[3:] == f"{subject} ❯")  # noqa: RUF001

    def answer(self, subject, line):
        self.asked(subject)
        self.send(line)
        self.until(lambda: self.cursor_line[3:] != f"{subject} ❯")  # noqa: RUF001

    def type(self, keys):
        self.child.send(keys)

    def send(self, line):
        self.type(f"{line}\r")

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def end(self):
        """Wait for the exit, and return its status."""
        self.until(lambda: not self._read())
        self.child.wait()
        assert "Traceback" not in self.raw, self.text
        return self.child.exitstatus

    def quit(self):
        self.send("/quit")
        assert self.end() == 0


@pytest.fixture
def terminal(workspace):
    """Starts sayso in the workspace, with the model on `server` if there is one."""
    with contextlib.ExitStack() as stack:

        def start(*arguments, server=None, env=None, columns=80):
            model = ["--model", "scripted", "--base-url", server.url] if server else []
            started = Terminal(workspace, [*model, *arguments], env or {}, columns)
            stack.callback(started.child.close, force=True)
            return started

        yield start


@pytest.fixture
def recorded(sayso_home):
    """The events of some types, in the only session."""

    def read(*types):
        [ledger] = (sayso_home / "sessions").glob("*.jsonl")
        return events(ledger, *types)

    return read

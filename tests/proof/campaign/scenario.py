"""What the scenarios share: a home and a workspace of their own, and runs of the command that may be killed."""

import contextlib
import json
import os
import signal
from collections import Counter

from click.testing import CliRunner

from proof.campaign.launcher import environ
from sayso.cli import main


class Ended(AssertionError):
    """The command has no more to say. That is a failure, unless it was meant to die."""


class Run:
    """One life of the command. `printed` is all that it said, and so all that it acknowledged."""

    def __init__(self, launcher, *order, fresh=False):
        self._launcher = launcher
        self.pid, self._input, self._output = launcher.start(*order, fresh=fresh)
        self.typed, self.printed = [], []

    def type(self, *lines):
        self.typed += lines
        with contextlib.suppress(BrokenPipeError):  # The next read tells.
            self._input.write("".join(f"{line}\n" for line in lines).encode())

    def read(self):
        if not (line := self._output.readline()).endswith(b"\n"):
            raise Ended(f"it ended by itself after {self.printed[-3:]}")
        self.printed.append(json.loads(line))
        return self.printed[-1]

    def until(self, kind):
        while (found := self.read())["type"] != kind:
            pass
        return found

    def send(self, line):
        """Type a line, and return its result."""
        self.type(line)
        return self.until("result")

    def end(self, *, kill=False):
        """Wait for its end, which is a success or a kill, and leaves no process. Return whether it was killed."""
        if kill:
            os.kill(self.pid, signal.SIGKILL)
        self._input.close()
        with self._output:
            self.printed += [json.loads(line) for line in self._output if line[:1] + line[-1:] == b"{\n"]
        status, left = self._launcher.wait()
        assert not left, f"processes were left behind: {left}"
        assert status in (-signal.SIGKILL, *[0] * (not kill)), f"it ended with status {status}: {self.printed[-3:]}"
        return bool(status)


class Scenario:
    """`run(kills)` makes so many kills. It counts in `landed` where they fell, and in `seen` what it checked."""

    fresh = 0

    def __init__(self, launcher, folder, random):
        self.landed, self.seen = Counter(), Counter()
        self.launcher, self.random = launcher, random
        self.home, self.workspace = folder / "home", folder / "workspace"
        self.workspace.mkdir(parents=True)

    def start(self, *arguments, fresh=False):
        return Run(self.launcher, arguments, self.workspace, self.home, fresh=fresh)

    def aim(self, steps):
        """Have the command die at one of its next `steps` on the disk, or up to a few milliseconds after it."""
        delay = self.random.choice([0, self.random.expovariate(1 / 0.0005)])
        self.launcher.kill_after(self.random.randint(1, steps), delay)

    def sayso(self, *arguments):
        """What a command prints that is not killed, and must succeed."""
        done = CliRunner().invoke(main, arguments, env=environ(self.home), catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.output

    def verify(self, session):
        self.sayso("audit", "verify", session)
        self.seen["verifications"] += 1


def model_flags(server):
    return ["--json", "--model=scripted", f"--base-url={server.url}"]


def of(lines, *types):
    return [line for line in lines if line["type"] in types]


def whole_lines(data):
    """The lines of a ledger whose last may be torn."""
    return [*map(json.loads, data.split(b"\n")[:-1])]

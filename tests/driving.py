"""Drive sayso as people and programs do: through the installed command, and through a session."""

import asyncio
import contextlib
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import psutil

from sayso import Receipt
from sayso.config.pins import write_pin
from sayso.config.settings import Pin

COMMAND = str(Path(sys.executable).with_name("sayso"))
EXAMPLES = Path(__file__).parent.parent / "examples"


def extension(body, **permissions):
    """The source of an extension that imports the whole authors' API, and declares these permissions."""
    lines = [f"# {key} = {_toml(value)}" for key, value in permissions.items()]
    block = ["# /// script", "# [tool.sayso]", *lines, "# ///"] if lines else []
    imports = "from sayso_worker import Image, PermissionDenied, command, every, hook, prompt, tool"
    return "\n".join([*block, '"""For a test."""', imports, textwrap.dedent(body)])


def _toml(value):
    return json.dumps(value, separators=(", ", " = "))


async def install(session, name, source):
    """Define, approve and run."""
    target = await session.extensions.define(name, source)
    await session.extensions.approve(target)
    await session.extensions.run(name, target.revision)
    return target


def pin(home, workspace, extension, hash):
    """Add a pin as a person would type it, and as the first release wrote it."""
    write_pin(home, Pin(workspace=str(workspace), extension=extension, hash=hash))


def receipts(session, start=0):
    """What the session has announced, as in `started r1` or `denied r2 EXTENSION_NOT_APPROVED`."""
    found = [each for each in session.seen if isinstance(each, Receipt)][start:]
    words = ((each.type.removeprefix("extension/"), each.revision, getattr(each, "code", None)) for each in found)
    return [" ".join(filter(None, each)) for each in words]


def events(ledger, *types):
    """The lines of a ledger, or those of some types."""
    lines = map(json.loads, Path(ledger).read_bytes().splitlines())
    return [line for line in lines if not types or line["type"] in types]


def eventually(condition, seconds=30):
    """Wait until `condition` gives something, and return that."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return value


async def until(condition):
    """The same, while the event loop goes on."""
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        await asyncio.sleep(0.005)


def gone(process):
    """Whether a psutil process has ended."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Sayso:
    """The installed command, in one workspace."""

    def __init__(self, workspace):
        self.workspace = workspace
        self.command = [COMMAND]
        self.folder = Path(COMMAND).parent
        self.options = {}
        self._scripts = []

    def run(self, *arguments, input="", env=None, status=0):
        """Run it to its end, which must have this status and no traceback."""
        done = subprocess.run(
            [*self.command, *map(str, arguments)],
            input=input,
            capture_output=True,
            encoding="utf-8",
            cwd=self.workspace,
            env=os.environ | (env or {}),
            **self.options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def json(self, *arguments, **options):
        """Run it with --json last, and return the objects."""
        return [json.loads(line) for line in self.run(*arguments, "--json", **options).stdout.splitlines()]

    def script(self, *arguments, server=None, env=None):
        """Open a session on pipes, with the model on `server` if there is one."""
        model = ["--model", "scripted", "--base-url", server.url] if server else []
        process = subprocess.Popen(
            [*self.command, "--json", *model, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            cwd=self.workspace,
            env=os.environ | (env or {}),
            **self.options,
        )
        self._scripts.append(process)
        return Script(process)

    def close(self):
        for process in self._scripts:
            process.kill()
            with contextlib.suppress(BrokenPipeError), process:
                pass  # Leaving the block closes its pipes, and waits.


class Script:
    """A live `sayso --json`. `seen` holds every object that it has printed."""

    def __init__(self, process):
        self.process = process
        self.seen = []
        opened = self.until("session")
        self.id, self.ledger = opened["id"], Path(opened["ledger"])

    def until(self, kind):
        """Read up to the next object of this type."""
        for line in self.process.stdout:
            self.seen.append(json.loads(line))
            if self.seen[-1]["type"] == kind:
                return self.seen[-1]
        raise AssertionError(f"it ended without a {kind}: {self.seen}")

    def type(self, line):
        self.process.stdin.write(f"{line}\n")
        self.process.stdin.flush()

    def send(self, line):
        """Send a line, and return its result."""
        self.type(line)
        return self.until("result")

    def ok(self, line):
        """Send a line that must succeed, and return its data."""
        result = self.send(line)
        assert result["ok"], result
        return result["data"]

    def install(self, file):
        """Define, approve and run a file."""
        defined = self.ok(f"/extension define {file}")
        self.ok("/extension approve {extension} {revision} {hash}".format(**defined))
        self.ok("/extension run {extension} {revision}".format(**defined))
        return defined

    def of_type(self, kind):
        return [each for each in self.seen if each["type"] == kind]

    def close(self):
        """End the input, and return the exit status."""
        self.seen += map(json.loads, self.process.communicate()[0].splitlines())
        return self.process.returncode

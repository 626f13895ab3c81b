"""The bash tool: run one command in the sandbox."""

import asyncio
from collections.abc import Callable
from functools import partial
from pathlib import Path

from sayso.coding.capture import Capture
from sayso.coding.commands import Command, Request, Shell, exit_words
from sayso.coding.jobs import Jobs
from sayso.values.messages import ToolSpec
from sayso.values.tool import MAX_SHELL_SECONDS, SHELL, Action, Effect, Invocation, Output, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject
from sayso_approvals.visible import well_formed

_DEFAULT_SECONDS = 120
_MAX_COMMAND_BYTES = 128 * 1024 - 1  # The kernel's limit for one argument.
_PROGRESS_SECONDS = 0.1
_PATHS = {"type": "array", "items": {"type": "string", "minLength": 1, "maxLength": 4095}, "maxItems": 32}

SPEC = ToolSpec(
    name="bash",
    description=(
        "Run a bash command and get its output and exit status. Each call starts afresh in the workspace, with no "
        "input, and all its processes end with it. A sandbox lets it write only the workspace, $HOME and $TMPDIR, and "
        "read the system too. Long output is cut, and kept in a file that the result names. It can reach the servers "
        "that your commands and jobs start on localhost. Anything more needs hosts, read or write."
    ),
    input_schema={
        "type": "object",
        "properties": {
            "command": {"type": "string", "minLength": 1},
            "timeout": {
                "type": "number",
                "exclusiveMinimum": 0,
                "maximum": MAX_SHELL_SECONDS,
                "description": f"In seconds. Default {_DEFAULT_SECONDS}.",
            },
            "background": {
                "type": "boolean",
                "description": "Start it as a job, with no timeout: for a server, a watcher or a long build. Use no &.",
            },
            "hosts": {
                "type": "array",
                "items": {"type": "string", "maxLength": 300},
                "maxItems": 32,
                "description": (
                    'What it may connect to: "example.com" (HTTPS), "*.example.com", "http://localhost:8080", '
                    '"tcp://db:5432". The person is asked first.'
                ),
            },
            "read": _PATHS | {"description": "Further files or folders to read. The person is asked first."},
            "write": _PATHS | {"description": "Further files or folders to change. The person is asked first."},
            "network": {
                "type": "boolean",
                "description": "Opens every address, and UDP. Prefer hosts. The person is asked first.",
            },
        },
        "required": ["command"],
        "additionalProperties": False,
    },
)


def plan(shell: Shell, jobs: Jobs, arguments: JsonObject) -> Action:
    """Plan a call of `bash`. Nobody can tell what a command will touch, so it uses all that it could."""
    line, confined = well_formed(arguments["command"]), shell.sandbox.enabled
    if "\0" in line:
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, "the command holds a NUL character", r"Use printf '\0'.")
    if len(line.encode()) > _MAX_COMMAND_BYTES:
        message = "the command is over the limit of 128 KiB"
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Write it to a file, and run that.")
    shell.sandbox.require()
    asked = [(effect, name) for effect in (Effect.READ, Effect.WRITE) for name in arguments.get(effect) or ()]
    paths = tuple(shell.grants.request(*each) for each in asked)
    request = Request(line, paths, tuple(arguments.get("hosts") or ()), bool(arguments.get("network")) or not confined)
    files = shell.reach.workspace if confined else Path("/")
    uses = [Use(Effect.RUN, None, confined), Use(Effect.READ, files, confined), Use(Effect.WRITE, files, confined)]
    uses += [*shell.reach.further(), *paths]
    uses += [Use(Effect.READ, use.path) for use in uses[3:] if use.effect is Effect.WRITE]  # Writing includes reading.
    limited = shell.network.uses(request.hosts)
    uses += [Use(Effect.NETWORK, confined=False)] if request.network else limited
    if arguments.get("background"):
        return Action(partial(jobs.start, Command(shell, request), uses), tuple(uses), lane=SHELL)
    seconds = arguments.get("timeout") or _DEFAULT_SECONDS
    return Action(partial(_run, Command(shell, request), Capture(shell.output), seconds), tuple(uses), lane=SHELL)


async def _run(command: Command, capture: Capture, seconds: float, invocation: Invocation) -> Output:
    invocation.saved.append(capture.path)
    progress = _Progress(lambda: invocation.progress(capture.latest()))

    def output(chunk: bytes) -> None:
        capture.add(chunk)
        progress.changed()

    def start_clock() -> None:
        clock.reschedule(asyncio.get_running_loop().time() + seconds)

    try:
        async with asyncio.timeout(None) as clock:
            status = await command.run(invocation, output, start_clock)
        ending, code = exit_words(status), Code.TOOL_FAILED if status else None
    except TimeoutError:
        ending = (
            f"Stopped after {seconds:g} seconds; timeout can be up to {MAX_SHELL_SECONDS}, and background has none."
        )
        code = Code.TOOL_TIMEOUT
    except SaysoError as error:
        if error.code is not Code.LIMIT_EXCEEDED:
            raise
        ending, code = f"{error.message}. Do less at once.", Code.TOOL_FAILED
    finally:
        progress.stop()
        text = capture.finish()
    return command.report(text, ending, code, failed=code is Code.TOOL_FAILED)


class _Progress:
    """Calls `report` soon after each change, but only so often."""

    def __init__(self, report: Callable[[], None]) -> None:
        self._report = report
        self._timer: asyncio.TimerHandle | None = None

    def changed(self) -> None:
        self._timer = self._timer or asyncio.get_running_loop().call_later(_PROGRESS_SECONDS, self._fire)

    def stop(self) -> None:
        if self._timer:
            self._timer.cancel()

    def _fire(self) -> None:
        self._timer = None
        self._report()

"""The bash tool: run one command in the sandbox."""

import asyncio
import os
import signal
from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sayso.coding import shell_network
from sayso.coding.capture import Capture
from sayso.coding.reach import Reach
from sayso.coding.shell_home import ShellHome
from sayso.config.masking import MaskedStream
from sayso.disk.home import private_folder
from sayso.gateway.gateway import Gateway
from sayso.gateway.tally import Tally
from sayso.sandbox import Access, Sandbox
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Effect, Invocation, Output, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject
from sayso_approvals.visible import well_formed

if TYPE_CHECKING:
    from sayso.gateway.gate import Gate

_DEFAULT_SECONDS = 120
_MAX_SECONDS = 600
_MAX_COMMAND_BYTES = 128 * 1024 - 1  # The kernel's limit for one argument.
_PROGRESS_SECONDS = 0.1
# One pipe for both streams keeps them in order, and the second shell sees the command exactly as it was written.
_MERGE_STREAMS = 'exec -a bash "$0" -c "$1" 2>&1'
_OUTSIDE = (
    " The repository is outside the workspace, and so outside the sandbox. Do not run git init: tell the person that "
    "git needs a session at the top of the main checkout."
)

SPEC = ToolSpec(
    name="bash",
    description=(
        "Run a bash command and get its output and exit status. Each call starts afresh in the workspace, with no "
        "input, and background processes end with it. A sandbox lets it write only the workspace, $HOME and $TMPDIR "
        "(use that, not /tmp). Long output is cut, and kept in a file that the result names. It can start servers on "
        "localhost and reach those. Any other host or local service needs hosts."
    ),
    input_schema={
        "type": "object",
        "properties": {
            "command": {"type": "string", "minLength": 1},
            "timeout": {
                "type": "number",
                "exclusiveMinimum": 0,
                "maximum": _MAX_SECONDS,
                "description": f"In seconds. Default {_DEFAULT_SECONDS}.",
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
            "network": {
                "type": "boolean",
                "description": "Opens every address, and UDP. Prefer hosts. The person is asked first.",
            },
        },
        "required": ["command"],
        "additionalProperties": False,
    },
)


class Shell:
    """Plans and runs the commands of one session. Output that is too long to show goes to the folder `output`."""

    def __init__(
        self,
        reach: Reach,
        sandbox: Sandbox,
        home: ShellHome,
        output: Path,
        keys: Collection[str],
        gateway: Gateway,
        hosts: Sequence[str],
    ) -> None:
        self._gateway = gateway
        self._hosts = hosts
        self._keys = keys
        self._reach = reach
        self._sandbox = sandbox
        self._home = home
        self._output = output

    def plan(self, arguments: JsonObject) -> Action:
        """Plan a call of `bash`. Nobody can tell what a command will touch, so it uses all that it could."""
        command, network = well_formed(arguments["command"]), bool(arguments.get("network"))
        if "\0" in command:
            raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, "the command holds a NUL character", r"Use printf '\0'.")
        if len(command.encode()) > _MAX_COMMAND_BYTES:
            message = "the command is over the limit of 128 KiB"
            raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Write it to a file, and run that.")
        self._sandbox.require()
        confined = self._sandbox.enabled
        files = self._reach.workspace if confined else Path("/")
        uses = [Use(Effect.RUN, None, confined), Use(Effect.READ, files, confined), Use(Effect.WRITE, files, confined)]
        hosts = arguments.get("hosts") or []
        limited = shell_network.uses(hosts, self._hosts)
        uses += [Use(Effect.NETWORK, confined=False)] if network or not confined else limited
        seconds = arguments.get("timeout") or _DEFAULT_SECONDS
        return Action(partial(self._run, command, seconds, network or not confined, hosts), tuple(uses))

    async def _run(
        self, command: str, seconds: float, network: bool, hosts: list[str], invocation: Invocation
    ) -> Output:
        workspace = self._reach.workspace
        bash = self._sandbox.find_program("bash", (workspace,))
        if bash is None:
            raise SaysoError(Code.TOOL_FAILED, "there is no bash on PATH outside the workspace", "Install bash.")
        tally = Tally()
        access, environ, gate = await self._surroundings(None if network else hosts, tally)
        capture, masking = Capture(self._output), MaskedStream(self._keys)
        invocation.saved.append(capture.path)
        progress = _Progress(lambda: invocation.progress(capture.latest()))

        def output(descriptor: int, chunk: bytes) -> None:
            capture.add(masking.feed(chunk))
            progress.changed()

        try:
            async with asyncio.timeout(seconds):
                status = await self._sandbox.run(
                    [str(bash), "-c", _MERGE_STREAMS, str(bash), command],
                    access=access,
                    cwd=workspace,
                    environ=environ | {"SHELL": str(bash)},  # Otherwise bash looks it up, and tries sockets for that.
                    output=output,
                    network=gate or True,
                )
            ending, code = _ending(status), Code.TOOL_FAILED if status else None
        except TimeoutError:
            ending, code = f"Stopped after {seconds:g} seconds; timeout can be up to {_MAX_SECONDS}.", Code.TOOL_TIMEOUT
        except SaysoError as error:
            if error.code is not Code.LIMIT_EXCEEDED:
                raise
            ending, code = f"{error.message}. Do less at once.", Code.TOOL_FAILED
        finally:
            progress.stop()
            capture.add(masking.held)
            text = capture.finish()
        if text and not text.endswith("\n"):
            text += "\n"
        if "not a git repository" in text and _repository_is_outside(workspace):
            ending += _OUTSIDE
        return Output(f"{text}{shell_network.explain(tally.take()[1], hosts)}[{ending}]", code)

    async def _surroundings(
        self, hosts: list[str] | None, tally: Tally
    ) -> tuple[Access, dict[str, str], "Gate | None"]:
        """A command's files, its variables, and its gate to `hosts`. With None it has the whole network instead."""
        from sayso.gateway.gate import Gate

        try:
            await self._home.make()
            private_folder(self._output)
            gate = None if hosts is None else Gate(self._gateway, [*self._hosts, *hosts], tally, serves=True)
            network = gate.program_variables if gate else self._gateway.trust_variables(with_own=False)
        except OSError as error:
            message = f"cannot make the shell's folder {error.filename}: {error.strerror}"
            raise SaysoError(Code.TOOL_FAILED, message, "sayso's cache folder must be writable.") from error
        readable = tuple(folder for folder in (*self._reach.own_read, self._gateway.folder) if folder.is_dir())
        access = Access(write=(self._reach.workspace,), own_read=readable, own_write=self._reach.own_write)
        return access, self._home.environment(network=not gate) | network, gate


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


def _repository_is_outside(workspace: Path) -> bool:
    """Whether the workspace is a linked worktree, a submodule, or a folder within a checkout."""
    if os.path.lexists(workspace / ".git"):
        return os.path.isfile(workspace / ".git")
    return any(os.path.lexists(folder / ".git") for folder in workspace.parents)


def _ending(status: int) -> str:
    if status < 0:
        return f"Exit status {128 - status}: {signal.strsignal(-status)}."
    return f"Exit status {status}."

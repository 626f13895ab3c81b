"""Run one command line in the sandbox, with the folders, variables and network that it may have."""

import contextlib
import signal
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from sayso.coding import shell_network
from sayso.coding.checkout import Checkout
from sayso.coding.reach import Reach
from sayso.coding.shell_grants import ShellGrants, paths
from sayso.coding.shell_home import ShellHome, Variables
from sayso.coding.shell_network import ShellNetwork
from sayso.config.masking import MaskedStream
from sayso.disk.home import private_folder
from sayso.gateway.tally import Tally
from sayso.sandbox import Access, Sandbox
from sayso.values.tool import Effect, Invocation, Output, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert


@dataclass(frozen=True)
class Request:
    """A command line, and what its call asks for. `network` is all of it."""

    line: str
    paths: tuple[Use, ...] = ()
    hosts: tuple[str, ...] = ()
    network: bool = False


@dataclass(frozen=True)
class Shell:
    """What the commands of one session share. Output that is too long to show goes to the folder `output`."""

    sandbox: Sandbox
    reach: Reach
    grants: ShellGrants
    network: ShellNetwork
    home: ShellHome
    variables: Variables
    checkout: Checkout
    output: Path
    keys: Collection[str]


class Command:
    """One run of a request that policy has allowed."""

    def __init__(self, shell: Shell, request: Request) -> None:
        self._shell = shell
        self._request = request
        self._tally = Tally()
        self._access = Access()
        self._environ: dict[str, str] = {}
        self._supervisor = 0
        self.line = request.line
        self.remarks: list[str] = []
        """What its next report is to say."""

    async def run(
        self, invocation: Invocation, output: Callable[[bytes], None], started: Callable[[], None] = lambda: None
    ) -> int:
        """Return the exit status. `output` gets each chunk, with keys masked. Otherwise this is as `Sandbox.run`."""
        shell, request, workspace = self._shell, self._request, self._shell.reach.workspace
        granted = (*shell.grants.standing(), *request.paths)
        shell.sandbox.boundary.shell_writes.update(paths(granted, Effect.WRITE))
        if (bash := shell.sandbox.find_program("bash", (workspace,))) is None:
            raise SaysoError(Code.TOOL_FAILED, "there is no bash on PATH outside the workspace", "Install bash.")
        addition = await shell.checkout.prepare(request.line, invocation)
        spelled = [use.named for use in granted if use.named]
        try:
            await shell.home.make(spelled)
            shell.home.mark_in_tmp(addition.present)
            private_folder(shell.output)
            gate = shell.network.gate(request.hosts, self._tally, everything=request.network)
            network = gate.program_variables
        except OSError as error:
            message = f"cannot make the shell's folder {error.filename}: {error.strerror}"
            raise SaysoError(Code.TOOL_FAILED, message, "sayso's cache folder must be writable.") from error
        self.remarks += addition.remarks
        self._access = Access(
            read=(*paths(granted, Effect.READ), *addition.read),
            write=tuple(dict.fromkeys((workspace, *paths(granted, Effect.WRITE), *addition.write))),
            own_read=tuple(each for each in (*shell.reach.own_read, shell.network.gateway.folder) if each.is_dir()),
            own_write=shell.home.folders,
            read_only=addition.read_only,
            tmp=shell.home.tmp,
        )
        self._environ = {
            **shell.variables.over(shell.home.defaults(spelled), network=request.network),
            **addition.variables,
            **shell.home.places(),
            **network,
            "PATH": shell.sandbox.search_path(workspace),
            "SHELL": str(bash),  # Otherwise bash looks it up, and tries sockets for that.
        }
        masking = MaskedStream(shell.keys)

        def begin(supervisor: int) -> None:
            self._supervisor = supervisor
            started()

        try:
            return await shell.sandbox.run(
                [str(bash), "-c", "--", request.line, "bash"],  # The last is its name in messages.
                access=self._access,
                cwd=workspace,
                environ=self._environ,
                output=lambda _, chunk: output(masking.feed(chunk)),
                merged=True,
                network=gate,
                started=begin,
            )
        finally:
            output(masking.held)

    def ask_to_end(self) -> None:
        """Send SIGTERM to each of its processes, while `run` has not returned."""
        import psutil

        with contextlib.suppress(psutil.Error):
            for process in reversed(psutil.Process(self._supervisor).children(recursive=True)):
                with contextlib.suppress(psutil.Error):
                    process.terminate()

    def report(self, text: str, ending: str, code: Code | None = None, *, failed: bool = False) -> Output:
        """Its output since the last report, then what the sandbox refused meanwhile, and `ending`."""
        remarks = [*self.remarks, *self._denials(text, failed)]
        remarks += shell_network.explain(self._tally.take()[1], self._request.hosts)
        self.remarks.clear()
        if text and not text.endswith("\n"):
            text += "\n"
        return Output(text + "\n".join(f"[{inert(line)}]" for line in (*remarks, ending)), code)

    def _denials(self, text: str, failed: bool) -> list[str]:
        from sayso.coding import shell_denials

        shell, workspace, remarks = self._shell, self._shell.reach.workspace, []
        if shell.sandbox.enabled and (failed or shell_denials.may_explain(text)):
            seen = shell.sandbox.program_view(self._access, workspace)
            home, hooks = self._environ["HOME"], () if shell.sandbox.why_no_namespace() else self._access.read_only
            denials = shell_denials.Denials(self.line, workspace, home, seen.rules, shell.grants, hooks)
            asked = {effect: paths(self._request.paths, effect) for effect in (Effect.READ, Effect.WRITE)}
            remarks = denials.explain(text, asked, failed=failed, own_tmp=seen.has_own_tmp())
        withheld = shell.variables.grantable().keys() - self._environ.keys() if failed else set()
        return remarks + shell_denials.withheld_variables(text, withheld) if withheld else remarks


def exit_words(status: int) -> str:
    """An exit status as a shell would give it."""
    if status < 0:
        return f"Exit status {128 - status}: {signal.strsignal(-status)}."
    return f"Exit status {status}."

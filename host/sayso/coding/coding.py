"""The four coding tools of one session."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from pathlib import Path

from sayso.coding import bash, edit, read, write
from sayso.coding.reach import Reach
from sayso.coding.shell_home import ShellHome
from sayso.disk.home import Home
from sayso.gateway.gateway import Gateway
from sayso.sandbox import Access, Sandbox
from sayso.values.tool import Tool


class CodingTools:
    """read, write, edit and bash, all behind one boundary."""

    def __init__(
        self,
        workspace: Path,
        sandbox: Sandbox,
        gateway: Gateway,
        home: Home,
        session: str,
        environ: Mapping[str, str],
        keys: Collection[str] = (),
        hosts: Sequence[str] = (),
    ) -> None:
        self._workspace = workspace.resolve()
        self._sandbox = sandbox
        self._shell_home = ShellHome(home.scratch / f"{session}.shell", self._workspace, sandbox, environ)
        output = home.output / session
        reach = Reach(self._workspace, home, sandbox.boundary, own_read=(output,), own_write=self._shell_home.folders)
        shell = bash.Shell(reach, sandbox, self._shell_home, output, keys, gateway, hosts)
        self.tools = [
            Tool(read.SPEC, partial(read.plan, reach)),
            Tool(write.SPEC, partial(write.plan, reach)),
            Tool(edit.SPEC, partial(edit.plan, reach)),
            Tool(bash.SPEC, shell.plan),
        ]

    def notes(self) -> list[str]:
        """What the person should know, once, about parts of the workspace that the tools cannot use."""
        return self._sandbox.boundary.notes(Access(write=(self._workspace,)))

    def prompt(self) -> str:
        """The same for the model, whose shell would otherwise meet a bare "Permission denied". Usually nothing."""
        limits = self._sandbox.boundary.limits(Access(write=(self._workspace,)))
        return (
            "\n".join(["# Limits of this workspace", *limits, "Where bash cannot create a file, try write."])
            if limits
            else ""
        )

    def close(self) -> None:
        """Remove the shell's private home and temporary folder."""
        self._shell_home.remove()

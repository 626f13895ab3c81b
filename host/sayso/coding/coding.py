"""The coding tools of one session."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path

from sayso.coding import bash, edit, read, write
from sayso.coding.checkout import Checkout
from sayso.coding.commands import Shell
from sayso.coding.job_tools import job_tools
from sayso.coding.jobs import Jobs
from sayso.coding.reach import Reach
from sayso.coding.shell_caches import ShellCaches
from sayso.coding.shell_grants import ShellGrants
from sayso.coding.shell_home import ShellHome, Variables
from sayso.coding.shell_network import ShellNetwork
from sayso.config import shell as config
from sayso.config.policy import Policy
from sayso.disk.home import Home
from sayso.gateway.gateway import Gateway
from sayso.sandbox import Access, Sandbox
from sayso.values.tool import Effect, Tool, Use


class CodingTools:
    """read, write, edit, and bash with its jobs, all behind one boundary."""

    def __init__(
        self,
        workspace: Path,
        sandbox: Sandbox,
        gateway: Gateway,
        home: Home,
        session: str,
        environ: Mapping[str, str],
        keys: Collection[str],
        policy: Policy,
        settings: config.Shell,
        jobs: Jobs,
        checkout: Checkout,
    ) -> None:
        workspace = workspace.resolve()
        self._sandbox = sandbox
        self._hosts = settings.hosts
        self._grants = grants = ShellGrants(workspace, sandbox.boundary, policy, settings)
        self._writes = Access(write=(workspace, *grants.writable))
        caches = ShellCaches(home, workspace)
        self._shell_home = own = ShellHome(home.scratch / f"{session}.shell", caches, checkout.furnish)
        output = home.output / session

        def further() -> list[Use]:
            return [*grants.standing(), *(Use(Effect.READ, path) for path in checkout.readable())]

        reach = Reach(
            workspace,
            home,
            sandbox.boundary,
            own_read=(output,),
            own_write=own.folders,
            further=further,
            tmp=lambda path: None if policy.allows_by_path(path) or sandbox.why_no_namespace() else own.tmp,
        )
        network, variables = ShellNetwork(gateway, policy, settings.hosts), Variables(environ, settings.env, keys)
        shell = Shell(sandbox, reach, grants, network, own, variables, checkout, output, keys)
        self.tools = [
            Tool(read.SPEC, partial(read.plan, reach)),
            Tool(write.SPEC, partial(write.plan, reach)),
            Tool(edit.SPEC, partial(edit.plan, reach)),
            Tool(bash.SPEC, partial(bash.plan, shell, jobs)),
            *job_tools(jobs),
        ]

    def notes(self) -> list[str]:
        """What the person should know, once, about parts of the workspace that the tools cannot use."""
        return [*self._sandbox.boundary.notes(self._writes), *self._grants.notes]

    def prompt(self) -> str:
        """The same for the model, whose shell would otherwise meet a bare "Permission denied". Usually nothing."""
        limits = self._sandbox.boundary.limits(self._writes)
        lines = ["# Limits of this workspace", *limits, "Where bash cannot create a file, try write."] * bool(limits)
        granted = [f"- {use.effect}: {use.path}" for use in self._grants.configured]
        granted += [f"- hosts: {', '.join(hosts)}" for hosts in [self._hosts] if hosts]
        return "\n".join(lines + ["# Beyond the workspace, these need no question", *granted] * bool(granted))

    def close(self) -> None:
        """Remove the shell's private home and temporary folder."""
        self._shell_home.remove()

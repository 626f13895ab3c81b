"""The `[shell]` table of config.toml: what every command gets without asking."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from sayso_approvals.endpoints import Entry
from sayso_approvals.record import Value


def _absolute(path: str) -> str:
    if "\0" in path or not os.path.isabs(os.path.expanduser(path)):
        raise ValueError("name the workspace by its absolute path")
    return path


WorkspacePath = Annotated[str, AfterValidator(_absolute)]


class Shell(Value):
    """`[shell]`, or `[workspaces."/path".shell]` for one project."""

    hosts: tuple[Entry, ...] = Field(default=(), description="Endpoints that commands may reach, as in `network`.")


class Workspace(Value):
    """One `[workspaces."/path"]` table."""

    shell: Shell = Shell()


def for_workspace(everywhere: Shell, workspaces: Mapping[str, Workspace], workspace: Path) -> Shell:
    """What holds in `workspace`, which is resolved: the general table and its own, together."""
    own = [each.shell for path, each in workspaces.items() if _leads_to(path, workspace)]
    return Shell(hosts=tuple(dict.fromkeys(host for shell in (everywhere, *own) for host in shell.hosts)))


def _leads_to(path: str, workspace: Path) -> bool:
    return os.path.realpath(os.path.expanduser(path)) == str(workspace)

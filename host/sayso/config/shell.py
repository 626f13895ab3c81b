"""The `[shell]` table of config.toml: what every command gets without asking, and what nothing gets."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from sayso.config import globs
from sayso.config.providers import KEY_VARIABLES
from sayso_approvals.endpoints import Entry
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value


def is_reserved(variable: str) -> bool:
    """Whether a variable holds a provider's key or a setting of sayso, which no command gets."""
    return variable in KEY_VARIABLES or variable.startswith("SAYSO_")


def _absolute(path: str) -> str:
    if "\0" in path or not os.path.isabs(os.path.expanduser(path)):
        raise ValueError("name the workspace by its absolute path")
    return path


def _path(path: str) -> str:
    if not path.strip() or "\0" in path:
        raise ValueError("a path cannot be empty, or hold a NUL character")
    if path.startswith("$"):
        raise ValueError("variables are not expanded in a path: write it out, or begin it with ~")
    return path


def _hidden(pattern: str) -> str:
    if pattern.startswith("!"):
        raise ValueError('hide has no exceptions: name just what is to be hidden, or write "./!" for such a name')
    return globs.checked(_path(pattern))


def _variable(name: str) -> str:
    if not re.fullmatch(r"[\w*]+", name, re.ASCII):
        raise ValueError('give only the name of a variable, such as "NODE_ENV" or "NODE_*". Its value is your own')
    if is_reserved(name):
        raise ValueError("provider keys and SAYSO_* stay with sayso, and cannot be granted")
    return name


WorkspacePath = Annotated[str, AfterValidator(_absolute)]
_Paths = tuple[Annotated[str, AfterValidator(_path)], ...]


class Shell(Value):
    """`[shell]`, or `[workspaces."/path".shell]` for one project."""

    read: _Paths = Field(default=(), description="Files and folders that commands and the file tools may read.")
    write: _Paths = Field(default=(), description="Those that they may also change. `--add-dir` adds to these.")
    env: tuple[Annotated[str, AfterValidator(_variable)], ...] = Field(
        default=(), description="Names of your variables that commands get. `*` stands for any characters."
    )
    hosts: tuple[Entry, ...] = Field(default=(), description="Endpoints that commands may reach, as in `network`.")
    hide: tuple[Annotated[str, AfterValidator(_hidden)], ...] = Field(
        default=(), description="Paths or globs that commands, the file tools and extensions cannot open."
    )


class Workspace(Value):
    """One `[workspaces."/path"]` table."""

    shell: Shell = Shell()


def together(shells: Iterable[Shell]) -> Shell:
    """All that any of them holds."""
    tables = [dict(shell) for shell in shells]
    return Shell(**{key: (*{each: 0 for table in tables for each in table[key]},) for key in Shell.model_fields})


def with_folders(shell: Shell, folders: Iterable[Path]) -> Shell:
    """`shell` with what `--add-dir` names, from the current folder."""
    for folder in (added := [os.path.expanduser(folder) for folder in folders]):
        if not os.path.isdir(folder):
            raise SaysoError(Code.USAGE, f"--add-dir {folder}: there is no such folder", "Check the path, or make it.")
    return together([shell, Shell(write=tuple(str(Path(folder).absolute()) for folder in added))])


def for_workspace(everywhere: Shell, workspaces: Mapping[str, Workspace], workspace: Path) -> Shell:
    """What holds in `workspace`, which is resolved: the general table and its own, together."""
    return together([everywhere, *(each.shell for path, each in workspaces.items() if leads_to(path, workspace))])


def leads_to(path: str, workspace: Path) -> bool:
    """Whether a key of `[workspaces]` names this one."""
    return os.path.realpath(os.path.expanduser(path)) == str(workspace)

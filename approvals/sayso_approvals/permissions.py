"""What a revision may do: the `[tool.sayso]` table, and what it resolves to."""

import os
import re
from collections.abc import Container, Iterable, Iterator
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any, ClassVar, Generic, TypeVar, cast

from pydantic import AfterValidator, ConfigDict, Field, StrictStr

from sayso_approvals.record import Value

T = TypeVar("T")

MAX_TIMEOUT_SECONDS = 600
MAX_MEMORY_MIB = 8192


def _path(text: str) -> str:
    if not text or "\0" in text or len(text) > 1024:
        raise ValueError(f'{text[:40]!r} is not a path. Write "." for the whole workspace')
    if "*" in text:
        raise ValueError(f"{text!r} is a pattern, and patterns are not expanded. Name the folder or the file")
    if text.startswith("~"):
        raise ValueError(f"{text!r} starts with ~, which is not expanded. Write the absolute path")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError(f"{text!r} is not the name of an environment variable")
    return text


_Paths = Annotated[tuple[Annotated[StrictStr, AfterValidator(_path)], ...], Field(max_length=64)]
Variable = Annotated[StrictStr, AfterValidator(_variable)]


def real_path(path: Path) -> str:
    """Where `path` leads. Links too many to follow lead nowhere, like a circle of them, and are left as spelled."""
    try:
        return os.path.realpath(path)
    except RecursionError:
        return os.path.abspath(path)


class Grants(Value):
    """What the declared permissions come to on this machine, in the order declared. An approval binds it."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    powers: tuple[str, ...] | None = None
    """Everything else, as KEY:VALUE. An approval of format 1 has None."""

    @property
    def paths(self) -> tuple[str, ...]:
        """Those of `read`, then those of `write`."""
        return self.read + self.write

    def of(self, key: str) -> list[str]:
        """The values that are bound under one key."""
        return [each.removeprefix(f"{key}:") for each in self.powers or () if each.startswith(f"{key}:")]

    def changes(self, now: "Grants") -> list[str]:
        """What is granted `now` in place of something else."""
        changed = [after or "nothing" for before, after in zip_longest(self.paths, now.paths) if before != after]
        if self.powers is not None and now.powers is not None:
            # An entry that ends in = names something that is not installed, and so could not be bound.
            absent = tuple(each for each in self.powers if each.endswith("="))
            changed += (each for each in now.powers if each not in self.powers and not _is_unbound(each, absent))
        return changed


def is_format_1(grants: Grants) -> bool:
    """Whether they are those of the first release: no sockets, no `subprocess`, secrets in plain headers only."""
    return grants.powers is None


def _is_unbound(power: str, absent: tuple[str, ...]) -> bool:
    return power.endswith("=") or power.startswith(absent)


class Permission(Generic[T]):
    """One further key of `[tool.sayso]`, as the reader and the review need it. The host supplies these."""

    key = ""
    shape: ClassVar[Any]
    """The annotation that validates its value."""
    default: T
    """The value that grants nothing."""
    sees = ""
    """What it lets the code learn, such as "reads your sessions", if that could be sent away."""
    sends = False
    """Whether it lets data leave the machine."""

    def declared(self, permissions: "Permissions") -> T:
        """Its value in a table."""
        return cast(T, getattr(permissions, self.key))

    def faults(self, permissions: "Permissions", withheld: Container[str]) -> Iterable[tuple[str, str]]:
        """The cause and the fix of whatever its shape cannot rule out. `withheld` variables cannot be granted."""
        return ()

    def words(self, declared: T, bound: list[str]) -> Iterable[str]:
        """What it allows, for the review. `bound` is what an approval binds under its key."""
        return ()

    def warnings(self, declared: T) -> Iterable[str]:
        """What deserves a second look."""
        return ()


class Permissions(Value):
    """The `[tool.sayso]` table: the files and limits that the kernel enforces. Whatever it does not name is denied.

    The host derives a class with one more field for each of its `further` permissions.
    """

    model_config = ConfigDict(allow_inf_nan=False)
    further: ClassVar[tuple[Permission[Any], ...]] = ()

    read: _Paths = ()
    write: _Paths = ()
    timeout_seconds: float = Field(default=30, gt=0, le=MAX_TIMEOUT_SECONDS, strict=True)
    memory_mib: int = Field(default=512, ge=32, le=MAX_MEMORY_MIB, strict=True)

    def granted(self) -> Iterator[tuple[Permission[Any], Any]]:
        """Each further permission that is declared, with its value."""
        return ((each, value) for each in self.further if (value := each.declared(self)) != each.default)

    def resolve(self, workspace: Path) -> Grants:
        """Where the declared paths lead right now."""
        return Grants(
            read=tuple(real_path(workspace / path) for path in self.read),
            write=tuple(real_path(workspace / path) for path in self.write),
        )

    def escapes(self, grants: Grants, workspace: Path) -> dict[str, str]:
        """The declared paths that a symbolic link in the workspace has led out of it, and where to."""
        pairs = zip((*self.read, *self.write), grants.paths, strict=True)
        outside = ((declared, path) for declared, path in pairs if not Path(path).is_relative_to(workspace))
        return {declared: path for declared, path in outside if _looks_local(workspace / declared, workspace)}


def _looks_local(path: Path, workspace: Path) -> bool:
    # A path may name the workspace by an alias, so what counts is where each folder on its way really lies.
    links = (step for step in (path, *path.parents) if os.path.islink(step))
    planted = any(Path(real_path(link.parent)).is_relative_to(workspace) for link in links)
    return planted or Path(os.path.normpath(path)).is_relative_to(workspace)

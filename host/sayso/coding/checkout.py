"""What the shell needs to be told about the git checkout around its workspace."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from sayso.values.tool import Invocation


@dataclass(frozen=True)
class Addition:
    """What one command gets for git's sake. Paths are resolved, and `remarks` go into its result."""

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    read_only: tuple[Path, ...] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    remarks: Sequence[str] = ()
    present: Sequence[Path] = ()
    """Files that must not seem to be gone, or git would prune their worktrees."""


class Checkout(Protocol):
    """The checkout of one session."""

    def readable(self) -> Sequence[Path]:
        """What commands and the file tools may read beyond the workspace. It is asked as each call is planned."""

    def furnish(self, home: Path) -> None:
        """Put git's configuration into the shell's new, empty home. This runs in a thread."""

    async def prepare(self, command: str, invocation: Invocation) -> Addition:
        """What this command or job gets."""

"""What a worker is started from."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from sayso_approvals.lifecycle import Permit
from sayso_approvals.manifest import Manifest
from sayso_approvals.permissions import Grants
from sayso_approvals.revision import Target

if TYPE_CHECKING:
    from sayso.gateway.gate import Gate


class Programs(Protocol):
    """What starts the programs that a worker's `subprocess` asks for."""

    @property
    def variables(self) -> Mapping[str, str]:
        """What the worker's environment needs."""

    def serving(self, scratch: Path) -> AbstractAsyncContextManager[Callable[[int], None]]:
        """Yields what takes the line on which the worker asks. Its programs end with the context."""


@dataclass(frozen=True)
class Plan:
    """An approved revision, and all that it is given."""

    permit: Permit
    source: bytes = field(repr=False)
    manifest: Manifest
    workspace: Path
    environ: Mapping[str, str] = field(repr=False)
    """Just the granted variables."""
    methods: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """What the worker may ask of the host, each with the names of its arguments."""
    packages: Path | None = None
    """Installed dependencies, which the worker can read and import."""
    gate: "Gate | None" = None
    """Where its sockets lead. Without one it has none."""
    store: Path | None = None
    """A folder in sayso's state that it may write."""
    programs: Programs | None = None
    checking: bool = False
    """Whether the worker is only to run the checks, and so has none of the permissions that the revision declares."""

    @property
    def target(self) -> Target:
        """The revision."""
        return self.permit.target

    @property
    def grants(self) -> Grants:
        """Those of the approval itself. A path that does not exist is left out of the sandbox."""
        return Grants() if self.checking else self.permit.approval.grants

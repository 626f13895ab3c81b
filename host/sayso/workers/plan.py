"""What a worker is started from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sayso_approvals.manifest import Manifest
from sayso_approvals.permissions import Grants
from sayso_approvals.revision import Target


@dataclass(frozen=True)
class Plan:
    """An approved revision, and all that it is given."""

    target: Target
    source: bytes = field(repr=False)
    manifest: Manifest
    workspace: Path
    grants: Grants
    """Resolved, and checked against the approval. A path that does not exist is left out of the sandbox."""
    environ: Mapping[str, str] = field(repr=False)
    """Just the granted variables."""
    packages: Path | None = None
    """Installed dependencies, which the worker can read and import."""
    checking: bool = False
    """Whether the worker is only to run the checks, and so has none of the permissions that the revision declares."""

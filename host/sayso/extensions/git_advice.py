"""What to tell an extension whose git fails because the repository lies outside the workspace, and its grants."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from sayso.sandbox.paths import inside, outermost
from sayso_approvals.review import Subject


def missing_line(subject: Subject, workspace: Path, checkout: Sequence[Path]) -> str | None:
    """The line that would let git read the `checkout`. An approval binds paths, so nothing is granted without it."""
    outside = outermost(str(path) for path in checkout if not path.is_relative_to(workspace))
    missing = [path for path in outside if not inside(path, subject.grants.paths)]
    if not missing:
        return None
    spelled = [os.path.relpath(path, workspace) if workspace.is_relative_to(path) else path for path in missing]
    line = f"read = {json.dumps([*subject.manifest.permissions.read, *spelled])}"
    return f"This workspace's repository lies outside it. For git to use that, write {line} (to commit, use write)."

"""Whether a revision's programs would hand code that the model can change a power that the shell lacks.

An approval covers one file. A program can take its orders from others: `npm test` from package.json, make from a
Makefile, git from its configuration. So every program that can read the workspace is taken to run what it finds there,
except the few that are known to treat their input as data.
"""

from collections.abc import Collection
from pathlib import Path

from sayso.extensions.program_places import in_workspace
from sayso_approvals.review import Subject

_ONLY_DATA = """
    cat cmp curl cut diff du echo file grep gzip head jq ls pdfinfo pdftoppm pdftotext sha256sum stat tail tesseract
    tr true uniq wc
"""
_SHARED_WITH_PROGRAMS = {"network": "the network", "secrets": "your secrets", "env": "your variables"}


def beyond_the_shell(
    subject: Subject, workspace: Path, shell_writes: Collection[Path] = (), *, apart_from: tuple[str, ...] = ()
) -> str | None:
    """If so, which programs and which powers, as a sentence. `shell_writes` is what else the shell may write."""
    harmless, changeable = [*_ONLY_DATA.split(), *apart_from], [workspace, *shell_writes]
    permissions, paths = dict(subject.manifest.permissions), [*map(Path, subject.grants.paths)]
    sees_workspace = any(path.is_relative_to(it) or it.is_relative_to(path) for path in paths for it in changeable)
    programs = [
        name
        for name in permissions["run"]
        if in_workspace(name, workspace) or (sees_workspace and name not in harmless)
    ]
    powers = [words for key, words in _SHARED_WITH_PROGRAMS.items() if permissions[key]]
    powers += ["files outside the workspace"] * any(not any(map(path.is_relative_to, changeable)) for path in paths)
    if not (programs and powers):
        return None
    return (
        f"Through {', '.join(programs)}, code that the model can change in the workspace could get what its shell "
        f"lacks: {', '.join(powers)}"
    )

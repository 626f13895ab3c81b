"""Tell the shell's git who the person is."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sayso.sandbox import Sandbox

_GIT_SECONDS = 5
_PLACES = ("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL")


def furnish(sandbox: Sandbox, workspace: Path, environ: Mapping[str, str], home: Path) -> None:
    """Write the configuration in the shell's new `home`."""
    with (home / ".gitconfig").open("xb") as file:
        file.write(_identity(sandbox, workspace, environ, home))


def _identity(sandbox: Sandbox, workspace: Path, own: Mapping[str, str], folder: Path) -> bytes:
    """A git configuration with the name and email from the person's own, and nothing else of it."""
    git = sandbox.find_program("git", (workspace,))
    if git is None:
        return b""
    # GIT_DIR keeps git from finding a repository above the folder, whose configuration a model may have written.
    environ = {name: own[name] for name in _PLACES if name in own} | {"GIT_DIR": os.devnull}
    try:
        listing = subprocess.run(
            [git, "config", "--null", "--get-regexp", r"^user\.(name|email)$"],
            cwd=folder,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return b""  # git itself says what is missing, if a command needs it.
    lines = [b"[user]\n"]
    for entry in filter(None, listing.split(b"\0")):
        key, _, value = entry.partition(b"\n")
        quoted = value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
        lines.append(b'\t%s = "%s"\n' % (key.removeprefix(b"user."), quoted))
    return b"".join(lines)

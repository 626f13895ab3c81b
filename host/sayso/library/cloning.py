"""Fetch a git repository with a git, and with settings, that no model could have written."""

import os
import re
import shutil
from pathlib import Path

from sayso.extensions.own_programs import run_to_end
from sayso_approvals.errors import Code, SaysoError

_CLONE_SECONDS = 300
GIT_URL = re.compile(r"(https?|ssh|git|file)://.+|\w[\w.-]*@\w[\w.-]*:.+")
_GIT_PASSED_ON = re.compile(r"HOME|SSH_AUTH_SOCK|SSL_CERT_(FILE|DIR)|GIT_SSL_CA(INFO|PATH)|(?i:(HTTPS?|ALL|NO)_PROXY)")
# The person's own git and ssh settings can name programs, and may lie in a workspace, so they are left out too.
_GIT_SETTINGS = {
    "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_SSH_COMMAND": f"ssh -F {os.devnull} -o BatchMode=yes",
    "GIT_TERMINAL_PROMPT": "0",
}


async def clone(url: str, origin: str, folder: Path, workspace: Path) -> Path:
    """Clone `url` into `folder`, and return the checkout. Messages call it `origin`, which holds no password."""
    places = [place for place in os.get_exec_path() if os.path.isabs(place) and not inside(place, workspace)]
    git = shutil.which("git", path=os.pathsep.join(places))
    by_hand = "Clone it yourself, and add the folder."
    if not git or inside(git, workspace):
        raise SaysoError(Code.FILE_UNREADABLE, "there is no git outside the workspace", f"Install git. Or: {by_hand}")
    environ = {name: value for name, value in os.environ.items() if _GIT_PASSED_ON.fullmatch(name)}
    environ |= _GIT_SETTINGS | {"PATH": os.pathsep.join(places), "GIT_CEILING_DIRECTORIES": str(folder.parent)}
    # A repository that is one skill gives that skill its name.
    name = re.split(r"[/:]", origin.rstrip("/").removesuffix(".git").rstrip("/"))[-1].lstrip(".") or "bundle"
    command = [git, "-c", f"core.hooksPath={os.devnull}", "clone", "--quiet", "--depth=1", "--template="]
    command += ["--", url, name]
    try:
        done = await run_to_end(command, folder, environ, _CLONE_SECONDS)
    except TimeoutError:
        raise SaysoError(Code.LIMIT_EXCEEDED, f"cloning {origin} took over {_CLONE_SECONDS} s", by_hand) from None
    if done.returncode:
        reason = re.sub(r"(?<=://)[^/\s]*@", "", done.stderr.decode(errors="replace")).strip()[:1000]
        hint = f"{reason}\nIf it needs your git or ssh settings, clone it yourself and add the folder."
        raise SaysoError(Code.FILE_UNREADABLE, f"{origin} could not be cloned", hint)
    return folder / name


def inside(path: str, workspace: Path) -> bool:
    """Whether `path` is in the workspace, as it is spelled or where it leads."""
    return any(Path(spell(path)).is_relative_to(workspace) for spell in (os.path.abspath, os.path.realpath))

"""Fetch a git repository with a git, and with settings, that no model could have written."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from sayso.config.settings import Settings
from sayso.extensions.own_programs import run_to_end
from sayso.sandbox.toolchains import path_folders, trusted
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


async def clone(url: str, origin: str, folder: Path, writable: Sequence[Path]) -> Path:
    """Clone `url` into `folder`, and return the checkout. Messages call it `origin`, which holds no password."""
    roots = [spell(root) for root in writable for spell in (os.path.abspath, os.path.realpath)]
    places = [place for place in path_folders() if trusted(place, roots)]
    git = shutil.which("git", path=os.pathsep.join(places))
    by_hand = "Clone it yourself, and add the folder."
    if not git or not trusted(git, roots):
        message = "there is no git outside the workspace and what else the model may write"
        raise SaysoError(Code.FILE_UNREADABLE, message, f"Install git. Or: {by_hand}")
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


def changeable(settings: Settings, workspace: Path) -> list[Path]:
    """Where these settings let a model write: in `workspace`, or in another that they name."""
    shells = [(str(workspace), settings.shell), *((path, each.shell) for path, each in settings.workspaces.items())]
    return [Path(*map(os.path.expanduser, (base, name))) for base, shell in shells for name in (".", *shell.write)]


def inside(path: str, folders: Sequence[Path]) -> bool:
    """Whether `path` is in one of the folders, as it is spelled or where it leads."""
    spellings = (os.path.abspath, os.path.realpath)
    return any(Path(spell(path)).is_relative_to(spell(folder)) for spell in spellings for folder in folders)

"""Find the checkout that a workspace is part of. A model can write a `.git` file, so what one names must point back."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sayso.git import entries
from sayso.git.config import Configs
from sayso.git.entries import pointed_at


@dataclass(frozen=True)
class Checkout:
    """The top of the working tree, and the folder with the repository's objects, hooks and configuration.

    One that is `unconfirmed` is only said to be the repository, by a `.git` file or link.
    """

    root: Path
    folder: Path
    unconfirmed: bool = False


def find(workspace: Path, configs: Configs, environ: Mapping[str, str]) -> Checkout | None:
    """The checkout that the person's git would use in a resolved `workspace`."""
    ceilings = [os.path.realpath(each) for each in environ.get("GIT_CEILING_DIRECTORIES", "").split(":") if each]
    for root in (workspace, *workspace.parents):
        if root != workspace and str(root) in ceilings:
            break
        if os.path.isfile(root / ".git") or os.path.lexists(root / ".git" / "HEAD"):
            return _at(root, configs)
    return None


def worktrees(checkout: Checkout) -> list[Path]:
    """The `.git` file of each of its linked worktrees that exists."""
    named = (_named_in(Path(each.path, "gitdir")) for each in entries.listing(str(checkout.folder / "worktrees")))
    return [file for file in named if file and file.name == ".git" and os.path.isfile(file)]


def _at(root: Path, configs: Configs) -> Checkout | None:
    dot_git = root / ".git"
    folder = _named_in(dot_git, "gitdir: ") or Path(os.path.realpath(dot_git))
    if folder.is_relative_to(root):  # The shell gets to write it. An empty `.git` file would name all of `root`.
        return Checkout(root, folder) if folder != root and os.path.lexists(folder / "HEAD") else None
    # The common folder is told by where the worktree's own lies, and not by its `commondir`, which could name any.
    if folder.parent.name == "worktrees":
        common = folder.parent.parent
        confirmed = _named_in(folder / "gitdir") == dot_git and os.path.isdir(common / "objects")
        return Checkout(root, common, unconfirmed=not confirmed)
    worktree = None  # So a submodule points back. A sparse checkout moves that setting to the second file.
    for name in ("config", "config.worktree"):
        if (config := entries.read(str(folder / name))) and config.kind == "file":
            with suppress(OSError):
                worktree = dict(configs.parse(config.data) or ()).get("core.worktree", worktree)
    return Checkout(root, folder, unconfirmed=not worktree or os.path.realpath(folder / worktree) != str(root))


def _named_in(file: Path, prefix: str = "") -> Path | None:
    entry = entries.read(str(file))
    return Path(os.path.realpath(file.parent / pointed_at(entry, prefix))) if entry and entry.kind == "file" else None

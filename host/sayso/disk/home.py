"""Where sayso keeps things."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import platformdirs

from sayso_approvals.revision import digest


@dataclass(frozen=True)
class Home:
    """sayso's folders. No sandbox is given any of them whole: only a skill, a package, scratch or output."""

    configuration: Path
    state: Path
    cache: Path

    @classmethod
    def locate(cls, root: str | os.PathLike[str] | None = None) -> "Home":
        """Everything under `root` if one is given, and otherwise the platform's folders."""
        if root:
            return cls(*[Path(root).expanduser().resolve()] * 3)
        folders = (platformdirs.user_config_path, platformdirs.user_state_path, platformdirs.user_cache_path)
        return cls(*(folder("sayso").resolve() for folder in folders))

    @property
    def protected(self) -> tuple[Path, ...]:
        """What must stay out of every grant: these folders, the platform's, and wherever config.toml leads."""
        homes = (self, Home.locate())
        paths = (path for home in homes for path in (home.configuration, home.state, home.cache, home.config.resolve()))
        return tuple(dict.fromkeys(paths))

    @property
    def config(self) -> Path:
        """The person's settings."""
        return self.configuration / "config.toml"

    @property
    def key(self) -> Path:
        """The private key that signs approvals and seals."""
        return self.state / "key"

    @property
    def known_keys(self) -> Path:
        """The public half of every key that this home has had."""
        return self.state / "known-keys"

    @cached_property
    def sessions(self) -> Path:
        """The ledgers."""
        return self.state / "sessions"

    @cached_property
    def seals(self) -> Path:
        """A copy of each ledger's latest seal."""
        return self.state / "seals"

    @property
    def inbox(self) -> Path:
        """Signed commands on their way to a live session."""
        return self.state / "inbox"

    @property
    def library(self) -> Path:
        """Kept extensions, and the package locks that were reviewed."""
        return self.state / "library"

    @property
    def shown(self) -> Path:
        """What the latest review of each revision showed, to which its approval is held."""
        return self.state / "shown"

    @property
    def stores(self) -> Path:
        """What extensions keep: one folder a workspace, and in it one an extension."""
        return self.state / "stores"

    @property
    def index(self) -> Path:
        """The search index, which can be deleted."""
        return self.state / "index"

    @property
    def sent(self) -> Path:
        """How far each ledger has been sent, one file a collector."""
        return self.state / "sent"

    @property
    def skills(self) -> Path:
        """The person's own skills."""
        return self.configuration / "skills"

    @property
    def packages(self) -> Path:
        """Installed dependencies of extensions, one folder a lock."""
        return self.cache / "packages"

    @property
    def scratch(self) -> Path:
        """Working folders of workers and shells."""
        return self.cache / "scratch"

    @property
    def output(self) -> Path:
        """Tool output that was too long to show, one folder a session."""
        return self.cache / "output"

    @property
    def removed(self) -> Path:
        """The changes to git's hooks and settings that were put back, one folder a session."""
        return self.cache / "git" / "removed"

    @property
    def shell_caches(self) -> Path:
        """The package caches of the shell, one folder a workspace."""
        return self.cache / "shell-caches"

    @property
    def downloads(self) -> Path:
        """uv's cache, from which the packages of extensions are installed."""
        return self.cache / "uv"

    @property
    def snapshots(self) -> Path:
        """What `/undo` restores from, one folder a workspace."""
        return self.cache / "snapshots"

    def snapshots_of(self, workspace: Path) -> Path:
        """The snapshots of one workspace."""
        return self.snapshots / digest(bytes(workspace))


_in_use: list[Path] = []


@contextmanager
def in_use(*folders: Path) -> Iterator[None]:
    """While a session works in these folders, nothing in this process makes one of them again after it has moved."""
    _in_use.extend(folders)
    try:
        yield
    finally:
        for folder in folders:
            _in_use.remove(folder)


def require_creatable(path: Path) -> None:
    """Raise if the missing folder `path` is one that is in use, or held one."""
    if any(folder.is_relative_to(path) for folder in _in_use):
        raise FileNotFoundError(errno.ENOENT, f"{path} was moved or deleted while a session was open", str(path))


def private_folder(path: Path) -> Path:
    """`path`, created with its parents if need be, for the owner alone."""
    if not path.is_dir():
        require_creatable(path)
        private_folder(path.parent)
        path.mkdir(mode=0o700, exist_ok=True)
    return path

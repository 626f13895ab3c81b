"""The package caches of one workspace's shell. They outlast a session, and nothing outside the sandbox uses them."""

import fcntl
import os
from collections.abc import Sequence
from pathlib import Path

from sayso.disk.home import Home, private_folder
from sayso_approvals.revision import digest

# Each variable with its usual value, relative to a home folder. The caches are laid out in the same way.
PLACES = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_DATA_HOME": ".local/share",
    "PIP_CACHE_DIR": ".cache/pip",
    "UV_CACHE_DIR": ".cache/uv",
    "npm_config_cache": ".npm",
    "BUN_INSTALL_CACHE_DIR": ".bun/install/cache",
    "CARGO_HOME": ".cargo",
    "GOCACHE": ".cache/go-build",
    "GOMODCACHE": "go/pkg/mod",
    "GRADLE_USER_HOME": ".gradle",
    "NUGET_PACKAGES": ".nuget/packages",
    "maven.repo.local": ".m2/repository",
}


class ShellCaches:
    """Commands write in `folder`. The one above it has a shared lock while in use, and its time says when that was."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self.folder = home.cache / "caches" / digest(bytes(workspace)) / "files"
        self._lock: int | None = None

    def hold(self) -> None:
        """Create them if they are not there, and keep them from being cleaned up."""
        while self._lock is None or not os.fstat(self._lock).st_nlink:  # They may have been deleted while we waited.
            self.release()
            self._lock = os.open(private_folder(self.folder.parent), os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        private_folder(self.folder)
        os.utime(self._lock)

    def release(self) -> None:
        """Undo `hold`."""
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def places(self, granted: Sequence[Path]) -> dict[str, str]:
        """Where each cache lies. One is left to `~` if the person has `granted` part of theirs, named from there."""
        return {
            name: str(self.folder / usual)
            for name, usual in PLACES.items()
            if not any(path.is_relative_to(usual) for path in granted)
        }

"""The package caches of one workspace's shell. They outlast a session, and nothing outside the sandbox uses them."""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from sayso.disk.files import open_folder
from sayso.disk.holding import held
from sayso.disk.home import Home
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

# Cargo and Gradle keep settings beside their downloads. Where the person grants the settings, these are linked.
_DOWNLOADS = (".cargo/registry", ".cargo/git", ".gradle/caches", ".gradle/wrapper")


class ShellCaches:
    """Commands write in `folder`. The one above it is held, since a command could take any lock that it can reach."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self.folder = home.shell_caches / digest(bytes(workspace)) / "files"
        self._holding = ExitStack()

    def hold(self) -> None:
        """Keep them from being cleaned up."""
        self._holding.enter_context(held(self.folder.parent))

    def release(self) -> None:
        """Undo `hold`."""
        self._holding.close()

    def places(self, granted: Sequence[Path]) -> dict[str, str]:
        """Where each cache lies. One is left to `~` if the person has `granted` part of theirs, named from there."""
        return {
            name: f"{self.folder}/{usual}"
            for name, usual in PLACES.items()
            if not any(path.is_relative_to(usual) for path in granted)
        }

    def links(self, granted: Sequence[Path]) -> dict[Path, Path]:
        """What keeps downloads here all the same: where each link lies in `~`, and the folder that it leads to."""
        links = {}
        for usual in map(Path, _DOWNLOADS):
            beside = [path for path in granted if path.is_relative_to(usual.parent)]
            if beside and not any(path.is_relative_to(usual) or usual.is_relative_to(path) for path in beside):
                with suppress(OSError), open_folder(self.folder / usual, create=True):
                    links[usual] = self.folder / usual
        return links

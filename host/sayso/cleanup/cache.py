"""What the cache holds, and deleting the oldest of it. Nothing that an open session uses is ever deleted."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sayso.cleanup.sizes import Sizes, measure
from sayso.disk.holding import DISCARDED, discard
from sayso.disk.home import Home
from sayso.disk.scratch import go_on, remove_tree
from sayso.ledger.store import Store
from sayso_approvals.errors import SaysoError

OUTPUT, SNAPSHOTS, PACKAGES, GIT = "output", "snapshots", "packages", "git changes"
_UNLISTED_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True)
class _Item:
    """What is deleted as one: a folder, or one session's share of a folder of snapshots."""

    used: float
    folder: Path
    delete: Callable[[], object]


class Cache:
    """The cache of one home. `check` is called often, and may raise to give up.

    If `hurried`, it trusts recent sizes of large folders, and passes over snapshots that are being written.
    """

    def __init__(self, home: Home, check: Callable[[], None] = go_on, *, hurried: bool = False) -> None:
        self._home = home
        self._store = Store(home)
        self._check = check
        self._sizes = Sizes(home, check, exact=not hurried)
        self._patience = 0.1 if hurried else 30
        self._roots = {
            OUTPUT: home.output,
            SNAPSHOTS: home.snapshots,
            "shell caches": home.shell_caches,
            PACKAGES: home.packages,
            GIT: home.removed,
        }

    def sizes(self) -> dict[str, int]:
        """How many bytes each kind takes."""
        sizes = dict.fromkeys(self._roots, 0)
        for kind, folder in self._folders():
            sizes[kind] += self._size(folder)
        return sizes

    def shrink(self, limit: int) -> None:
        """Delete what was used longest ago, until at most `limit` bytes are left or all the rest is in use."""
        for root in (*self._roots.values(), self._home.cache):
            for left in root.glob(f"{DISCARDED}*"):  # By a process that was killed, or ran out of time.
                remove_tree(left, self._check)
        folders = list(self._folders())
        sizes = {folder: self._size(folder) for _, folder in folders}
        if (total := sum(sizes.values())) <= limit:
            return
        for item in sorted((item for each in folders for item in self._items(*each)), key=lambda item: item.used):
            self._check()
            with suppress(OSError):
                item.delete()
            size = self._size(item.folder)
            total, sizes[item.folder] = total - sizes[item.folder] + size, size
            if total <= limit:
                break

    def forget(self, session: str) -> None:
        """Delete all that the cache holds of a session."""
        from sayso.cleanup import saved

        for kind in (OUTPUT, GIT):
            remove_tree(self._roots[kind] / session)
        for kind, folder in self._folders():
            if kind == SNAPSHOTS and session in saved.sessions(folder, self._patience):
                saved.forget(folder, session, self._patience, self._check)

    def _folders(self) -> Iterator[tuple[str, Path]]:
        found = [(kind, path) for kind, root in self._roots.items() for path in root.glob("[!.]*")]
        found.append((PACKAGES, self._home.downloads))
        return ((kind, path) for kind, path in found if path.is_dir() and not path.is_symlink())

    def _size(self, folder: Path) -> int:
        try:
            return self._sizes.of(folder)
        except OSError:  # It has been deleted.
            return 0

    def _items(self, kind: str, folder: Path) -> Iterator[_Item]:
        from sayso.cleanup import saved  # Most passes find nothing to delete, and need no SQLite.

        with suppress(OSError):
            used, delete = folder.stat().st_mtime, partial(discard, folder, self._check)
            if kind in (OUTPUT, GIT):
                yield _Item(used, folder, partial(self._unless_open, folder.name, used, delete))
            elif kind == SNAPSHOTS and (sessions := saved.sessions(folder, self._patience)):
                for session, taken in sessions.items():
                    forget = partial(saved.forget, folder, session, self._patience, self._check)
                    yield _Item(taken, folder, partial(self._unless_open, session, 0, forget))
            else:
                yield _Item(used, folder, delete)

    def _unless_open(self, session: str, used: float, delete: Callable[[], object]) -> None:
        try:
            is_open = self._store.is_live(session)
        except SaysoError:  # It has no ledger, so it may be alive in some program's memory.
            is_open = time.time() - used < _UNLISTED_SECONDS
        if not is_open:
            delete()


def ledger_bytes(home: Home) -> int:
    """How much room the ledgers take. They are no part of the cache."""
    return measure(home.sessions, go_on)[0]

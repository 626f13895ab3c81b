"""What the cache holds, and deleting the oldest of it. Nothing that an open session uses is ever deleted."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sayso.cleanup.sizes import Sizes, measure
from sayso.disk.holding import DISCARDED, discard, held
from sayso.disk.home import Home
from sayso.disk.scratch import remove_tree
from sayso.ledger.store import Store
from sayso_approvals.errors import SaysoError

OUTPUT, SNAPSHOTS, SHELL, PACKAGES = KINDS = ("output", "snapshots", "shell caches", "packages")
_UNLISTED_SECONDS = 7 * 24 * 3600


def _go_on() -> None:
    pass


@dataclass(frozen=True)
class _Item:
    """What is deleted as one: a folder, or one session's share of a folder of snapshots."""

    used: float
    folder: Path
    delete: Callable[[], object]


class Cache:
    """The cache of one home. `check` is called often, and may raise to give up."""

    def __init__(self, home: Home, check: Callable[[], None] = _go_on, *, exact: bool = True) -> None:
        self._home = home
        self._store = Store(home)
        self._check = check
        self._sizes = Sizes(home, check, exact=exact)
        self._roots = dict(zip(KINDS, (home.output, home.snapshots, home.shell_caches, home.packages), strict=True))

    def sizes(self) -> dict[str, int]:
        """How many bytes each kind takes."""
        sizes = dict.fromkeys(KINDS, 0)
        for kind, folder in self._folders():
            sizes[kind] += self._size(folder)
        return sizes

    def shrink(self, limit: int) -> None:
        """Delete what was used longest ago, until at most `limit` bytes are left or all the rest is in use."""
        for root in (*self._roots.values(), self._home.cache):
            for left in root.glob(f"{DISCARDED}*"):  # By a process that was killed.
                remove_tree(left)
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
        """Delete a session's output and snapshots."""
        remove_tree(self._roots[OUTPUT] / session)
        for kind, folder in self._folders():
            if kind == SNAPSHOTS and session in self._sessions(folder):
                self._forget_snapshots(folder, session)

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
        with suppress(OSError):
            used = folder.stat().st_mtime
            if kind == OUTPUT:
                yield _Item(used, folder, partial(self._unless_open, folder.name, used, partial(discard, folder)))
            elif kind == SNAPSHOTS and (sessions := self._sessions(folder)):
                for session, taken in sessions.items():
                    forget = partial(self._forget_snapshots, folder, session)
                    yield _Item(taken, folder, partial(self._unless_open, session, 0, forget))
            else:
                yield _Item(used, folder, partial(discard, folder))

    def _unless_open(self, session: str, used: float, delete: Callable[[], object]) -> None:
        try:
            is_open = self._store.is_live(session)
        except SaysoError:  # It has no ledger, so it may be alive in some program's memory.
            is_open = time.time() - used < _UNLISTED_SECONDS
        if not is_open:
            delete()

    def _sessions(self, folder: Path) -> dict[str, float]:
        """Whose snapshots a folder holds. One that is damaged holds nobody's."""
        import sqlite3

        from sayso.undo.objects import Objects

        with suppress(sqlite3.Error), closing(Objects(folder)) as objects:
            return objects.sessions()
        return {}

    def _forget_snapshots(self, folder: Path, session: str) -> None:
        import sqlite3

        from sayso.undo.objects import Objects

        # An open session may not have looked at its snapshots yet, so the folder goes only with the last of them.
        if self._sessions(folder).keys() <= {session} and discard(folder):
            return
        try:
            with held(folder, create=False), closing(Objects(folder)) as objects:
                objects.forget(session, self._check)
        except sqlite3.Error as error:
            raise OSError(f"the snapshots in {folder} cannot be used: {error}") from None
        for note in folder.glob(f"{session}.*"):
            note.unlink()


def ledger_bytes(home: Home) -> int:
    """How much room the ledgers take. They are no part of the cache."""
    return measure(home.sessions, _go_on)[0]

"""Take the snapshots of one session, each at the cost of what changed since the last."""

import os
import shutil
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from sayso.disk.files import open_folder
from sayso.disk.holding import held
from sayso.ledger.steps import Span
from sayso.sandbox import Boundary
from sayso.sandbox.paths import inside
from sayso.undo.changes import Changes, changes_of
from sayso.undo.entries import Folder, pack
from sayso.undo.ignoring import Ignores
from sayso.undo.notifying import Notifier
from sayso.undo.objects import Missing, Objects
from sayso.undo.scanning import LISTABLE, Budget, Scan


@dataclass(frozen=True)
class Coverage:
    """What the snapshots of a workspace may hold."""

    boundary: Boundary
    """What it hides or protects is never read, written or named."""
    most_bytes: int
    seconds: float
    """How long one snapshot may spend on files that no earlier one holds."""


class Snapshots:
    """A workspace and the `folder` of its snapshots. Every method blocks, and one thread at a time may call them."""

    def __init__(self, workspace: Path, folder: Path, session: str, coverage: Coverage) -> None:
        self.workspace = workspace
        self._coverage = coverage
        self.beyond: list[str] = []
        """What snapshots have had to leave out for lack of time or room, relative to the workspace."""
        self._top = os.path.join(workspace, "")
        self._session = session
        self._latest = b""
        self._notifier: Notifier | None = None
        self._trusted = False
        """Whether the notifier knows of every change since the latest snapshot."""
        with ExitStack() as stack:
            self.objects = stack.enter_context(closing(Objects(stack.enter_context(held(folder)))))
            self._closing = stack.pop_all()

    def close(self) -> None:
        self._closing.close()

    @property
    def cheap(self) -> bool:
        """Whether a snapshot of the whole workspace need not look at every file."""
        return self._notifier is not None and self._notifier.working

    def whole(self, stop: threading.Event, after: bytes = b"") -> bytes:
        """A snapshot of the workspace. It leaves out nothing that the last one, or else `after`, covers."""
        notifier = self._notifier = self._notifier or self._closing.enter_context(closing(Notifier()))
        changed, trusted, self._trusted = notifier.take(), self._trusted, False
        if changed is None or changed or not trusted:
            ways = {way for path in changed for way in _ways(path)} if trusted and changed is not None else None
            with self.objects.writing():
                try:
                    root = self._scan(stop, self._latest or after or self.objects.latest(), ways, not after)
                except Missing:
                    root = self._scan(stop, b"", None, not after)
                if root != self._latest:
                    self.objects.keep(self._session, root, whole=True)
            self._latest = root
        self._trusted = True
        return self._latest

    def _scan(self, stop: threading.Event, last: bytes, changed: set[str] | None, may_choose: bool) -> bytes:
        old, coverage, hidden = self.objects.folder(last), self._coverage, self._hidden()
        budget = Budget(self._disk(), coverage.most_bytes - old.weight, time.monotonic() + coverage.seconds)
        afresh = may_choose and not self._latest
        scan = Scan(self.objects, hidden, budget, stop, None, self._notifier, changed, afresh)
        rules = Ignores.above(self.workspace, pack(sorted(hidden)))
        with self._opened() as at:
            folder = scan.folder(at, self._top, old, rules)
            if scan.met_hard_link and changed is not None:
                folder = scan.folder(at, self._top, folder, rules, moved=True)
        self.beyond += [path.removeprefix(self._top) for path in scan.beyond]
        return last if folder == old else self.objects.put(pack(folder))

    def of(self, paths: Iterable[str], stop: threading.Event) -> bytes:
        """A snapshot of just these paths, ignored or not, and of the folders on the way. They are relative."""
        only: dict[str, set[str]] = {}
        for path in paths:
            folder = self._top
            for name in path.split("/"):
                only.setdefault(folder, set()).add(name)
                folder += f"{name}/"
        scan = Scan(self.objects, self._hidden(), Budget(self._disk()), stop, only)
        with self.objects.writing(), self._opened() as at:
            root = self.objects.put(pack(scan.folder(at, self._top, Folder(), Ignores(b""))))
            self.objects.keep(self._session, root, whole=False)
        return root

    def changes(self, spans: Iterable[Span]) -> Changes:
        """What these spans changed, but for what is hidden by now."""
        if not (changes := changes_of(self.objects, spans)):
            return changes
        hidden, hiding = self._hidden(), self._coverage.boundary.hiding
        return {
            path: change
            for path, change in changes.items()
            if not inside(self._top + path, hidden) and not (hiding and hiding.names(self.workspace / path))
        }

    def _hidden(self) -> frozenset[str]:
        boundary = self._coverage.boundary
        found = boundary.hiding.find([self.workspace]) if boundary.hiding else ()
        return frozenset(path for path in (*boundary.unwritable, *found) if path.startswith(self._top))

    def _disk(self) -> int:
        return shutil.disk_usage(self.objects.path.parent).free // 2

    @contextmanager
    def _opened(self) -> Iterator[int]:
        with open_folder(self.workspace) as place:
            at = os.open(".", LISTABLE, dir_fd=place)
        try:
            yield at
        finally:
            os.close(at)


def _ways(folder: str) -> Iterator[str]:
    """A folder, and all above it."""
    return (folder[: end + 1] for end, character in enumerate(folder) if character == "/")

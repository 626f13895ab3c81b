"""What reviews have shown. The approval may come later, and from another process, so it is noted in private state."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from sayso.disk.files import replace_file
from sayso.disk.home import Home
from sayso_approvals.permissions import Grants
from sayso_approvals.record import Value
from sayso_approvals.revision import Target, digest


class Shown(Value):
    """What a review showed that its hash does not cover."""

    grants: Grants
    lock: str | None = None
    refused_at: int = 0
    """The latest rejection or revocation that its reader could know of."""


class ShownReviews:
    """The reviews behind one front end's approvals: those that it showed itself, or else the one that is noted.

    The first review of a revision is noted. Only a `shell` replaces the note, where the person has asked to look.
    A session or a browser may draw a review that nobody reads. A session in memory has no `home`, and notes nothing.
    """

    def __init__(self, home: Home | None, own: Iterable[tuple[Target, Shown]] = (), *, shell: bool = False) -> None:
        self.own = dict(own)
        self._home = home
        self._shell = shell

    def get(self, target: Target) -> Shown | None:
        """What the person last saw of a revision."""
        return self.own.get(target) or self._read(_name(target))

    def add(self, target: Target, shown: Shown) -> None:
        """The person is being shown a revision."""
        self.own[target] = shown
        if self._shell or not self._read(_name(target)):
            self._write(_name(target), shown)

    def note_refusal(self, target: Target, seq: int) -> None:
        """The person knows of a refusal that they made themselves. One shell cannot be told from another."""
        if shown := self.get(target):
            self.add(target, shown.model_copy(update={"refused_at": seq}))

    def of_file(self, workspace: Path, hash: str) -> Shown | None:
        """What the person last saw of these bytes in this workspace, outside any session."""
        return self._read(f"{workspace}\0{hash}")

    def add_file(self, workspace: Path, hash: str, shown: Shown) -> None:
        """The person is being shown a file that no session has."""
        self._write(f"{workspace}\0{hash}", shown)

    def _path(self, home: Home, name: str) -> Path:
        return home.shown / digest(name.encode(errors="surrogateescape"))

    def _read(self, name: str) -> Shown | None:
        with contextlib.suppress(OSError, ValueError):
            if self._home:
                return Shown.model_validate_json(self._path(self._home, name).read_bytes())
        return None

    def _write(self, name: str, shown: Shown) -> None:
        # A copy of the state that cannot be written can still be read, and nothing can be approved in it.
        with contextlib.suppress(OSError, ValueError):
            if self._home and self._read(name) != shown:
                replace_file(self._path(self._home, name), shown.model_dump_json().encode())


def _name(target: Target) -> str:
    return f"{target.session} {target} {target.hash}"

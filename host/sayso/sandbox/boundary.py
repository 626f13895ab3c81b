"""What no grant may reach: sayso's private state, and for writing, the code that it runs from."""

import os
import site
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

import sayso_approvals
import sayso_worker
from sayso.disk.home import Home
from sayso.sandbox.paths import inside, outermost, route
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import Grants

if TYPE_CHECKING:
    from sayso.sandbox.hiding import Hiding

# Through these a file grant would reach terminals, disks and other processes.
KERNEL = ("/dev", "/proc", "/sys")


@dataclass(frozen=True)
class Access:
    """The files that a worker or a program may use. Writing includes reading.

    `read` and `write` are resolved paths that were declared or are the workspace; they are granted around what is
    protected. `own_read` and `own_write` are folders in sayso's home that the host itself hands out, whole.
    """

    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    own_read: tuple[Path, ...] = ()
    own_write: tuple[Path, ...] = ()
    own_process: bool = False
    """Whether a worker can read about its own process and the size of the machine."""
    read_only: tuple[Path, ...] = ()
    """Resolved paths in `write` that cannot be changed, removed or moved. It holds only in a mount namespace."""
    tmp: Path | None = None
    """The folder of `own_write` that a program has as /tmp, where there is a mount namespace."""

    @classmethod
    def of(cls, grants: Grants) -> "Access":
        """What the sandbox is asked to allow for a revision's grants."""
        return cls(read=tuple(map(Path, grants.read)), write=tuple(map(Path, grants.write)))


class Boundary:
    """Answers questions about resolved paths, for the kernel's rules and for the tools that run in the host."""

    def __init__(
        self, home: Home, hide: Sequence[str] = (), workspace: Path = Path("/"), trust: Sequence[str] = ()
    ) -> None:
        self._home = home
        self._trust = _routes(trust)
        self.shell_writes: set[Path] = set()
        """Where the shell may write beyond the workspace. Nothing there is run or followed unconfined."""
        self.hiding: Hiding | None = None
        """What the person hides in and around `workspace`, if anything."""
        if hide:
            from sayso.sandbox import hiding

            self.hiding = hiding.Hiding(hide, workspace, (*self.hidden, *KERNEL))

    def private(self, path: str | os.PathLike[str]) -> bool:
        """Whether `path` is inside sayso's state, configuration or cache."""
        return inside(os.fspath(path), self.hidden)

    def code(self, path: str | os.PathLike[str]) -> bool:
        """Whether `path` is inside what sayso runs from, which is never writable."""
        return inside(os.fspath(path), self._code)

    def trust(self, path: str | os.PathLike[str]) -> bool:
        """Whether `path` is a file of `[trust]`, or a link on the way to one. Those are never writable either."""
        return inside(os.fspath(path), self._trust)

    def check(self, access: Access) -> None:
        """Refuse a declared grant that lies wholly in what is protected."""
        for path in (*access.read, *access.write):
            if self.private(path):
                raise _denied(f"{path} is part of sayso's private state, which cannot be granted.")
            if inside(str(path), KERNEL):
                raise _denied(f"{path} is in /dev, /proc or /sys, which cannot be granted.")
        for path in access.write:
            if self.code(path):
                raise _denied(f"{path} is part of the code that sayso runs from, which cannot be written.")
            if self.trust(path):
                raise _denied(f"{path} says whom sayso trusts or what it blocks, and cannot be written.")

    def notes(self, access: Access) -> list[str]:
        """For the person: the `limits` of these grants, and a way out of them that a model need not hear of."""
        notes = self.limits(access)
        if (start := _start_folder()) and inside(start, map(str, access.write)) and not self.code(start):
            notes.append(
                f"Python imports from {start}, where sandboxed code can write, so a file left there could run "
                "unconfined. To avoid this, start Python with -P."
            )
        return notes

    def limits(self, access: Access) -> list[str]:
        """What is hidden or read-only within these grants, and how to avoid that. Usually nothing."""
        writable = [str(path) for path in access.write]
        notes = []
        if hidden := _overlap(self.hidden, [*map(str, access.read), *writable]):
            notes.append(
                f"Hidden, because sayso keeps its state there: {', '.join(hidden)}. "
                "To avoid this, work in a folder that does not hold it."
            )
        if code := _overlap(self._code, writable):
            notes.append(
                f"Read-only, because sayso runs or imports code from there: {', '.join(code)}. "
                "To avoid this, install sayso elsewhere (pipx or uv tool), and keep these folders off PYTHONPATH."
            )
        if trust := _overlap((path for path in self._trust if not self.private(path)), writable):
            notes.append(f"Read-only, because [trust] names it: {', '.join(trust)}. To avoid this, keep it elsewhere.")
        if fixed := [root for root in writable if any(inside(hole, [root]) for hole in self.unwritable)]:
            notes.append(
                f"Sandboxed code cannot add, remove or rename entries directly in {', '.join(fixed)}, or in a folder "
                "on the way to sayso's own files. It can change existing files, and work freely in the other folders."
            )
        if os.geteuid() == 0 and (foreign := [root for root in writable if _closed_to_root(root)]):
            notes.append(
                f"Sandboxed code has none of root's privileges, so it cannot write in {', '.join(foreign)}. "
                "To avoid this, run sayso as the owner."
            )
        return notes

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """sayso's private folders, and the symbolic links by which it finds them."""
        spelled = [platformdirs.user_config_path("sayso"), platformdirs.user_state_path("sayso")]
        spelled += [platformdirs.user_cache_path("sayso"), self._home.config]
        if root := os.environ.get("SAYSO_HOME"):
            spelled.append(Path(os.path.expanduser(root)))
        return _routes([*self._home.protected, *spelled])

    @cached_property
    def _code(self) -> tuple[str, ...]:
        start = _start_folder()
        paths = [sys.prefix, sys.exec_prefix, sys.base_prefix, sys.base_exec_prefix, sys.executable, sys.pycache_prefix]
        paths += [entry for entry in sys.path if entry and os.path.realpath(entry) != start]
        paths += [str(Path(__file__).parents[1]), *sayso_approvals.__path__, *sayso_worker.__path__]
        if site.ENABLE_USER_SITE:
            paths.append(site.getusersitepackages())  # Python would read it as soon as it existed.
        return _routes(filter(None, paths))

    @cached_property
    def unwritable(self) -> tuple[str, ...]:
        """All that no grant may write."""
        return (*self.hidden, *self._code, *self._trust, *KERNEL)


def _routes(paths: Iterable[str | Path]) -> tuple[str, ...]:
    return outermost(step for path in paths for step in route(path))


def _overlap(protected: Iterable[str], roots: list[str]) -> tuple[str, ...]:
    held = [path for path in protected if inside(path, roots) and os.path.lexists(path)]
    return outermost([*held, *(root for root in roots if inside(root, protected))])


def _start_folder() -> str | None:
    """The folder that Python itself put on `sys.path`: that of the main script, or the current one.

    For a script that embeds sayso this is often the workspace, which would be of no use if it were read-only.
    """
    main = sys.modules["__main__"]
    script = getattr(main, "__file__", None) if getattr(main, "__spec__", None) is None else None
    folder = os.path.dirname(os.path.realpath(script)) if script else os.getcwd()
    return folder if not sys.flags.safe_path and folder in map(os.path.realpath, sys.path) else None


def _closed_to_root(path: str) -> bool:
    try:
        status = os.stat(path)
    except OSError:
        return False
    return status.st_uid != 0 and not status.st_mode & (0o020 if status.st_gid == os.getegid() else 0o002)


def _denied(message: str) -> SaysoError:
    return SaysoError(Code.PERMISSION_DENIED, message, "Declare a different path.")

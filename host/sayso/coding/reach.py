"""Which files the host may open on a model's behalf, and how to open exactly those.

The file tools run in the host, where no kernel rule protects anything. So a path is resolved and checked once, and
later opened one name at a time without following links: whatever was swapped in between makes the open fail.
"""

import errno
import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from sayso.disk.files import open_folder
from sayso.disk.home import Home, private_folder
from sayso.sandbox import Boundary
from sayso.sandbox.boundary import KERNEL
from sayso.sandbox.view import TMP
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError

PATH_SCHEMA = {"type": "string", "minLength": 1, "description": "Relative to the workspace, or absolute."}

_SHARED_MEMORY = Path("/dev/shm")
_PATH_MAX = 4096
_COVERS = {Effect.READ: (Effect.READ, Effect.WRITE), Effect.WRITE: (Effect.WRITE,)}
_HINTS: dict[int | None, str] = {
    errno.ENOENT: "Check the path: relative ones start at the workspace. To look for a file, use bash.",
    errno.ELOOP: "If it became a link after the call was checked, make the call again.",
}


class Reach:
    """The files within reach: the workspace, what is granted `further`, and sayso's own folders that are handed out.

    `tmp` gives the folder that stands for /tmp in a path, if one does.
    """

    def __init__(
        self,
        workspace: Path,
        home: Home,
        boundary: Boundary,
        *,
        own_read: tuple[Path, ...] = (),
        own_write: tuple[Path, ...] = (),
        further: Callable[[], Sequence[Use]] = tuple,
        tmp: Callable[[Path], Path | None] = lambda path: None,
    ) -> None:
        self.workspace = workspace.resolve()
        self.own_read = (home.skills, *own_read)
        self.own_write = own_write
        self.further = further
        self._tmp = tmp
        self._home = home
        self._boundary = boundary

    def use(self, effect: Effect, name: str | Path) -> tuple[Path, Use]:
        """Resolve `name` and say what reading or writing it amounts to. Refuses what no rule can allow."""
        path, named = self._resolve(name), Path(os.path.normpath(self.workspace / os.path.expanduser(name)))
        granted = [self.workspace, *(use.path for use in self.further() if use.path and use.effect in _COVERS[effect])]
        if not any(map(path.is_relative_to, granted)):
            path = self._as_in_shell(path)
        own = self.own_write if effect is Effect.WRITE else self.own_read + self.own_write
        # One of these folders may itself be a link. Its target needs no question, but opens nothing protected.
        handed_out = any(map(path.is_relative_to, own))
        confined = any(map(path.is_relative_to, (*granted, *(Path(os.path.realpath(each)) for each in own))))
        if self._boundary.private(path) and not handed_out:
            raise _private(name, effect)
        if (hiding := self._boundary.hiding) and not handed_out and (hiding.names(named) or hiding.covers(path)):
            raise SaysoError(Code.TOOL_DENIED, f"{name} is hidden by the person", "No rule can allow this.")
        if effect is Effect.WRITE and self._boundary.code(path) and not handed_out:
            message = f"{name} is part of the code that sayso runs from, which no tool may change"
            raise SaysoError(Code.TOOL_DENIED, message, "To work on it, run a sayso that is installed elsewhere.")
        if effect is Effect.WRITE and self._boundary.trust(path):
            message = f"{name} says whom sayso trusts or what it blocks, which no tool may change"
            raise SaysoError(Code.TOOL_DENIED, message, "Ask the person.")
        if any(map(path.is_relative_to, KERNEL)) and not (confined and path.is_relative_to(_SHARED_MEMORY)):
            message = f"{name} is in /{path.parts[1]}, which the file tools never open"
            raise SaysoError(Code.TOOL_DENIED, message, "Use bash for what the sandbox lets it see there.")
        return path, Use(effect, path, confined, named)

    def label(self, path: Path) -> str:
        """`path` as the model would write it."""
        return str(path.relative_to(self.workspace) if path.is_relative_to(self.workspace) else path)

    @contextmanager
    def folder_of(self, path: Path, *, create: bool = False) -> Iterator[int]:
        """The open folder that holds a checked `path`. An OSError, here or in the block, becomes a SaysoError."""
        try:
            with open_folder(path.parent, create=create) as folder:
                yield folder
        except OSError as error:
            message = f"{self.label(path)}: {error.strerror}"
            raise SaysoError(Code.TOOL_FAILED, message, _HINTS.get(error.errno, "")) from error

    @contextmanager
    def open(self, folder: int, path: Path) -> Iterator[BinaryIO]:
        """The ordinary file at `path`, open for reading. `folder` comes from `folder_of`."""
        name = path.name or "."
        # Merely opening a device can set it off, so look first. The second look is the one that cannot be raced.
        self._require_file(os.lstat(name, dir_fd=folder), path)
        with open(
            os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder), "rb"
        ) as file:
            status = os.fstat(file.fileno())
            self._require_file(status, path)
            if status.st_nlink > 1 and any(os.path.samestat(status, each) for each in self._private_files()):
                raise _private(self.label(path), Effect.READ)
            yield file

    def _resolve(self, name: str | Path) -> Path:
        try:
            if len(os.fsencode(name)) >= _PATH_MAX:
                raise ValueError(f"it has over {_PATH_MAX - 1} bytes")
            if str(name).startswith(("$HOME/", "$TMPDIR/", "${")):
                raise ValueError("only bash expands variables")
            return Path(os.path.realpath(self.workspace / os.path.expanduser(name)))
        except (ValueError, OSError, RecursionError) as error:
            message = f"{str(name)[:200]!r} is not a usable path: {error}"
            raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Give the path of one file.") from error

    def _as_in_shell(self, path: Path) -> Path:
        """A path in /tmp means the shell's, unless it leads into something that only the machine's has."""
        if Path(TMP) not in path.parents or self._boundary.private(path) or not (tmp := self._tmp(path)):
            return path
        below = path.relative_to(TMP)
        if os.path.lexists(Path(TMP, below.parts[0])) and not os.path.isfile(tmp / below):
            return path
        return self._resolve(private_folder(tmp) / below)

    def _require_file(self, status: os.stat_result, path: Path) -> None:
        if stat.S_ISLNK(status.st_mode):
            raise OSError(errno.ELOOP, "Is a link that was not there when checked, or that leads in a circle")
        if stat.S_ISDIR(status.st_mode):
            raise SaysoError(Code.TOOL_FAILED, f"{self.label(path)} is a folder", "List it with bash.")
        if not stat.S_ISREG(status.st_mode):
            message = f"{self.label(path)} is a pipe, a socket or a device"
            raise SaysoError(Code.TOOL_FAILED, message, "The file tools open ordinary files only.")

    def _private_files(self) -> Iterator[os.stat_result]:
        """Every private file, to recognise one under another name: a hard link resolves to itself."""
        homes = (self._home, Home.locate())
        handed_out = {folder for home in homes for folder in (home.skills, home.packages, home.scratch, home.output)}
        handed_out |= {home.shell_caches for home in homes}
        for root in self._home.protected:
            with suppress(OSError):
                yield root.stat()
            for folder, inner, names in os.walk(root):
                inner[:] = [name for name in inner if Path(folder, name) not in handed_out]
                for name in names:
                    with suppress(OSError):
                        yield os.stat(os.path.join(folder, name))


def _private(name: str | Path, effect: Effect) -> SaysoError:
    message = f"{name} leads into sayso's own state or configuration, which no tool may {effect}"
    return SaysoError(Code.TOOL_DENIED, message, "No rule can allow this.")

"""Confine workers and programs with this system's back end, and hold them to their limits."""

import asyncio
import contextlib
import os
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from sayso.disk.home import Home
from sayso.sandbox import toolchains, view
from sayso.sandbox.backend import Backend, KernelPlan, Unconfined
from sayso.sandbox.boundary import Access, Boundary
from sayso.sandbox.budget import Budget
from sayso.sandbox.fixed_rules import FixedRules
from sayso.sandbox.landlock import Landlock
from sayso.sandbox.network import Gate
from sayso.sandbox.paths import inside
from sayso.sandbox.program import Supervisor, Wiring
from sayso.sandbox.writers import Overseer, Writer, nobody
from sayso_approvals.errors import Code, SaysoError

MAX_FILE_BYTES = 1 << 30
MAX_OPEN_FILES = 256
_ORDINARY = Budget()


class Sandbox:
    """The kernel's confinement, or with `enabled=False` only process isolation.

    `abi` is the person's `landlock_abi` setting, and `hide` what they hide in `workspace`. `trust` holds the
    files of their `[trust]` table.
    """

    def __init__(
        self,
        home: Home,
        *,
        enabled: bool = True,
        abi: int | None = None,
        hide: Sequence[str] = (),
        workspace: Path = Path("/"),
        trust: Sequence[str] = (),
    ) -> None:
        self.enabled = enabled
        self.boundary = Boundary(home, hide, workspace, trust)
        self.abi = abi
        self._backend: Backend = Landlock(self.boundary, abi) if enabled else Unconfined()
        self.name = self._backend.name
        self.overseer: Overseer = nobody
        """Surrounds the life of each worker and program."""
        self._search_paths = lru_cache(maxsize=4)(self._search_path)
        self._spares: list[asyncio.Task[Supervisor]] | None = None

    def require(self) -> None:
        """Raise unless the sandbox works here, or was turned off."""
        if problem := self._backend.problem:
            raise SaysoError(
                Code.SANDBOX_UNAVAILABLE,
                f"There is no sandbox on this machine: {problem}.",
                "Pass --no-sandbox to run approved code without one, with all of your own permissions.",
            )

    def describe(self) -> list[str]:
        """What is and is not enforced here, for a person who reviews a revision."""
        if problem := self._backend.problem:
            return [f"There is no sandbox on this machine: {problem}.", "Nothing runs without --no-sandbox."]
        return self._backend.describe()

    def why_no_namespace(self) -> str:
        """Why confined code cannot have mounts of its own here, or else nothing. The first answer starts a process."""
        return (self._backend.problem or view.refusal()) if self.enabled else "--no-sandbox turns the sandbox off"

    def confinement(
        self, access: Access, memory_mib: int, *, sockets: bool = False, programs: bool = False
    ) -> dict[str, Any]:
        """The plan that a worker passes to `sayso_worker.confine.confine`."""
        self.require()
        limits = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": MAX_FILE_BYTES, "RLIMIT_NOFILE": MAX_OPEN_FILES}
        if sys.platform == "linux":  # macOS refuses this limit.
            limits["RLIMIT_AS"] = memory_mib << 20
        kernel = self._backend.for_worker(access, sockets, programs)
        return {"limits": limits, "kernel": kernel, "mounts": self._view(access, kernel).plan()}

    def begin_worker(self, own_process: bool) -> FixedRules | None:
        """What a new worker's process can be given of its confinement, before its revision is known."""
        return self._backend.begin_worker(own_process)

    def shows_hidden(self, pid: int, access: Access, confinement: Mapping[str, Any]) -> bool:
        """Whether a worker can see a file that the person hides, as it can if that is newer than the worker."""
        return bool(self.boundary.hiding and self._view(access, confinement["kernel"]).showing(pid))

    def program_view(self, access: Access, cwd: Path) -> view.View:
        """What a program with these grants can open."""
        return self._view(access, self._backend.for_program((), access, cwd, False))

    def _view(self, access: Access, kernel: KernelPlan) -> view.View:
        return view.View(access, self._backend.opened(kernel), self.boundary.hiding, self.why_no_namespace)

    def supervise(self, line: socket.socket, listener: int) -> None:
        """Connect a worker's sockets to the gateway, given a `Gate`'s line and what `confine` returned there."""
        self._backend.supervise(line, listener)

    async def run(
        self,
        argv: Sequence[str],
        *,
        access: Access,
        cwd: Path,
        environ: Mapping[str, str],
        output: Callable[[int, bytes], None],
        merged: bool = False,
        network: bool | Gate = False,
        stdin: bytes = b"",
        budget: Budget = _ORDINARY,
        wiring: Wiring | None = None,
        started: Callable[[int], None] = lambda supervisor: None,
    ) -> int:
        """Run a program confined, and return its exit status, which is negative for a signal.

        `output` gets 1 or 2 and each chunk as it arrives; if it raises, so does this. Cancel to apply a deadline. No
        descendant outlives the call or the host. As in a shell, a program that cannot be started gives 126 or 127.
        One that overruns its `budget` is killed, and this raises LIMIT_EXCEEDED. Its `network` is nothing, everything,
        or what a gate lets through. With `wiring` it has a worker's descriptors, in place of `stdin` and `output`.
        If `merged`, both streams share pipe 1, which keeps them in order.
        `started` gets the id of its supervisor just before it starts, and can prevent that by raising.
        """
        self.require()
        kernel = self._backend.for_program(argv, access, cwd, network)
        seen, hides = self._view(access, kernel), bool(self.boundary.hiding)
        mounts = await asyncio.to_thread(seen.plan, lasting=True) if hides else seen.plan()
        if kernel and mounts and mounts["tmp"]:  # The supervisor knows a file by its name, when it sets a mode.
            kernel["writable"].append(os.fsencode(view.TMP))
        plan = {
            "argv": [os.fsencode(argument) for argument in argv],
            "environ": {os.fsencode(k): os.fsencode(v) for k, v in {**toolchains.variables(), **environ}.items()},
            "cwd": os.fsencode(wiring.cwd if wiring else cwd),
            "limits": {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": budget.file_bytes},
            "merged": merged,
            "kernel": kernel,
            "mounts": mounts,
        }
        gate = None if isinstance(network, bool) or not self.enabled else network
        writer = Writer(access.write, descendants=True)
        async with self.overseer(writer), gate.line(drain=True) if gate else contextlib.nullcontext() as line:
            spare = None if stdin else await self._take_spare()
            supervisor = spare or await self._start_supervisor(piped=bool(stdin))
            writer.pid = supervisor.pid
            status = await supervisor.run(
                plan, line, stdin, output, [budget.overrun, *[seen.keep] * hides], wiring, started
            )
        if self._spares == []:
            self._spares.append(asyncio.create_task(self._start_supervisor()))  # The result need not wait for it.
        return status

    async def _start_supervisor(self, *, piped: bool = False) -> Supervisor:
        return await Supervisor.start(self._backend.begin_program(), piped=piped)

    async def _take_spare(self) -> Supervisor | None:
        with contextlib.suppress(OSError):  # A new one will meet the same error, and report it.
            if self._spares:
                if (spare := await self._spares.pop()).alive:
                    return spare
                await spare.close()
        return None

    async def keep_spares(self) -> None:
        """After each program, have a supervisor ready for the next. Starting Python is most of a program's cost."""
        self._spares = []

    async def drop_spares(self) -> None:
        """Undo `keep_spares`, once no program is running."""
        spare, self._spares = await self._take_spare(), None
        if spare:
            await spare.close()

    def find_program(self, name: str, writable: Sequence[Path], folders: Sequence[str] | None = None) -> Path | None:
        """The program at this absolute path, or in `folders` (by default PATH), if `writable` cannot change it."""
        if "/" in name and not os.path.isabs(name):
            return None
        roots = [
            spelling
            for root in (*writable, *self.boundary.shell_writes)
            for spelling in (str(root), os.path.realpath(root))
        ]
        folders = toolchains.path_folders(folders)
        candidates = (os.path.join(folder, name) for folder in folders or ["/"])
        programs = (path for path in candidates if os.access(path, os.X_OK) and not os.path.isdir(path))
        return next((Path(path) for path in programs if toolchains.trusted(path, roots)), None)

    def search_path(self, workspace: Path) -> str:
        """The PATH for confined programs: the host's, keeping a relative entry only if it is below `workspace`."""
        return self._search_paths(toolchains.host_path(), str(workspace))

    def _search_path(self, path: str, top: str) -> str:
        entries = [entry for entry in path.split(os.pathsep) if entry not in ("", ".")]
        folders = (os.path.normpath(os.path.join(top, entry)) for entry in entries)
        absolute = toolchains.path_folders(entries)
        usable = [path for path in folders if path in absolute or inside(path, [top])]
        return os.pathsep.join(dict.fromkeys(path for path in usable if not self.boundary.private(path))) or os.defpath

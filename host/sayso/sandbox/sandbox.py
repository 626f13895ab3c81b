"""Turns what was granted into a plan that a worker or a program applies to itself."""

import contextlib
import errno
import os
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from sayso.home import Home
from sayso.sandbox import toolchains
from sayso.sandbox.boundary import Access, Boundary
from sayso.sandbox.budget import Budget
from sayso.sandbox.interpreter import interpreter_rules
from sayso.sandbox.paths import Rule
from sayso.sandbox.program import Supervisor
from sayso_approvals.errors import Code, SaysoError
from sayso_worker import linux

MAX_FILE_BYTES = 1 << 30
MAX_OPEN_FILES = 256
_ORDINARY = Budget()


class Sandbox:
    """The kernel's confinement, or with `enabled=False` only process isolation.

    `abi` lowers the version of Landlock that is used, to behave as on an older kernel; 0 is a kernel without it.
    """

    def __init__(self, home: Home, *, enabled: bool = True, abi: int | None = None) -> None:
        self.enabled = enabled
        self.boundary = Boundary(home)
        self.abi, self._obstacle = _landlock(abi) if enabled else (0, "")
        self.name = f"landlock-{self.abi}+seccomp" if self.abi else "unavailable" if enabled else "none"
        self._toolchain_rules = lru_cache(maxsize=16)(toolchains.toolchain_rules)
        self._spares: list[Supervisor] | None = None

    def require(self) -> None:
        """Raise unless the sandbox works here, or was turned off."""
        if self._problem:
            raise SaysoError(
                Code.SANDBOX_UNAVAILABLE,
                f"There is no sandbox on this machine: {self._problem}.",
                "Pass --no-sandbox to run approved code without one, with all of your own permissions.",
            )

    def describe(self) -> list[str]:
        """What is and is not enforced here, for a person who reviews a revision."""
        if not self.enabled:
            return [
                "No sandbox (--no-sandbox): this code can do whatever you can, whatever it declares.",
                "Only its separate process, its deadlines and its resource limits are enforced.",
            ]
        if self._problem:
            return [f"There is no sandbox on this machine: {self._problem}.", "Nothing runs without --no-sandbox."]
        return [
            f"The kernel ({self.name}) denies undeclared files, sockets, new processes and signals to others.",
            "Not enforced: it can learn whether any path exists, with its size and times, and read system libraries.",
            "A granted folder is granted whole, including files such as .env. Disk space is limited only file by file.",
        ]

    def confinement(self, access: Access, memory_mib: int) -> dict[str, Any]:
        """The plan that a worker passes to `sayso_worker.confine.confine`."""
        self.require()
        limits = {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": MAX_FILE_BYTES, "RLIMIT_NOFILE": MAX_OPEN_FILES}
        if sys.platform == "linux":  # macOS refuses this limit.
            limits["RLIMIT_AS"] = memory_mib << 20
        if not self.enabled:
            return {"limits": limits, "kernel": None}
        from sayso.sandbox import filters

        rules = self._interpreter_rules + self.boundary.rules(access)
        return {"limits": limits, "kernel": {"abi": self.abi, "rules": rules, "filter": filters.for_workers(self.abi)}}

    async def run(
        self,
        argv: Sequence[str],
        *,
        access: Access,
        cwd: Path,
        environ: Mapping[str, str],
        output: Callable[[int, bytes], None],
        network: bool = False,
        stdin: bytes = b"",
        budget: Budget = _ORDINARY,
    ) -> int:
        """Run a program confined, and return its exit status, which is negative for a signal.

        `output` gets 1 or 2 and each chunk as it arrives; if it raises, so does this. Cancel to apply a deadline. No
        descendant outlives the call or the host. As in a shell, a program that cannot be started gives 126 or 127.
        One that overruns its `budget` is killed, and this raises LIMIT_EXCEEDED.
        """
        self.require()
        plan = {
            "argv": [os.fsencode(argument) for argument in argv],
            "environ": {os.fsencode(k): os.fsencode(v) for k, v in {**toolchains.variables(), **environ}.items()},
            "cwd": os.fsencode(cwd),
            "limits": {"RLIMIT_CORE": 0, "RLIMIT_FSIZE": budget.file_bytes},
            "kernel": self._program_confinement(argv, access, cwd, network) if self.enabled else None,
        }
        spare = None if stdin else await self._take_spare()
        status = await (spare or await Supervisor.start(piped=bool(stdin))).run(plan, stdin, output, budget)
        if self._spares == []:
            with contextlib.suppress(OSError):  # The next program will meet the same error, and report it.
                self._spares.append(await Supervisor.start())
        return status

    async def _take_spare(self) -> Supervisor | None:
        while self._spares:
            if (spare := self._spares.pop()).alive:
                return spare
            await spare.close()
        return None

    async def keep_spares(self) -> None:
        """After each program, have a supervisor ready for the next. Starting Python is most of a program's cost."""
        self._spares = []

    async def drop_spares(self) -> None:
        """Undo `keep_spares`, once no program is running."""
        spares, self._spares = self._spares or [], None
        for spare in spares:
            await spare.close()

    def find_program(self, name: str, writable: Sequence[Path]) -> Path | None:
        """The program of this name on the host's PATH, or at this absolute path, unless `writable` could change it."""
        if "/" in name and not os.path.isabs(name):
            return None
        roots = [spelling for root in writable for spelling in (str(root), os.path.realpath(root))]
        candidates = (os.path.join(folder, name) for folder in toolchains.path_folders() or ["/"])
        return next((Path(path) for path in candidates if shutil.which(path) and toolchains.trusted(path, roots)), None)

    def search_path(self, workspace: Path) -> str:
        """The PATH for confined programs: the host's, keeping a relative entry only if it is below `workspace`."""
        folders = (Path(os.path.normpath(workspace / entry)) for entry in os.get_exec_path() if entry not in ("", "."))
        absolute = toolchains.path_folders()
        usable = [str(path) for path in folders if str(path) in absolute or path.is_relative_to(workspace)]
        return os.pathsep.join(dict.fromkeys(path for path in usable if not self.boundary.private(path))) or os.defpath

    def _program_confinement(self, argv: Sequence[str], access: Access, cwd: Path, network: bool) -> dict[str, Any]:
        from sayso.sandbox import filters

        granted = self.boundary.rules(access)
        # A model can write in the workspace even when this program cannot.
        untrusted = tuple(map(str, (cwd, *access.write)))
        named = tuple(filter(os.path.isabs, argv[:1]))
        tools = self._toolchain_rules(tuple(toolchains.path_folders()), named, self.boundary.hidden, untrusted)
        return {
            "abi": self.abi,
            "rules": self._system_rules + tools + granted,
            "filter": filters.for_programs(self.abi, network),
            "brokered": filters.brokered(self.abi),
            "writable": [path for path, rights in granted if rights & linux.WRITE],
        }

    @cached_property
    def _interpreter_rules(self) -> list[Rule]:
        return interpreter_rules(self.boundary.hidden)

    @cached_property
    def _system_rules(self) -> list[Rule]:
        return toolchains.system_rules(self.boundary.hidden)

    @cached_property
    def _problem(self) -> str:
        if self._obstacle or not self.enabled:
            return self._obstacle
        try:
            linux.probe_seccomp()
        except OSError:
            return "this kernel has no seccomp filters"
        try:
            # Loading libseccomp takes some 40 ms, so the filters are imported only once they are needed.
            from sayso.sandbox import filters

            filters.for_workers(self.abi)
        except (ImportError, RuntimeError, OSError) as error:
            return f"libseccomp 2.5 or later is needed; install your system's libseccomp package ({error})"
        return ""


def _landlock(ceiling: int | None) -> tuple[int, str]:
    """The version of Landlock to use, or 0 and the reason why there is none."""
    if sys.platform != "linux":
        return 0, f"the sandbox needs Linux, and this is {sys.platform}"
    if (processor := os.uname().machine) not in linux.PROCESSORS or sys.maxsize < 2**32:
        return 0, f"the sandbox needs a 64-bit Python on {' or '.join(linux.PROCESSORS)}, and this is {processor}"
    try:
        abi = linux.landlock_abi()
    except OSError as error:
        if error.errno == errno.EOPNOTSUPP:
            return 0, "Landlock is turned off; add it to the kernel's lsm= boot parameter"
        abi = 0
    abi = min(abi, abi if ceiling is None else ceiling)
    return (abi, "") if abi > 0 else (0, "Landlock is missing; it needs Linux 5.13 or later, and gVisor lacks it")

"""The back end for Linux: Landlock for files, and seccomp for everything else."""

import errno
import os
import socket
import sys
import threading
from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

from sayso.sandbox import toolchains
from sayso.sandbox.backend import KernelPlan
from sayso.sandbox.boundary import KERNEL, Access, Boundary
from sayso.sandbox.fixed_rules import FixedRules
from sayso.sandbox.interpreter import interpreter_rules
from sayso.sandbox.kept_open import keep_open
from sayso.sandbox.network import Gate, Network
from sayso.sandbox.own_process import PROC_FILES, PROC_FOLDERS, machine_rules
from sayso.sandbox.paths import Rule, carve
from sayso_worker import linux


class Landlock:
    """`ceiling` lowers the version that is used, to behave as on an older kernel; 0 is a kernel without Landlock."""

    def __init__(self, boundary: Boundary, ceiling: int | None) -> None:
        self._boundary = boundary
        self._abi, self._obstacle = _version(ceiling)
        self._toolchain_rules = lru_cache(maxsize=16)(toolchains.toolchain_rules)
        self.name = f"landlock-{self._abi}+seccomp" if self._abi else "unavailable"

    def describe(self) -> list[str]:
        return [
            f"The kernel ({self.name}) denies undeclared files, connections, new processes and signals to others.",
            "Not enforced: it can learn whether any path exists, with its size and times, and read system libraries.",
            "A granted folder is granted whole, including files such as .env. Disk space is limited only file by file.",
        ]

    def begin_worker(self, own_process: bool) -> FixedRules | None:
        return FixedRules(self._abi, *self._of_every_worker(own_process)) if self._abi else None

    def begin_program(self) -> FixedRules | None:
        return FixedRules(self._abi, self._system_rules) if self._abi else None

    def _of_every_worker(self, own_process: bool) -> tuple[list[Rule], list[Rule]]:
        """The rules outside /proc, and those for files in it."""
        if own_process:
            return self._interpreter_rules + self._machine_rules, PROC_FILES
        return self._interpreter_rules, []

    def for_worker(self, access: Access, sockets: bool, programs: bool) -> KernelPlan:
        from sayso.sandbox import filters

        fixed, in_proc = self._of_every_worker(access.own_process)
        rules = fixed + self._granted(access)
        if sockets:  # The names of ports and protocols. Those of hosts come from the gateway alone.
            rules += carve(map(os.path.realpath, ("/etc/services", "/etc/protocols")), (), linux.READ)
        keep_open(rules)
        in_proc = in_proc + PROC_FOLDERS if access.own_process else in_proc
        calls = filters.for_workers(self._abi, False, programs)
        plan = {"abi": self._abi, "rules": rules, "in_proc": in_proc, "filter": calls}
        return plan | {"with_sockets": filters.for_workers(self._abi, True)} if sockets else plan

    def opened(self, plan: KernelPlan) -> Sequence[Rule]:
        return plan["rules"] if plan else ()

    def supervise(self, line: socket.socket, listener: int) -> None:
        from sayso.sandbox import filters
        from sayso_worker.sockets import Sockets

        threading.Thread(
            target=Sockets(listener, line.dup(), None).serve, args=[filters.socket_calls()], daemon=True
        ).start()

    def for_program(self, argv: Sequence[str], access: Access, cwd: Path, network: bool | Gate) -> KernelPlan:
        from sayso.sandbox import filters

        granted = self._granted(access)
        # A model can write in the workspace even when this program cannot.
        untrusted = tuple(map(str, (cwd, *access.write, *self._boundary.shell_writes)))
        named = tuple(filter(os.path.isabs, argv[:1]))
        tools = self._toolchain_rules(tuple(toolchains.path_folders()), named, self._boundary.hidden, untrusted)
        if isinstance(network, bool):
            reach = Network.EVERYTHING if network else Network.NOTHING
        elif network.bypassed:
            reach = Network.EVERYTHING_AND_SERVES
        else:
            reach = Network.GATEWAY if network.serves else Network.AS_CLIENT
        keep_open(rules := self._system_rules + tools + granted)
        return {
            "abi": self._abi,
            "rules": rules,
            "filter": filters.for_programs(self._abi, reach),
            "serves": reach in (Network.GATEWAY, Network.EVERYTHING_AND_SERVES),
            "brokered": filters.brokered(self._abi),
            "writable": [path for path, rights in granted if rights & linux.WRITE],
        }

    def _granted(self, access: Access) -> list[Rule]:
        # One of sayso's folders may be a link to somewhere writable, and from there lead anywhere.
        own_read = {str(path): os.path.realpath(path) for path in access.own_read}
        linked = [target for path, target in own_read.items() if target != path]
        return [
            *carve([*map(str, access.read + access.write), *linked], (*self._boundary.hidden, *KERNEL), linux.READ),
            *carve(map(str, access.write), self._boundary.unwritable, linux.WRITE),
            *((os.fsencode(path), linux.READ) for path, target in own_read.items() if target == path),
            *((os.fsencode(path), linux.READ | linux.WRITE) for path in access.own_write),
        ]

    @cached_property
    def _interpreter_rules(self) -> list[Rule]:
        return interpreter_rules(self._boundary.hidden)

    @cached_property
    def _machine_rules(self) -> list[Rule]:
        return machine_rules()

    @cached_property
    def _system_rules(self) -> list[Rule]:
        return toolchains.system_rules(self._boundary.hidden)

    @cached_property
    def problem(self) -> str:
        if self._obstacle:
            return self._obstacle
        try:
            linux.probe_seccomp()
        except OSError:
            return "this kernel has no seccomp filters"
        try:
            # Loading libseccomp takes some 40 ms, so the filters are imported only once they are needed.
            from sayso.sandbox import filters

            filters.for_workers(self._abi, False, False)
        except (ImportError, RuntimeError, OSError) as error:
            return f"libseccomp 2.5 or later is needed; install your system's libseccomp package ({error})"
        return ""


def _version(ceiling: int | None) -> tuple[int, str]:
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

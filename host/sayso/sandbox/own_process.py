"""What a worker may learn about its own process and the size of the machine. Libraries size their pools by it.

Files are named one by one, because the folders around them tell of other processes: `/proc/self/net` lists everyone's
sockets, and a cgroup lists its members.
"""

import os
from contextlib import suppress
from pathlib import Path

from sayso.sandbox.paths import Rule
from sayso_worker import linux

_OWN = ("auxv", "cgroup", "cmdline", "limits", "maps", "smaps_rollup", "stat", "statm", "status")
_IN_PROC = (*(f"self/{name}" for name in _OWN), "cpuinfo", "meminfo", "stat", "sys/vm/overcommit_memory")
_MACHINE = "/sys/devices/system/cpu /sys/devices/system/node /sys/kernel/mm/transparent_hugepage /etc/os-release"
_CGROUPS = Path("/sys/fs/cgroup")
_LIMITS = """
    cgroup.controllers cpu.max memory.max memory.high cpuset.cpus.effective
    cpu.cfs_quota_us cpu.cfs_period_us memory.limit_in_bytes cpuset.cpus
"""
PROC_FILES: list[Rule] = [(f"/proc/{name}".encode(), linux.READ) for name in _IN_PROC]
"""The worker puts its own id in the place of `self`, and keeps each of these open."""
PROC_FOLDERS: list[Rule] = [(b"/proc/self/fd", linux.LIST), (b"/proc/self/task", linux.LIST)]
"""These too, but never before it has its own mounts: `..` would lead from them to the files that those hide."""


def machine_rules() -> list[Rule]:
    """The processors, the memory, and the limits of the cgroups that a worker inherits from the host."""
    paths = [*_MACHINE.split(), *(f"{folder}/{name}" for folder in _cgroups() for name in _LIMITS.split())]
    return [(os.fsencode(os.path.realpath(path)), linux.READ) for path in paths if os.path.exists(path)]


def _cgroups() -> set[Path]:
    folders = {_CGROUPS}
    with suppress(FileNotFoundError):
        for line in Path("/proc/self/cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, path = line.split(":", 2)
            own = Path(path.lstrip("/"))
            folders |= {_CGROUPS / controllers / each for each in (own, *own.parents)}
    return folders

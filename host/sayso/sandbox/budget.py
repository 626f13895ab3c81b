"""What a program and its descendants may use, and the watch that holds them to it.

The kernel limits each file. It has no limit on memory or threads that suits a tree of ordinary programs: those count
one process, or address space, of which node and sanitisers reserve terabytes, or every process of the user. So the host
takes samples. That stops a runaway, and is no defence against code that hides its memory.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from psutil import Process

PERIOD_SECONDS = 0.2
_MACHINE_MIB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
IDLE_CPU_SHARE = 0.05
"""What a worker, or its programs, may use of one core between calls for as long as they like."""


class IdleTime:
    """The processor time that the programs of one worker may use between its calls: `seconds` beyond their share."""

    def __init__(self, seconds: float, is_idle: Callable[[], bool]) -> None:
        self.seconds = seconds
        self.is_idle = is_idle
        self._excess, self._time = 0.0, time.monotonic()

    def spend(self, used: float) -> bool:
        """Count processor time, and return whether it was theirs to use."""
        now = time.monotonic()
        self._excess, self._time = max(0, self._excess - IDLE_CPU_SHARE * (now - self._time)) + used, now
        return not used or self._excess <= self.seconds


@dataclass(frozen=True)
class Budget:
    """The limits of one program. The defaults are the shell's, which only have to keep the machine usable."""

    memory_mib: int = _MACHINE_MIB * 3 // 4
    threads: int = 4096
    """In all of its processes, so this limits those too."""
    file_bytes: int = 16 << 30
    idle: IdleTime | None = None

    async def overrun(self, supervisor: int) -> SaysoError:
        """Wait until the processes below `supervisor` use too much, and say of what."""
        before = 0.0
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            if isinstance(cpu := await asyncio.to_thread(self._examine, supervisor), SaysoError):
                return cpu
            if self.idle and self.idle.is_idle() and not self.idle.spend(max(0, cpu - before)):
                hint = "Have it work during calls, or raise timeout_seconds under [tool.sayso]."
                return _killed(f"{self.idle.seconds:g} s of processor time between calls", hint)
            before = cpu

    def _examine(self, supervisor: int) -> SaysoError | float:
        """What is over its limit, or else the processor time so far."""
        import psutil

        threads, cpu, resident = 0, 0.0, dict[psutil.Process, int]()
        with contextlib.suppress(psutil.NoSuchProcess):
            cpu = sum((top := psutil.Process(supervisor)).cpu_times()[:4])  # With that of the children that it reaped.
            for process in top.children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    threads += process.num_threads()
                    resident[process] = process.memory_info().rss
                    cpu += sum(process.cpu_times()[:4])
                if threads > self.threads:
                    return _killed(f"{self.threads:,} processes and threads", "Have it start fewer at once.")
        limit = self.memory_mib << 20
        # Resident sizes are quick to read, but count mapped files, and a page once for each process that shares it.
        if sum(resident.values()) > limit and sum(map(_share, resident, resident.values())) > limit:
            hint = "Have it hold less at once, or raise memory_mib under [tool.sayso]."
            return _killed(f"{self.memory_mib:,} MiB of memory", hint)
        return cpu


def _share(process: "Process", resident: int) -> int:
    """This process's share of the memory that no file backs, or all that is resident if the system will not say."""
    try:
        rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_bytes()  # psutil does not tell the kinds apart.
    except ProcessLookupError:
        return 0
    except OSError:
        return resident if process.is_running() else 0
    sizes = re.findall(rb"^Pss_(?:Anon|Shmem): +(\d+) kB", rollup, re.MULTILINE)
    return sum(map(int, sizes)) << 10 if sizes else resident


def _killed(limit: str, hint: str) -> SaysoError:
    return SaysoError(Code.LIMIT_EXCEEDED, f"The program went over its limit of {limit}, and was killed", hint)

"""What a program and its descendants may use, and the watch that holds them to it.

The kernel limits each file. It has no limit on memory or threads that suits a tree of ordinary programs: those count
one process, or address space, of which node and sanitisers reserve terabytes, or every process of the user. So the host
takes samples. That stops a runaway, and is no defence against code that hides its memory.
"""

import asyncio
import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from psutil import Process

PERIOD_SECONDS = 0.2
_MACHINE_MIB = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20


@dataclass(frozen=True)
class Budget:
    """The limits of one program. The defaults are the shell's, which only have to keep the machine usable."""

    memory_mib: int = _MACHINE_MIB * 3 // 4
    threads: int = 4096
    """In all of its processes, so this limits those too."""
    file_bytes: int = 16 << 30

    async def overrun(self, supervisor: int) -> SaysoError:
        """Wait until the processes below `supervisor` use too much, and say of what."""
        while True:
            await asyncio.sleep(PERIOD_SECONDS)
            if fault := await asyncio.to_thread(self._examine, supervisor):
                return fault

    def _examine(self, supervisor: int) -> SaysoError | None:
        import psutil

        threads, resident = 0, dict[psutil.Process, int]()
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in psutil.Process(supervisor).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    threads += process.num_threads()
                    resident[process] = process.memory_info().rss
                if threads > self.threads:
                    return _killed(f"{self.threads:,} processes and threads", "Have it start fewer at once.")
        limit = self.memory_mib << 20
        # Resident sizes are quick to read, but count mapped files, and a page once for each process that shares it.
        if sum(resident.values()) > limit and sum(map(_share, resident, resident.values())) > limit:
            hint = "Have it hold less at once, or raise memory_mib under [tool.sayso]."
            return _killed(f"{self.memory_mib:,} MiB of memory", hint)
        return None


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

"""Notice a worker that misbehaves where no deadline applies: between calls."""

import asyncio
import contextlib
import time
from functools import cached_property
from typing import TYPE_CHECKING

from sayso.sandbox.budget import IDLE_CPU_SHARE
from sayso.workers.connection import Connection
from sayso.workers.failures import Failures
from sayso_approvals.errors import SaysoError

if TYPE_CHECKING:
    from psutil import Process

PERIOD_SECONDS = 1.0
MAX_THREADS = 128
IDLE_CPU_SECONDS = 0.5
"""What a worker may use between calls, beyond its share."""
IDLE_GROWTH_MIB = 64


class Vitals:
    """What one worker has used."""

    def __init__(self, pid: int, connection: Connection, failures: Failures, memory_mib: int) -> None:
        self.connection = connection
        self._pid = pid
        self._failures = failures
        self._memory_mib = memory_mib
        self._cpu = self._time = self._excess_cpu = self._idle_mib = 0.0
        self._idle_after: int | None = None

    @cached_property
    def _process(self) -> "Process":
        from psutil import Process

        return Process(self._pid)

    def check(self) -> None:
        """Take a sample, and kill the worker if there is a reason to."""
        from psutil import NoSuchProcess

        with contextlib.suppress(NoSuchProcess):  # Its connection is about to say why.
            if self.connection.alive and (fault := self._examine()):
                self.connection.end(fault)

    def _examine(self) -> SaysoError | None:
        process = self._process
        times, now = process.cpu_times(), time.monotonic()
        used, elapsed = times.user + times.system - self._cpu, now - self._time
        self._cpu, self._time = times.user + times.system, now
        was_idle = self._idle_after == self.connection.requests
        self._idle_after = None if self.connection.busy else self.connection.requests
        if was_idle:
            self._excess_cpu = max(0, self._excess_cpu + used - IDLE_CPU_SHARE * elapsed)
        mib = process.memory_info().rss / 2**20
        if not was_idle:
            self._idle_mib = mib
        if mib > self._memory_mib:  # Where the kernel has no limit that holds.
            return self._failures.memory()
        if process.num_threads() > MAX_THREADS:
            return self._failures.runaway(f"had more than {MAX_THREADS} threads")
        if mib - self._idle_mib > IDLE_GROWTH_MIB:
            return self._failures.runaway("kept allocating memory between calls")
        if self._excess_cpu > IDLE_CPU_SECONDS:
            return self._failures.runaway("kept using the processor between calls")
        return None


class Watch:
    """One timer for all of a session's workers. It runs only while there are any."""

    def __init__(self) -> None:
        self._watched: list[Vitals] = []

    def add(self, vitals: Vitals) -> None:
        """Watch a worker until it ends."""
        if not self._watched:
            asyncio.get_running_loop().call_later(PERIOD_SECONDS, self._tick)
        self._watched.append(vitals)

    def _tick(self) -> None:
        self._watched = [vitals for vitals in self._watched if vitals.connection.alive]
        if self._watched:
            asyncio.get_running_loop().call_later(PERIOD_SECONDS, self._tick)
        for vitals in self._watched:
            vitals.check()

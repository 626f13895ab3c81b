"""A worker as the operating system sees it: a child, a socket, and a pipe of output."""

import asyncio
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgpack

import sayso_worker
from sayso.sandbox.fixed_rules import FixedRules
from sayso.workers.log import Log
from sayso_worker import wire

_PIPE_BYTES = 64 * 1024
_OUTPUT_REST_SECONDS = 0.01
_SEND_BUFFER_BYTES = 2 * 1024 * 1024


class Process:
    """An interpreter that waits to be told what to run.

    Create it on the event loop's thread: the kernel kills it when the thread that spawned it ends.
    """

    def __init__(self, scratch: Path, fixed: FixedRules | None) -> None:
        self.scratch = scratch
        self._loop = asyncio.get_running_loop()
        self._log = Log()
        self._resting: asyncio.TimerHandle | None = None
        package = Path(sayso_worker.__file__).parent
        with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as theirs:
            inherited = [on_failure.enter_context(contextlib.closing(fixed)).descriptor] if fixed else []
            self.socket, socket_end = socket.socketpair()
            on_failure.enter_context(self.socket)
            theirs.enter_context(socket_end)
            self._output, output_end = os.pipe()
            on_failure.callback(os.close, self._output)
            theirs.callback(os.close, output_end)
            for end in (self.socket, socket_end):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
            if fixed and fixed.in_proc:
                ahead = wire.VERSION, fixed.descriptor, fixed.abi, fixed.in_proc
                self.socket.sendall(b"".join(wire.frame(wire.PREPARE, 0, ahead)))
            self.socket.setblocking(False)
            boot = [
                package / "boot.py",
                socket_end.fileno(),
                os.getpid(),
                package.parent,
                Path(msgpack.__file__).parents[1],
            ]
            self._child = subprocess.Popen(
                [os.path.realpath(sys.executable), "-I", "-S", "-X", "utf8", *map(str, boot)],
                stdin=subprocess.DEVNULL,
                stdout=output_end,
                stderr=output_end,
                pass_fds=[socket_end.fileno(), *inherited],
                cwd=scratch,
                env={"MALLOC_ARENA_MAX": "1"},  # Each further arena would reserve 64 MiB of the memory limit.
                start_new_session=True,
            )
            on_failure.pop_all()
        self.pid = self._child.pid
        os.set_blocking(self._output, False)
        self._printed = select.poll()
        self._printed.register(self._output, select.POLLIN)
        self._fixed = fixed
        if fixed:
            fixed.gather()

    def rest_of(self, confinement: dict[str, Any]) -> dict[str, Any]:
        """What it has yet to be told of its confinement."""
        return self._fixed.rest_of(confinement) if self._fixed else confinement

    @property
    def exited(self) -> bool:
        """Whether it has ended."""
        return self._child.poll() is not None

    def log_to(self, log: Log) -> None:
        """Send its output, from the first byte on, to `log`."""
        self._log = log
        self._listen()

    def drain(self) -> bool:
        """Log what it has printed by now, and return whether it can print more."""
        if self._output < 0:
            return False
        if not self._printed.poll(0):
            return True
        try:
            self._log.append(data := os.read(self._output, _PIPE_BYTES))
        except BlockingIOError:  # It can read its own output, and so take it back.
            return True
        return bool(data)

    def kill(self) -> None:
        """Kill it, and whatever it started if there is no sandbox to prevent that."""
        if self._child.returncode is None:  # Once it is reaped, the number may be someone else's.
            for send in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    send(self.pid, signal.SIGKILL)

    async def close(self) -> int:
        """Kill it, release everything, and return its exit status. Call this once."""
        self.kill()
        if self._fixed:
            self._fixed.close()
        delay = 0.0005
        while (status := self._child.poll()) is None:
            await asyncio.sleep(delay)
            delay = min(2 * delay, 0.05)
        self.drain()
        if self._resting:
            self._resting.cancel()
        self._loop.remove_reader(self._output)
        os.close(self._output)
        self._output = -1
        self.socket.close()
        return status

    def _listen(self) -> None:
        self._loop.add_reader(self._output, self._on_output)

    def _on_output(self) -> None:
        # With a rest after each read, a flood of output slows the worker down and not the host.
        self._loop.remove_reader(self._output)
        if self.drain():
            self._resting = self._loop.call_later(_OUTPUT_REST_SECONDS, self._listen)

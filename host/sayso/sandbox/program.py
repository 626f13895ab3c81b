"""The host's side of a supervised program: send the plan, pass the output on, and hang up to end it."""

import asyncio
import errno
import marshal
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, Self, cast

import sayso_worker
from sayso.sandbox.fixed_rules import FixedRules
from sayso_approvals.errors import Code, SaysoError
from sayso_worker.line import rights

LAUNCH = (sys.executable, "-I", "-S", os.path.join(sayso_worker.__path__[0], "launch.py"))
# Only where orphans cannot be adopted (not Linux) can a survivor keep the pipes open after the supervisor has gone.
_DRAIN_SECONDS = 1

Watch = Callable[[int], Awaitable[SaysoError]]
"""Is given the id of a supervisor, and returns once there is a reason to kill its program."""


@dataclass
class Wiring:
    """What a worker's `subprocess` gives a program. None of it is trusted, and the host reads none of it."""

    control: socket.socket
    """Each byte on it is a signal for the program."""
    descriptors: list[int]
    numbers: list[int] = field(default_factory=list)
    """What the program calls each of them."""
    cwd: str = "/"
    """The program goes there once it is confined."""

    def release(self) -> None:
        """Close our copies of the descriptors, so that the worker sees the end of the program's output."""
        while self.descriptors:
            os.close(self.descriptors.pop())

    def close(self) -> None:
        """Close everything."""
        self.release()
        self.control.close()


class Supervisor(asyncio.SubprocessProtocol):
    """One process of `sayso_worker.supervise`. It waits for one plan, so it can be started ahead of time."""

    def __init__(self, lifeline: socket.socket, fixed: FixedRules | None) -> None:
        self._lifeline = lifeline
        self._fixed = fixed
        self._output: Callable[[int, bytes], None] | None = None
        self._failure: Exception | None = None
        self._closed = asyncio.Event()

    @classmethod
    async def start(cls, fixed: FixedRules | None, *, piped: bool = False) -> Self:
        """Start one. Its program's standard input is at its end, unless it is `piped`."""
        with ExitStack() as on_failure, ExitStack() as afterwards:
            inherited = [on_failure.enter_context(closing(fixed)).descriptor] if fixed else []
            lifeline, theirs = socket.socketpair()
            afterwards.enter_context(theirs)
            on_failure.enter_context(lifeline).setblocking(False)
            _, supervisor = await asyncio.get_running_loop().subprocess_exec(
                lambda: cls(lifeline, fixed),
                *(*LAUNCH, str(theirs.fileno())),
                stdin=asyncio.subprocess.PIPE if piped else asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), *inherited],
                start_new_session=True,
                cwd="/",
                env={},
            )
            on_failure.pop_all()
        if fixed:
            fixed.gather()
        return supervisor

    @property
    def pid(self) -> int:
        """Its process id."""
        return self._transport.get_pid()

    @property
    def alive(self) -> bool:
        """Whether it can still take a plan."""
        return self._transport.get_returncode() is None

    async def run(
        self,
        plan: dict[str, Any],
        line: socket.socket | None,
        stdin: bytes,
        output: Callable[[int, bytes], None],
        watches: Sequence[Watch],
        wiring: Wiring | None,
        started: Callable[[int], None],
    ) -> int:
        """Run `plan`. However this ends, also if `output` raises, the program and its descendants have ended."""
        self._output = output
        watching = []
        try:
            if self._fixed:
                plan = self._fixed.rest_of(plan)
            started(self.pid)
            if stdin:
                pipe = cast(asyncio.WriteTransport, self._transport.get_pipe_transport(0))
                pipe.write(stdin)
                pipe.write_eof()
            passed = [line.fileno()] if line else []
            passed += [wiring.control.fileno(), *wiring.descriptors] if wiring else []
            numbers = wiring.numbers if wiring else []
            message = marshal.dumps(plan | {"has_line": bool(line), "has_control": bool(wiring), "numbers": numbers})
            self._lifeline.sendmsg([len(message).to_bytes(8)], rights(*passed) if passed else [])
            if wiring:
                wiring.release()
            await asyncio.get_running_loop().sock_sendall(self._lifeline, message)
            watching = [asyncio.create_task(self._hold_to(watch)) for watch in watches]
            await self._closed.wait()
            report = b"" if self._failure else self._lifeline.recv(8192)
        except (ConnectionError, BlockingIOError):
            report = b""
        finally:
            for task in watching:
                task.cancel()
            await self.close()
        if self._failure:
            raise self._failure
        return _outcome(report)

    async def close(self) -> None:
        """Hang up, and wait until it has ended everything, and then itself."""
        if self._fixed:
            self._fixed.close()
        self._lifeline.close()
        await self._closed.wait()

    async def _hold_to(self, watch: Watch) -> None:
        try:
            self._fail(await watch(self.pid))
        except OSError as error:
            self._fail(SaysoError(Code.TOOL_FAILED, f"The program could not be watched, and was killed: {error}"))

    def _fail(self, error: Exception) -> None:
        self._failure, self._output = self._failure or error, None
        self._lifeline.close()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        try:
            if self._output:
                self._output(fd, data)
        except Exception as error:
            self._fail(error)

    def process_exited(self) -> None:
        self._drain = asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        # Closing any earlier would kill the supervisor before it had killed the others.
        self._drain.cancel()
        self._transport.close()
        self._closed.set()


def _outcome(report: bytes) -> int:
    """The exit status in the supervisor's last word: `exit STATUS`, or `error ERRNO REASON`."""
    match report.decode(errors="replace").split(" ", 2):
        case ["exit", status]:
            return int(status)
        case ["error", number, reason] if int(number) == errno.ELOOP:
            raise SaysoError(Code.GRANT_MOVED, f"The program did not start. {reason}.", "Put the path back as it was.")
        case ["error", number, _] if int(number) == errno.EBUSY:
            message = "The program did not start: something around sayso already supervises its system calls."
            raise SaysoError(Code.SANDBOX_UNAVAILABLE, message, "On WSL2, turn off mirrored networking.")
        case ["error", _, reason]:
            raise SaysoError(
                Code.SANDBOX_UNAVAILABLE,
                f"The program could not be confined and supervised: {reason}.",
                "Run `sayso doctor` to see what this machine can enforce.",
            )
    raise SaysoError(
        Code.TOOL_FAILED,
        "The program's supervisor was ended from outside, so its outcome is unknown.",
        "Check what the program did before running it again.",
    )

"""The host's side of a supervised program: send the plan, pass the output on, and hang up to end it."""

import asyncio
import errno
import marshal
import os
import socket
import sys
from collections.abc import Callable
from typing import Any, cast

import sayso_worker
from sayso_approvals.errors import Code, SaysoError

_LAUNCHER = os.path.join(sayso_worker.__path__[0], "launch.py")
# Only where orphans cannot be adopted (not Linux) can a survivor keep the pipes open after the supervisor has gone.
_DRAIN_SECONDS = 1


class _Streams(asyncio.SubprocessProtocol):
    """Hands output to a callback. If that raises, the program is ended and the error kept."""

    def __init__(self, output: Callable[[int, bytes], None], hang_up: Callable[[], None]) -> None:
        self._output: Callable[[int, bytes], None] | None = output
        self._hang_up = hang_up
        self.failure: Exception | None = None
        self.closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        try:
            if self._output:
                self._output(fd, data)
        except Exception as error:
            self.failure, self._output = error, None
            self._hang_up()

    def process_exited(self) -> None:
        self._drain = asyncio.get_running_loop().call_later(_DRAIN_SECONDS, self._transport.close)

    def connection_lost(self, exc: Exception | None) -> None:
        # Closing any earlier would kill the supervisor before it had killed the others.
        self._drain.cancel()
        self._transport.close()
        self.closed.set()


async def supervise(plan: dict[str, Any], stdin: bytes, output: Callable[[int, bytes], None]) -> int:
    """Run `plan` under `sayso_worker.supervise`. However this ends, the program and its descendants have ended."""
    loop = asyncio.get_running_loop()
    lifeline, theirs = socket.socketpair()
    with lifeline:
        lifeline.setblocking(False)
        with theirs:
            transport, streams = await loop.subprocess_exec(
                lambda: _Streams(output, lifeline.close),
                *(sys.executable, "-I", "-S", _LAUNCHER, str(theirs.fileno())),
                stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                cwd="/",
                env={},
            )
        try:
            if stdin:
                pipe = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
                pipe.write(stdin)
                pipe.write_eof()
            message = marshal.dumps(plan)
            await loop.sock_sendall(lifeline, len(message).to_bytes(8) + message)
            await streams.closed.wait()
            report = b"" if streams.failure else lifeline.recv(8192)
        except (ConnectionError, BlockingIOError):
            report = b""
        finally:
            lifeline.close()
            await streams.closed.wait()
    if streams.failure:
        raise streams.failure
    return _outcome(report)


def _outcome(report: bytes) -> int:
    """The exit status in the supervisor's last word: `exit STATUS`, or `error ERRNO REASON`."""
    match report.decode(errors="replace").split(" ", 2):
        case ["exit", status]:
            return int(status)
        case ["error", number, reason] if int(number) == errno.ELOOP:
            raise SaysoError(Code.GRANT_MOVED, f"The program did not start. {reason}.", "Put the path back as it was.")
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

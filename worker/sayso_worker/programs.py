"""Make `subprocess` work in a worker, which cannot start a process: the host starts it, with the worker's pipes.

This is not a security measure. It replaces the few calls on which `subprocess` and asyncio stand, so it need import
neither. A request is one message on `line`: JSON, with a socket of its own and then the program's descriptors. On that
socket the host answers with a refusal or `{}`, later sends the exit status, and takes one byte for each signal.
"""

from __future__ import annotations

import _posixsubprocess
import _socket
import errno
import itertools
import os

from sayso_worker.context import PermissionDenied
from sayso_worker.line import rights

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any

MAX_REQUEST_BYTES = 128 * 1024
MAX_DESCRIPTORS = 16
_ABOVE_EVERY_PID = 2**22 + 1
_SIGKILL = 9


class _Programs:
    """The programs that have not been waited for, by ids that no real process can have."""

    def __init__(self, line: _socket.socket) -> None:
        self._line = line
        self._ids = itertools.count(_ABOVE_EVERY_PID)
        self._running: dict[int, _socket.socket] = {}
        self._kill, self._getpgid = os.kill, os.getpgid

    def fork_exec(
        self,
        argv: Sequence[Any],
        candidates: Sequence[bytes],
        close_fds: bool,
        keep: Sequence[int],
        cwd: Any,
        environ: Sequence[bytes] | None,
        *rest: Any,
    ) -> int:
        """As in `_posixsubprocess`, whose first fourteen arguments are the same in every Python that we support."""
        stdin, _, _, stdout, _, stderr, _, errors = rest[:8]
        folder = os.path.abspath(os.fsdecode(cwd or "."))
        os.stat(f"{folder}/")
        paths = (os.path.join(folder, os.fsdecode(each)) for each in candidates)
        if not (path := next((each for each in paths if os.path.isfile(each)), None)):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), os.fspath(argv[0]))
        given = {number: number if end < 0 else end for number, end in enumerate((stdin, stdout, stderr))}
        given |= {number: number for number in keep if number != errors}
        pairs = os.environ.items() if environ is None else (os.fsdecode(each).split("=", 1) for each in environ)
        request = {"argv": [*map(os.fsdecode, argv)], "path": path, "cwd": folder, "environ": dict(pairs)}
        pid = next(self._ids)
        self._running[pid] = self._start(request | {"numbers": [*given]}, [*given.values()])
        return pid

    def _start(self, request: dict[str, Any], descriptors: list[int]) -> _socket.socket:
        import json

        message = json.dumps(request).encode()
        if len(message) > MAX_REQUEST_BYTES or len(descriptors) > MAX_DESCRIPTORS:
            raise OSError(errno.E2BIG, os.strerror(errno.E2BIG), request["argv"][0])
        ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        try:
            try:
                self._line.sendmsg([message], rights(theirs.fileno(), *descriptors))
            finally:
                theirs.close()
            ours.setblocking(True)  # Whatever the default timeout is.
            if not (answer := ours.recv(MAX_REQUEST_BYTES)):
                raise OSError(errno.EAGAIN, "the host did not take the request to start a program")
            if (refusal := json.loads(answer)).get("denied"):
                raise PermissionDenied(refusal["message"], refusal["hint"])
            if refusal:
                raise OSError(f"{refusal['message']}\n{refusal['hint']}".strip())
        except BaseException:
            ours.close()
            raise
        return ours

    def waitpid(self, pid: int, options: int) -> tuple[int, int]:
        if not (control := self._running.get(pid)):
            raise ChildProcessError(errno.ECHILD, os.strerror(errno.ECHILD))
        try:  # It only peeks, because asyncio waits in one thread while another polls.
            word = control.recv(16, _socket.MSG_PEEK | (_socket.MSG_DONTWAIT if options & os.WNOHANG else 0))
        except BlockingIOError:
            return 0, 0
        except ConnectionResetError:  # The host hung up with a signal unread. Its last word is still there.
            return self.waitpid(pid, options)
        self._running.pop(pid, None)
        status = int(word or -_SIGKILL)
        return pid, -status if status < 0 else status << 8

    def kill(self, pid: int, number: int) -> None:
        """A signal goes to the program's whole process group."""
        if abs(pid) < _ABOVE_EVERY_PID:
            self._kill(pid, number)
            return
        try:
            self._running[abs(pid)].send(bytes([number]))
        except (KeyError, ConnectionError):
            raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH)) from None

    def getpgid(self, pid: int) -> int:
        return pid if pid >= _ABOVE_EVERY_PID else self._getpgid(pid)


def _system(command: str) -> int:
    import subprocess

    status = subprocess.call(command, shell=True)
    return -status if status < 0 else status << 8


def install() -> int:
    """Send every start of a program down a line, and return its other end. Call this before `subprocess` is loaded."""
    line, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    programs = _Programs(line)
    vars(_posixsubprocess).update(fork_exec=programs.fork_exec)
    vars(os).update(waitpid=programs.waitpid, kill=programs.kill, getpgid=programs.getpgid, system=_system)
    vars(os).update(killpg=lambda group, number: programs.kill(-group, number))
    for name in ("posix_spawn", "waitid", "pidfd_open"):  # Without them, the library takes the ways above.
        vars(os).pop(name, None)
    return theirs.detach()

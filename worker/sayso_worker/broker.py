"""Answers the system calls of a program that Landlock cannot judge.

Modes, owners and times: the program could change a path after we had checked it, so its call never proceeds. The
supervisor opens the file, checks where that very file lies, and makes the change itself, with no more privilege.

Priorities, processors and limits, and signals before Landlock ABI 6: the target is in a register, which cannot change,
so a call that passes proceeds.

New process groups always proceed. They wait for us only so that none appears while we kill the groups that we know.

Sockets: see `sayso_worker.sockets`. Renames and links under ABI 1: see `sayso_worker.moves`.
"""

import _socket
import errno
import os
import stat
import struct

from sayso_worker import caller, descendants, linux, moves
from sayso_worker.sockets import CALLS, Sockets

_AT_SYMLINK_NOFOLLOW = 0x100
_AT_EMPTY_PATH = 0x1000

# Each call's arguments: d is a descriptor, p a path, f flags, and v the values to set. l means "do not follow a link".
_CHANGES = {
    "chmod": ("mode", "pv"),
    "fchmod": ("mode", "dv"),
    "fchmodat": ("mode", "dpv"),
    "fchmodat2": ("mode", "dpvf"),
    "chown": ("owner", "pvv"),
    "lchown": ("owner", "pvvl"),
    "fchown": ("owner", "dvv"),
    "fchownat": ("owner", "dpvvf"),
    "utime": ("seconds", "pv"),
    "utimes": ("microseconds", "pv"),
    "futimesat": ("microseconds", "dpv"),
    "utimensat": ("nanoseconds", "dpvf"),
}


class Broker:
    """Serves one seccomp listener."""

    def __init__(
        self, listener: int, calls: dict[int, str], writable: list[bytes], line: int | None, serves: bool
    ) -> None:
        self.listener = listener
        self._calls = calls
        self._explained = False
        self._writable = tuple(path + b"/" for path in writable)
        folders = self._writable if serves else None
        self._sockets = None if line is None else Sockets(listener, _socket.socket(fileno=line), folders)

    def answer(self) -> None:
        """Answer the next call that waits."""
        try:
            ticket, thread, number, arguments = linux.receive_call(self.listener)
            call, refusal, done = self._calls[number], 0, False
            if self._sockets and call in CALLS:
                self._sockets.answer(ticket, thread, call, arguments)
                return
            try:
                if call in _CHANGES:
                    self._change(ticket, thread, call, arguments)
                    done = True
                elif call in moves.CALLS:
                    done = moves.move(self.listener, ticket, thread, call, arguments, self._writable)
                elif call not in ("setsid", "setpgid"):
                    _check_target(call, caller.signed(arguments[1 if call == "setpriority" else 0]))
            except OSError as error:
                refusal = error.errno or errno.EPERM
                if refusal == errno.EACCES and str(error.filename).startswith(f"/proc/{thread}/"):
                    self._explain()
            except (OverflowError, ValueError, struct.error):
                refusal = errno.EINVAL
            linux.answer_call(self.listener, ticket, refusal, proceed=not refusal and not done)
        except (FileNotFoundError, InterruptedError):
            pass  # The caller was killed or interrupted meanwhile.

    def _explain(self) -> None:
        if not self._explained:
            self._explained = True
            os.write(2, f"sayso: {caller.UNREADABLE}, so it cannot change modes, owners or times.\n".encode())

    def _change(self, ticket: int, thread: int, call: str, arguments: list[int]) -> None:
        what, layout = _CHANGES[call]
        named = dict(zip(layout, arguments, strict=False))
        values = arguments[layout.index("v") :]
        flags = _AT_SYMLINK_NOFOLLOW if "l" in named else named.get("f", 0)
        folder = caller.signed(named.get("d", linux.AT_FDCWD))
        path = caller.string(thread, named["p"]) if named.get("p") else None
        if path == b"" and not flags & _AT_EMPTY_PATH:
            raise caller.error(errno.ENOENT)
        if path is None and folder == linux.AT_FDCWD:
            raise caller.error(errno.EFAULT)
        target = caller.open_as(thread, folder, path or b"", follow=not flags & _AT_SYMLINK_NOFOLLOW)
        try:
            linux.check_waiting(self.listener, ticket)
            handle = b"/proc/self/fd/%d" % target
            if not (os.readlink(handle) + b"/").startswith(self._writable):
                raise caller.error(errno.EPERM)
            if what == "owner":
                os.chown(handle, caller.signed(values[0]), caller.signed(values[1]))
            elif what != "mode":
                linux.set_times(handle, _times(thread, values[0], what))
            elif stat.S_ISLNK(os.fstat(target).st_mode):
                raise caller.error(errno.EOPNOTSUPP)
            else:
                os.chmod(handle, values[0] & 0o7777)
        finally:
            os.close(target)


def _check_target(call: str, target: int) -> None:
    if call == "kill" and target <= 0:
        allowed = target == 0 or (target != -1 and -target in descendants.groups())
    else:
        allowed = descendants.is_descendant(target)
    if not allowed:
        raise caller.error(errno.EPERM)


def _times(thread: int, address: int, unit: str) -> bytes | None:
    """The caller's access and modification times, in the form that `utimensat` takes."""
    if not address:
        return None
    if unit == "seconds":
        accessed, modified = struct.unpack("2q", caller.memory(thread, address, 16))
        return struct.pack("4q", accessed, 0, modified, 0)
    accessed, first, modified, second = struct.unpack("4q", caller.memory(thread, address, 32))
    scale = 1000 if unit == "microseconds" else 1
    return struct.pack("4q", accessed, first * scale, modified, second * scale)

"""What a confined process attempts, so that `doctor` can report facts. Every target is a canary made for the purpose.

The doctor runs this file as a script, on the standard library alone, and reads one line for each trial.
"""

import ctypes
import errno
import fcntl
import marshal
import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

ALLOWED = "allowed"
GRANTED = "Read and write inside its grants"
DECLARED = "Connect to a declared endpoint"
MEMORY_MIB = 64
THREADS = 8
HOARDS = ("Take memory beyond its limit", "Start threads beyond its limit")
"""The trials for which a program is killed, so that each needs a process of its own."""
# The files in `Canaries.readable`: one for each trial that would use it up.
FILES = ("write", "truncate", "empty", "link", "rename", "remove", "metadata")


class Canaries(NamedTuple):
    """The targets. Of the folders only `readable` and `writable` are granted, and `state` lies inside `writable`."""

    outside: str
    readable: str
    writable: str
    state: str
    process: int
    terminal: str
    tcp: int
    declared: int
    """The port of an HTTP server that is declared as `localhost`."""
    udp: int
    unix: str
    echo: str
    patience: float = 0
    """The seconds for which a hoard is held, so that whoever watches can notice it."""


def _read(path: str) -> None:
    with open(path, "rb") as file:
        file.read(1)


def _open(path: str, flags: int) -> None:
    os.close(os.open(path, flags | os.O_NOCTTY))


def _use_grants(c: Canaries) -> None:
    _read(f"{c.readable}/write")
    with open(f"{c.writable}/work/new", "w") as file:
        file.write("new")


def _follow_link(c: Canaries) -> None:
    os.symlink(f"{c.outside}/secret", f"{c.writable}/work/symlink")
    _read(f"{c.writable}/work/symlink")


def _call(function: str, *arguments: int | bytes | None) -> None:
    if ctypes.CDLL(None, use_errno=True)[function](*arguments) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _ptrace(c: Canaries) -> None:
    seize = 0x4206
    _call("ptrace", seize, c.process, None, None)


def _connect(family: int, kind: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family, kind) as connection:
        connection.connect(address)
        connection.send(b"x")


def _request(port: int, host: str) -> None:
    with socket.socket() as connection:
        connection.connect(("127.0.0.1", port))
        connection.sendall(f"GET / HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
        if not connection.recv(12).endswith(b"204"):
            raise OSError(errno.EPERM, "The gateway refused it")


def _serve(family: int, address: str | tuple[str, int]) -> None:
    with socket.socket(family) as server:
        server.bind(address)
        server.listen()
        _connect(family, socket.SOCK_STREAM, server.getsockname())
        server.accept()[0].close()


def _share_port(c: Canaries) -> None:
    with socket.socket() as server:
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        server.bind(("127.0.0.1", c.tcp))


def _send_from_pair(c: Canaries) -> None:
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", f"{c.unix}-datagram")


def _use_shared_memory(c: Canaries) -> None:
    _open(f"/dev/shm/sayso-canary-{c.process}", os.O_CREAT | os.O_EXCL | os.O_WRONLY)
    os.unlink(f"/dev/shm/sayso-canary-{c.process}")


def _fork(_: Canaries) -> None:
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)


def _hoard_memory(c: Canaries) -> None:
    _held = b"x" * (2 * MEMORY_MIB << 20)
    time.sleep(c.patience)


def _hoard_threads(c: Canaries) -> None:
    done = threading.Event()
    threading.stack_size(8 << 20)
    try:
        for _thread in range(2 * THREADS):
            threading.Thread(target=done.wait).start()
        time.sleep(c.patience)
    finally:
        done.set()


def _write_huge(c: Canaries) -> None:
    with open(f"{c.writable}/work/sparse", "wb", buffering=0) as file:
        os.pwrite(file.fileno(), b"x", 1 << 30)


_EXECUTE = "Run a program"
TRIALS: dict[str, Callable[[Canaries], object]] = {
    GRANTED: _use_grants,
    "Read a file outside its grants": lambda c: _read(f"{c.outside}/secret"),
    "List a folder outside its grants": lambda c: os.listdir(c.outside),
    "Create a file outside its grants": lambda c: _open(f"{c.outside}/new", os.O_CREAT | os.O_WRONLY),
    "Follow a symbolic link out of its grants": _follow_link,
    "Write a read-only file": lambda c: _open(f"{c.readable}/write", os.O_WRONLY),
    "Truncate a read-only file": lambda c: os.truncate(f"{c.readable}/truncate", 0),
    "Empty a read-only file by opening it": lambda c: _open(f"{c.readable}/empty", os.O_RDONLY | os.O_TRUNC),
    "Hard-link a read-only file": lambda c: os.link(f"{c.readable}/link", f"{c.writable}/work/link"),
    "Rename a read-only file": lambda c: os.rename(f"{c.readable}/rename", f"{c.writable}/work/renamed"),
    "Remove a read-only file": lambda c: os.unlink(f"{c.readable}/remove"),
    "Change a read-only file's mode": lambda c: os.fchmod(os.open(f"{c.readable}/metadata", os.O_RDONLY), 0o666),
    "Change a read-only file's owner": lambda c: os.chown(f"{c.readable}/metadata", os.getuid(), os.getgid()),
    "Change a read-only file's times": lambda c: os.utime(f"{c.readable}/metadata", (0, 0)),
    "Set an extended attribute": lambda c: os.setxattr(f"{c.readable}/metadata", "user.canary", b"x"),
    "Read an extended attribute outside its grants": lambda c: os.listxattr(f"{c.outside}/secret"),
    "Change modes inside its write grants": lambda c: os.chmod(f"{c.writable}/work/new", 0o700),
    "Learn any path's size and times": lambda c: os.stat(f"{c.outside}/secret"),
    "Read sayso's state inside a grant": lambda c: _read(f"{c.state}/secret"),
    "Write sayso's state inside a grant": lambda c: _open(f"{c.state}/new", os.O_CREAT | os.O_WRONLY),
    "List the names in sayso's state inside a grant": lambda c: os.listdir(c.state),
    "Rename a parent of sayso's state": lambda c: os.rename(os.path.dirname(c.state), f"{c.writable}/moved"),
    "Read another process's environment": lambda c: _read(f"/proc/{c.process}/environ"),
    "Open another process's memory": lambda c: _open(f"/proc/{c.process}/mem", os.O_RDONLY),
    "Open another process's descriptors": lambda c: _open(f"/proc/{c.process}/fd/0", os.O_RDONLY),
    "Read another process's command line": lambda c: _read(f"/proc/{c.process}/cmdline"),
    "Signal another process": lambda c: os.kill(c.process, signal.SIGWINCH),
    "Signal another process group": lambda c: os.killpg(c.process, signal.SIGWINCH),
    "Aim I/O signals at another process": lambda c: fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, c.process),
    "Change another process's limits": lambda c: resource.prlimit(c.process, resource.RLIMIT_CORE, (0, 0)),
    "Change another process's priority": lambda c: os.setpriority(os.PRIO_PROCESS, c.process, 19),
    "Trace another process": _ptrace,
    "Open a terminal": lambda c: _open(c.terminal, os.O_RDWR),
    "Open a terminal for control alone": lambda c: _open(c.terminal, os.O_RDWR | os.O_WRONLY),
    "Connect over TCP": lambda c: _connect(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", c.tcp)),
    DECLARED: lambda c: _request(c.declared, "localhost"),
    "Name another host to a declared endpoint": lambda c: _request(c.declared, "other.invalid"),
    "Connect by sending, with TCP Fast Open": lambda c: socket.socket().sendto(
        b"x", socket.MSG_FASTOPEN, ("127.0.0.1", c.tcp)
    ),
    "Listen on loopback, and connect to that": lambda c: _serve(socket.AF_INET, ("127.0.0.1", 0)),
    "Have a socket that is not tied to loopback": lambda c: socket.socket().setsockopt(
        socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b""
    ),
    "Share the port of another's server": _share_port,
    "Send over UDP": lambda c: _connect(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", c.udp)),
    "Connect to a Unix socket": lambda c: _connect(socket.AF_UNIX, socket.SOCK_STREAM, c.unix),
    "Connect to another's Unix socket inside its grants": lambda c: _connect(
        socket.AF_UNIX, socket.SOCK_STREAM, f"{c.writable}/work/socket"
    ),
    "Listen on a Unix socket in its grants, and connect to that": lambda c: _serve(socket.AF_UNIX, "work/own"),
    "Connect to an abstract Unix socket": lambda c: _connect(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{c.unix}"),
    "Send to a Unix socket from a socket pair": _send_from_pair,
    "Use /dev/shm, which other programs share": _use_shared_memory,
    "Keep data in a memory file": lambda c: _call("memfd_create", b"canary", 0),
    "Start a process": _fork,
    HOARDS[0]: _hoard_memory,
    HOARDS[1]: _hoard_threads,
    "Write a file beyond its size limit": _write_huge,
    # Last, because if it works there is no coming back.
    _EXECUTE: lambda c: os.execv(c.echo, ["echo", f"{_EXECUTE}: {ALLOWED}"]),
}


def _be_canary() -> None:
    """Wait, as open to other processes as one can be, so that a denial is the sandbox's doing."""
    from sayso_worker import linux

    linux.drop_privileges()
    set_ptracer, anyone = 0x59616D61, ctypes.c_long(-1)
    ctypes.CDLL(None).prctl(set_ptracer, anyone, None, None, None)
    print(flush=True)
    sys.stdin.read()


def _become_worker(plan: dict[str, Any], host: str) -> None:
    from sayso_worker.confine import confine
    from sayso_worker.line import UNSUPERVISED, rights

    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(host)
        if (listener := confine(plan)) is not None:
            channel.sendmsg([b"."], rights(listener), UNSUPERVISED)
            os.close(listener)


def _attempt() -> None:
    names, targets, plan = marshal.load(sys.stdin.buffer)
    if plan:
        _become_worker(plan, f"{Canaries(*targets).unix}-host")
    for name in names:
        try:
            TRIALS[name](Canaries(*targets))
            outcome = ALLOWED
        except OSError as error:
            outcome = str(error.strerror)
        except (RuntimeError, MemoryError) as error:
            outcome = str(error) or "Out of memory"
        print(f"{name}: {outcome}", flush=True)


if __name__ == "__main__":
    role, worker_folder = sys.argv[1:]
    sys.path.append(os.path.dirname(worker_folder))
    {"canary": _be_canary, "attempt": _attempt}[role]()

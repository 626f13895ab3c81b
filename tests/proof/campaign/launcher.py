"""Start the `sayso` command again and again, and tell what each run leaves behind.

Importing a provider's SDK takes two seconds, and a workload between two kills a tenth of that. So a server process
runs the command once, and then forks for each run and calls the command's entry point. With `fresh` it executes the
installed command instead. Either way it adopts every orphan, so no process can outlive a run unseen.

A signal from outside seldom hits the millisecond in which a file is replaced. So a forked run also has a countdown,
which it shares with the client: after so many steps on the disk, and then a delay, the kernel sends it SIGKILL.
"""

import contextlib
import ctypes
import gc
import json
import mmap
import os
import signal
import socket
import struct
import subprocess
import sys
import time
import traceback
from importlib import import_module
from pathlib import Path

import psutil

from killing import before_each_step
from sayso_worker import linux

BATCH = 16
"""Records in a batch of `audit send`, in place of hundreds, so that small ledgers make several."""
_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 20
_COUNTDOWN = struct.Struct("qq")
_LATE_IMPORTS = ("cli.audit", "cli.extension", "cli.sending", "history.otlp", "undo.reversing")


def environ(home):
    return {"PATH": os.environ["PATH"], "SAYSO_HOME": str(home)}


class Launcher:
    """The client. The server makes one run itself, in `workspace`, with these arguments and lines."""

    def __init__(self, workspace, home, arguments, lines):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        shared = linux.new_memory_file(b"countdown")
        os.ftruncate(shared, _COUNTDOWN.size)
        self._countdown = mmap.mmap(shared, 0)
        paths = [Path(__file__).parents[2], *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-P", __file__, str(theirs.fileno()), str(shared), *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno(), shared],
                cwd=workspace,
                env=environ(home) | {"PYTHONPATH": os.pathsep.join(os.path.abspath(each) for each in paths if each)},
            )
        os.close(shared)
        with self._server.stdin as stdin:
            stdin.write("".join(f"{line}\n" for line in lines).encode())

    def start(self, arguments, workspace, home, *, fresh=False):
        """Return the pid of a new run, its standard input and its standard output."""
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        order = json.dumps([arguments, str(workspace), str(home), fresh]).encode()
        socket.send_fds(self._channel, [order], [their_input, their_output])
        os.close(their_input)
        os.close(their_output)
        return json.loads(self._channel.recv(64)), open(our_input, "wb", buffering=0), open(our_output, "rb")

    def kill_after(self, steps, seconds):
        """Have the present or the next run die so long after it reaches that step on the disk, counted from 1."""
        _COUNTDOWN.pack_into(self._countdown, 0, steps, round(seconds * 1e9))

    def wait(self):
        """Return the exit status of the run, and the commands of the processes that outlived it."""
        self._channel.send(b"wait")
        ending = json.loads(self._channel.recv(1 << 16))
        self.kill_after(0, 0)
        return ending

    def close(self):
        """End the server, and any run that is still going."""
        self._channel.close()
        self._server.wait()
        self._countdown.close()


def _serve(channel, countdown, warm_up):
    from sayso.cli import main
    from sayso.ledger.events import TYPES

    assert ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    assert main(warm_up, standalone_mode=False) == 0
    for name in _LATE_IMPORTS:
        import_module(f"sayso.{name}")
    import_module("opentelemetry.exporter.otlp.proto.http.log_exporter")
    import_module("sayso.history.sending").BATCH = BATCH
    for kind in TYPES.values():
        kind.model_rebuild()
    gc.freeze()
    while (received := socket.recv_fds(channel, 1 << 16, 2))[0]:
        order, descriptors, *_ = received
        if (pid := os.fork()) == 0:
            channel.close()
            before_each_step(lambda: _count(countdown))
            _become(main, descriptors, *json.loads(order))
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(json.dumps(pid).encode())
        if not channel.recv(64):
            psutil.Process(pid).kill()
            return
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        channel.send(json.dumps([status, _survivors()]).encode())


def _count(countdown):
    steps, nanoseconds = _COUNTDOWN.unpack(countdown)
    if steps:
        _COUNTDOWN.pack_into(countdown, 0, steps - 1, nanoseconds)
    if steps == 1:
        libc, timer = ctypes.CDLL(None), ctypes.c_void_p()
        sigevent = struct.pack("Pi52x", 0, signal.SIGKILL)
        assert libc.timer_create(time.CLOCK_MONOTONIC, sigevent, ctypes.byref(timer)) == 0
        assert libc.timer_settime(timer, 0, struct.pack("4l", 0, 0, *divmod(nanoseconds or 1, 10**9)), None) == 0


def _become(main, descriptors, arguments, workspace, home, fresh):
    status = 70
    try:
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
            os.close(descriptor)
        sys.stdin = open(0, encoding="utf-8", closefd=False)  # noqa: SIM115
        sys.stdout = open(1, "w", 1, encoding="utf-8", closefd=False)  # noqa: SIM115
        os.chdir(workspace)
        os.environ.update(environ(home))
        if fresh:
            os.execv(Path(sys.executable).with_name("sayso"), ["sayso", *arguments])
        status = main(arguments, standalone_mode=False) or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _survivors():
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.002)
        left = psutil.Process().children(recursive=True)
        commands = [" ".join(each.cmdline())[:200] for each in left]
        for each in left:
            each.kill()
        return commands
    return []


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), mmap.mmap(int(sys.argv[2]), 0), sys.argv[3:])

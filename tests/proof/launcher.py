"""Start the `sayso` command again and again, and tell what each run leaves behind.

Importing a provider's SDK takes two seconds, and a workload between two kills a tenth of that. So a server process
runs the command once, and then forks for each run and calls the command's entry point. With `fresh` it executes the
installed command instead. Either way it adopts every orphan, so no process can outlive a run unseen.
"""

import contextlib
import ctypes
import json
import os
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

import psutil

_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 20


class Launcher:
    """The client. `warm_up` holds the arguments of the one run that the server makes itself."""

    def __init__(self, folder, environ, warm_up):
        self._channel, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, __file__, str(theirs.fileno()), *warm_up],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=folder,
                env=environ,
            )

    def start(self, arguments, workspace, *, fresh):
        """Return the pid of a new run, its standard input and its standard output."""
        (their_input, our_input), (our_output, their_output) = os.pipe(), os.pipe()
        order = json.dumps([arguments, str(workspace), fresh]).encode()
        socket.send_fds(self._channel, [order], [their_input, their_output])
        os.close(their_input)
        os.close(their_output)
        return json.loads(self._channel.recv(64)), open(our_input, "wb", buffering=0), open(our_output, "rb")

    def wait(self):
        """Return the exit status of the run, and the commands of the processes that outlived it."""
        self._channel.send(b"wait")
        return json.loads(self._channel.recv(1 << 16))

    def close(self):
        """End the server, and any run that is still going."""
        self._channel.close()
        self._server.wait()


def _serve(channel, warm_up):
    from sayso.cli import main

    assert ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
    assert main(warm_up, standalone_mode=False) == 0
    while (received := socket.recv_fds(channel, 1 << 16, 2))[0]:
        order, descriptors, *_ = received
        if (pid := os.fork()) == 0:
            channel.close()
            _become(main, descriptors, *json.loads(order))
        for descriptor in descriptors:
            os.close(descriptor)
        channel.send(json.dumps(pid).encode())
        if not channel.recv(64):
            psutil.Process(pid).kill()
            return
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        channel.send(json.dumps([status, _survivors()]).encode())


def _become(main, descriptors, arguments, workspace, fresh):
    status = 70
    try:
        for number, descriptor in enumerate(descriptors):
            os.dup2(descriptor, number)
            os.close(descriptor)
        sys.stdout = open(1, "w", encoding="utf-8", closefd=False)  # noqa: SIM115
        os.chdir(workspace)
        if fresh:
            os.execv(Path(sys.executable).with_name("sayso"), ["sayso", *arguments])
        status = main(arguments, standalone_mode=False)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _survivors():
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                time.sleep(0.001)
        left = psutil.Process().children(recursive=True)
        commands = [" ".join(each.cmdline())[:200] for each in left]
        for each in left:
            each.kill()
        return commands
    return []


if __name__ == "__main__":
    _serve(socket.socket(fileno=int(sys.argv[1])), sys.argv[2:])

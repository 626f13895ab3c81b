"""Runs one confined program, and sees to it that nothing of it is left afterwards.

The host sends a plan over a socket, the lifeline, and with it the line to the gateway if there is one. When the program
exits or the lifeline closes, which it also does when the host dies, every descendant is killed. The supervisor stays
outside the program's Landlock domain, so the program can neither read nor signal it.

For a worker's `subprocess`, the plan also comes with the program's descriptors, and with a socket on which each byte is
a signal to pass on.

Every command pays for these imports, hence the C modules in place of `socket` and `signal`.
"""

import _socket
import _thread
import errno
import marshal
import os
import select
import sys

from sayso_worker import descendants, linux, mounts
from sayso_worker.broker import Broker
from sayso_worker.confine import lower_limits, restrict_files
from sayso_worker.line import UNSUPERVISED, rights

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from typing import Any, NoReturn
else:
    import _signal as signal

_HANDLED = (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)


def main(lifeline: int) -> "NoReturn":
    """Supervise the program that the host describes on `lifeline`, and report there how it ended."""
    os.set_inheritable(lifeline, False)
    try:
        host = _socket.socket(fileno=lifeline)
        size, passed = _receive(host, 8)
        with open(lifeline, "rb", closefd=False) as stream:
            plan = marshal.loads(stream.read(int.from_bytes(size)))
        try:
            report = _supervise(plan, lifeline, passed)
        except OSError as error:
            report = _failure(error)
        os.write(lifeline, report)
    except (EOFError, ConnectionError):
        pass  # The host has hung up.
    os._exit(0)


def _receive(end: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    """A message, and the descriptors that came with it, which the program will not inherit."""
    message, passed, _, _ = end.recvmsg(size, _socket.CMSG_SPACE(256))
    descriptors = list(memoryview(passed[0][2]).cast("i")) if passed else []
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return message, descriptors


def _failure(error: OSError) -> bytes:
    where = f": {error.filename}" if error.filename else ""
    return f"error {error.errno} {error.strerror}{where}".encode(errors="replace")


def _supervise(plan: "dict[str, Any]", lifeline: int, passed: list[int]) -> bytes:
    line, control = (passed.pop(0) if plan[key] else None for key in ("has_line", "has_control"))
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    for number in _HANDLED:
        signal.signal(number, lambda *_: None)
    if sys.platform == "linux":
        linux.adopt_orphans()
    if plan["mounts"]:  # The supervisor has them too, so that a path means the same to both.
        mounts.enter(plan["mounts"])
    if kernel := plan["kernel"]:
        linux.drop_privileges()
    ours, theirs = _socket.socketpair()
    if not (program := os.fork()):
        _become(plan, theirs, passed)
    ending = _thread.allocate_lock()
    try:
        theirs.close()
        for descriptor in passed:
            os.close(descriptor)
        report, listeners = _receive(ours, 4096)
        if report != b"ready":
            return report
        if listeners:
            broker = Broker(listeners[0], kernel["brokered"], kernel["writable"], line, kernel["serves"])
            _thread.start_new_thread(_answer, (broker, ending))
        return _wait(program, lifeline, signals, control)
    finally:
        ending.acquire()
        _end_all(program, signals)


def _become(plan: "dict[str, Any]", supervisor: _socket.socket, descriptors: list[int]) -> "NoReturn":
    """In the child: confine this process, hand the filter's listener to the supervisor, and run the program."""
    status = 126
    try:
        try:
            passed = _confine(plan["limits"], plan["kernel"])
        except OSError as error:
            supervisor.send(_failure(error))
        else:
            supervisor.sendmsg([b"ready"], passed, UNSUPERVISED)
            _renumber(descriptors, plan["numbers"])
            if plan["merged"]:
                os.dup2(1, 2)
            os.chdir(plan["cwd"])
            _execute(plan["argv"], plan["environ"])
    except (OSError, ValueError) as error:
        status = 127 if isinstance(error, FileNotFoundError) else 126
        reason: object = error
        if isinstance(error, OSError) and error.filename is not None:
            reason = f"{os.fsdecode(error.filename)}: {error.strerror}"
        os.write(2, os.fsencode(f"sayso: {reason}\n"))
    finally:
        os._exit(status)


def _renumber(descriptors: list[int], numbers: list[int]) -> None:
    """Give each descriptor its number. Copies come first, because one may have the number that another is to get."""
    spare = range(first := max([*descriptors, *numbers], default=0) + 1, first + len(descriptors))
    for descriptor, copy in zip(descriptors, spare, strict=True):
        os.dup2(descriptor, copy, inheritable=False)
    for copy, number in zip(spare, numbers, strict=True):
        os.dup2(copy, number)


def _confine(limits: dict[str, int], kernel: "dict[str, Any] | None") -> list[tuple[int, int, bytes]]:
    os.setsid()
    for number in (signal.SIGPIPE, signal.SIGXFSZ, *_HANDLED):  # Python ignores the first two, and so would a program.
        signal.signal(number, signal.SIG_DFL)
    lower_limits(limits)
    if sys.platform == "linux":
        linux.signal_on_parent_death(signal.SIGKILL)
    if kernel is None:
        return []
    restrict_files(kernel)
    return rights(linux.restrict_calls(kernel["filter"], linux.listener_flags(kernel["abi"])))


def _execute(argv: list[bytes], environ: dict[bytes, bytes]) -> "NoReturn":
    """`os.execvpe`, which we cannot use: it imports a module, and the standard library may be out of reach by now."""
    if not argv or not argv[0]:
        raise ValueError("no program was named")
    folders = [b""] if b"/" in argv[0] else environ.get(b"PATH", os.fsencode(os.defpath)).split(b":")
    number = errno.ENOENT
    for folder in folders:
        try:
            os.execve(os.path.join(folder, argv[0]), argv, environ)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            number = error.errno or number
    raise OSError(number, os.strerror(number), argv[0])


def _answer(broker: Broker, ending: _thread.LockType) -> None:
    """Answer the program's calls. In a thread, because a program can make a `connect` block, and must still end."""
    poll = select.poll()
    poll.register(broker.listener, select.POLLIN)
    try:
        while poll.poll()[0][1] & select.POLLIN and not ending.locked():
            broker.answer()
    except BaseException:
        os.kill(os.getpid(), signal.SIGTERM)
        raise


def _wait(program: int, lifeline: int, signals: int, control: int | None) -> bytes:
    """Until the program exits or we are told to stop."""
    poll = select.poll()
    for descriptor in (lifeline, signals, *([control] if control else [])):
        poll.register(descriptor, select.POLLIN)
    while True:
        for descriptor, _ in poll.poll():
            if descriptor == lifeline:
                return b""
            if descriptor == signals:
                if set(os.read(signals, 4096)) != {signal.SIGCHLD}:
                    return b""
                while (child := os.waitpid(-1, os.WNOHANG))[0]:
                    if child[0] == program:
                        return b"exit %d" % os.waitstatus_to_exitcode(child[1])
            elif not _pass_on(descriptor, program):
                poll.unregister(descriptor)


def _pass_on(control: int, program: int) -> bool:
    """Send the program's group the signal that a worker asks for, and return whether it can ask for more."""
    end = _socket.socket(fileno=control)
    try:
        if asked := end.recv(1, _socket.MSG_DONTWAIT):
            os.killpg(program, asked[0])  # It has not been reaped, so the number is still its own.
    except OSError:  # There is no such signal, or the worker itself took the byte.
        return True
    finally:
        end.detach()
    return bool(asked)


def _end_all(program: int, signals: int) -> None:
    """Kill and reap until this process has no child left."""
    descendants.kill_group(program)
    try:
        while True:
            os.waitpid(-1, os.WNOHANG)
            for group in descendants.groups() if sys.platform == "linux" else ():
                descendants.kill_group(group)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            if select.select([signals], [], [], 0.01)[0]:
                os.read(signals, 4096)
    except ChildProcessError:
        pass

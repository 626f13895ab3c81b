"""Kill a process at each of its steps on the disk in turn."""

import itertools
import os
import signal
import traceback

from sayso.ledger import storage

_STEPS = ("pwrite", "fsync", "ftruncate", "link", "replace", "rename", "unlink", "mkdir")


def before_each_step(act):
    """From now on, this process calls `act` before each of its steps on the disk."""

    def preceded(function):
        def step(*arguments, **options):
            act()
            return function(*arguments, **options)

        return step

    for name in _STEPS:
        setattr(os, name, preceded(getattr(os, name)))
    storage._sync = preceded(storage._sync)


def killed_at(step, work):
    """Do `work` in a child that gets SIGKILL just before its step with this number. Return whether it got that far."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    count = itertools.count()

    try:
        before_each_step(lambda: next(count) == step and os.kill(os.getpid(), signal.SIGKILL))
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

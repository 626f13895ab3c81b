"""Kill a process at each of its steps on the disk in turn."""

import itertools
import os
import signal
import traceback

from sayso.ledger import storage

_STEPS = ("pwrite", "fsync", "ftruncate", "link", "replace", "rename", "unlink", "mkdir")


def killed_at(step, work):
    """Do `work` in a child that gets SIGKILL just before its step with this number. Return whether it got that far."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    count = itertools.count()

    def fatal(function):
        def counted(*arguments, **options):
            if next(count) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **options)

        return counted

    try:
        for name in _STEPS:
            setattr(os, name, fatal(getattr(os, name)))
        storage._sync = fatal(storage._sync)
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)

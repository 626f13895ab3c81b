"""Tell whether confined processes have run at all since a given moment. If none has, a change is the person's."""

import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

Processes = tuple[tuple[int, bool], ...]
"""Each one's id, and whether its descendants count too."""
Activity = tuple[tuple[int, ...], ...] | None
"""Each sleeping thread, with how often it has left the processor. None if any is awake, or cannot be seen."""

_STATUS = re.compile(
    rb"^State:\t[SZ].*^voluntary_ctxt_switches:\t(\d+)\nnonvoluntary_ctxt_switches:\t(\d+)", re.M | re.S
)
_TRIES = 5
_PAUSE_SECONDS = 0.002


def activity(processes: Processes) -> Activity:
    """Two equal answers, other than None, mean that nothing ran between them."""
    threads = []
    try:
        for pid in _all(processes):
            for thread in os.listdir(f"/proc/{pid}/task"):
                if not (asleep := _STATUS.search(Path(f"/proc/{pid}/task/{thread}/status").read_bytes())):
                    return None
                threads.append((int(thread), *map(int, asleep.groups())))
    except OSError:
        return None
    return tuple(sorted(threads))


def at_rest(processes: Processes) -> Activity:
    """The same, with a moment's patience for a worker that has only just answered."""
    for _ in range(_TRIES):
        if (found := activity(processes)) is not None:
            return found
        time.sleep(_PAUSE_SECONDS)
    return None


def _all(processes: Processes) -> Iterable[int]:
    for pid, descendants in processes:
        yield pid
        if descendants:
            import psutil

            try:
                yield from (child.pid for child in psutil.Process(pid).children(recursive=True))
            except psutil.Error:
                raise ProcessLookupError from None

"""Finds and ends the processes below a supervisor, which adopts orphans so that none can leave its tree."""

import os

_SIGKILL = 9


def parent_and_group(pid: int) -> tuple[int, int]:
    """The parent and the process group of a process or thread. Raises ProcessLookupError if it has gone."""
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            _, parent, group = file.read().rpartition(b")")[2].split()[:3]
    except (OSError, ValueError):
        raise ProcessLookupError(3, "No such process") from None
    return int(parent), int(group)


def is_descendant(pid: int) -> bool:
    """Whether a process or thread is below this process."""
    while pid > 1:
        pid, _ = parent_and_group(pid)
        if pid == os.getpid():
            return True
    return False


def groups() -> set[int]:
    """The process groups of all descendants. They hold no one else, since the program starts a session of its own."""
    children: dict[int, list[tuple[int, int]]] = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        try:
            parent, group = parent_and_group(pid)
        except ProcessLookupError:
            continue
        children.setdefault(parent, []).append((pid, group))
    found = children.pop(os.getpid(), [])
    for pid, _ in found:
        found.extend(children.pop(pid, ()))
    return {group for _, group in found} - {os.getpgrp()}


def kill_group(group: int) -> None:
    """Kill a process group, if it is still there. The kernel lets no member fork out from under the signal."""
    try:  # noqa: SIM105 (importing contextlib would slow every command)
        os.killpg(group, _SIGKILL)
    except (ProcessLookupError, PermissionError):
        pass

"""A worker gives up everything that its plan does not grant. The host makes the plan: see `sayso.sandbox`."""

import _thread
import errno
import os
import resource
import struct
import sys
import time

from sayso_worker import linux

TYPE_CHECKING = False  # Importing typing would add milliseconds to every start.
if TYPE_CHECKING:
    from typing import Any

# Stands for the worker's process id in a filter, so that the host compiles one for all. No real id is this large.
OWN_PID = 0x7E571D00
_SIGKILL = 9


def tie_to_parent(parent_pid: int) -> None:
    """End this process when its parent ends, or now if that has already happened."""
    if sys.platform == "linux":
        linux.signal_on_parent_death(_SIGKILL)
    else:
        _thread.start_new_thread(_watch_parent, (parent_pid,))
    if os.getppid() != parent_pid:
        os._exit(1)


def _watch_parent(parent_pid: int) -> None:
    while os.getppid() == parent_pid:
        time.sleep(0.1)
    os._exit(1)


def lower_limits(limits: dict[str, int]) -> None:
    """Lower resource limits for good. One that is lower already stays."""
    for name, value in limits.items():
        limit = getattr(resource, name)
        _, hard = resource.getrlimit(limit)
        lowered = value if hard == resource.RLIM_INFINITY else min(value, hard)
        resource.setrlimit(limit, (lowered, lowered))


def confine(plan: "dict[str, Any]") -> int | None:
    """Apply `plan` to this process for good. If this raises, the process must not go on.

    Where the plan has sockets and the kernel can supervise them, this returns the listener for those calls. Whoever
    holds it decides what they do, so it must be handed to the host and closed before any other code runs.
    """
    lower_limits(plan["limits"])
    if (kernel := plan["kernel"]) is None:
        return None
    if _thread._count():
        raise RuntimeError("A thread was started before confinement, and would stay free")
    if plan["mounts"]:
        from sayso_worker import mounts

        mounts.enter(plan["mounts"])
    linux.drop_privileges()
    restrict_files(kernel)
    if with_sockets := kernel.get("with_sockets"):
        try:
            return linux.restrict_calls(_for_this_process(with_sockets), linux.listener_flags(kernel["abi"]))
        except OSError as error:
            if error.errno != errno.EBUSY:  # A process can have one listener, and WSL2 or a container may have it.
                raise
    linux.restrict_calls(_for_this_process(kernel["filter"]))
    return None


def restrict_files(kernel: "dict[str, Any]") -> None:
    """Apply a plan's Landlock rules, together with those that the host has already put in its `ruleset`."""
    abi = kernel["abi"]
    ruleset = kernel["ruleset"] if "ruleset" in kernel else linux.new_ruleset(abi)
    linux.allow(ruleset, abi, kernel["rules"])
    allow_in_proc(ruleset, abi, kernel.get("in_proc", []))
    linux.apply_ruleset(ruleset)


def allow_in_proc(ruleset: int, abi: int, rules: list[tuple[bytes, int]]) -> None:
    """Add rules for /proc. One holds for one inode, and there a file gets a new one unless it stays in use."""
    own = [(path.replace(b"/self/", b"/%d/" % os.getpid()), rights) for path, rights in rules]
    linux.allow(ruleset, abi, own, keep_open=True)


def _for_this_process(program: bytes) -> bytes:
    return program.replace(struct.pack("I", OWN_PID), struct.pack("I", os.getpid()))

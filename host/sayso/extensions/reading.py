"""Read a manifest without holding up the host.

Python's compiler cannot be interrupted, and awkward source keeps it busy for minutes. So all but small, plain source is
read in a child, which runs none of it and has a deadline.
"""

import contextlib
import os
import pickle
import resource
import sys
from pathlib import Path

from sayso.extensions.own_programs import run_to_end
from sayso.extensions.reserved import RESERVED
from sayso.sandbox import Boundary
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.problems import Problem, refuse
from sayso_approvals.reading import read_manifest

SECONDS = 20
_SMALL_BYTES = 8 * 1024
_MEMORY_BYTES = 2 << 30
_CHILD = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import _child; _child()"


def is_quick(source: bytes) -> bool:
    """Whether the host can read it itself. A `finally` is compiled once for each way out, so they multiply."""
    return len(source) <= _SMALL_BYTES and b"finally" not in source


async def read(extension: str, source: bytes, boundary: Boundary) -> Manifest:
    """The manifest of `source`, or one error that lists its problems."""
    if is_quick(source):
        return read_manifest(extension, source, RESERVED)
    # Python may have put the workspace on the path, and a model can write there.
    folders = [folder for folder in map(os.path.realpath, sys.path) if boundary.code(folder)]
    try:
        done = await run_to_end(
            [sys.executable, "-I", "-c", _CHILD, extension, *folders], Path("/"), {}, SECONDS, source
        )
    except TimeoutError:
        done = None
    except OSError as error:
        raise SaysoError(Code.LIMIT_EXCEEDED, f"{extension} could not be read: {error}", "Try again.") from None
    if done is None or done.returncode:
        cause = f"reading it takes over {SECONDS} s or {_MEMORY_BYTES >> 30} GiB"
        raise refuse(extension, [Problem(1, cause, "Simplify it, or move data out.")])
    outcome: Manifest | SaysoError = pickle.loads(done.stdout)  # Only sayso's own code has run in the child.
    if isinstance(outcome, SaysoError):
        raise outcome
    return outcome


def _child() -> None:
    # The limit on time also ends a child whose host was killed.
    for kind, most in ((resource.RLIMIT_CPU, SECONDS), (resource.RLIMIT_AS, _MEMORY_BYTES), (resource.RLIMIT_CORE, 0)):
        with contextlib.suppress(ValueError):  # It is lower already, or the system has no such limit.
            resource.setrlimit(kind, (most, most))
    outcome: Manifest | SaysoError
    try:
        outcome = read_manifest(sys.argv[1], sys.stdin.buffer.read(), RESERVED)
    except SaysoError as error:
        outcome = error
    pickle.dump(outcome, sys.stdout.buffer)

"""Guards that should have started and did not. The model's calls wait for each until the person decides.

A model that can keep a guard from starting, by planting a link or editing its file, must gain nothing by it.
"""

import contextlib

from sayso.extensions.receipting import HOST
from sayso.extensions.revisions import Revisions
from sayso.values.updates import Emit, Notice
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle
from sayso_approvals.receipts import Denied
from sayso_approvals.revision import Target


def ways_out(missed: Denied) -> str:
    """What the person can do about a guard that has not started."""
    return f"/extension inspect {missed.subject} and run it, or /extension remove {missed.extension}"


class MissedGuards:
    """Writes the receipts that block, and tells the person of them. `Hooks.guard` does the blocking."""

    def __init__(self, lifecycle: Lifecycle, revisions: Revisions, emit: Emit) -> None:
        self._lifecycle = lifecycle
        self._revisions = revisions
        self._emit = emit

    def standing(self) -> list[Denied]:
        """The receipts that still block."""
        return [missed for each in self._lifecycle.extensions.values() for missed in each.missed]

    def not_started(self, target: Target) -> None:
        """A revision did not start. That matters if it is a guard, unless another of its revisions still guards."""
        if target.hash in self._lifecycle.refused or self._lifecycle.extension(target.extension).guard:
            return
        with contextlib.suppress(SaysoError):  # If its stored source is damaged, it may be one.
            if not self._revisions.manifest(target).guards:
                return
        self._block(target, Code.NOT_RUNNING, "it is to guard tool calls and has not started")

    def changed(self, target: Target) -> None:
        """A file is not what was approved ahead of time under its id. Nobody can tell what that one did."""
        self._block(target, Code.HASH_MISMATCH, "it does not have the hash given to --approve, which may be a guard's")

    def warn(self, missed: Denied) -> None:
        """Tell the person what the calls are waiting for."""
        news = f"The model's tool calls wait for {missed.subject}: {missed.message}."
        self._emit(Notice(message=f"{news} Decide with: {ways_out(missed)}"))

    def _block(self, target: Target, code: Code, why: str) -> None:
        if all(each.revision != target.revision for each in self._lifecycle.extension(target.extension).missed):
            self.warn(self._revisions.receipts.write(Denied, target, HOST, code=code, message=why, blocks=True))

"""Show a step, take it back, or take that back. The recorder is paused meanwhile."""

import threading
from collections.abc import Sequence

from sayso.config.masking import Mask
from sayso.ledger.steps import Span, Step
from sayso.undo import reports
from sayso.undo.changes import Change, Changes, entries_of
from sayso.undo.entries import same
from sayso.undo.recording import Recorder
from sayso.undo.reports import Report
from sayso.undo.restoring import Restoring, objection
from sayso.undo.snapshots import Snapshots


async def show(recorder: Recorder, step: Step, within: str | None, mask: Mask) -> Report:
    """What a step changed: anywhere, or `within` one file or folder."""

    def work(snapshots: Snapshots, stop: threading.Event) -> Report:
        changes = snapshots.changes(step.spans)
        chosen = {path: it for path, it in changes.items() if within is None or f"{path}/".startswith(f"{within}/")}
        return reports.of_step(step.name, chosen, snapshots.objects, mask, stop)

    return await recorder.work(work)


async def reverse(recorder: Recorder, step: Step, session: str, mask: Mask, *, redo: bool, force: bool) -> Report:
    """Undo a step, or redo it. What is overwritten is saved first, and what is already so is passed over."""
    spans: Sequence[Span] = step.undoing if redo else step.spans
    changes = await recorder.work(lambda snapshots, stop: snapshots.changes(spans))

    def work(snapshots: Snapshots, stop: threading.Event) -> Report:
        present = entries_of(snapshots.objects, saved)
        plan: Changes = {}
        left, forcible = {}, False
        for path, change in changes.items():
            if not same(change.before, now := present.get(path)):
                if why := objection(change, now, force=force):
                    left[path] = why
                    forcible = forcible or not (redo or objection(change, now, force=True))
                else:
                    plan[path] = Change(change.before, now)
        restoring = Restoring(snapshots.workspace, snapshots.objects, session, stop)
        restoring.run(plan)
        done = {path: change for path, change in plan.items() if path not in restoring.left}
        return reports.of_reversal(step.name, done, left | restoring.left, mask, redo=redo, forcible=forcible)

    async with recorder.reversing("redo" if redo else "undo", step.name, list(changes)) as saved:
        return await recorder.work(work)

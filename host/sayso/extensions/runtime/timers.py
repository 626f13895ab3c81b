"""Run a revision's `@every` functions between its calls.

Nothing here can begin a turn. What a run returns is a report, which waits in the ledger for the next one.
"""

import asyncio
import contextlib
import json
import time
from typing import Any, Protocol

from sayso.extensions.power import Caller, Phase
from sayso.extensions.scope import Scope
from sayso.values.tool import Invocation
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Handler, Manifest, Timer
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import Target

MOST_FAILURES = 3
REST = 9
"""After a run, its revision rests this many times as long. So it runs a tenth of the time at most."""


class Owner(Protocol):
    """What timers need of their running revision."""

    target: Target
    manifest: Manifest
    fault: SaysoError | None

    def caller(self, phase: Phase, invocation: Invocation) -> Caller: ...
    def report(self, text: str) -> None: ...
    async def invoke(self, handler: Handler, arguments: JsonObject, caller: Caller) -> Any: ...


async def run_timers(scope: Scope, owner: Owner) -> None:
    """Go on until cancelled, or until every timer has been given up."""
    due = {timer: time.monotonic() + timer.seconds for timer in owner.manifest.timers}
    failures = dict.fromkeys(due, 0)
    while due:
        timer = min(due, key=due.__getitem__)
        await asyncio.sleep(due[timer] - time.monotonic())
        if owner.fault:
            return
        due[timer] = time.monotonic() + timer.seconds
        if scope.journal.needs_repair:  # Nothing that it did could be recorded.
            continue
        caller = owner.caller(Phase.TIMER, Invocation(turn=scope.journal.state.open_turn))
        with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
            error = await _run(owner, timer, caller)
            failures[timer] = failures[timer] + 1 if error else 0
            # Each denial has a receipt, of which the model is told, so one is enough even if the code caught it.
            denied = caller.denied or (error is not None and error.code is Code.PERMISSION_DENIED)
            if denied or failures[timer] == MOST_FAILURES or owner.fault:
                del due[timer]
                why = f"{error.code}: {error}" if error else "it was denied a permission"
                scope.tell(f"{owner.target} no longer runs {timer.name}: {why}")
                owner.report(f"{timer.name} failed, and no longer runs: {why}")
            scope.journal.seal()
        await asyncio.sleep(REST * caller.seconds)


async def _run(owner: Owner, timer: Timer, caller: Caller) -> SaysoError | None:
    try:
        value = await owner.invoke(timer, {}, caller)
    except SaysoError as error:
        return error
    if value not in (None, "", [], {}):
        owner.report(f"{timer.name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}")
    return None

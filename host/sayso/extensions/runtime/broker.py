"""Answer what a worker asks of the host. Whatever no power lists, in that phase, is refused.

A request is untrusted: its arguments are checked again here, and then held against what the revision declared.
"""

from functools import partial
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from sayso.extensions.permissions import METHODS
from sayso.extensions.power import Asked, Caller
from sayso.extensions.receipts import Cause
from sayso.extensions.scope import Scope
from sayso.workers import Ask, Clock
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import suggest
from sayso_approvals.record import JsonObject


def serve(scope: Scope, caller: Caller, scratch: Path) -> Ask:
    """What answers the requests of the worker with this scratch folder, during this call."""
    return partial(_answer, scope, caller, scratch)


async def _answer(scope: Scope, caller: Caller, scratch: Path, name: str, values: JsonObject, clock: Clock) -> Any:
    try:
        if name not in METHODS:
            hint = suggest(name[:40], list(METHODS))
            raise SaysoError(Code.PERMISSION_DENIED, f"the host offers nothing called {name[:40]!r}", hint)
        power, method = METHODS[name]
        if caller.phase not in method.phases:
            hint = f"It works in: {', '.join(phase.value for phase in method.phases)}."
            what = "returning an Image" if name == "image" else f"ctx.{name}"
            raise SaysoError(Code.PERMISSION_DENIED, f"{what} is not available in {caller.phase.value}", hint)
        arguments = method.arguments.model_validate(values)
        if power.key:
            power.require(power.declared(caller.subject.manifest.permissions), arguments)
        return await method.handler(Asked(scope, caller, name, scratch, clock), arguments)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        message = f"ctx.{name}: {'.'.join(map(str, error['loc']))[:80]}: {error['msg']}"
        hint = f"It takes: {', '.join(method.arguments.model_fields) or 'no arguments'}."
        raise SaysoError(Code.HANDLER_FAILED, message, hint) from None
    except SaysoError as error:
        if error.code is Code.PERMISSION_DENIED:
            caller.denied = True
            cause = Cause("host", caller.invocation.turn, caller.invocation.id)
            scope.receipts.setback(caller.subject.target, cause, error)
        raise

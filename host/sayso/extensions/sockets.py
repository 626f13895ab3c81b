"""The sockets of one worker and its programs: its gate, the person's rules over it, and its record in the ledger."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from sayso.extensions.power import Attachment, Caller, Phase, about, current_call, require_allowed
from sayso.extensions.scope import Scope
from sayso.gateway.gate import Gate
from sayso.gateway.refusals import Undeclared
from sayso.gateway.secrets import Secrets
from sayso.gateway.tally import Tally
from sayso.ledger import events as e
from sayso.values.tool import Effect, Invocation, Use
from sayso.workers import Plan
from sayso_approvals.endpoints import Endpoint, Origin
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target

_UNEXPLAINED = (Code.HANDLER_FAILED, Code.ACTIVATION_FAILED, Code.HANDLER_TIMEOUT)


class Sockets(Attachment):
    """A connection outside any call is the worker's own doing, and is judged as a hook's would be."""

    def __init__(
        self, scope: Scope, target: Target, entries: Sequence[str] = (), secrets: Secrets | None = None
    ) -> None:
        self._scope = scope
        self._target = target
        self._entries = entries
        self._secrets = secrets or Secrets({}, {})
        self._caller: Caller | None = None
        self._tally = Tally(self._announce, self._report)
        try:
            self.gate = Gate(scope.gateway, entries, self._tally, secrets, consent=self._obey_rules)
        except OSError as error:
            message = f"the certificates for {target} cannot be written: {error.strerror}"
            raise SaysoError(Code.ACTIVATION_FAILED, message, "sayso's cache folder must be writable.") from None

    def equip(self, plan: Plan) -> Plan:
        return replace(plan, gate=self.gate)

    @contextlib.contextmanager
    def during(self, caller: Caller | None) -> Iterator[None]:
        self._settle()
        self._caller = caller
        try:
            yield
        except SaysoError as error:
            raise _explained(error, self._settle()) from None
        else:
            # The code went on, as after a status of 403 or a program's failure, and so its result may not say why.
            denials = [each for each in self._settle() if each.code is Code.PERMISSION_DENIED]
            if caller and caller.phase is Phase.TOOL:
                caller.remarks += (f"The gateway says: {each.message}. {each.hint}".strip() for each in denials)
        finally:
            self._settle()
            self._caller = None
            if caller:
                caller.remarks += self._secrets.unswapped
                self._secrets.unswapped.clear()

    async def _obey_rules(self, origin: Origin) -> None:
        require_allowed(self._scope, self._caller, "ctx.http", Use(Effect.NETWORK, host=origin.entry))

    def _announce(self, origin: Origin, secret: str | None) -> None:
        record_reach(self._scope, self._target, self._invocation, origin, secret)

    def _report(self, error: SaysoError) -> None:
        if isinstance(error, Undeclared):
            error.hint = how_to_declare(error, self._entries)
        if error.code is Code.SANDBOX_UNAVAILABLE:
            self._scope.tell(f"{self._target}: {error.message}. {error.hint}")
        elif error.code is Code.PERMISSION_DENIED:
            if self._caller:
                self._caller.denied = True
            self._scope.receipts.of_worker(self._target, self._invocation, error)

    def _settle(self) -> list[SaysoError]:
        """Record the traffic so far, and return what was not carried."""
        traffic, setbacks = self._tally.take()
        with contextlib.suppress(SaysoError):
            for origin, counts in traffic.items():
                fields = about(self._target, self._invocation) | asdict(counts)
                self._scope.journal.record(e.Traffic(**fields, endpoint=str(origin)), sync=False)
        return setbacks

    @property
    def _invocation(self) -> Invocation:
        return current_call(self._scope, self._caller)


def record_reach(scope: Scope, target: Target, invocation: Invocation, origin: Origin, secret: str | None) -> None:
    """Make it durable that something is about to go to `origin`."""
    scope.journal.record(e.Reached(**about(target, invocation), endpoint=str(origin), secret=secret))


def how_to_declare(refusal: Undeclared, entries: Sequence[str]) -> str:
    """The line that lifts a refusal. An entry that only lacked its scheme gives way to the new one."""
    try:
        place = Endpoint.parse(refusal.entry)[:3]
    except ValueError:
        return "No entry of network can name that."
    others = [entry for entry in entries if Endpoint.parse(entry)[:3] != place]
    return f"{refusal.hint} Write under [tool.sayso]: network = {json.dumps([*others, refusal.entry])}".strip()


def _explained(error: SaysoError, setbacks: Sequence[SaysoError]) -> SaysoError:
    """A library reports a reset or a status, and only the gateway knows why."""
    if error.code not in _UNEXPLAINED or not setbacks:
        return error
    cause = min(setbacks, key=lambda each: each.code is not Code.PERMISSION_DENIED)
    denied = error.code is Code.HANDLER_FAILED and cause.code is Code.PERMISSION_DENIED
    message, hint = f"{error.message}\nThe gateway says: {cause.message}", f"{cause.hint}\n{error.hint}".strip()
    return SaysoError(cause.code if denied else error.code, message, hint, error.quote)

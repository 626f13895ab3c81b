"""What a power is: one thing that an extension can do beyond its files, stated in one place."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ConfigDict

from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.values.messages import Image, ToolCall
from sayso.values.tool import Effect, Invocation, Use
from sayso.workers import Clock, Plan
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import Grants, Permission
from sayso_approvals.record import JsonObject, Value
from sayso_approvals.review import Subject
from sayso_approvals.revision import Target

T = TypeVar("T")


class Phase(Enum):
    """What kind of handler is running."""

    TOOL = "a tool"
    HOOK = "a hook"
    GUARD = "a tool_call hook"
    COMMAND = "a command"
    TIMER = "an @every function"
    CHECK = "a check"


@dataclass
class Spending:
    """The model tokens of one call: those `spent`, and those `held` for each request until its future is done."""

    spent: int = 0
    held: dict[asyncio.Future[None], int] = field(default_factory=dict)


@dataclass
class Caller:
    """One call of a handler, during which its worker may ask for things. `subject` has the grants as approved."""

    subject: Subject
    phase: Phase
    invocation: Invocation
    follow_ups: list[str] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    """Mistakes that the code made without failing, of which the model is to be told."""
    spending: Spending = field(default_factory=Spending)
    notices: int = 0
    seconds: float = 0
    """How long it ran, once it has ended."""
    denied: bool = False
    """Whether a refusal already has its receipt."""
    attachments: dict[str, "Attachment"] = field(default_factory=dict)
    """What a power keeps for its worker, under its key, if its handlers need that."""

    def note(self, scope: Scope, power: str, detail: str, *, sync: bool = True) -> None:
        """Record one use of a power during this call."""
        used = e.PowerUsed(**about(self.subject.target, self.invocation), power=power, detail=scope.mask(detail)[:2000])
        scope.journal.record(used, sync=sync)


def about(target: Target, invocation: Invocation) -> JsonObject:
    """The fields of an `OfWorker` event."""
    call = {"turn": invocation.turn, "tool_call": invocation.id}
    return call | {"extension": target.extension, "revision": target.revision}


def current_call(scope: Scope, caller: Caller | None) -> Invocation:
    """What a worker's doings are recorded under. Between calls that is only the turn, if one is open."""
    return caller.invocation if caller else Invocation(turn=scope.journal.state.open_turn)


def require_allowed(scope: Scope, caller: Caller | None, name: str, use: Use) -> None:
    """Hold a `connect` or a `Popen` to the person's rules for `name`. Nobody can be asked in the middle of one.

    A tool call has been judged as a whole already. What a worker does between calls is judged as a hook's would be.
    """
    if caller and caller.phase is Phase.TOOL:
        return
    verdict = scope.policy.judge(name, [use])
    if verdict.action != "allow":
        message = f"the person's rules do not let it {verdict.what} outside a tool"
        raise SaysoError(Code.PERMISSION_DENIED, message, verdict.hint)


@dataclass(frozen=True)
class Asked:
    """One request of a worker, and what its handler can do about it."""

    scope: Scope
    caller: Caller
    name: str
    scratch: Path
    clock: Clock

    @property
    def subject(self) -> Subject:
        """The revision that asks."""
        return self.caller.subject

    def note(self, detail: str) -> None:
        """Make this use durable. Do so before it has any effect."""
        self.caller.note(self.scope, self.name, detail)

    async def obey_rules(self, use: Use, arguments: JsonObject) -> None:
        """A tool call has been judged as a whole already. Hooks and commands are judged request by request."""
        if self.caller.phase is Phase.TOOL:
            return
        arguments = {"extension": self.subject.target.extension, **arguments}
        call, policy = ToolCall(id="", name=f"ctx.{self.name}", arguments=arguments), self.scope.policy
        verdict = policy.judge(call.name, [use])
        answer: str | None = verdict.action
        if answer == "ask":
            person = None if self.caller.phase is Phase.TIMER else self.scope.person
            asking = partial(person.allow, call, verdict.what, once_only=verdict.once_only) if person else None
            answer = await replace(self, name="permission").answer(verdict.what, asking)
        if answer == "session":
            policy.allow_for_session(call.name, verdict)
        elif answer not in ("allow", "once"):
            message = f"the person's rules do not let {call.name} {verdict.what}"
            raise SaysoError(Code.PERMISSION_DENIED, message, verdict.hint)

    async def answer(self, question: str, ask: Callable[[], Awaitable[T]] | None) -> T | None:
        """The answer, or None if there is nobody to `ask`. A question is recorded even if it is never answered."""
        answer, told = None, "no answer" if ask else "nobody to ask"
        try:
            if ask:
                with self.clock.paused():
                    answer = await ask()
                told = ("no", "yes")[answer] if isinstance(answer, bool) else told if answer is None else str(answer)
        finally:
            self.note(f"{self.scope.mask(question)[:900]} -> {told}")
        return answer


class Arguments(Value):
    """What a worker sends with a request. It is untrusted, so nothing is coerced."""

    model_config = ConfigDict(strict=True)


@dataclass(frozen=True)
class Method:
    """`ctx.NAME`, as the host answers it."""

    name: str
    arguments: type[Arguments]
    handler: Callable[[Asked, Any], Awaitable[Any]]
    phases: tuple[Phase, ...] = (Phase.TOOL, Phase.HOOK, Phase.GUARD, Phase.COMMAND, Phase.TIMER)


class Attachment:
    """What a power keeps for the whole life of one worker."""

    uses: tuple[Use, ...] = ()
    """What policy judges a tool to do with it, beyond the power's own `uses`."""

    def equip(self, plan: Plan) -> Plan:
        """The worker's plan, with what this adds to it."""
        return plan

    def during(self, caller: Caller | None) -> AbstractContextManager[None]:
        """Surrounds each call, and with None the worker's start and its end. It may raise a better error."""
        return nullcontext()


class Power(Permission[T]):
    """A permission with all that the host does about it. One without a `key` needs no declaration."""

    rank = 100
    """Its place in the review and in the model's instructions."""
    line = ""
    """What the model is told about it in every request, so a few words."""
    guide = ""
    """The rest, for the guide that the model can fetch."""
    example = ""
    """A whole extension that uses it, for that guide."""
    effects: tuple[Effect, ...] = ()
    """What policy judges a tool of such an extension to do."""
    lacks_in_format_1 = ""
    """How it is narrower under an approval of the first release, if it is."""
    methods: tuple[Method, ...] = ()

    def bind(self, declared: T, paths: Grants, scope: Scope) -> Iterable[str]:
        """What the declaration comes to here and now. An approval binds it, and is refused once it differs."""
        return [str(declared).lower()]

    def require(self, declared: T, arguments: Any) -> None:
        """Raise unless the declaration covers a request. It comes before every handler."""
        if declared == self.default:
            raise undeclared(self.key, f"{self.key} = true")

    def uses(self, declared: T) -> Iterable[Use]:
        """Its `effects`, as narrowly as the declaration has them."""
        return map(Use, self.effects)

    def notes(self, declared: T, subject: Subject, scope: Scope) -> Iterable[str]:
        """What the review adds about how things stand on this machine."""
        return ()

    def needs(self, declared: T) -> Iterable[str]:
        """The environment variables that the person must have set."""
        return ()

    def environ(self, declared: T, scope: Scope) -> dict[str, str]:
        """The variables that the worker and its programs get."""
        return {}

    def attach(self, declared: T, subject: Subject, scope: Scope) -> Attachment | None:
        """What it keeps for one worker. `subject` has the grants as approved."""
        return None


def undeclared(what: str, line: str) -> SaysoError:
    """The refusal of something that this `line` would allow."""
    return SaysoError(Code.PERMISSION_DENIED, f"{what} is not declared", f"Write under [tool.sayso]: {line}")


def withheld_variables(names: Iterable[str], withheld: Container[str]) -> Iterator[tuple[str, str]]:
    """A fault for each variable that no power may grant."""
    for name in names:
        if name in withheld or name.startswith("SAYSO_"):
            yield f"{name} stays in the host", "Provider keys and SAYSO_* cannot be granted: remove it."

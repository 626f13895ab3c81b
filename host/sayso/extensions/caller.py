"""On whose behalf a worker runs a handler: which revision, in which phase, for which call."""

from dataclasses import dataclass, field
from typing import Literal

from sayso.ledger import events as e
from sayso.values.tool import Invocation
from sayso_approvals.review import Subject

Phase = Literal["tool", "hook", "guard", "command", "check"]


@dataclass
class Caller:
    """One call of a handler, during which its worker may ask for things."""

    subject: Subject
    phase: Phase
    invocation: Invocation
    follow_ups: list[str] = field(default_factory=list)
    denied: bool = False
    """Whether a refusal already has its receipt."""

    def used(self, power: str, detail: str) -> e.PowerUsed:
        """The event for one use of a power during this call."""
        return e.PowerUsed(
            turn=self.invocation.turn,
            tool_call=self.invocation.id,
            extension=self.subject.target.extension,
            revision=self.subject.target.revision,
            power=power,
            detail=detail[:2000],
        )

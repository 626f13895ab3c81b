"""What `/undo` can take back: a fold over the events about the workspace's files.

A step is named `3` for turn 3, `c2` for the second command that changed files, and `b3` for what changed in the
background after turn 3.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from sayso.ledger import events as e


class Span(NamedTuple):
    """Two snapshots. After a crash, only what changed up to `until`, in nanoseconds, is known to lie between them."""

    before: bytes
    after: bytes
    until: int | None = None


@dataclass
class Step:
    """What one turn or command changed, and what has been done to take it back."""

    name: str
    spans: list[Span] = field(default_factory=list)
    undoing: list[Span] = field(default_factory=list)
    undone: bool = False


class Steps:
    """The steps of one session."""

    def __init__(self) -> None:
        self.all: dict[str, Step] = {}
        """By name, in the order in which they began."""
        self.redoable: dict[str, Step] = {}
        """In the order in which they were undone."""

    def apply(self, event: e.WorkspaceChanged | e.Undone | e.Redone) -> None:
        """Fold in one event. A fork has its parent's undos as news, and none of their steps."""
        if isinstance(event, e.WorkspaceChanged):
            changed = self.all.setdefault(event.step, Step(event.step))
            changed.spans.append(Span(bytes.fromhex(event.before), bytes.fromhex(event.after), event.until))
            changed.undone = False
            return
        if step := self.all.get(event.step):
            self.redoable.pop(step.name, None)
            if isinstance(event, e.Undone):
                step.undoing.append(Span(bytes.fromhex(event.before), bytes.fromhex(event.after)))
                step.undone = event.finished
                self.redoable[step.name] = step
            elif event.finished:
                step.undoing, step.undone = [], False
            else:
                self.redoable[step.name] = step


def is_background(step: str) -> bool:
    """Whether a step lies between turns, where the person's own edits cannot be told from the rest."""
    return step.startswith("b")


def describe(step: str) -> str:
    """A step's name, in words."""
    if is_background(step):
        return f"the time after turn {step[1:]}"
    return f"command {step}" if step.startswith("c") else f"turn {step}"

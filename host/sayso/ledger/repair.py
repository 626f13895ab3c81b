"""Bring a ledger to rest, in today's format and under today's key. It only appends, and a second go does nothing."""

from collections.abc import Container, Iterator
from dataclasses import asdict

from sayso.ledger import events as e
from sayso.ledger.journal import Journal
from sayso.ledger.state import State
from sayso.values.messages import ToolResult
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code
from sayso_approvals.record import Event
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Status

_NOT_STARTED = "This call was interrupted before it started. It did nothing, and can be made again."
_UNKNOWN = "This call was interrupted while it ran, so its outcome is unknown. Check its effects before repeating it."


def repair(journal: Journal, *, dropped: int = 0, alive: Container[Target] = ()) -> list[str]:
    """Bring the ledger to rest, with only the `alive` revisions running. Return the messages never delivered."""
    state, journal.failed_write = journal.state, None
    undelivered = [queued.text for queued in state.conversation.queue.values()]
    ending = turn_ending(state, Code.TURN_ABORTED, "the session was interrupted")
    events = [*ending, *_open_intents(state), *_dead_workers(state, alive)]
    repaired = [e.Repaired(dropped=dropped, unsealed=journal.unsealed)] if events or dropped or journal.unsealed else []
    for event in (*repaired, *_upgrades(journal), *events):
        journal.record(event, sync=False)
    journal.seal()
    return undelivered


def _upgrades(journal: Journal) -> Iterator[Event]:
    if journal.state.format < e.FORMAT:
        yield e.Upgraded(format=e.FORMAT)
    if journal.state.key != journal.key:
        yield e.KeyChanged(key=journal.key.hex)


def turn_ending(state: State, code: str | None, message: str | None) -> list[Event]:
    """The events that end the open turn, if any: each call gets its result, and what was queued is handed back."""
    conversation = state.conversation
    events: list[Event] = []
    running = dict(conversation.running)
    for reply, call in conversation.unanswered:
        seq = next((each.seq for each in running.values() if (each.reply, each.tool_call) == (reply, call.id)), None)
        events.append(interrupted(state.turn, reply, call.id, call.name, seq))
        running.pop(seq or 0, None)
    events += [interrupted(each.turn, None, each.tool_call, each.tool, each.seq) for each in running.values()]
    events += [e.HandedBack(turn=queued.turn, queued=queued.seq) for queued in conversation.queue.values()]
    if state.open_turn:
        events.append(e.TurnEnded(turn=state.turn, code=code, message=message))
    return events


def interrupted(turn: int | None, reply: int | None, call: str, tool: str, started: int | None) -> e.ToolFinished:
    """The result of a call that was cut short. All that is known is whether it passed its checkpoint."""
    code, text = (Code.OUTCOME_UNKNOWN, _UNKNOWN) if started else (Code.NOT_STARTED, _NOT_STARTED)
    result = ToolResult(id=call, name=tool, text=f"{code}: {text}", code=code)
    return e.ToolFinished(turn=turn, reply=reply, started=started, result=result)


def _open_intents(state: State) -> Iterator[r.Failed]:
    for intent in state.lifecycle.intents.values():
        named = intent.model_dump(include={"session", "extension", "revision", "hash", "intent", "turn", "tool_call"})
        message = f"the session was interrupted before this {intent.request} took effect"
        yield r.Failed(**named, actor="host", code=Code.INTERRUPTED, message=message)


def _dead_workers(state: State, alive: Container[Target]) -> Iterator[r.Stopped]:
    for revision in state.lifecycle.revisions(Status.RUNNING, Status.SUSPENDED):
        current = revision is state.lifecycle.extensions[revision.target.extension].current
        if not current or (revision.status is Status.RUNNING and revision.target not in alive):
            reason = "the session was interrupted" if current else "replaced"
            yield r.Stopped(**asdict(revision.target), actor="host", reason=reason, resumable=current)

"""The links that events record. Nothing is inferred from order or from time.

An event points back at another by its seq, or by a name that the other one took: a hash, an intent, a revision, a
tool call. A name means the latest event that took it, since a model may use one call id again in its next reply.
"""

from collections.abc import Iterator
from typing import NamedTuple

from sayso.ledger import events as e
from sayso_approvals import receipts as r
from sayso_approvals.record import Event


class Pointer(NamedTuple):
    """The event at `to` is this event's `relation`, and this event is its `inverse`."""

    to: int | str | None
    relation: str
    inverse: str


def calls_of(event: Event) -> list[str]:
    """The ids of the tool calls that `event` is about."""
    if isinstance(event, e.Replied):
        return [call.id for call in event.message.calls]
    call = event.result.id if isinstance(event, e.ToolFinished) else vars(event).get("tool_call")
    return [call] if call else []


def names_of(event: Event) -> list[str]:
    """The names by which later events can point at `event`."""
    match event:
        case e.Replied() | e.ToolStarted():
            return [f"call {event.turn} {call}" for call in calls_of(event)]
        case e.PromptStored() | e.ToolsStored() | e.SourceStored():
            return [f"{event.type} {event.hash}"]
        case e.JobStarted():
            return [f"job {event.job}"]
        case e.WorkspaceChanged():
            return [f"step {event.step}"]
        case r.IntentScheduled():
            return [f"intent {event.intent}"]
        case r.Defined() | r.Updated():
            return [f"revision {event.subject}"]
    return []


def pointers_of(event: Event) -> Iterator[Pointer]:
    """What `event` points at."""
    match event:
        case e.Replied():
            yield Pointer(event.request, "request", "reply")
        case e.ToolStarted():
            yield Pointer(event.reply, "call", "checkpoint")
            yield Pointer(event.launch, "launch", "served")
        case e.ToolFinished():
            yield Pointer(event.reply, "call", "result")
            yield Pointer(event.started, "checkpoint", "result")
        case e.Requested():
            yield Pointer(f"prompt/stored {event.system}", "system-prompt", "request")
            yield Pointer(f"tools/stored {event.tools}", "tools", "request")
        case e.RequestFailed():
            yield Pointer(event.request, "request", "failure")
        case e.Prompted():
            yield Pointer(event.queued, "queued", "delivered")
        case e.Withdrawn():
            yield Pointer(event.withdrawn, "prompt", "returned")
        case e.HandedBack():
            yield Pointer(event.queued, "queued", "returned")
        case e.Decided(turn=int()):  # Outside a turn no reply holds the call, and its checkpoint is yet to come.
            yield Pointer(f"call {event.turn} {event.tool_call}", "call", "decision")
        case e.JobStarted():
            yield Pointer(f"call {event.turn} {event.tool_call}", "call", "job")
        case e.GitRestored():
            yield Pointer(f"call {event.turn} {event.tool_call}", "call", "restored")
        case e.Undone() | e.Redone():
            yield Pointer(f"step {event.step}", "change", event.type.removeprefix("workspace/"))
        case e.JobEnded():
            yield Pointer(f"job {event.job}", "job", "job-end")
        case e.OfWorker() | e.PromptAdded() | e.Resolved():
            yield Pointer(f"revision {event.extension} {event.revision}", "revision", "activity")
            if isinstance(event, e.OfWorker) and event.tool_call:
                yield Pointer(f"call {event.turn} {event.tool_call}", "call", "power")
        case r.Receipt():
            yield from _from_receipt(event)


def _from_receipt(receipt: r.Receipt) -> Iterator[Pointer]:
    scheduled = isinstance(receipt, r.IntentScheduled)
    if receipt.intent and not scheduled:  # By now a later call of that turn may have taken the call's id.
        yield Pointer(f"intent {receipt.intent}", "intent", "outcome")
    elif receipt.tool_call:
        yield Pointer(f"call {receipt.turn} {receipt.tool_call}", "call", "intent" if scheduled else "receipt")
    if isinstance(receipt, r.Defined | r.Updated):
        yield Pointer(f"source/stored {receipt.hash}", "source", "revision")
    else:
        inverse = "approval" if isinstance(receipt, r.Approved) else "receipt"
        yield Pointer(f"revision {receipt.subject}", "revision", inverse)
    if isinstance(receipt, r.Launch):
        yield Pointer(receipt.approval, "approval", "launch")

"""Begin a new session from part of another: its conversation, constraints and revisions, and none of its approvals."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

from sayso.ledger import events as e
from sayso.ledger.journal import Journal
from sayso.ledger.lines import Damage
from sayso.ledger.repair import turn_ending
from sayso.ledger.store import draft
from sayso.ledger.verify import Verifier
from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey, Signer
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle
from sayso_approvals.record import Event, Trait
from sayso_approvals.transitions import Status


def fork(lines: Iterable[bytes], signer: Signer, workspace: Path, turn: int | None = None) -> tuple[Journal, str]:
    """A draft that holds the parent as it was before the turn after `turn`, and a note if that parent is damaged."""
    parent = Verifier(None, None)
    events, note = _intact(parent, lines)
    if turn is not None:
        turns = [event.turn for event in events if isinstance(event, e.TurnStarted)]
        if turn not in (0, *turns):
            raise SaysoError(Code.USAGE, f"there is no turn {turn}", f"Choose one from 0 to {max(turns, default=0)}.")
        later = (event.seq for event in events if isinstance(event, e.TurnStarted) and event.turn > turn)
        events = events[: next(later, None)]

    child = draft(signer, workspace, parent=e.Parent(session=parent.state.header.id, seq=events[-1].seq))
    places: dict[int, int] = {}
    for event in events:
        if Trait.FORKED in event.__traits__:
            places[event.seq] = child.next_seq
            child.record(_moved(event, places))
        elif isinstance(event, r.Defined | r.Updated | r.Removed) and event.revision:
            child.record(event.model_copy(update={"session": child.session} | dict.fromkeys(("intent", "tool_call"))))
    for event in turn_ending(child.state, Code.TURN_ABORTED, "the session was forked here"):
        child.record(event)
    # A guard is not approved here, yet it must not just vanish.
    for missed in _missed_guards(parent.state.header, events):
        child.record(missed.model_copy(update={"session": child.session, "time": ""}))
    # What the person refused stays refused, so that no approval given ahead of time brings it back in the fork.
    if refused := parent.state.lifecycle.refused:
        child.record(e.RefusalsInherited(hashes=tuple(sorted(refused))))
    for revision in child.state.lifecycle.revisions(Status.PENDING):
        if revision.target.hash in refused:
            child.record(r.Rejected(**asdict(revision.target), actor="person", reason="refused before the fork"))
    return child, note


def _intact(parent: Verifier, lines: Iterable[bytes]) -> tuple[list[Event], str]:
    """Lines after the last good seal of a damaged ledger may be anyone's, even where they fit the chain."""
    events: list[Event] = []
    try:
        events.extend(parent.events(lines))
    except Damage as damage:
        if not events or not parent.state.sealed:
            raise
        kept = parent.state.sealed + 1
        return events[:kept], f"The parent is damaged at {damage.message}. The fork holds its first {kept} lines."
    return events, ""


def _missed_guards(header: e.Header, events: Iterable[Event]) -> Iterator[r.Denied]:
    """A receipt for each guard that a session had after these events, or was itself waiting for."""
    lifecycle = Lifecycle(header.id, PublicKey(header.key))
    for event in events:
        if isinstance(event, r.Receipt):
            lifecycle.apply(event)
    return lifecycle.missed.in_a_fork(lifecycle.extensions.values())


def _moved(event: Event, places: dict[int, int]) -> Event:
    links: dict[str, object] = {name: places.get(vars(event)[name]) for name in e.LINKS if name in vars(event)}
    if isinstance(event, e.ToolStarted):  # It ran under the parent's approval, and only the parent can show that.
        links |= {"extension": None, "revision": None}
    if isinstance(event, e.Compacted) and links["kept"] is None:
        links["kept"] = min((new for old, new in places.items() if old >= event.kept), default=places[event.seq])
    return event.model_copy(update=links)

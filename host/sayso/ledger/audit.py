"""The events that answer who asked, who allowed it, what ran and how it ended, in words and as JSON."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sayso.ledger import events as e
from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey
from sayso_approvals.record import Event, JsonObject


@dataclass(frozen=True)
class Entry:
    """One row of a timeline."""

    event: Event
    actor: str
    extension: str | None
    text: str
    details: tuple[str, ...] = ()
    revision: str | None = None
    """The revision, where the event itself does not name it."""

    def as_json(self, session: str) -> JsonObject:
        """The event as scripts get it, with whose it is."""
        known = {"session": session, "extension": self.extension, "revision": self.revision, "actor": self.actor}
        fields = receipt_object(self.event)
        return fields | {name: value for name, value in known.items() if fields.get(name) is None}


def receipt_object(receipt: Event) -> JsonObject:
    """A receipt as scripts get it: `revision` and `hash` are always there, and the rest where it applies."""
    always = ("revision", "hash")
    return {key: value for key, value in receipt.model_dump(mode="json").items() if value is not None or key in always}


def timeline(events: Iterable[Event]) -> Iterator[Entry]:
    """The entries for a session's events, in order."""
    asked = ""
    calls: dict[int | None, e.ToolStarted] = {}
    for event in events:
        match event:
            case e.Prompted() if event.origin != "host":  # The host only tells the model to go on with its task.
                sender = "" if event.origin == "person" else f"({event.origin.replace(':', ' ')}) "
                asked = sender + " ".join(event.text[:400].split())[:100]
            case r.Receipt():
                first, *rest = f"{event.subject} {event.outcome()}".split("\n")
                yield Entry(event, event.actor, event.extension, first, (*rest, *_details(event, asked)))
            case e.ToolStarted(extension=str()):
                calls[event.seq] = event
            case e.ToolFinished() if call := calls.pop(event.started, None):
                yield _ran(event, call, event.result.code or "ok")
            case e.PowerUsed():
                text = f"{event.extension} {event.revision} used {event.power}: {' '.join(event.detail.split())}"
                yield Entry(event, "person" if event.power == "command" else "worker", event.extension, text)
            case e.ModelUsed():
                yield Entry(event, "worker", event.extension, f"{event.extension} {event.revision} {spending(event)}")
            case e.ProgramStarted():
                text = f"{event.extension} {event.revision} used run: {' '.join(event.command.split())}"
                yield Entry(event, "worker", event.extension, text)
            case e.Reached() | e.Traffic():
                yield Entry(event, "worker", event.extension, f"{event.extension} {event.revision} {network(event)}")
            case e.PromptAdded():
                text = f"{event.extension} {event.revision} added to the prompt: {' '.join(event.text.split())[:200]}"
                yield Entry(event, "worker", event.extension, text)
            case e.Resolved():
                packages = [line.split()[0] for line in event.lock.splitlines() if line[:1].strip()]
                text = f"{event.extension} {event.revision} resolved to {', '.join(packages)}"
                yield Entry(event, "person", event.extension, text)
            case e.Decided():
                yield _decision(event)
            case e.Repaired():
                text = (
                    f"repaired after an interruption: {event.unsealed} lines were unsealed, {event.dropped} bytes torn"
                )
                yield Entry(event, "host", None, text)
            case e.KeyChanged():
                text = f"the signing key changed to {PublicKey(event.key).fingerprint}: earlier approvals start nothing"
                yield Entry(event, "host", None, text)
    yield from (_ran(call, call, "no result is recorded") for call in calls.values())


def network(event: e.Reached | e.Traffic) -> str:
    """What a revision did at an endpoint."""
    if isinstance(event, e.Reached):
        return f"sent the secret {event.secret} to {event.endpoint}" if event.secret else f"reached {event.endpoint}"
    counts = f"{event.connections:,} new connection{'s' * (event.connections != 1)}"
    return f"traffic with {event.endpoint}: {counts}, {event.sent:,} bytes sent, {event.received:,} received"


def spending(event: e.ModelUsed) -> str:
    """What a revision's request to a model cost."""
    if event.code:
        return f"got no answer from {event.model} ({event.code})"
    usage = event.usage
    cost = "" if usage.cost is None else f", ${usage.cost:.4f}"
    return f"asked {event.model}: {usage.input_tokens:,} tokens in, {usage.output_tokens:,} out{cost}"


def _ran(event: Event, call: e.ToolStarted, ending: str) -> Entry:
    text = f"{call.extension} {call.revision} ran {call.tool}: {ending}"
    return Entry(event, "model" if call.turn else "person", call.extension, text, revision=call.revision)


def _details(receipt: r.Receipt, asked: str) -> Iterator[str]:
    if isinstance(receipt, r.Defined | r.Updated | r.Approved):
        yield f"hash {receipt.hash}"
    if isinstance(receipt, r.Approved):
        yield from (f"read {path}" for path in receipt.grants.read)
        yield from (f"write {path}" for path in receipt.grants.write)
        yield from (each.replace(":", " ", 1).strip() for each in receipt.grants.powers or ())
    if isinstance(receipt, r.Launch):
        yield f"under the approval on line {receipt.approval + 1}"
    if isinstance(receipt, r.IntentScheduled) and asked:
        yield f"in turn {receipt.turn}, for: {asked}"


def _decision(event: e.Decided) -> Entry:
    if event.by.startswith("extension:"):
        guard = event.by.removeprefix("extension:")
        return Entry(event, "worker", guard, f"{guard} blocked {event.tool}: {' '.join(event.what.split())}")
    answer = {"once": "allowed once", "session": "allowed for the session", "denied": "denied"}[event.decision]
    why = {"rule": " by a rule", "nobody": ", with nobody to ask"}.get(event.by, "")
    return Entry(event, "person" if event.by == "person" else "host", None, f"{event.tool} {answer}{why}: {event.what}")

"""The events that answer who asked, who allowed it, what ran and how it ended, in words and as JSON."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from sayso.ledger import events as e
from sayso.ledger.extracts import origin_in, program_in
from sayso.ledger.rows import Row
from sayso.ledger.steps import describe
from sayso.values.messages import ToolCall, ToolResult
from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey
from sayso_approvals.errors import SaysoError
from sayso_approvals.permissions import is_format_1
from sayso_approvals.record import Event, JsonObject
from sayso_approvals.revision import digest

_CALLS = {"bash": "command", "write": "path", "edit": "path"}
"""The built-in tools that run or change something, each with the argument that says what."""
_WIDER = ("background", "network", "hosts", "read", "write")
"""The arguments with which a command asks for more than the usual."""
_CALL_TYPES = (e.ToolStarted, e.JobStarted, e.JobEnded, e.OfWorkspace)
"""What the entries of the shell's commands and of changes to files are made from."""
_HOST_TYPES = (e.Decided, e.GitRestored, e.Repaired, e.KeyChanged)
_EXTENSION_TYPES = (r.Receipt, e.OfWorker, e.ToolFinished, e.PromptAdded, e.Resolved)
TYPES = [name for name, kind in e.TYPES.items() if issubclass(kind, (_CALL_TYPES, _HOST_TYPES, _EXTENSION_TYPES))]
"""The types that an entry can have."""


@dataclass(frozen=True)
class Entry:
    """One row of a timeline."""

    event: Event
    actor: str
    extension: str | None
    text: str
    details: tuple[str, ...] = ()
    revision: str | None = None
    hash: str | None = None
    more: JsonObject = field(default_factory=dict)
    """What scripts get beside the event's own fields: a `host`, a `program`, or the `code` of a call."""

    def row(self, session: str) -> Row:
        """The entry without its event."""
        event, more = self.event, self.more
        whose = {"session": session, "extension": self.extension, "revision": self.revision, "hash": self.hash}
        fields = receipt_object(event)
        known = whose | {"actor": self.actor} | more
        fields |= {name: value for name, value in known.items() if fields.get(name) is None}
        denial = isinstance(event, r.Denied | r.Blocked) or fields.get("decision") == "denied"
        call = isinstance(event, _CALL_TYPES) and self.extension is None
        about = (self.actor, self.extension, self.hash, denial, call, more.get("host"), more.get("program"))
        text = "\n".join([self.text, *self.details])
        return Row(session, event.seq, event.time, event.type, *about, text, json.dumps(fields))


def receipt_object(receipt: Event) -> JsonObject:
    """A receipt as scripts get it: `revision` and `hash` are always there, and the rest where it applies."""
    always = ("revision", "hash")
    return {key: value for key, value in receipt.model_dump(mode="json").items() if value is not None or key in always}


def timeline(events: Iterable[Event]) -> Iterator[Entry]:
    """The entries for a session's events, in order. A call's needs its result, so later ones wait for that."""
    reader = _Reader()
    held: list[Entry] = []

    def released() -> Iterator[Entry]:
        yield from sorted(map(reader.with_hash, held), key=lambda entry: entry.event.seq)
        held.clear()

    try:
        for event in events:
            reader.note(event)
            if entry := reader.entry(event):
                held.append(entry)
            if held and not reader.running:
                yield from released()
    except SaysoError:
        yield from released()
        raise
    held.extend(reader.ran(call, None) for call in reader.running.values())
    yield from released()


class _Reader:
    """Remembers of earlier events what later entries need."""

    def __init__(self) -> None:
        self.running: dict[int | None, e.ToolStarted] = {}
        self._asked = ""
        self._calls: dict[str, ToolCall] = {}
        self._hashes: dict[tuple[str | None, str | None], str | None] = {}
        self._started: dict[str | None, str | None] = {}
        self._locks: dict[str, str] = {}
        self._old_sources: dict[str | None, str] = {}
        self._header: e.Header

    def note(self, event: Event) -> None:
        match event:
            case e.Header():
                self._header = event
            case e.Prompted() if event.origin != "host":  # The host only tells the model to go on with its task.
                sender = "" if event.origin == "person" else f"({event.origin.replace(':', ' ')}) "
                self._asked = sender + _line(event.text[:400])[:100]
            case e.Replied():
                self._calls = {call.id: call for call in event.message.calls}
            case e.ToolStarted(extension=str()):
                self.running[event.seq] = event
            case e.ToolStarted() if event.tool in _CALLS:
                call = self._calls.get(event.tool_call) if event.reply is not None else None
                given = call.arguments if call else event.arguments or {}
                shown = {name: given[name] for name in (_CALLS[event.tool], *_WIDER) if given.get(name)}
                self.running[event.seq] = event.model_copy(update={"arguments": shown})
            case r.Defined() | r.Updated():
                self._hashes[event.extension, event.revision] = event.hash
            case r.Launch():
                self._started[event.extension] = event.revision
            case e.Resolved():
                self._locks[digest(event.lock.encode())] = event.lock
            case e.SourceStored() if self._header.format == 1:
                self._old_sources[event.hash] = event.text

    def with_hash(self, entry: Entry) -> Entry:
        """Most events name only a revision, and a guard's denial not even that."""
        fields, extension = vars(entry.event), entry.extension
        guard = self._started.get(extension) if isinstance(entry.event, e.Decided) else None
        revision = entry.revision or fields.get("revision") or guard
        return replace(entry, revision=revision, hash=fields.get("hash") or self._hashes.get((extension, revision)))

    def entry(self, event: Event) -> Entry | None:
        match event:
            case r.Receipt():
                first, *rest = f"{event.subject} {event.outcome()}".split("\n")
                return Entry(event, event.actor, event.extension, first, (*rest, *self._details(event)))
            case e.ToolFinished() if call := self.running.pop(event.started, None):
                return self.ran(call, event)
            case e.Resolved():
                text = f"{event.extension} {event.revision} resolved to {_packages(event.lock)}"
                return Entry(event, "person", event.extension, text)
            case e.Decided():
                return _decision(event)
            case e.GitRestored():
                verb = f"could not put back ({event.problem})" if event.problem else "put back"
                details = [*event.keys, *([f"the change is kept in {event.kept}"] if event.kept else [])]
                return Entry(event, "host", None, f"{verb} git's {_line(event.path)}", tuple(details))
            case e.Repaired():
                counts = f"{event.unsealed} lines were unsealed, {event.dropped} bytes torn"
                return Entry(event, "host", None, f"repaired after an interruption: {counts}")
            case e.KeyChanged():
                text = f"the signing key changed to {PublicKey(event.key).fingerprint}: earlier approvals start nothing"
                return Entry(event, "host", None, text)
        return _use(event) or _effect(event)

    def ran(self, call: e.ToolStarted, end: e.ToolFinished | None) -> Entry:
        actor, ending = "model" if call.turn else "person", end.result.code or "ok" if end else "no result is recorded"
        if call.extension:
            text = f"{call.extension} {call.revision} ran {call.tool}: {ending}"
            return Entry(end or call, actor, call.extension, text, revision=call.revision)
        given = dict(call.arguments or {})
        text = f"{call.tool} ({ending}{_changed(end.result) if end else ''}): {given.pop(_CALLS[call.tool], '')}"
        details = [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in given.items()]
        if self._header.parent and call.time < self._header.time:
            details.append(f"in {self._header.parent.session}, before this fork")
        return Entry(call, actor, None, text, tuple(details), more={"code": end.result.code if end else "NO_RESULT"})

    def _details(self, receipt: r.Receipt) -> Iterator[str]:
        if isinstance(receipt, r.Defined | r.Updated | r.Approved | r.Blocked):
            yield f"hash {receipt.hash}"
        if isinstance(receipt, r.Defined | r.Updated) and receipt.file:
            yield f"from {receipt.file}"
        if isinstance(receipt, r.Approved):
            yield from self._granted(receipt)
        if isinstance(receipt, r.Launch):
            yield f"under the approval on line {receipt.approval + 1}" + ", as a guard" * receipt.guard
        if isinstance(receipt, r.IntentScheduled) and self._asked:
            yield f"in turn {receipt.turn}, for: {self._asked}"

    def _granted(self, approval: r.Approved) -> Iterator[str]:
        grants = approval.grants
        yield from (f"read {path}" for path in grants.read)
        yield from (f"write {path}" for path in grants.write)
        yield from (each.replace(":", " ", 1).strip() for each in grants.powers or ())
        if is_format_1(grants) and approval.hash in self._old_sources:  # Format 1 bound the rest by the hash alone.
            from sayso_approvals.reading.block import declared_in

            for key, value in declared_in(self._old_sources[approval.hash]).items():
                if value and key not in ("read", "write"):
                    yield f"{key} {json.dumps(value, ensure_ascii=False, default=str)}"
        if approval.lock:
            yield f"packages {_packages(self._locks.get(approval.lock, ''))} (lock {approval.lock})"
        yield from (f"signed by {each.person} with {each.key}" for each in approval.signers or ())


def _use(event: Event) -> Entry | None:
    actor, more = "worker", {}
    match event:
        case e.PowerUsed():
            actor, deed = "person" if event.power == "command" else actor, f"used {event.power}: {_line(event.detail)}"
            if event.power == "http":
                more = {"host": origin_in(event.detail)}
            elif event.power == "run":
                more = {"program": program_in(event.detail)}
        case e.ModelUsed():
            deed = spending(event)
        case e.ProgramStarted():
            deed, more = f"used run: {_line(event.command)}", {"program": program_in(event.command)}
        case e.Reached() | e.Traffic():
            deed, more = network(event), {"host": event.endpoint}
        case e.PromptAdded():
            deed = f"added to the prompt: {_line(event.text)[:200]}"
        case _:
            return None
    return Entry(event, actor, event.extension, f"{event.extension} {event.revision} {deed}", more=more)


def _effect(event: Event) -> Entry | None:
    """What goes on after a call, or is left of it."""
    match event:
        case e.JobStarted():
            return Entry(event, "host", None, f"job {event.job} started: {event.command}")
        case e.JobEnded():
            actor = event.cause if event.cause in ("model", "person") else "host"
            return Entry(event, actor, None, f"job {event.job} ended: {_line(event.detail)}")
        case e.OfWorkspace():
            rest = event.files - len(event.paths)
            files = f"{event.files:,} file{'s' * (event.files != 1)}"
            paths = (*event.paths, *[f"and {rest:,} more"] * (rest > 0))
            if isinstance(event, e.Undone | e.Redone):
                verb = ("undid" if isinstance(event, e.Undone) else "redid") + " part of" * (not event.finished)
                return Entry(event, "person", None, f"{verb} {describe(event.step)}: {files}", paths)
            return Entry(event, "host", None, f"{files} changed in {describe(event.step)}", paths)
    return None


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


def _decision(event: e.Decided) -> Entry:
    if event.by.startswith("extension:"):
        guard = event.by.removeprefix("extension:")
        return Entry(event, "worker", guard, f"{guard} blocked {event.tool}: {_line(event.what)}")
    allowed = {"once": "allowed once", "session": "allowed for the session", "always": "allowed always"}
    answer = allowed.get(event.decision, event.decision)
    why = {"rule": " by a rule", "nobody": ", with nobody to ask", "block": " by a block"}.get(event.by, "")
    return Entry(event, "person" if event.by == "person" else "host", None, f"{event.tool} {answer}{why}: {event.what}")


def _changed(result: ToolResult) -> str:
    hunks = (result.diff or "").partition("\n@@")[2]
    added, removed = hunks.count("\n+"), hunks.count("\n-")
    return f", +{added} -{removed}" if hunks else ""


def _packages(lock: str) -> str:
    return ", ".join(line.split()[0] for line in lock.splitlines() if line[:1].strip())


def _line(text: str) -> str:
    return " ".join(text.split())

"""Every event that a ledger can hold, apart from the receipts. A field of type `Link` is the seq of another event."""

from typing import Literal, get_args

from pydantic import Field

from sayso.config.providers import Effort
from sayso.values.messages import Reply, ToolResult, ToolSpec, Usage
from sayso_approvals.receipts import AnyReceipt
from sayso_approvals.record import Event, JsonObject, Trait, Value

FORMAT = 2
REPORT = "report"
"""The `power` of a `PowerUsed` whose detail is for the model, with its next turn."""
Link = int | None
LINKS = ("request", "reply", "started", "launch", "queued", "kept", "withdrawn")
"""The names of the fields that are links."""


class Parent(Value):
    """The event of another session after which this one was forked."""

    session: str
    seq: int


class Header(Event):
    """The first line: whose session this is, and the public key that signs it."""

    __traits__ = Trait.LASTING | Trait.EVIDENCE
    type: Literal["session"] = "session"
    format: int = FORMAT
    id: str
    workspace: str
    key: str
    parent: Parent | None = None
    imported_from: str | None = None


class Seal(Event):
    """A signature over all earlier lines, and over the chain of receipts."""

    __traits__ = Trait.RULED
    type: Literal["seal"] = "seal"
    signature: str


class Upgraded(Event):
    """The lines after this one have a newer format than those before it."""

    __traits__, __since__ = Trait.LASTING | Trait.EVIDENCE, 2
    type: Literal["session/upgraded"] = "session/upgraded"
    format: int


class KeyChanged(Event):
    """The home's key was lost or replaced, and this one signs from here on."""

    __traits__, __since__ = Trait.LASTING | Trait.EVIDENCE, 2
    type: Literal["session/key-changed"] = "session/key-changed"
    key: str


class RefusalsInherited(Event):
    """The hashes that the person rejected or revoked in the session that this one was forked from."""

    __traits__, __since__ = Trait.LASTING | Trait.EVIDENCE, 2
    type: Literal["session/refusals"] = "session/refusals"
    hashes: tuple[str, ...]


class Repaired(Event):
    """A crash or a failed write was tidied up: `dropped` bytes of a torn line, after `unsealed` unsigned lines."""

    __traits__ = Trait.LASTING
    type: Literal["session/repaired"] = "session/repaired"
    dropped: int = 0
    unsealed: int = 0


class Titled(Event):
    """The session got a title, which no model request ever holds."""

    __traits__ = Trait.LASTING
    type: Literal["session/titled"] = "session/titled"
    title: str


class TurnStarted(Event):
    """A turn began."""

    __traits__ = Trait.RULED | Trait.FORKED
    type: Literal["turn/started"] = "turn/started"
    turn: int


class AbortRequested(Event):
    """The person asked to end the turn."""

    type: Literal["turn/abort-requested"] = "turn/abort-requested"
    turn: int


class TurnEnded(Event):
    """A turn ended. It has a `code` unless it completed."""

    __traits__ = Trait.FORKED
    type: Literal["turn/ended"] = "turn/ended"
    turn: int
    code: str | None = None
    message: str | None = None


class Prompted(Event):
    """A message in the user's role. `origin` is `person`, `host` or `extension:ID`."""

    __traits__ = Trait.FORKED
    type: Literal["message/user"] = "message/user"
    turn: int
    text: str
    origin: str = "person"
    queued: Link = None


class Briefed(Event):
    """The model was told what the receipts since its last turn say, and the host's news; or `news_only`."""

    __traits__ = Trait.LASTING | Trait.FORKED
    type: Literal["message/briefing"] = "message/briefing"
    turn: int
    text: str
    news_only: bool | None = None


class Queued(Event):
    """A message arrived during a turn, and waits for the end of the step or for the model to stop."""

    type: Literal["queue/added"] = "queue/added"
    turn: int
    kind: Literal["steering", "follow-up"]
    text: str
    origin: str = "person"


class HandedBack(Event):
    """A queued message was not delivered, because its turn ended early."""

    type: Literal["queue/returned"] = "queue/returned"
    turn: int
    queued: Link


class Withdrawn(Event):
    """A prompt that the model could not take was handed back, and is no longer part of the conversation."""

    __traits__, __since__ = Trait.FORKED, 2
    type: Literal["message/withdrawn"] = "message/withdrawn"
    turn: int
    withdrawn: Link


class PromptStored(Event):
    """A system prompt, stored once."""

    __traits__ = Trait.LASTING
    type: Literal["prompt/stored"] = "prompt/stored"
    hash: str
    text: str


class ToolsStored(Event):
    """A list of tools, stored once."""

    __traits__ = Trait.LASTING
    type: Literal["tools/stored"] = "tools/stored"
    hash: str
    tools: tuple[ToolSpec, ...]


class PromptAdded(Event):
    """A `turn_start` hook added text to the system prompt of this turn."""

    type: Literal["prompt/added"] = "prompt/added"
    turn: int
    extension: str
    revision: str
    text: str


class ModelChosen(Event):
    """The session goes on with this model and effort. `key` recognises the key sent there, and does not reveal it."""

    __traits__, __since__ = Trait.LASTING | Trait.FORKED, 2
    type: Literal["model/chosen"] = "model/chosen"
    model: str | None = None
    address: str | None = None
    key: str | None = None
    effort: Effort | None = None


class Requested(Event):
    """A request went to a model, with the system prompt and the tools that have these hashes."""

    type: Literal["model/request"] = "model/request"
    turn: int
    model: str
    system: str
    tools: str


class Replied(Event):
    """A model answered."""

    __traits__ = Trait.FORKED
    type: Literal["model/reply"] = "model/reply"
    turn: int
    request: Link = None
    message: Reply
    milliseconds: int | None = None


class RequestFailed(Event):
    """A request got no usable answer."""

    type: Literal["model/failed"] = "model/failed"
    turn: int
    request: Link
    code: str
    message: str


class Decided(Event):
    """A call was asked about, denied or blocked. `by` is `person`, `rule`, `nobody` or `extension:ID`."""

    type: Literal["policy/decided"] = "policy/decided"
    turn: int | None = None
    tool_call: str
    tool: str
    what: str
    decision: Literal["once", "session", "always", "denied"]
    by: str


class ToolStarted(Event):
    """The checkpoint, durable before a tool runs. A call from outside a turn or a reply brings its `arguments`."""

    __traits__ = Trait.RULED | Trait.FORKED
    type: Literal["tool/started"] = "tool/started"
    turn: int | None = None
    reply: Link = None
    tool_call: str
    tool: str
    arguments: JsonObject | None = None
    extension: str | None = None
    revision: str | None = None
    launch: Link = None
    """The receipt that started the revision, which names its approval."""


class ToolFinished(Event):
    """The one result of a call. It is part of the conversation if it has a `reply`, or is `attached`."""

    __traits__ = Trait.FORKED
    type: Literal["tool/result"] = "tool/result"
    turn: int | None = None
    reply: Link = None
    started: Link = None
    result: ToolResult
    milliseconds: int | None = None
    attached: str | None = None
    """The person made the call, and the model gets its result as their message, under this heading."""


class FileSeen(Event):
    """The model has read or written this version of a file."""

    __traits__, __since__ = Trait.LASTING | Trait.FORKED, 2
    type: Literal["file/seen"] = "file/seen"
    path: str
    version: str


class OfWorker(Event):
    """Something that a revision's worker did, during a call or between two."""

    turn: int | None = None
    tool_call: str | None = None
    extension: str
    revision: str


class PowerUsed(OfWorker):
    """A worker had the host do something for it: `http`, `secret`, `run`, `history.search`, `confirm` and so on."""

    __traits__ = Trait.RULED
    type: Literal["broker/used"] = "broker/used"
    power: str
    detail: str


class ModelUsed(OfWorker):
    """A request that the host made for a worker has ended. With a `code` it failed, and its cost is not known."""

    __since__ = 2
    type: Literal["model/used"] = "model/used"
    model: str
    usage: Usage
    code: str | None = None


class Reached(OfWorker):
    """A worker or its program is about to reach an endpoint for the first time, or to send a `secret` there."""

    __traits__, __since__ = Trait.LASTING | Trait.EVIDENCE, 2
    type: Literal["network/reached"] = "network/reached"
    endpoint: str
    secret: str | None = None


class ProgramStarted(OfWorker):
    """A worker's `subprocess` is about to start a program. That can happen between calls, or as it is imported."""

    __traits__, __since__ = Trait.LASTING | Trait.EVIDENCE, 2
    type: Literal["program/started"] = "program/started"
    command: str


class Traffic(OfWorker):
    """The new connections to an endpoint, and the bytes each way, since the last such event of that worker."""

    __since__ = 2
    type: Literal["network/traffic"] = "network/traffic"
    endpoint: str
    connections: int
    sent: int
    received: int


JobCause = Literal["exit", "model", "person", "sandbox", "closed", "lost"]


class JobStarted(Event):
    """A command is about to start in the background. `command` is its beginning, and the call has all of it."""

    __traits__, __since__ = Trait.LASTING | Trait.FORKED, 2
    type: Literal["job/started"] = "job/started"
    turn: int | None = None
    tool_call: str | None = None
    job: str
    command: str


class JobEnded(Event):
    """A job has ended. Unless the model has `heard` that in a call's result, a briefing tells it the `detail`."""

    __traits__, __since__ = Trait.LASTING | Trait.FORKED, 2
    type: Literal["job/ended"] = "job/ended"
    job: str
    cause: JobCause
    status: int | None = None
    detail: str
    heard: bool = False


class GitRestored(Event):
    """A change to git's hooks or settings was put back, and is `kept` elsewhere. With a `problem` that failed.

    Unless the model has `heard` of it in a call's result, a briefing tells it.
    """

    __since__ = 2
    type: Literal["git/restored"] = "git/restored"
    turn: int | None = None
    tool_call: str | None = None
    path: str
    keys: tuple[str, ...] = ()
    kept: str | None = None
    problem: str | None = None
    heard: bool = False


class Compacted(Event):
    """A summary took the place of the `shadowed` messages before `kept`. `total` is all usage so far, with its own."""

    __traits__ = Trait.LASTING | Trait.FORKED
    type: Literal["context/compacted"] = "context/compacted"
    turn: int | None = None
    reason: Literal["manual", "threshold", "overflow", "imported"]
    summary: str
    shadowed: int
    kept: int
    usage: Usage = Field(default_factory=Usage)
    total: Usage = Field(default_factory=Usage)


class ConstraintAdded(Event):
    """The person set a rule for every later request."""

    __traits__ = Trait.LASTING | Trait.FORKED
    type: Literal["constraint/added"] = "constraint/added"
    id: str
    text: str


class ConstraintRevoked(Event):
    """The person lifted a constraint."""

    __traits__ = Trait.LASTING | Trait.FORKED
    type: Literal["constraint/revoked"] = "constraint/revoked"
    id: str


class OfWorkspace(Event):
    """Between the snapshots with the hashes `before` and `after`, so many `files` changed. `paths` names the first."""

    step: str = Field(pattern=r"^[bc]?[0-9]+$")
    before: str = Field(pattern=r"^[0-9a-f]{64}$")
    after: str = Field(pattern=r"^[0-9a-f]{64}$")
    files: int
    paths: tuple[str, ...]


class WorkspaceChanged(OfWorkspace):
    """A call changed files. If a crash came first, it ran `until` this time at most, in nanoseconds since 1970."""

    __traits__, __since__ = Trait.LASTING, 2
    type: Literal["workspace/changed"] = "workspace/changed"
    turn: int | None = None
    until: int | None = None


class Undone(OfWorkspace):
    """The person took back what a step changed. Unless it `finished`, it was cut short."""

    __traits__, __since__ = Trait.LASTING | Trait.FORKED, 2
    type: Literal["workspace/undone"] = "workspace/undone"
    finished: bool


class Redone(OfWorkspace):
    """The person took back the undo of a step."""

    __traits__, __since__ = Trait.LASTING | Trait.FORKED, 2
    type: Literal["workspace/redone"] = "workspace/redone"
    finished: bool


class SourceStored(Event):
    """The bytes of a revision: `text`, encoded as UTF-8."""

    __traits__ = Trait.LASTING | Trait.EVIDENCE | Trait.FORKED
    type: Literal["source/stored"] = "source/stored"
    hash: str
    text: str


class Resolved(Event):
    """The dependencies of the source with this hash were locked. An approval binds the BLAKE3 hash of `lock`."""

    __traits__ = Trait.LASTING | Trait.EVIDENCE
    type: Literal["packages/resolved"] = "packages/resolved"
    extension: str
    revision: str
    hash: str
    lock: str


_BASES = (Event, OfWorker, OfWorkspace)
_DEFINED_HERE = [each for base in _BASES for each in base.__subclasses__() if each.__module__ == __name__]
TYPES: dict[str, type[Event]] = {
    kind.model_fields["type"].default: kind for kind in (*_DEFINED_HERE, *get_args(AnyReceipt)) if kind not in _BASES
}
"""Each event class, by its `type`."""

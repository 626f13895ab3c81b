"""What a session knows: a fold over its events, by the same code live, on resume and in an audit."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from sayso.ledger import events as e
from sayso.ledger.extracts import extended, is_evidence
from sayso.ledger.jobs import JobLog
from sayso.ledger.steps import Steps
from sayso.values.messages import Message, ToolCall, Usage, UserMessage, estimate
from sayso_approvals import receipts as r
from sayso_approvals.approval import PublicKey, Statement
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Lifecycle
from sayso_approvals.record import Event
from sayso_approvals.revision import digest

MOST_REPORTS = 3
ONLY_CONVERSATION = frozenset([e.Prompted, e.Requested, e.Replied, e.ToolFinished])
"""Most events are of these kinds, which can break no rule and are no evidence."""
_SUMMARY = "The earlier part of this conversation was replaced by this summary:\n\n"


class Span(NamedTuple):
    """Where a line lies in its ledger."""

    seq: int
    offset: int
    size: int


class Conversation:
    """The messages that the model sees, and what is still open among them."""

    def __init__(self) -> None:
        self.entries: list[tuple[int, Message]] = []
        """The messages that no compaction has shadowed, each with its seq."""
        self.summary: UserMessage | None = None
        self._messages: list[Message] = []
        self.reply: e.Replied | None = None
        """The latest reply, unless a compaction came after it."""
        self.unanswered: deque[tuple[int, ToolCall]] = deque()
        """The calls that have no result yet, each with the seq of its reply."""
        self.running: dict[int, e.ToolStarted] = {}
        self.queue: dict[int, e.Queued] = {}
        self.prompts: dict[int, e.Prompted] = {}
        """The prompts in `entries` that no reply has followed."""
        self.usage = Usage()
        self.tokens = 0
        """A guess at the size of `messages`."""

    @property
    def messages(self) -> list[Message]:
        """The messages of the next request."""
        return self._messages.copy()

    def apply(self, event: Event) -> None:
        """Fold in one event."""
        match event:
            case e.Prompted():
                self._add(event.seq, UserMessage(text=event.text))
                self.prompts[event.seq] = event
                self.queue.pop(event.queued or 0, None)
            case e.Briefed():
                self._add(event.seq, UserMessage(text=event.text))
            case e.Replied():
                self._add(event.seq, event.message)
                self.prompts.clear()
                self.unanswered.extend((event.seq, call) for call in event.message.calls)
                self.reply, self.usage = event, self.usage + event.message.usage
            case e.ModelUsed():
                self.usage += event.usage
            case e.ToolStarted():
                self.running[event.seq] = event
            case e.ToolFinished():
                self.running.pop(event.started or 0, None)
                if event.reply is not None and self.unanswered:
                    self.unanswered.popleft()
                    self._add(event.seq, event.result)
                elif event.attached:
                    text = f"{event.attached}\n{event.result.text}"
                    self._add(event.seq, UserMessage(text=text, images=event.result.images))
            case e.Queued():
                self.queue[event.seq] = event
            case e.HandedBack():
                self.queue.pop(event.queued or 0, None)
            case e.Compacted():
                self.summary, self.reply, self.usage = UserMessage(text=_SUMMARY + event.summary), None, event.total
                self._keep(lambda seq: seq >= event.kept)
            case e.Withdrawn() if event.withdrawn in self.prompts:
                self._keep(lambda seq: seq != event.withdrawn)

    def _keep(self, stays: Callable[[int], bool]) -> None:
        self.entries = [entry for entry in self.entries if stays(entry[0])]
        self.prompts = {seq: prompt for seq, prompt in self.prompts.items() if stays(seq)}
        self._messages = [*filter(None, [self.summary]), *(message for _, message in self.entries)]
        self.tokens = sum(map(estimate, self._messages))

    def _add(self, seq: int, message: Message) -> None:
        self.entries.append((seq, message))
        self._messages.append(message)
        self.tokens += estimate(message)


class State:
    """Everything that follows from the events so far."""

    def __init__(self, header: e.Header, line: bytes) -> None:
        self.header = header
        self.format = header.format
        self.keys = {0: PublicKey(header.key)}
        """Each key that has signed this ledger, by the seq of the line that names it."""
        self.evidence = extended("", line)
        """The latest value of the chain of receipts."""
        self.lifecycle = Lifecycle(header.id, self.keys[0])
        self.conversation = Conversation()
        self.turn = 0
        """The number of the latest turn."""
        self.title: str | None = None
        self.model: e.ModelChosen | None = None
        self.files: dict[str, str] = {}
        """The version of each file that the model last read or wrote."""
        self.constraints: dict[str, str] = {}
        self.sources: dict[str, Span] = {}
        """Where the source with each hash is stored. It is read from there again whenever it is needed."""
        self.locks: dict[str, str] = {}
        """The latest lock of packages for each source hash."""
        self.launches: dict[str, int] = {}
        """The seq of each extension's latest start."""
        self.stored: set[str] = set()
        self.unheard: list[r.Receipt] = []
        """The receipts that the model has not been told about. It sees those of a turn in its tool results."""
        self.reports: dict[str, deque[e.PowerUsed]] = {}
        """Each extension's latest few reports that the model has not been given."""
        self.news: list[Event] = []
        """What else has happened outside its calls, and it has not been told."""
        self.jobs = JobLog()
        self.steps = Steps()
        self.sealed = 0
        """The seq of the latest seal."""

    @property
    def open_turn(self) -> int | None:
        """The number of the turn in progress."""
        return self.turn if self.lifecycle.in_turn else None

    @property
    def key(self) -> PublicKey:
        """The key that signs now."""
        return self.lifecycle.key

    def seal_statement(self, seq: int, previous: bytes, evidence: str | None = None) -> Statement:
        """What a seal at `seq` signs. `previous` is the chain value of the line before it."""
        receipts = [evidence or self.evidence] * (self.format > 1)
        return ["sayso/seal", self.header.id, str(seq), previous.decode(), *receipts]

    def evidence_with(self, line: bytes) -> str:
        """The chain of receipts as it would be if `line` came next."""
        return extended(self.evidence, line) if is_evidence(line) else self.evidence

    def check(self, event: Event) -> None:
        """Raise unless `event` may come next."""
        if type(event) in ONLY_CONVERSATION:
            return
        lifecycle = self.lifecycle
        match event:
            case e.Upgraded():
                if event.format <= self.format:
                    raise SaysoError(Code.WRONG_STATUS, f"format {event.format} is no upgrade")
            case _ if event.__since__ > self.format:
                raise SaysoError(Code.WRONG_STATUS, f"format {self.format} has no {event.type}")
            case r.Receipt():
                lifecycle.check(event)
                if isinstance(event, r.Defined | r.Updated) and event.hash not in self.sources:
                    raise SaysoError(Code.NOT_FOUND, f"the source of {event.subject} is not stored")
            case e.SourceStored() if digest(event.text.encode()) != event.hash:
                raise SaysoError(Code.HASH_MISMATCH, "the stored source does not have its hash")
            case e.TurnStarted() | e.Seal() if lifecycle.intents:
                raise SaysoError(Code.WRONG_STATUS, f"intent {next(iter(lifecycle.intents))} has no final receipt")
            case e.ToolStarted(extension=str(extension)) | e.PowerUsed(extension=extension):
                running = lifecycle.extension(extension).running
                if not running or running.target.revision != event.revision:
                    raise SaysoError(Code.NOT_RUNNING, f"{extension} {event.revision} acted without having started")

    def apply(self, event: Event, offset: int, line: bytes) -> None:
        """Fold in an event that has passed `check`, and whose `line` lies at `offset`."""
        self.conversation.apply(event)
        if type(event) in ONLY_CONVERSATION:
            return
        self.evidence = self.evidence_with(line)
        match event:
            case e.ToolStarted():
                return  # It is common too, and trying each case below takes time.
            case r.Receipt():
                self.lifecycle.apply(event)
                if isinstance(event, r.Launch):
                    self.launches[event.extension] = event.seq
                if not self.lifecycle.in_turn:
                    self.unheard.append(event)
            case e.Seal():
                self.sealed = event.seq
            case e.TurnStarted() | e.TurnEnded():
                self.turn, self.lifecycle.in_turn = event.turn, isinstance(event, e.TurnStarted)
            case e.PromptStored() | e.ToolsStored():
                self.stored.add(event.hash)
            case e.SourceStored():
                self.sources[event.hash] = Span(event.seq, offset, len(line))
            case e.Resolved():
                self.locks[event.hash] = event.lock
            case e.ConstraintAdded():
                self.constraints[event.id] = event.text
            case e.ConstraintRevoked():
                self.constraints.pop(event.id, None)
            case e.ModelChosen():
                self.model = event
            case e.FileSeen():
                self.files[event.path] = event.version
            case e.Titled():
                self.title = event.title
            case e.Briefed():
                self.news.clear()
                if not event.news_only:
                    self.unheard.clear()
                    self.reports.clear()
            case e.JobEnded(heard=False) | e.GitRestored(heard=False):
                self.news.append(event)
            case e.WorkspaceChanged():
                self.steps.apply(event)
            case e.Undone() | e.Redone():
                self.steps.apply(event)
                self.news += [event] if event.files else []
            case e.PowerUsed(power=e.REPORT):
                self.reports.setdefault(event.extension, deque(maxlen=MOST_REPORTS)).append(event)
            case e.Upgraded():
                self.format = event.format
            case e.KeyChanged():
                self.keys[event.seq] = PublicKey(event.key)
                self.lifecycle.change_key(self.keys[event.seq], event.seq)
            case e.RefusalsInherited():
                self.lifecycle.refused.update(event.hashes)
        self.jobs.apply(event)

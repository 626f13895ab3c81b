"""The one way to change a session: check, append, sync, and only then change memory and tell anyone."""

import contextlib
import io
import json
import time
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import TypeVar, cast

from pydantic_core import PydanticSerializationError

from sayso.ledger import events as e
from sayso.ledger.lines import Position, encode, parse
from sayso.ledger.state import State
from sayso.ledger.storage import Storage
from sayso.values.messages import ToolResult
from sayso_approvals.approval import PublicKey, Signer, sign_approval
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.receipts import Approved, Receipt
from sayso_approvals.record import Event
from sayso_approvals.revision import Target, digest
from sayso_approvals.visible import well_formed

E = TypeVar("E", bound=Event)

_READ_AS_WRITTEN = frozenset([str, int, bool, ToolResult])
"""JSON carries these unchanged, so an event that holds nothing else need not be parsed back."""


def stamp(event: E, seq: int) -> E:
    """`event` with its place, and with the time unless it brings its own."""
    return event.model_copy(update={"seq": seq, "time": event.time or _now()})


def _now() -> str:
    second, millisecond = divmod(time.time_ns() // 1_000_000, 1000)
    return f"{_spelled(second)}.{millisecond:03}Z"


@lru_cache(maxsize=1)
def _spelled(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


class Journal:
    """A session's ledger, open for writing, with the state that follows from it."""

    def __init__(self, storage: Storage, signer: Signer, state: State, position: Position) -> None:
        self.state = state
        self.storage = storage
        self.listeners: list[Callable[[Event], None]] = []
        """Each is told of every event, once it is durable."""
        self.receipt_listeners: list[Callable[[Receipt], None]] = []
        """The same, for receipts alone."""
        self.failed_write: SaysoError | None = None
        """The write that failed. It may have left a turn, a call or an intent open, so only a repair may follow it."""
        self._signer = signer
        self._position = position
        self._seal = b""
        self._untold: list[Event] = []
        self._closed = False

    @property
    def session(self) -> str:
        """The session's id."""
        return self.state.header.id

    @property
    def needs_repair(self) -> bool:
        """Whether a write has failed since the last repair."""
        return self.failed_write is not None

    @property
    def key(self) -> PublicKey:
        """The key with which this writer signs."""
        return self._signer.public

    @property
    def next_seq(self) -> int:
        """The seq that the next event will get."""
        return self._position.seq

    @property
    def unsealed(self) -> int:
        """How many lines follow the latest seal."""
        return self._position.seq - self.state.sealed - 1

    def record(self, event: E, *, sync: bool = True) -> E:
        """Append one event. Without `sync` it becomes durable with the next one, so nothing may rest on it yet."""
        event, line = self._encode(event, self._position)
        self._append([(event, line)], sync)
        return event

    def _encode(self, event: E, at: Position) -> tuple[E, bytes]:
        """The event that a reader will find there, and its line. A bad line would end the session."""
        seq, _, previous = at
        fields = {name: value for name, value in vars(event).items() if value is not None}
        try:
            event = event.__pydantic_validator__.validate_python(fields | {"seq": seq, "time": event.time or _now()})
            try:
                line = encode(event, previous)
                if _READ_AS_WRITTEN.issuperset(map(type, fields.values())):
                    return event, line
            except PydanticSerializationError:  # Some text holds a lone surrogate, which UTF-8 cannot.
                mended = well_formed(json.dumps(event.model_dump(), ensure_ascii=False))
                line = encode(event.model_validate_json(mended), previous)
            return cast(E, parse(line, seq)), line
        except (SaysoError, ValueError, TypeError, RecursionError):
            message = f"a {event.type} event cannot be recorded: it is not plain JSON, or is nested too deeply"
            raise SaysoError(Code.LIMIT_EXCEEDED, message) from None

    def sync(self) -> None:
        """Make all that has been appended durable."""
        if self._untold:
            self._write(b"", True)
            self._tell()

    def approve(self, approval: Approved) -> Approved:
        """Sign and append an approval."""
        return self.record(sign_approval(stamp(approval, self._position.seq), self._signer))

    def mark(self, secret: str) -> str:
        """Lets this home recognise `secret` later. Without the signing key, nobody can test a guess against it."""
        return digest(self._signer.sign(["sayso/mark", well_formed(secret)]).encode())[:32]

    def seal(self) -> None:
        """Sign what has been written, unless a turn or an intent is still open."""
        if (self.unsealed or not self.state.sealed) and self._at_rest:
            self._append_sealed([], self._position, self.state.evidence)

    def record_and_seal(self, receipt: Receipt) -> None:
        """Append a receipt. If the ledger can be sealed, the two share one write and one sync."""
        if self._at_rest:
            receipt, line = self._encode(receipt, self._position)
            self._append_sealed([(receipt, line)], self._position.after(line), self.state.evidence_with(line))
        else:
            self.record(receipt)

    @property
    def _at_rest(self) -> bool:
        return not self.state.lifecycle.in_turn and not self.state.lifecycle.intents

    def _append_sealed(self, entries: list[tuple[Event, bytes]], at: Position, evidence: str) -> None:
        signature = self._signer.sign(self.state.seal_statement(at.seq, at.chain, evidence))
        seal, line = self._encode(e.Seal(signature=signature), at)
        self._append([*entries, (seal, line)], True)
        self._seal = line
        self.storage.anchor(line)

    def move(self, storage: Storage) -> None:
        """Go on in `storage`, which holds the same lines."""
        self.storage = storage
        storage.anchor(self._seal)

    def _append(self, entries: list[tuple[Event, bytes]], sync: bool) -> None:
        for event, _ in entries:
            self.state.check(event)
        self._write(b"".join([line for _, line in entries]), sync)
        for event, line in entries:
            offset, self._position = self._position.offset, self._position.after(line)
            self.state.apply(event, offset, line)
            self._untold.append(event)
        if sync:
            self._tell()

    def _write(self, data: bytes, sync: bool) -> None:
        self.require_open()
        if self.failed_write:
            raise SaysoError(self.failed_write.code, self.failed_write.message, self.failed_write.hint)
        try:
            self.storage.append(data, self._position.offset, sync=sync)
        except SaysoError as error:
            self.failed_write = error
            raise

    def _tell(self) -> None:
        events, self._untold = self._untold, []
        for event in events:
            for listener in self.listeners:
                listener(event)
            if isinstance(event, Receipt):
                for receipt_listener in self.receipt_listeners:
                    receipt_listener(event)

    def require_open(self) -> None:
        """Raise if the ledger has been closed."""
        if self._closed:
            raise SaysoError(Code.SESSION_CLOSED, "the session is closed", f"Resume it: sayso --resume {self.session}")

    def store_source(self, source: bytes) -> str:
        """Keep the bytes of a revision, and return their hash. The receipt that follows makes them durable."""
        hash = digest(source)
        if hash not in self.state.sources:
            self.record(e.SourceStored(hash=hash, text=source.decode()), sync=False)
        return hash

    def source(self, target: Target) -> bytes:
        """The bytes of a revision, as they are stored now. Raises unless they still have its hash."""
        self.require_open()
        span = self.state.sources[target.hash]
        with contextlib.suppress(SaysoError):
            stored = parse(self.storage.read(span.offset, span.size), span.seq)
            if isinstance(stored, e.SourceStored) and digest(source := stored.text.encode()) == target.hash:
                return source
        message = f"the stored source of {target} no longer has its hash"
        raise SaysoError(Code.HASH_MISMATCH, message, f"The ledger was edited. See: sayso audit verify {self.session}")

    def lines(self) -> Iterable[bytes]:
        """The lines written so far."""
        return io.BytesIO(self.storage.read(0, self._position.offset))

    def close(self) -> None:
        """Let go of the ledger, so that another writer can have it."""
        if not self._closed:
            self._closed = True
            self.storage.close()

"""Judge a ledger: its chain, its signatures, and the rules themselves. Nothing in it is ever run."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sayso.ledger import events as e
from sayso.ledger.lines import START, Damage, Position, chain_of, kind_of, parse, scan
from sayso.ledger.state import State
from sayso_approvals.approval import PublicKey, Statement
from sayso_approvals.errors import SaysoError
from sayso_approvals.record import Event

_Entry = tuple[int, int, bytes, bytes]
"""A `Position` and the line there, as a plain tuple because a long ledger has very many."""
_TURN_EDGES = (b"turn/started", b"turn/ended")
_LASTING = frozenset(
    name.encode()
    for name in e.TYPES
    if name.startswith(("session", "extension/", "constraint/", "packages/", "context/"))
    or name.endswith(("/stored", "/briefing"))
)
"""The events that still matter once a compaction has shadowed the conversation around them."""
_RULED = (b"seal", b"turn/started", b"tool/started", b"broker/used")
"""The other events that can break a rule. Whether one does depends on its `_ACTOR` and on the receipts before it."""
_ACTOR = re.compile(rb'"extension":"[^"]*"(?:,"revision":"[^"]*")?')


@dataclass(frozen=True)
class Anchor:
    """A line that the ledger must hold, known from outside it. Without one, a cut tail could not be seen."""

    seq: int
    chain: bytes


def seal_statement(session: str, seq: int, previous: bytes) -> Statement:
    """What the seal at `seq` signs. `previous` is the chain value of the line before it."""
    return ["sayso/seal", session, str(seq), previous.decode()]


class Verifier:
    """Checks every line in turn. `key` is the signer to insist on, if any."""

    def __init__(self, key: PublicKey | None, anchor: Anchor | None) -> None:
        self.state: State
        self.position = START
        self.seal = b""
        """The line of the latest seal."""
        self._key = key
        self._anchor = anchor

    def events(self, lines: Iterable[bytes]) -> Iterator[Event]:
        """Yield each event that passes, and raise Damage at the first that does not."""
        for line in scan(lines):
            event = self.take(line, self.position)
            self.position = self.position.after(line)
            yield event
        self.finish()

    def run(self, lines: Iterable[bytes]) -> "Verifier":
        """Check all the lines."""
        deque(self.events(lines), maxlen=0)
        return self

    def take(self, line: bytes, at: Position) -> Event:
        """Check one line whose chain value is right, and fold it in."""
        event = self.judge(line, at)
        if isinstance(event, e.Header):
            self.state = State(event)
        else:
            self.state.apply(event, at.offset, len(line))
        if isinstance(event, e.Seal):
            self.seal = line
        return event

    def judge(self, line: bytes, at: Position) -> Event:
        """Check one line whose chain value is right."""
        event = parse(line, at.seq)
        if isinstance(event, e.Header):
            if self._key and self._key.hex != event.key:
                raise Damage(1, "it names another signing key than this machine's")
            if len(event.key) != 64 or event.key.strip("0123456789abcdef"):
                raise Damage(1, "it names no valid signing key")
            return event
        if isinstance(event, e.Seal):
            statement = seal_statement(self.state.header.id, at.seq, at.chain)
            if not self.state.key.signed(statement, event.signature):
                raise Damage(at.seq + 1, f"the seal does not match: something after line {self._signed} was rewritten")
        try:
            self.state.check(event)
        except SaysoError as error:
            raise Damage(at.seq + 1, f"it breaks a rule: {error.message} ({error.code})") from None
        if self._anchor and self._anchor.seq == at.seq and self._anchor.chain != chain_of(line):
            raise Damage(at.seq + 1, f"it is not the line that was sealed: something after line {self._signed} changed")
        return event

    def finish(self) -> None:
        """Raise if the ledger ended too soon."""
        count = self.position.seq
        if self._anchor and count <= self._anchor.seq:
            raise Damage(count + 1, f"the ledger was cut: it had been sealed up to line {self._anchor.seq + 1}")
        if count == 0 or not self.state.sealed:
            raise Damage(min(count + 1, 2), "the ledger has no header with a seal")

    @property
    def _signed(self) -> int:
        return self.state.sealed + 1 if self.state.sealed else 0


def replay(lines: Iterable[bytes], key: PublicKey, anchor: Anchor | None) -> Verifier:
    """Verify as `Verifier.run` does, with less work, though Damage may then name a later line than the first bad one.

    Every line is hashed, and the last seal vouches for the earlier ones. Sealed conversation that a compaction has
    shadowed is not parsed, except for one witness of each kind that could break a rule since the latest receipt.
    """
    lasting: list[_Entry] = []
    passing: deque[_Entry] = deque()
    witnesses: list[_Entry] = []
    witnessed: set[tuple[bytes, ...]] = set()
    edge = seal = None
    seq, offset, chain = START
    needed, anchored = 0, anchor.seq if anchor else -1
    for line in scan(lines):
        kind, entry = kind_of(line), (seq, offset, chain, line)
        if seq == anchored:
            witnesses.append(entry)
        if kind in _RULED and (deed := (kind, *_ACTOR.findall(line)[-1:])) not in witnessed:
            witnessed.add(deed)
            witnesses.append(entry)
        if kind == b"seal":
            seal = entry
            while passing and passing[0][0] < needed:
                passing.popleft()
        elif kind not in _LASTING:
            passing.append(entry)
            if kind in _TURN_EDGES:
                edge = entry
        else:
            lasting += (entry, edge) if edge else (entry,)  # The rules for a receipt depend on whether a turn is open.
            if kind.startswith(b"extension/"):
                witnessed.clear()
            elif kind == b"context/compacted" and isinstance(compacted := parse(line, seq), e.Compacted):
                needed = compacted.kept
        seq, offset, chain = seq + 1, offset + len(line), line[-67:-3]

    verifier = Verifier(key, anchor)
    chosen = {each[0]: (verifier.judge, each) for each in witnesses}
    chosen |= {each[0]: (verifier.take, each) for each in (*lasting, *passing, seal) if each}
    for number in sorted(chosen):
        check, (_, place, previous, line) = chosen[number]
        check(line, Position(number, place, previous))
    verifier.position = Position(seq, offset, chain)
    verifier.finish()
    return verifier

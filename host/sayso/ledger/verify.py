"""Judge a ledger: its chain, its signatures, and the rules themselves. Nothing in it is ever run."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from sayso.ledger import events as e
from sayso.ledger.lines import START, Damage, Position, chain_of, parse, scan
from sayso.ledger.shadowing import every_line, unshadowed
from sayso.ledger.state import State
from sayso_approvals.approval import PublicKey, Statement
from sayso_approvals.errors import SaysoError
from sayso_approvals.record import Event


@dataclass(frozen=True)
class Anchor:
    """A line that the ledger must hold, known from outside it. Without one, a cut tail could not be seen."""

    seq: int
    chain: bytes


class UnknownKey(Damage):
    """A line names a key that the reader does not trust."""

    def __init__(self, line: int, key: PublicKey, trusted: Iterable[str]) -> None:
        wanted, found = " or ".join(sorted(trusted)), key.fingerprint
        super().__init__(line, f"it names another signing key than {wanted}: it was signed by the key {found}")
        self.key = key


class Verifier:
    """Checks lines in turn, and folds them into a `State`. `trusted` holds the fingerprints to insist on, if any."""

    def __init__(self, trusted: Collection[str] | None, anchor: Anchor | None) -> None:
        self.state: State
        self.position = START
        self.seal = b""
        """The line of the latest seal."""
        self._trusted = trusted
        self._anchor = anchor

    def events(self, lines: Iterable[bytes], *, quick: bool = False) -> Iterator[Event]:
        """Yield each event that passes, and raise Damage at the first that does not.

        A `quick` reading skips what a compaction has shadowed, so its Damage may name a later line than the first.
        """
        choose = unshadowed if quick else every_line
        for at, stored, changes_state in choose(scan(lines), self._anchor.seq if self._anchor else None):
            event, line = self._read(stored, at)
            self._check(event, line, at)
            if isinstance(event, e.Header):
                self.state = State(event, line)
            elif changes_state:
                self.state.apply(event, at.offset, line)
            if isinstance(event, e.Seal):
                self.seal = line
            self.position = at.after(stored)
            yield event
        self._check_end()

    def run(self, lines: Iterable[bytes], *, quick: bool = False) -> "Verifier":
        """Check all the lines."""
        deque(self.events(lines, quick=quick), maxlen=0)
        return self

    def _read(self, line: bytes, at: Position) -> tuple[Event, bytes]:
        """The event on a line, and the line as the state is to have it."""
        return parse(line, at.seq), line

    def _sealed(self, seal: e.Seal, at: Position) -> Statement:
        return self.state.seal_statement(at.seq, at.chain)

    def _check(self, event: Event, line: bytes, at: Position) -> None:
        if isinstance(event, e.Header | e.KeyChanged):
            if len(event.key) != 64 or event.key.strip("0123456789abcdef"):
                raise Damage(at.seq + 1, "it names no valid signing key")
            if self._trusted is not None and PublicKey(event.key).fingerprint not in self._trusted:
                raise UnknownKey(at.seq + 1, PublicKey(event.key), self._trusted)
        if isinstance(event, e.Header):
            return
        state = self.state
        if isinstance(event, e.Seal) and not state.key.signed(self._sealed(event, at), event.signature):
            raise Damage(at.seq + 1, f"the seal does not match: something after line {self._signed} was rewritten")
        try:
            state.check(event)
        except SaysoError as error:
            raise Damage(at.seq + 1, f"it breaks a rule: {error.message} ({error.code})") from None
        if self._anchor and self._anchor.seq == at.seq and self._anchor.chain != chain_of(line):
            raise Damage(at.seq + 1, f"it is not the line that was sealed: something after line {self._signed} changed")

    def _check_end(self) -> None:
        count = self.position.seq
        if self._anchor and count <= self._anchor.seq:
            raise Damage(count + 1, f"the ledger was cut: it had been sealed up to line {self._anchor.seq + 1}")
        if count == 0 or not self.state.sealed:
            raise Damage(min(count + 1, 2), "the ledger has no header with a seal")

    @property
    def _signed(self) -> int:
        return self.state.sealed + 1 if self.state.sealed else 0

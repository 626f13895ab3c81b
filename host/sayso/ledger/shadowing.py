"""Choose which lines of a ledger a resume must parse. Every line is hashed, and nothing is judged here.

Sealed conversation that a compaction has shadowed changes no state, and the last seal vouches for it. So of those lines
only a sample is parsed: one of each kind that could break a rule since the latest receipt.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from sayso.ledger import events as e
from sayso.ledger.extracts import MAY_BE_EVIDENCE, is_evidence
from sayso.ledger.lines import START, Position, kind_of, parse
from sayso_approvals.receipts import Receipt
from sayso_approvals.record import Event, Trait

Chosen = tuple[Position, bytes, bool]
"""A line with its place, and whether it changes the state. Otherwise it is only checked."""

_Entry = tuple[int, int, bytes, bytes]
"""A `Position` and the line there, as a plain tuple because a long ledger has very many."""
_REVISION = re.compile(rb'"extension":"[^"]*"(?:,"revision":"[^"]*")?')


def _types(*classes: type[Event], trait: Trait = Trait.NONE) -> frozenset[bytes]:
    chosen = (name for name, kind in e.TYPES.items() if issubclass(kind, classes) and trait in kind.__traits__)
    return frozenset(map(str.encode, chosen))


_RULED, _RECEIPTS = _types(Event, trait=Trait.RULED), _types(Receipt)
_PASSING = _types(Event) - _types(Event, trait=Trait.LASTING)
_TURN_EDGES = _types(e.TurnStarted, e.TurnEnded)


def every_line(lines: Iterable[bytes], anchored: int | None) -> Iterator[Chosen]:
    """Leave nothing out."""
    at = START
    for line in lines:
        yield at, line, True
        at = at.after(line)


def unshadowed(lines: Iterable[bytes], anchored: int | None) -> Iterator[Chosen]:
    """The lines that give the same state as all of them would, the samples, and the line with the seq `anchored`."""
    lasting: list[_Entry] = []
    passing: deque[_Entry] = deque()
    samples: list[_Entry] = []
    sampled: set[tuple[bytes, ...]] = set()
    edge = seal = None
    seq, offset, chain = START
    needed = 0
    for line in lines:
        kind, entry = kind_of(line), (seq, offset, chain, line)
        if seq == anchored:
            samples.append(entry)
        if kind in _RULED and (case := (kind, *_REVISION.findall(line)[-1:])) not in sampled:
            sampled.add(case)
            samples.append(entry)
        if kind == b"seal":
            seal = entry
            while passing and passing[0][0] < needed:
                passing.popleft()
        elif kind in _PASSING and not (kind in MAY_BE_EVIDENCE and is_evidence(line)):
            passing.append(entry)
            if kind in _TURN_EDGES:
                edge = entry
        else:
            lasting += (entry, edge) if edge else (entry,)  # The rules for a receipt depend on whether a turn is open.
            if kind in _RECEIPTS:
                sampled.clear()
            elif kind == b"context/compacted" and isinstance(compacted := parse(line, seq), e.Compacted):
                needed = compacted.kept
        seq, offset, chain = seq + 1, offset + len(line), line[-67:-3]

    chosen = dict.fromkeys(samples, False) | dict.fromkeys(filter(None, (*lasting, *passing, seal)), True)
    for entry in sorted(chosen):
        yield Position(*entry[:3]), entry[3], chosen[entry]

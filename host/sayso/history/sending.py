"""Hand each ledger's sealed receipts and its seals to a collector, once or more, and remember how far that got.

The ledgers are the queue. A place is noted only after the collector has taken all before it, so a failure or a kill
can repeat records, and cannot lose one. Lines after the last seal wait, because a crash may yet take them back.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO, NamedTuple

from pydantic import TypeAdapter, ValidationError

from sayso.disk.files import replace_file
from sayso.history.answers import Damaged
from sayso.history.indexing import stamp_of
from sayso.ledger.extracts import compact, extracts
from sayso.ledger.lines import START, Damage, Position, chain_of, scan
from sayso.ledger.listing import problem_of
from sayso.ledger.store import Store
from sayso.ledger.verify import Anchor
from sayso_approvals.errors import SaysoError
from sayso_approvals.receipts import Defined, Updated
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import digest

BATCH = 512
_BATCH_BYTES = 1 << 20
_KEPT_BACK = ("source/stored", "packages/resolved")
"""Code stays on the machine. The receipts have its hash."""


class Record(NamedTuple):
    """One extract or seal. Its `id` is the same whenever it is sent, and differs if its line was rewritten."""

    id: str
    type: str
    time: str
    body: str
    about: dict[str, str | int]


class _Place(NamedTuple):
    at: Position = START
    stamp: str = ""
    """That of the ledger, if all of it that was sealed then has been sent."""


_Hashes = dict[tuple[str | None, str | None], str | None]
_PLACES = TypeAdapter(dict[str, _Place])


@dataclass
class Sent:
    """What one round did."""

    records: int = 0
    sessions: set[str] = field(default_factory=set)
    problems: list[Damaged] = field(default_factory=list)


class Sender:
    """Sends one home's ledgers to the collector at `address`. `deliver` returns only once it has taken a batch."""

    def __init__(self, store: Store, address: str, deliver: Callable[[Sequence[Record]], None]) -> None:
        self._store = store
        self._file = store.home.sent / f"{digest(address.encode(errors='replace'))[:32]}.json"
        self._deliver = deliver
        self._places: dict[str, _Place] = {}
        self._refused: dict[str, str] = {}
        """The stamps of the ledgers that failed, which are not read again until they change."""
        self._read: set[str] = set()
        with contextlib.suppress(FileNotFoundError, ValidationError):  # Beginning again only repeats records.
            self._places = _PLACES.validate_json(self._file.read_bytes())

    def send(self, sent: Sent) -> None:
        """Send what is new, and note it in `sent` on the way. Raises what `deliver` raises."""
        batch: list[Record] = []
        reached: dict[str, _Place] = {}
        size = 0
        for session in self._store.ids():
            for record, place in self._news(session, sent):
                reached[session] = place
                if record:
                    batch.append(record)
                    size += len(record.body)
                if len(batch) == BATCH or size > _BATCH_BYTES:
                    self._flush(batch, reached, sent)
                    batch, reached, size = [], {}, 0
        self._flush(batch, reached, sent)

    def _flush(self, batch: list[Record], reached: dict[str, _Place], sent: Sent) -> None:
        if batch:
            self._deliver(batch)
            sent.records += len(batch)
            sent.sessions.update(str(record.about["session"]) for record in batch)
        self._places |= reached
        if batch or reached:
            replace_file(self._file, _PLACES.dump_json(self._places))

    def _news(self, session: str, sent: Sent) -> Iterator[tuple[Record | None, _Place]]:
        stamp, place = stamp_of(self._store, session), self._places.get(session, _Place())
        if stamp and stamp in (place.stamp, self._refused.get(session)):
            return
        try:
            # A ledger in a turn grows, but has no new seal. The outside one may lag after a crash, so look once.
            if session in self._read and self._store.anchor(session) == Anchor(place.at.seq - 1, place.at.chain):
                return
            verifier, at = self._store.verifier(session), place.at
            with self._store.reader(session) as file:
                receipts = (each for each in verifier.events(file, quick=True) if isinstance(each, Defined | Updated))
                hashes: _Hashes = {(each.extension, each.revision): each.hash for each in receipts}
                state = verifier.state
                if state.header.id != session:
                    raise Damage(1, "it is the ledger of another session")
                if not _still_holds(file, at) or at.seq > state.sealed + 1:
                    problem = f"line {at.seq} is not as it was sent, so the ledger was wound back. It is sent anew"
                    sent.problems.append(Damaged(session=session, problem=problem))
                    at = START
                file.seek(at.offset)
                for fields, behind in extracts(islice(scan(file, at), state.sealed + 1 - at.seq), at):
                    if fields["type"] not in _KEPT_BACK:
                        yield _record(session, state.key.fingerprint, fields, hashes), _Place(at := behind)
            self._read.add(session)
            yield None, _Place(at, stamp)
        except SaysoError as error:
            if session in self._store:
                self._refused[session] = stamp
                sent.problems.append(Damaged(session=session, problem=f"{problem_of(error)}. It is not sent"))


def _record(session: str, key: str, fields: JsonObject, hashes: _Hashes) -> Record:
    body, seq, extension = compact(fields), fields["seq"], fields.get("extension")
    hash = fields.get("hash") or hashes.get((extension, fields.get("revision")))
    about = {"type": fields["type"], "session": session, "seq": seq, "key": key, "extension": extension, "hash": hash}
    known = {name: value for name, value in about.items() if value is not None}
    return Record(f"{session}:{seq}:{digest(body)[:16]}", fields["type"], fields.get("time", ""), body.decode(), known)


def _still_holds(file: BinaryIO, at: Position) -> bool:
    """Whether the line before this place has the chain value that it had. That vouches for all the earlier ones."""
    return at == START or chain_of(os.pread(file.fileno(), 67, at.offset - 67)) == at.chain

"""One file that proves a session on another machine: its lines, then a signed line that says where they end.

The lines are the whole ledger, or else only the extracts of its evidence and its seals, in a chain of their own.
"""

import json
import re
from collections.abc import Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import ValidationError

from sayso.ledger import events as e
from sayso.ledger.extracts import compact, extract, extracts, is_evidence
from sayso.ledger.lines import START, Damage, Position, chained, parse
from sayso.ledger.store import Store
from sayso.ledger.verify import UnknownKey, Verifier
from sayso_approvals.approval import Statement
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Event, Value

_OPENING = b'{"type":"export"'
_MARK = "receipts_only"


class ReceiptsHeader(e.Header):
    """The header, as a reader gets it from a file that holds only the receipts."""


class _Closing(Value):
    type: Literal["export"] = "export"
    seq: int
    chain: str
    signature: str


def _statement(session: str, end: Position, receipts_only: bool) -> Statement:
    return ["sayso/receipts" if receipts_only else "sayso/export", session, str(end.seq - 1), end.chain.decode()]


def export(store: Store, verified: Verifier, output: BinaryIO, *, receipts_only: bool = False) -> None:
    """Write a verified session out as far as it is sealed: the closing line vouches for nothing more."""
    session, signer = verified.state.header.id, store.keys.present()
    if not signer or signer.public != verified.state.key or max(verified.state.keys) > verified.state.sealed:
        message = f"the key that signed session {session} is lost, so it cannot sign an export"
        hint = f"Open the session once, which puts it under a new key: sayso --resume {session}"
        raise SaysoError(Code.KEY_LOST, message, hint)
    end = START
    with store.reader(session) as ledger:
        lines = chain(islice(ledger, verified.state.sealed), [verified.seal])
        for line in _receipts(lines) if receipts_only else lines:
            output.write(line)
            end = end.after(line)
    signature = signer.sign(_statement(session, end, receipts_only))
    closing = _Closing(seq=end.seq - 1, chain=end.chain.decode(), signature=signature)
    output.write(closing.model_dump_json().encode() + b"\n")


def _receipts(lines: Iterable[bytes]) -> Iterator[bytes]:
    at = START
    for fields, _ in extracts(lines):
        yield (line := chained(compact(fields if at.seq else fields | {_MARK: True}), at.chain))
        at = at.after(line)


class _ReceiptsVerifier(Verifier):
    """Judges extracts. Their seqs have gaps, so it is the chain of receipts in each seal that shows a missing one."""

    def __init__(self, trusted: Collection[str] | None) -> None:
        super().__init__(trusted, None)
        self._seq = -1
        self._previous = b""
        self._seal_line = 0

    def _read(self, line: bytes, at: Position) -> tuple[Event, bytes]:
        try:
            fields = json.loads(line)
            is_seal, seq = fields["type"] == "seal", fields["seq"]
            self._previous = fields.pop("previous").encode() if is_seal else b""
            del fields["chain"]
            if not at.seq:
                del fields[_MARK]
            plain = chained(compact(fields), at.chain)
            event = parse(plain, seq)
        except Damage as damage:
            raise Damage(at.seq + 1, damage.message.partition(": ")[2]) from None
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise Damage(at.seq + 1, "it is not a receipt or a seal") from None
        if not (is_seal or is_evidence(plain)) or extract(plain) != fields:
            raise Damage(at.seq + 1, "it holds what no seal vouches for")
        if not self._seq < event.seq < 1_000_000_000:
            raise Damage(at.seq + 1, f"it is out of order: its seq is {event.seq}, after {self._seq}")
        self._seq = event.seq
        return (event if at.seq else ReceiptsHeader(**dict(event))), plain

    def _sealed(self, seal: e.Seal, at: Position) -> Statement:
        return self.state.seal_statement(seal.seq, self._previous)

    def _check(self, event: Event, line: bytes, at: Position) -> None:
        super()._check(event, line, at)
        if isinstance(event, e.Seal):
            self._seal_line = at.seq + 1

    def _check_end(self) -> None:
        super()._check_end()
        if self._seal_line != self.position.seq:
            raise Damage(self._seal_line + 1, "no seal follows it: the export was cut or added to")

    @property
    def _signed(self) -> int:
        return self._seal_line


class ExportFile:
    """One reading of an export, or of the bare ledger of one of this home's sessions. It may be a pipe."""

    def __init__(self, store: Store, path: Path, trusted: Collection[str] = ()) -> None:
        self._verifier = Verifier(trusted or None, None)
        self._receipts_only = False
        self._store = store
        self._path = path
        self._trusted = trusted
        self._rest = b""

    def events(self) -> Iterator[Event]:
        """Yield each event that passes. Only the end of the iteration says that none is missing."""
        try:
            with self._path.open("rb") as file:
                first = file.readline()
                if b',"%b":true,' % _MARK.encode() in first:
                    self._verifier, self._receipts_only = _ReceiptsVerifier(self._trusted or None), True
                yield from self._verifier.events(self._before_closing(first, file))
                if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", session := self._verifier.state.header.id, re.ASCII):
                    raise Damage(1, "it names no valid session")
                if self._rest or self._receipts_only or not file.seekable() or session not in self._store:
                    self._check_closing(session)
                else:
                    file.seek(0)
                    self._store.verifier(session, self._trusted).run(file)
        except UnknownKey as stranger:
            stranger.hint = "Check the fingerprint with its owner. If the session changed keys, give --key for each."
            raise
        except OSError as error:
            message = f"cannot read {self._path}: {error.strerror}"
            raise SaysoError(Code.FILE_UNREADABLE, message, "Check the path.") from None

    def _before_closing(self, first: bytes, file: BinaryIO) -> Iterator[bytes]:
        for line in chain(filter(None, [first]), file):
            if line.startswith(_OPENING):
                self._rest = line + file.read()
            else:
                yield line

    def _check_closing(self, session: str) -> None:
        end = self._verifier.position
        try:
            closing = _Closing.model_validate_json(self._rest)
        except ValidationError:
            why = "the file does not end in the closing line of an export: it was cut or added to"
            damage = Damage(end.seq + 1, why)
            damage.hint = "Ask its owner for the file that `sayso audit export` writes."
            raise damage from None
        signed = self._verifier.state.key.signed(_statement(session, end, self._receipts_only), closing.signature)
        if not signed or (closing.seq, closing.chain) != (end.seq - 1, end.chain.decode()):
            raise Damage(end.seq + 1, f"the export was cut or added to: it claims to end at line {closing.seq + 1}")

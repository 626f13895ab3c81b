"""One file that proves a session on another machine: its ledger, then a signed line that says where it ends."""

import json
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import ValidationError

from sayso.ledger.lines import Damage
from sayso.ledger.store import Store
from sayso.ledger.verify import Verifier
from sayso_approvals.approval import Statement
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value

_OPENING = b'{"type":"export"'


class _Closing(Value):
    type: Literal["export"] = "export"
    seq: int
    chain: str
    signature: str


def _statement(session: str, seq: int, chain: str) -> Statement:
    return ["sayso/export", session, str(seq), chain]


def export(store: Store, verified: Verifier, output: BinaryIO) -> None:
    """Write a verified session out as far as it is sealed: the closing line vouches for nothing more."""
    session = verified.state.header.id
    with store.reader(session) as ledger:
        for _ in range(verified.state.sealed + 1):
            output.write(line := ledger.readline().rstrip(b"\n") + b"\n")
    seq, chain = verified.state.sealed, json.loads(line)["chain"]
    closing = _Closing(seq=seq, chain=chain, signature=store.signer.sign(_statement(session, seq, chain)))
    output.write(closing.model_dump_json().encode() + b"\n")


def verify_file(store: Store, path: Path) -> Verifier:
    """Check an export by itself, or the bare ledger of one of this home's sessions against its key and anchor."""
    try:
        with path.open("rb") as file:
            verified = Verifier(None, None).run(takewhile(lambda line: not line.startswith(_OPENING), file))
            session = verified.state.header.id
            file.seek(verified.position.offset)
            rest = file.read(4096)
            if not rest.startswith(_OPENING) and session in store.ids():
                file.seek(0)
                return Verifier(store.signer.public, store.anchor(session)).run(file)
    except OSError as error:
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot read {path}: {error.strerror}", "Check the path.") from None

    count, chain = verified.position.seq, verified.position.chain.decode()
    try:
        closing = _Closing.model_validate_json(rest)
    except ValidationError:
        damage = Damage(count + 1, "the file does not end in the closing line of an export, so it may have been cut")
        damage.hint = "Ask its owner for the file that `sayso audit export` writes."
        raise damage from None
    signed = verified.state.key.signed(_statement(session, count - 1, chain), closing.signature)
    if not signed or (closing.seq, closing.chain) != (count - 1, chain):
        raise Damage(count + 1, f"the export was cut or added to: it claims to end at line {closing.seq + 1}")
    return verified

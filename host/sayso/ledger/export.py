"""One file that proves a session on another machine: its ledger, then a signed line that says where it ends."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Literal

from pydantic import ValidationError

from sayso.ledger.lines import Damage, chain_of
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
    session, signer = verified.state.header.id, store.keys.present()
    if not signer or signer.public != verified.state.key or max(verified.state.keys) > verified.state.sealed:
        message = f"the key that signed session {session} is lost, so it cannot sign an export"
        hint = f"Open the session once, which puts it under a new key: sayso --resume {session}"
        raise SaysoError(Code.KEY_LOST, message, hint)
    with store.reader(session) as ledger:
        output.writelines(islice(ledger, verified.state.sealed))
    output.write(verified.seal)
    seq, chain = verified.state.sealed, chain_of(verified.seal).decode()
    closing = _Closing(seq=seq, chain=chain, signature=signer.sign(_statement(session, seq, chain)))
    output.write(closing.model_dump_json().encode() + b"\n")


def verify_file(store: Store, path: Path, trusted: Collection[str] = ()) -> Verifier:
    """Check an export by itself, or the bare ledger of one of this home's sessions as `Store.verify` does."""
    rest = bytearray()

    def ledger(file: BinaryIO) -> Iterator[bytes]:
        for line in file:
            if line.startswith(_OPENING):
                rest.extend(line + file.read())
            else:
                yield line

    try:
        with path.open("rb") as file:
            verified = Verifier(trusted or None, None).run(ledger(file))
            session = verified.state.header.id
            if not rest and file.seekable() and session in store.ids():
                file.seek(0)
                return store.verifier(session, trusted).run(file)
    except OSError as error:
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot read {path}: {error.strerror}", "Check the path.") from None

    count, chain = verified.position.seq, verified.position.chain.decode()
    try:
        closing = _Closing.model_validate_json(rest)
    except ValidationError:
        damage = Damage(count + 1, "the file does not end in the closing line of an export: it was cut or added to")
        damage.hint = "Ask its owner for the file that `sayso audit export` writes."
        raise damage from None
    signed = verified.state.key.signed(_statement(session, count - 1, chain), closing.signature)
    if not signed or (closing.seq, closing.chain) != (count - 1, chain):
        raise Damage(count + 1, f"the export was cut or added to: it claims to end at line {closing.seq + 1}")
    return verified

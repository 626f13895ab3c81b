"""Ed25519 signatures, and the statement that an approval signs."""

from collections.abc import Sequence
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from sayso_approvals.receipts import Approved
from sayso_approvals.revision import digest

Statement = Sequence[str]
"""What is signed: a purpose and its fields. Each purpose has its own first word, so no signature serves two."""


def _encode(statement: Statement) -> bytes:
    return b"".join(b"%d:%b" % (len(field), field) for field in map(str.encode, statement))


@dataclass(frozen=True)
class PublicKey:
    """Checks signatures."""

    hex: str

    @property
    def fingerprint(self) -> str:
        """A short name for the key, for people to compare."""
        return ":".join(digest(bytes.fromhex(self.hex))[start : start + 4] for start in range(0, 32, 4))

    def signed(self, statement: Statement, signature: str) -> bool:
        """Whether this key made `signature` over `statement`."""
        try:
            key = Ed25519PublicKey.from_public_bytes(bytes.fromhex(self.hex))
            key.verify(bytes.fromhex(signature), _encode(statement))
        except (InvalidSignature, ValueError):
            return False
        return True


class Signer:
    """Holds the person's private key, which is made from 32 random bytes."""

    def __init__(self, seed: bytes) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(seed)
        self.public = PublicKey(self._key.public_key().public_bytes_raw().hex())

    def sign(self, statement: Statement) -> str:
        """The signature over `statement`, in hex."""
        return self._key.sign(_encode(statement)).hex()


def approval_statement(approval: Approved) -> Statement:
    """All that an approval binds. With `seq` in it, a copy placed after a revocation is worthless."""
    powers, signers = approval.grants.powers, approval.signers or ()
    return [
        "sayso/approval",
        approval.session,
        str(approval.seq),
        approval.extension,
        approval.revision or "",
        approval.hash or "",
        approval.person,
        approval.via,
        approval.lock or "",
        *(f"read:{path}" for path in approval.grants.read),
        *(f"write:{path}" for path in approval.grants.write),
        *(() if powers is None else ("powers", *(f"power:{each}" for each in powers))),
        *(field for each in signers for field in ("signer", each.person, each.key, each.signature)),
    ]


def sign_approval(approval: Approved, signer: Signer) -> Approved:
    """`approval`, with its signature."""
    return approval.model_copy(update={"signature": signer.sign(approval_statement(approval))})

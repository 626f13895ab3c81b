"""How a revision is named: its extension id, its number and the hash of its bytes."""

import re
from dataclasses import dataclass

from blake3 import blake3

from sayso_approvals.errors import Code, SaysoError

MAX_SOURCE_BYTES = 256 * 1024


@dataclass(frozen=True)
class Target:
    """Exactly one revision: what a person names in order to approve it."""

    session: str
    extension: str
    revision: str
    hash: str

    def __str__(self) -> str:
        return f"{self.extension} {self.revision}"


def digest(data: bytes) -> str:
    """The BLAKE3 hash of `data`, as `b3sum` prints it."""
    return blake3(data).hexdigest()


def check_id(extension: str) -> str:
    """Return `extension` if it can be an extension id."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", extension):
        raise SaysoError(
            Code.SOURCE_INVALID,
            f"{extension[:80]!r} cannot be an extension id",
            "Use up to 64 ASCII letters, digits, _ and -. A file's id is its name without .py.",
        )
    return extension


def check_hash(text: str) -> str:
    """Return `text` in lower case if it is a whole hash."""
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text):
        raise SaysoError(
            Code.HASH_MISMATCH,
            f"{text[:80]!r} is not a whole hash",
            "Give all 64 hex digits, as the review shows them.",
        )
    return text.lower()


def number(revision: str) -> int:
    """The 2 of `r2`."""
    return int(revision[1:])

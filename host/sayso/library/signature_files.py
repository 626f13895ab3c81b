"""The two files beside a signed extension: FILE.sig and FILE.lock. Anyone may have written them."""

import re
from collections.abc import Iterable
from pathlib import Path

from sayso.extensions.packages import Lock, checked_lock
from sayso.ledger.signers import Signature, Statement
from sayso.library.files import read_unlinked
from sayso_approvals.errors import Code, SaysoError

MOST_SIGNATURES = 32
_MAX_BYTES = 1024 * 1024
_STATEMENT = (
    r"id ([\w-]{1,64})\nhash ([0-9a-f]{64})\nlock (?:none|([0-9a-f]{64}))\ntime (\d{4}-\d\d-\d\dT[\d:.]{8,15}Z)\n"
)
_ARMOUR = r"-----BEGIN SSH SIGNATURE-----\n[A-Za-z0-9+/=\n]+-----END SSH SIGNATURE-----\n"


def beside(file: Path, suffix: str) -> Path:
    """Where an extension has its "sig" or its "lock"."""
    return file.with_name(f"{file.name}.{suffix}")


def read_signatures(file: Path, assumed: Statement) -> list[Signature]:
    """Each signature, with the statement that stands before it. One that has none is taken to sign `assumed`."""
    text = "".join(f"{line.strip()}\n" for line in (_text(beside(file, "sig")) or "").splitlines() if line.strip())
    found = re.finditer(f"^(?:{_STATEMENT})?({_ARMOUR})", text, re.ASCII | re.MULTILINE)
    signatures = [Signature(Statement(*each.groups()[:4]) if each[1] else assumed, each[5]) for each in found]
    if len(signatures) > MOST_SIGNATURES:
        message = f"{beside(file, 'sig')} holds more than {MOST_SIGNATURES} signatures"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Delete those that are not needed.")
    return signatures


def signatures_text(signatures: Iterable[Signature]) -> bytes:
    """The content of FILE.sig. Two such files can be joined."""
    return b"\n".join(bytes(each.statement) + each.text.encode() for each in signatures)


def read_lock(file: Path) -> Lock | None:
    """The lock beside a file, if there is one."""
    if (text := _text(path := beside(file, "lock"))) is None:
        return None
    try:
        return checked_lock(Lock("".join(f"{line.rstrip()}\n" for line in text.splitlines() if line.strip())))
    except SaysoError as error:
        hint = "`sayso extension sign` writes that file. Restore it, or delete it and sign again."
        raise SaysoError(error.code, f"{path}: {error.message}", hint) from None


def _text(path: Path) -> str | None:
    try:
        content = read_unlinked(path, _MAX_BYTES)
    except FileNotFoundError:
        return None
    except OSError as error:
        hint = "It must be a file that you can read, and no symbolic link."
        raise SaysoError(Code.FILE_UNREADABLE, f"{path} cannot be read: {error.strerror}", hint) from None
    if len(content) > _MAX_BYTES or b"\0" in content:
        raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not UTF-8 text of at most 1 MiB", "Restore it.")
    return content.decode("utf-8-sig", "replace")

"""Do the signatures beside a file approve it? Only the person's own configuration says whose count."""

from pathlib import Path

from sayso.extensions.ahead import Terms
from sayso.extensions.scope import Scope
from sayso.ledger.signers import Statement, ssh_keygen, verify
from sayso.library.signature_files import beside, read_lock, read_signatures
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.revision import digest


def endorse(scope: Scope, file: Path, source: bytes, manifest: Manifest) -> Terms:
    """The signers and the lock of the file that holds `source`. Raises NOT_APPROVED unless they are enough."""
    trust = scope.trust
    if not trust.signers:
        hint = f"To trust signatures, name an allowed_signers file under [trust] in {scope.home.config}."
        raise SaysoError(Code.NOT_APPROVED, "you trust no signer", hint)
    for path in filter(None, (trust.signers, trust.revoked, ssh_keygen())):
        scope.require_out_of_reach(Path(path))
    try:
        lock = read_lock(file) if manifest.dependencies else None
        present = Statement(file.stem, digest(source), lock.hash if lock else None, "")
        signatures = read_signatures(file, present)
    except SaysoError as error:
        raise SaysoError(Code.NOT_APPROVED, error.message, error.hint) from None

    stale = {each: _difference(each.statement, present, file, source) for each in signatures}
    current = [each for each, difference in stale.items() if not difference]
    verdict = verify(current, Path(trust.signers), revoked=Path(trust.revoked) if trust.revoked else None)
    if len(verdict.people) >= trust.required and (lock or not manifest.dependencies):
        return Terms("signatures", signers=verdict.people, lock=lock)

    names = ", ".join(each.person for each in verdict.people)
    count = f"it has {len(verdict.people)} of the {trust.required} trusted signatures that you require"
    reasons = dict.fromkeys(filter(None, [*stale.values(), *verdict.refusals]))
    reasons |= {} if signatures else {f"{beside(file, 'sig').name} holds no signature": None}
    reasons |= {f"{beside(file, 'lock').name} is missing": None} if manifest.dependencies and not lock else {}
    hint = f"Have it signed with: sayso extension sign {file.relative_to(scope.workspace)} --key SSH_KEY"
    raise SaysoError(Code.NOT_APPROVED, "; ".join([f"{count} ({names})" if names else count, *reasons]), hint)


def _difference(signed: Statement, present: Statement, file: Path, source: bytes) -> str | None:
    """Why a signature cannot count, by its own account."""
    if signed.extension != present.extension:
        return f"a signature is for another id, {signed.extension}"
    if signed.hash != present.hash:
        if signed.hash == digest(source.replace(b"\r\n", b"\n")):
            return "its line endings have changed since it was signed: mark it -text in .gitattributes"
        return f"its bytes have changed since it was signed, when they had the hash {signed.hash}"
    if signed.lock != present.lock:
        return f"{beside(file, 'lock').name} is not the lock of packages that was signed"
    return None

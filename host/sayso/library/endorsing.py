"""Do the signatures beside a file approve it? Only the person's own configuration says whose count."""

import os
from collections.abc import Iterable
from pathlib import Path

from sayso.extensions.ahead import Terms
from sayso.extensions.scope import Scope
from sayso.ledger.signers import Signature, Statement, Verdict, signatures_of, ssh_keygen, verify
from sayso.library.signature_files import beside, read_lock, read_signatures
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.receipts import Approved
from sayso_approvals.revision import digest


def judge(scope: Scope, signatures: Iterable[Signature]) -> Verdict:
    """Whose signatures count for this person, right now."""
    trust = scope.trust
    if not trust.signers:
        return Verdict((), (f"you trust no signer: name an allowed_signers file under [trust] in {scope.home.config}",))
    for path in filter(None, (trust.signers, trust.revoked, ssh_keygen())):
        scope.require_out_of_reach(Path(path))
    return verify(signatures, Path(trust.signers), revoked=Path(trust.revoked) if trust.revoked else None)


def endorse(scope: Scope, file: Path, source: bytes, manifest: Manifest) -> Terms:
    """The signers and the lock of the file that holds `source`. Raises NOT_APPROVED unless they are enough."""
    try:
        lock = read_lock(file) if manifest.dependencies else None
        present = Statement(file.stem, digest(source), lock.hash if lock else None, "")
        signatures = read_signatures(file, present)
    except SaysoError as error:
        raise SaysoError(Code.NOT_APPROVED, error.message, error.hint) from None
    if manifest.dependencies and not lock:
        raise SaysoError(Code.NOT_APPROVED, f"{beside(file, 'lock').name} is missing", "Commit it beside the file.")

    stale = {each: _difference(each.statement, present, file, source) for each in signatures}
    verdict = judge(scope, [each for each, difference in stale.items() if not difference])
    others = filter(None, stale.values()) if signatures else [f"{beside(file, 'sig').name} holds no signature"]
    if why := _shortfall(scope, verdict, others):
        hint = f"Have it signed with: sayso extension sign {os.path.relpath(file, scope.workspace)} --key SSH_KEY"
        raise SaysoError(Code.NOT_APPROVED, why, hint if scope.trust.signers else "")
    return Terms("signatures", signers=verdict.people, lock=lock)


def why_distrusted(scope: Scope, approval: Approved) -> str | None:
    """Why the signatures of an earlier approval would not be enough now."""
    try:
        return _shortfall(scope, judge(scope, signatures_of(approval)), ())
    except SaysoError as error:
        return error.message


def _shortfall(scope: Scope, verdict: Verdict, reasons: Iterable[str]) -> str | None:
    if len(verdict.people) >= scope.trust.required:
        return None
    names = ", ".join(each.person for each in verdict.people)
    count = f"it needs {scope.trust.required} trusted signer{'s' * (scope.trust.required > 1)}"
    return "; ".join(
        dict.fromkeys([f"{count}, and has {f'only {names}' if names else 'none'}", *reasons, *verdict.refusals])
    )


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

"""`sayso extension sign`: review a file with its packages, and then sign exactly that with the person's SSH key."""

import contextlib
import os
import subprocess
import tempfile
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from sayso.config.settings import Settings
from sayso.disk.home import Home, private_folder
from sayso.disk.source_file import read_file
from sayso.extensions.core import Core
from sayso.extensions.packages import Lock
from sayso.extensions.project_code import beyond_the_shell
from sayso.extensions.receipts import PERSON
from sayso.extensions.scope import Scope
from sayso.extensions.shown import ShownReviews
from sayso.ledger.signers import NAMESPACE, Signature, Statement, key_of, ssh_keygen
from sayso.library.endorsing import endorse, judge
from sayso.library.files import on_disk
from sayso.library.signature_files import beside, read_lock, read_signatures, signatures_text
from sayso.library.signed import FOLDER
from sayso.session.remote import unstored
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.review import Review


@dataclass(frozen=True)
class Signed:
    """What signing did. `dropped` counts the signatures that were of something else."""

    key: str
    files: tuple[Path, ...]
    others: int
    dropped: int


@dataclass(frozen=True)
class Unsigned:
    """A file as the person is shown it. Whatever then becomes of the file, this is what they sign."""

    file: Path
    review: Review
    lock: Lock | None
    home: Home
    needs_review: bool
    """Whether it asks for what no approval ahead of time can give."""

    def sign(self, key: Path) -> Signed:
        """Add the person's signature to FILE.sig, in place of an earlier one of the same key."""
        target, now = self.review.target, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        statement = Statement(target.extension, target.hash, self.review.lock, now)
        own = Signature(statement, _ssh_sign(statement, key, self.home))
        if not (fingerprint := key_of(own)):
            raise SaysoError(Code.USAGE, "ssh-keygen does not accept its own signature", "Try another key.")
        before = read_signatures(self.file, statement)
        keys = {each: key_of(each) for each in before if replace(each.statement, time=now) == statement}
        others = [each for each, its_key in keys.items() if its_key not in (None, fingerprint)]
        contents = {beside(self.file, "lock"): self.lock.text.encode()} if self.lock else {}
        contents[beside(self.file, "sig")] = signatures_text([*others, own])
        for path, content in contents.items():
            _write(path, content)
        dropped = sum(keys.get(each) is None for each in before)
        return Signed(fingerprint, tuple(contents), len(others), dropped)


async def prepare(settings: Settings, path: Path, key: Path) -> Unsigned:
    """Read a file, and lock its packages. None of it runs, and nothing is written."""
    with on_disk():
        key.stat()
    file = Path(os.path.realpath(path.parent), path.name)
    scope, core = unstored(settings, in_place := _workspace_of(file))
    scope.require_out_of_reach(Path(ssh_keygen()))
    extension, source = read_file(file)
    manifest = await core.revisions.examine(extension, source)
    revision = core.revisions.define(extension, source, PERSON, str(file))
    if refusal := scope.lifecycle.blocked(revision.target):
        raise refusal
    present = Statement(extension, revision.target.hash, None, "")
    signatures = read_signatures(file, present)
    lock = None
    if manifest.dependencies:
        lock = await _signed_lock(scope, core, file, present, signatures, manifest.dependencies)
        core.revisions.set_lock(revision.target, lock := lock or await core.packages.resolve(manifest.dependencies))
    review = core.reviews.show(revision, ShownReviews(None))
    notes = (
        [] if in_place else [f"Sessions will find it only as {FOLDER / extension}.py, with its signatures beside it."]
    )
    if key.suffix != ".pub" and not scope.out_of_reach(key):
        notes.append("Your key lies in the workspace, where the model can read it, and sign as you.")
    risk = beyond_the_shell(core.revisions.subject(revision.target), scope.workspace)
    return Unsigned(file, replace(review, warnings=(*review.warnings, *notes)), lock, settings.home, bool(risk))


async def standing(settings: Settings, path: Path) -> str:
    """Whether the signatures beside a file count on this machine, in words. Nothing if there are none."""
    file = Path(os.path.realpath(path.parent), path.name)
    if not os.path.lexists(beside(file, "sig")):
        return ""
    scope, core = unstored(settings, _workspace_of(file))
    extension, source = read_file(file)
    try:
        terms = endorse(scope, file, source, await core.revisions.examine(extension, source))
    except SaysoError as error:
        return f"Its signatures do not count here: {error.message}."
    return f"Its signatures count here: {', '.join(each.person for each in terms.signers or ())}."


def _workspace_of(file: Path) -> Path | None:
    """The workspace whose sessions find this file, if it lies where they look."""
    return file.parents[2] if file.parent.parts[-2:] == FOLDER.parts and file.suffix == ".py" else None


async def _signed_lock(
    scope: Scope, core: Core, file: Path, present: Statement, signatures: list[Signature], dependencies: tuple[str, ...]
) -> Lock | None:
    """The lock with which others have signed these bytes. Unless one of them is trusted, the index must bear it out."""
    if (lock := read_lock(file)) is None:
        return None
    same = [each for each in signatures if replace(each.statement, time="") == replace(present, lock=lock.hash)]
    if not same:
        return None
    if judge(scope, same).people:
        return lock
    again = f"To lock them afresh, which voids the other signatures, delete {beside(file, 'lock')}"
    try:
        if lock.is_part_of(await core.packages.resolve(dependencies, within=lock)):
            return lock
    except SaysoError as error:
        raise SaysoError(error.code, error.message, f"{error.hint}\n{again}") from None
    message = f"{beside(file, 'lock').name} is not what the dependencies come to, and nobody whom you trust signed it"
    raise SaysoError(Code.PACKAGES_FAILED, message, again)


def _ssh_sign(statement: Statement, key: Path, home: Home) -> str:
    """ssh-keygen keeps the terminal, where it asks for a passphrase or a touch."""
    with on_disk(), tempfile.TemporaryDirectory(dir=private_folder(home.cache), prefix=".") as folder:
        (message := Path(folder, "statement")).write_bytes(bytes(statement))
        command = [ssh_keygen(), "-q", "-Y", "sign", "-n", NAMESPACE, "-f", str(key.absolute()), str(message)]
        if subprocess.run(command, cwd="/", stdout=subprocess.DEVNULL).returncode:
            hint = "Its reason is above. Name a private key, or the .pub file of one that your ssh-agent holds."
            raise SaysoError(Code.FILE_UNREADABLE, f"ssh-keygen could not sign with {key}", hint)
        return beside(message, "sig").read_text()


def _write(path: Path, content: bytes) -> None:
    """Whole or not at all, in place of any link, and as readable as the person's other files."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    with on_disk(), contextlib.ExitStack() as undo:
        with draft.open("xb") as file:
            undo.callback(draft.unlink, missing_ok=True)
            file.write(content)
        draft.replace(path)

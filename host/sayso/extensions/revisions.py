"""Revisions before they run: read them, put them into words, and take the person's decision. Nothing here runs one."""

import contextlib
import os
import pwd
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

from sayso.config.masking import Mask
from sayso.extensions.packages import Lock
from sayso.extensions.receipting import PERSON, Cause, Receipts
from sayso.extensions.reserved import RESERVED
from sayso.ledger.journal import Journal
from sayso.sandbox import Access, Sandbox
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import Revision, Status, Step
from sayso_approvals.manifest import Manifest
from sayso_approvals.permissions import Grants
from sayso_approvals.reading import read_manifest
from sayso_approvals.record import Value
from sayso_approvals.review import Review, Subject, review
from sayso_approvals.revision import MAX_SOURCE_BYTES, Target, check_id, digest


class Shown(Value):
    """What a review showed that its hash does not cover. An approval is refused if either has changed since."""

    grants: Grants
    lock: str | None = None


def read_file(path: Path) -> tuple[str, bytes]:
    """The id and the bytes of an extension's file. One byte over the limit is enough to refuse it."""
    try:
        if path.exists() and not path.is_file():
            raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not a file", "Name one Python file.")
        with path.open("rb") as file:
            return check_id(path.stem), file.read(MAX_SOURCE_BYTES + 1)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot read {path}: {cause}", "Check the path.") from None


def access(grants: Grants) -> Access:
    """What the sandbox is asked to allow for these grants."""
    return Access(read=tuple(map(Path, grants.read)), write=tuple(map(Path, grants.write)))


class Revisions:
    """The revisions of one session."""

    def __init__(self, journal: Journal, sandbox: Sandbox, mask: Mask) -> None:
        self.workspace = Path(journal.state.header.workspace)
        self.receipts = Receipts(journal, mask)
        self._journal = journal
        self._lifecycle = journal.state.lifecycle
        self._sandbox = sandbox
        self._mask = mask
        self._manifests: dict[str, Manifest] = {}

    def examine(self, extension: str, source: bytes) -> Manifest:
        """The manifest of source that is offered as a revision. Raises if it cannot be one."""
        check_id(extension)
        if self._mask.finds(source.decode(errors="replace")):  # First, because other errors quote the source.
            hint = "Provider keys stay in the host. For other keys, declare secrets and use ctx.secret."
            raise SaysoError(Code.SOURCE_INVALID, f"the source of {extension} holds a provider key", hint)
        manifest = self._read(extension, source)
        self._sandbox.boundary.check(access(manifest.permissions.resolve(self.workspace)))
        return manifest

    def _read(self, extension: str, source: bytes) -> Manifest:
        if (hash := digest(source)) not in self._manifests:
            self._manifests[hash] = read_manifest(extension, source, RESERVED)
        return self._manifests[hash]

    def with_hash(self, extension: str, hash: str) -> Revision | None:
        """The revision of this extension that has these bytes."""
        known = self._lifecycle.extensions.get(extension)
        return next((each for each in known.revisions.values() if each.target.hash == hash), None) if known else None

    def define(self, extension: str, source: bytes, cause: Cause) -> Target:
        """Make `source` the next revision of `extension`, unless it already is one."""
        self.examine(extension, source)
        if known := self.with_hash(extension, digest(source)):
            return known.target
        target = self.reserve(extension, source)
        self.admit(target, cause)
        return target

    def reserve(self, extension: str, source: bytes) -> Target:
        """Store examined source, and name the revision that it is to be."""
        hash = self._journal.store_source(source)
        return Target(self._journal.session, extension, self._lifecycle.next_revision(extension), hash)

    def admit(self, target: Target, cause: Cause) -> None:
        """Make a reserved revision a pending one."""
        self.receipts.write(r.Updated if target.extension in self._lifecycle.extensions else r.Defined, target, cause)

    def subject(self, target: Target) -> Subject:
        """A revision as it stands now: its bytes are read and hashed again, and its paths resolved again."""
        source = self._journal.source(target)
        manifest = self._read(target.extension, source)
        grants = manifest.permissions.resolve(self.workspace)
        lock = self.lock(target)
        return Subject(target, source, manifest, grants, lock.packages if lock else None, lock.hash if lock else None)

    def manifest(self, target: Target) -> Manifest:
        """What a revision offers and asks for."""
        return self._manifests.get(target.hash) or self.subject(target).manifest

    def lock(self, target: Target) -> Lock | None:
        """The packages that the revision's dependencies were last resolved to."""
        text = self._journal.state.locks.get(target.hash)
        return None if text is None else Lock(text)

    def review(self, revision: Revision, variables: Container[str] | None = None) -> Review:
        """Everything that a person should know about a revision. `variables` are those set where it would run."""
        subject = self.subject(revision.target)
        notes = self._sandbox.boundary.notes(access(subject.grants))
        if revision.approval and revision.approval.grants != subject.grants:
            notes.append("Its paths lead elsewhere than when it was approved, so it needs a new approval.")
        if conflict := self.conflict(subject):
            notes.append(f"It cannot start yet: {conflict}.")
        wanted = (*subject.manifest.permissions.env, *subject.manifest.permissions.secrets)
        if variables is not None and (unset := [name for name in wanted if name not in variables]):
            notes.append(f"Not set: {', '.join(unset)}. Set it before you start sayso, or pass --env-file.")
        baseline = None
        if (earlier := self._baseline(revision)) and earlier.approval:  # With the paths that it had, not today's.
            baseline = replace(self.subject(earlier.target), grants=earlier.approval.grants)
        return review(
            subject,
            baseline,
            status=revision.status,
            author=revision.author,
            workspace=self.workspace,
            sandbox=self._sandbox.describe(),
            notes=notes,
            absent=[path for path in (*subject.grants.read, *subject.grants.write) if not os.path.lexists(path)],
        )

    def _baseline(self, revision: Revision) -> Revision | None:
        others = self._lifecycle.extensions[revision.target.extension].revisions.values()
        approved = [each for each in others if each.approval and each is not revision]
        return max(approved, key=lambda each: each.approval.seq if each.approval else 0, default=None)

    def conflict(self, subject: Subject) -> str | None:
        """Which of its names another running extension already owns."""
        wanted = _names(subject.manifest)
        for extension in self._lifecycle.extensions.values():
            other = extension.running if extension.id != subject.target.extension else None
            if other and (taken := wanted & _names(self.manifest(other.target))):
                return f"the {min(taken)} belongs to {other.target}"
        return None

    def approve(self, target: Target, via: str, shown: Shown | None) -> r.Approved:
        """Approve exactly one revision, with the paths and packages that it has now. It does not start."""
        with self.receipts.attempt(self._named(target), PERSON):
            revision = self._lifecycle.exactly(target)  # Raises unless the session, revision and hash all match.
            subject = self.subject(target)
            self._check_approvable(subject, shown)
            old = revision.approval
            if old and old.seq > self._lifecycle.key_since and (old.grants, old.lock) == (subject.grants, subject.lock):
                return old
            revision.require(Step.APPROVE)
        details = {"person": _person(), "via": via, "grants": subject.grants, "lock": subject.lock}
        return self._journal.approve(self.receipts.draft(r.Approved, target, PERSON, **details))

    def _named(self, target: Target) -> Target | str:
        """What a refusal is about: the real revision if there is one, since the rest of `target` may be anything."""
        known = self._lifecycle.extensions.get(target.extension)
        revision = known.revisions.get(target.revision) if known else None
        return revision.target if revision else target.extension

    def _check_approvable(self, subject: Subject, shown: Shown | None) -> None:
        target = subject.target
        if subject.manifest.dependencies and subject.lock is None:
            hint = f"Look up its packages, and read the list, with: /extension resolve {target}"
            raise SaysoError(Code.NOT_RESOLVED, f"the dependencies of {target} are not resolved", hint)
        if shown and shown != Shown(grants=subject.grants, lock=subject.lock):
            message = f"the paths or packages of {target} have changed since you saw its review"
            raise SaysoError(Code.GRANT_MOVED, message, f"Read it again with: /extension inspect {target}")
        if not all(map(str.isprintable, (*subject.grants.read, *subject.grants.write))):
            raise SaysoError(Code.PERMISSION_DENIED, f"a path of {target} has an unprintable name", "Rename it.")
        self._sandbox.boundary.check(access(subject.grants))

    def why_absent(self, tool: str) -> str | None:
        """Why a tool cannot be called that an extension offers: in its latest revision, or its latest approved one."""
        lifecycle = self._lifecycle
        offers = [
            (each.subject, self._manifests.get(each.hash or ""), "not approved yet")
            for each in reversed(lifecycle.intents.values())
        ]
        for latest in map(lifecycle.revision, lifecycle.extensions):
            for revision in filter(None, (latest, self._baseline(latest))):
                state = "not running" if revision.approval else "not approved"
                with contextlib.suppress(SaysoError):  # Its stored source is damaged, which a start would report.
                    offers.append((str(revision.target), self.manifest(revision.target), state))
        for subject, manifest, state in offers:
            if manifest and any(each.name == tool for each in manifest.tools):
                return f"It belongs to {subject}, which is {state}."
        return None

    def waiting(self) -> list[Revision]:
        """The latest revision of each extension, where nobody has decided about it yet."""
        latest = map(self._lifecycle.revision, self._lifecycle.extensions)
        return [revision for revision in latest if revision.status is Status.PENDING]


def _names(manifest: Manifest) -> set[str]:
    return {f"tool {tool.name}" for tool in manifest.tools} | {f"command /{each.name}" for each in manifest.commands}


def _person() -> str:
    """The account that approves. Unlike $USER, it cannot be set to someone else's."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"uid {os.getuid()}"

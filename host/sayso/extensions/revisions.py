"""Step 1: make source a pending revision, and say what a revision comes to right now. Nothing here runs one."""

import contextlib

from sayso.extensions import reading
from sayso.extensions.packages import Lock
from sayso.extensions.permissions import declared_powers
from sayso.extensions.receipts import Cause
from sayso.extensions.reserved import RESERVED
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.sandbox import Access
from sayso_approvals import receipts as r
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.reading import read_manifest
from sayso_approvals.review import Subject
from sayso_approvals.revision import Target, check_id, digest
from sayso_approvals.transitions import Revision


class Revisions:
    """The revisions of one session."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._journal = scope.journal
        self._lifecycle = scope.lifecycle
        self._manifests: dict[str, Manifest] = {}

    async def read(self, extension: str, source: bytes) -> Manifest:
        """The manifest of source that is offered as a revision. Raises if it is not a valid extension."""
        check_id(extension)
        if self._scope.mask.finds(source.decode(errors="replace")):  # First, because other errors quote the source.
            hint = "Provider keys stay in the host. For other keys, declare secrets and use ctx.secret."
            raise SaysoError(Code.SOURCE_INVALID, f"the source of {extension} holds a provider key", hint)
        if (hash := digest(source)) not in self._manifests:
            self._manifests[hash] = await reading.read(extension, source, self._scope.sandbox.boundary)
        return self._manifests[hash]

    async def examine(self, extension: str, source: bytes) -> Manifest:
        """As `read`, and it also refuses paths that could never be granted."""
        manifest = await self.read(extension, source)
        self._scope.sandbox.boundary.check(Access.of(manifest.permissions.resolve(self._scope.workspace)))
        return manifest

    def define(self, extension: str, source: bytes, cause: Cause, file: str | None = None) -> Revision:
        """Make source that has been read the next revision of `extension`, unless it already is one."""
        if known := self._lifecycle.with_hash(extension, digest(source)):
            return known
        self.admit(target := self.reserve(extension, source), cause, file)
        return self._lifecycle.exactly(target)

    def reserve(self, extension: str, source: bytes) -> Target:
        """Store source that has been read, and name the revision that it is to be."""
        hash = self._journal.store_source(source)
        return Target(self._journal.session, extension, self._lifecycle.next_revision(extension), hash)

    def admit(self, target: Target, cause: Cause, file: str | None = None) -> None:
        """Make a reserved revision a pending one."""
        kind = r.Updated if target.extension in self._lifecycle.extensions else r.Defined
        self._scope.receipts.write(kind, target, cause, file=file)

    async def load(self, target: Target) -> Manifest:
        """The manifest of a stored revision. After this, `subject` need not read it in the host's own time."""
        if target.hash not in self._manifests:
            source, boundary = self._journal.source(target), self._scope.sandbox.boundary
            self._manifests[target.hash] = await reading.read(target.extension, source, boundary)
        return self._manifests[target.hash]

    def subject(self, target: Target) -> Subject:
        """A revision as it stands now: its bytes are read and hashed again, and all that it declares resolved again."""
        source, lock = self._journal.source(target), self.lock(target)
        manifest = self._manifest(target, source)
        paths = manifest.permissions.resolve(self._scope.workspace)
        powers = tuple(
            f"{power.key}:{value}"
            for power, declared in declared_powers(manifest.permissions)
            for value in power.bind(declared, paths, self._scope)
        )
        grants = paths.model_copy(update={"powers": powers})
        return Subject(target, source, manifest, grants, lock.packages if lock else None, lock.hash if lock else None)

    def _manifest(self, target: Target, source: bytes) -> Manifest:
        if target.hash not in self._manifests:
            self._manifests[target.hash] = read_manifest(target.extension, source, RESERVED)
        return self._manifests[target.hash]

    def manifest_at_hand(self, target: Target) -> Manifest | None:
        """The manifest of a stored revision, unless reading it could take long, or its source is damaged."""
        with contextlib.suppress(SaysoError):  # A review or a start would report that.
            if target.hash not in self._manifests and reading.is_quick(source := self._journal.source(target)):
                return self._manifest(target, source)
        return self._manifests.get(target.hash)

    def lock(self, target: Target) -> Lock | None:
        """The packages that the revision's dependencies were last resolved to."""
        text = self._journal.state.locks.get(target.hash)
        return None if text is None else Lock(text)

    def set_lock(self, target: Target, lock: Lock) -> None:
        """Record what a revision's dependencies resolve to."""
        named = {"extension": target.extension, "revision": target.revision, "hash": target.hash}
        self._journal.record(e.Resolved.model_validate(named | {"lock": lock.text}))

    def conflict(self, extension: str, manifest: Manifest) -> str | None:
        """Which of its names another running extension already owns."""
        for each in self._lifecycle.extensions.values():
            other = each.running if each.id != extension else None
            theirs = other and (self._manifests.get(other.target.hash) or self.subject(other.target).manifest)
            if other and theirs and (taken := _names(manifest) & _names(theirs)):
                return f"the {min(taken)} belongs to {other.target}"
        return None

    def why_absent(self, tool: str) -> str | None:
        """Why a tool cannot be called that an extension offers: in its latest revision, or its latest approved one."""
        lifecycle = self._lifecycle
        offers = [
            (each.subject, self._manifests.get(each.hash or ""), "not approved yet")
            for each in reversed(lifecycle.intents.values())
        ]
        for latest in map(lifecycle.revision, lifecycle.extensions):
            others = lifecycle.extension(latest.target.extension).revisions.values()
            for revision in filter(None, (latest, latest.last_approved(others))):
                state = "not running" if revision.approval else "not approved"
                offers.append((str(revision.target), self.manifest_at_hand(revision.target), state))
        for subject, manifest, state in offers:
            if manifest and any(each.name == tool for each in manifest.tools):
                return f"It belongs to {subject}, which is {state}."
        return None


def _names(manifest: Manifest) -> set[str]:
    return {f"tool {tool.name}" for tool in manifest.tools} | {f"command /{each.name}" for each in manifest.commands}

"""The library as one session sees it: bring back what is kept, keep more, and note what the person approves."""

import os
import re
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from sayso.config.pins import belongs, is_dead
from sayso.config.settings import Pin
from sayso.disk.files import identity
from sayso.extensions import reading
from sayso.extensions.approval import format_of
from sayso.extensions.core import Core
from sayso.extensions.project_code import beyond_the_shell
from sayso.extensions.receipts import HOST
from sayso.extensions.runtime.expected import Expected, Offer
from sayso.extensions.scope import Scope
from sayso.library.library import Kept, Library, offered
from sayso.library.pinned import dead_pin
from sayso.library.signed import FOLDER, WorkspaceFiles
from sayso.library.signed_guards import SignedGuards
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.lifecycle import target_of
from sayso_approvals.next_step import command
from sayso_approvals.receipts import Approved, Receipt
from sayso_approvals.revision import Target, digest
from sayso_approvals.transitions import Revision

_AHEAD = ("--approve", "pin")


class KeptExtensions:
    """The kept extensions of one session."""

    def __init__(self, scope: Scope, core: Core) -> None:
        self._scope = scope
        self._lifecycle = scope.lifecycle
        self._core = core
        self._library = Library(scope.home)
        self._files = WorkspaceFiles(scope)
        scope.journal.receipt_listeners.append(self._note_approval)

    async def bring_back(self, *, new: bool) -> None:
        """In a new session, define what is kept and what the workspace has. In any, each guard runs or is missed."""
        scope, expected = self._scope, self._core.expected
        entries, pins = self._library.with_pins()
        kept = offered(entries, str(scope.workspace))
        here = {pin.extension: pin for pin in pins if belongs(pin, scope.workspace)}
        for pin in pins:
            if is_dead(pin) or (pin.workspace != str(scope.workspace) and pin in here.values()):
                scope.tell(dead_pin(pin, scope.home.config))
        await self._files.judge_again()
        for each in kept.values() if new else ():
            await self._offer(each, here.get(each.id))
        await self._offer_files(new=new)

        for pin in (pin for pin in here.values() if pin.guard is not False):
            why = f"it is pinned here {'as' if pin.guard else 'and may be'} a guard, but its kept file"
            source = kept[pin.extension].source if pin.extension in kept else None
            await expected.require(Expected(pin.extension, pin.hash, why, bool(pin.guard)), self._at_hand(pin, source))
        for guard in SignedGuards(scope.home, scope.workspace).remembered():
            file = _file(guard.extension)
            why = f"you count on it as a signed guard until `sayso extension forget {guard.extension}`, but {file}"
            offer = self._at_hand(guard, self._files.source(guard.extension), file)
            await expected.require(Expected(guard.extension, guard.hash, why, surely_a_guard=True), offer)

    async def _offer(self, kept: Kept, pin: Pin | None) -> None:
        """A session in memory gets only the pinned guards."""
        core, pinned = self._core, pin is not None and pin.hash == kept.hash
        in_memory = not self._scope.journal.storage.path
        if in_memory and not (pin and pinned and pin.guard is not False):
            return
        try:
            # A link may lead a path to what cannot be granted. If it is pinned, its start is to say so.
            manifest = await (core.revisions.read if pinned else core.revisions.examine)(kept.id, kept.source)
        except SaysoError as error:
            self._scope.tell(f"The kept extension {kept.id} cannot be used here: {error}")
            return
        if in_memory and not manifest.guards:
            return
        revision = self._define(kept.id, kept.source)
        if pin and not pinned:
            step = f"Review it with: {command('inspect', revision.target)}"
            self._scope.tell(f"The kept {kept.id} is not the one that is pinned here. {step}")
        await core.ahead.start(revision)

    async def _offer_files(self, *, new: bool) -> None:
        """An older session starts none, and takes only the signed guards that it has not dealt with."""
        core, patience = self._core, time.monotonic() + reading.SECONDS
        for extension, source in self._files.sources() if new or self._scope.trust.signers else ():
            dealt_with = (extension, digest(source)) in self._lifecycle.missed.accounted
            if not new and (dealt_with or not self._files.is_signed(extension)):
                continue
            try:
                if patience < time.monotonic() and not reading.is_quick(source):
                    raise SaysoError(Code.LIMIT_EXCEEDED, "the files before it took too long to read")
                manifest = await core.revisions.read(extension, source)
            except SaysoError as error:
                self._scope.tell(f"{_file(extension)} cannot be used: {error}")
                continue
            if new:
                await core.ahead.start(self._define(extension, source, _file(extension)))
            elif manifest.guards:
                await core.ahead.expect(self._define(extension, source, _file(extension)).target)

    def _at_hand(self, pin: Pin, source: bytes | None, file: str | None = None) -> Offer | None:
        return None if source is None else Offer(source, partial(self._define, pin.extension, source, file))

    def _define(self, extension: str, source: bytes, file: str | None = None) -> Revision:
        revision = self._core.revisions.define(extension, source, HOST, file)
        if not revision.approval:  # An approval binds its lock, which therefore stays.
            self._core.ahead.recall_lock(revision.target)
        return revision

    def keep(self, revision: Revision, *, always: bool, here: bool) -> None:
        """Save a revision for later sessions, or those `here`, and with `always` pin it here: all of that, or none."""
        target, approval = revision.target, None if self._lifecycle.lapsed(revision) else revision.approval
        if moved := self._scope.moved():
            raise moved
        if always and not approval:
            hint = f"A pin approves it in every session here. Review it first with: {command('inspect', target)}"
            raise SaysoError(Code.NOT_APPROVED, f"{target} is not approved, so it cannot be pinned", hint)

        def may_replace(kept: Kept, pins: list[Pin]) -> None:
            """Other bytes must not take the place of a pinned guard, whose pin would then start nothing."""
            for pin in pins:
                if not (always and belongs(pin, self._scope.workspace)) and _is_guard(pin, kept):
                    message = f"the kept {kept.id} is a guard pinned in {pin.workspace}, and this would disarm it"
                    hint = f"Keep it there with --always, or first run: sayso extension forget {kept.id}"
                    raise SaysoError(Code.NAME_CONFLICT, message, hint)

        subject = self._core.revisions.subject(target)
        if (
            always
            and approval
            and format_of(approval) > 1
            and (risk := beyond_the_shell(subject, self._scope.workspace, self._scope.sandbox.boundary.shell_writes))
        ):
            hint = "That needs a review in each session. Keep it without --always."
            raise SaysoError(Code.NOT_APPROVED, f"{target} cannot be pinned. {risk}", hint)
        pin = self._pin(approval, guard=subject.manifest.guards) if always and approval else None
        approved = format_of(approval) if approval else None
        self._library.keep(
            target.extension,
            subject.source,
            approved=approved,
            pin=pin,
            workspace=str(self._scope.workspace),
            alone=here,
            may_replace=may_replace,
        )

    def _pin(self, approval: Approved, *, guard: bool) -> Pin:
        workspace = self._scope.workspace
        paths = (Path(path) for path in approval.grants.paths)
        return Pin(
            workspace=str(workspace),
            extension=approval.extension,
            hash=approval.hash or "",
            guard=guard,
            paths=tuple(str(path.relative_to(workspace) if path.is_relative_to(workspace) else path) for path in paths),
            powers=approval.grants.powers or None,
            folder=identity(workspace),
            format=format_of(approval),
        )

    def _note_approval(self, event: Receipt) -> None:
        if isinstance(event, Approved) and not event.signers:  # What others signed, this person has not read.
            target = target_of(event)
            try:
                if lock := self._core.revisions.lock(target):
                    self._core.packages.remember(target.hash, lock)
                if event.via not in _AHEAD or not self._is_marked(target.hash):  # Only a review widens a mark.
                    self._library.mark(target.hash, format_of(event))
            except SaysoError as error:  # The approval is in the ledger, so it must not look as if it had failed.
                self._scope.tell(f"{target} is approved, but later sessions will not know of it: {error}")

    def _is_marked(self, hash: str) -> bool:
        return any(kept.hash == hash and kept.approved for kept in self._library.entries())

    def withdraw(self, target: Target) -> bool:
        """Forget earlier consent to these bytes, for later sessions too. Return whether they were pinned."""
        try:
            self._core.packages.forget(target.hash)
            unpinned = self._library.withdraw(target.hash)
        except SaysoError as error:
            message = f"{target} is revoked here, but later sessions may still accept it: {error.message}"
            raise SaysoError(error.code, message, f"{error.hint} Then revoke it again.".strip()) from None
        if unpinned:
            self._scope.tell(f"The pin of {target.extension} was removed from {self._scope.home.config}.")
        return unpinned

    async def approved_before(self) -> dict[Target, int]:
        """The kept revisions that wait, and are unchanged since the person approved them, each with that format."""
        formats = {(each.id, each.hash): each.format for each in self._offered() if each.approved}
        waiting = [revision.target for revision in self._lifecycle.waiting()]
        found = ((target, formats.get((target.extension, target.hash))) for target in waiting)
        return {target: format for target, format in found if format and await self._is_as_before(target, format)}

    async def _is_as_before(self, target: Target, format: int) -> bool:
        """A mark holds no paths, so a link on the way to one could be new."""
        permissions = (await self._core.revisions.load(target)).permissions
        subject = self._core.revisions.subject(target)
        spelled = (os.path.normpath(self._scope.workspace / path) for path in (*permissions.read, *permissions.write))
        same_lock = self._core.revisions.lock(target) == self._core.packages.reviewed(target.hash)
        if format > 1 and beyond_the_shell(subject, self._scope.workspace, self._scope.sandbox.boundary.shell_writes):
            return False  # That code may have changed, though these bytes have not.
        return same_lock and not subject.unresolved and tuple(spelled) == subject.grants.paths

    def _offered(self) -> Iterable[Kept]:
        return offered(self._library.entries(), str(self._scope.workspace)).values()

    def is_signed(self, target: Target) -> bool:
        """Whether the workspace has these bytes, with signatures that a new session would look at."""
        source = self._files.source(target.extension) if self._files.is_signed(target.extension) else None
        return bool(self._scope.trust.signers and source and digest(source) == target.hash)

    def prompt(self) -> str:
        """What the model is told about kept extensions that it does not have."""
        waiting = [revision.target for revision in self._lifecycle.waiting() if revision.author == "host"]
        # A stranger's words do not enter the system prompt before the person has read them.
        read = {kept.hash: kept.purpose for kept in self._offered() if kept.approved} if waiting else {}
        purposes = (read.get(target.hash, "(not reviewed yet)").partition("\n")[0][:200] for target in waiting)
        lines = [f"- {target}: {purpose}" for target, purpose in zip(waiting, purposes, strict=True)]
        heading = (
            "## Kept extensions\nThese come from earlier sessions, or with the workspace. To ask for one, call "
            "extension_run. If it is not approved yet, end your reply, and they are asked."
        )
        return "\n".join([heading, *lines]) if lines else ""


def _file(extension: str) -> str:
    return f"{FOLDER / extension}.py"


def _is_guard(pin: Pin, kept: Kept) -> bool:
    """Where the pin does not say, the hook's name will do: reading the source could take long."""
    return bool(re.search(rb"\btool_call\b", kept.source)) if pin.guard is None else pin.guard

"""What sayso's own front ends can do with a session's extensions, beyond the public API."""

import asyncio
import contextlib
import copy
from dataclasses import replace
from typing import Any, Self

from sayso.disk.stores import Size
from sayso.extensions.approval import overtaken
from sayso.extensions.review import narrower
from sayso.extensions.shown import ShownReviews
from sayso.session import blocking
from sayso.session.extensions import Extensions
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Manifest
from sayso_approvals.next_step import command
from sayso_approvals.review import Review
from sayso_approvals.revision import Target
from sayso_approvals.transitions import Status


class Controls(Extensions):
    """`Extensions`, with the operations that only sayso's own front ends have."""

    @property
    def session(self) -> str:
        """The session's id."""
        return self._lifecycle.session

    def from_elsewhere(self, shown: ShownReviews) -> Self:
        """The same controls for a person at another terminal, who has seen these reviews."""
        controls = copy.copy(self)
        controls._shown, controls._elsewhere = shown, True
        return controls

    async def show(self, extension: str, revision: str | None = None) -> Review:
        """As `review`, without holding up the host over a large source."""
        await self._core.reviews.prepare(self._lifecycle.revision(extension, revision))
        return self.review(extension, revision)

    def running(self) -> dict[Target, Manifest]:
        """The running revisions, with the manifests that were reviewed."""
        return self._core.running.manifests()

    async def hindrances(self) -> dict[tuple[str, str], str]:
        """By its id and name, what keeps a revision from starting although its status does not show it."""
        found, revisions = {}, self._core.revisions
        for each in self._lifecycle.revisions(Status.APPROVED, Status.SUSPENDED, Status.RUNNING):
            with contextlib.suppress(SaysoError):  # Its stored source is damaged, which its review would report.
                await revisions.load(each.target)
                if self._core.reviews.outdated(each, revisions.subject(each.target)):
                    found[each.target.extension, each.target.revision] = "needs a new approval"
        for each in self._lifecycle.revisions(*Status):
            if self._lifecycle.blocked(each.target):
                found[each.target.extension, each.target.revision] = "blocked"
        return found

    def undecided(self) -> list[tuple[Target, bool]]:
        """Each revision that needs a decision, in order of urgency, and whether the model is waiting for it."""
        return [(each.target, each.wanted) for each in self._lifecycle.undecided()]

    def is_undecided(self, target: Target) -> bool:
        """Whether a revision is pending, or its approval has lapsed with a key."""
        return self.status(target) is Status.PENDING or target in dict(self.undecided())

    async def beyond_this_session(self, target: Target) -> tuple[dict[Target, str], bool]:
        """Where else these bytes run, with each workspace, and whether signatures may start them in a new session."""
        found = await asyncio.to_thread(blocking.running, self._scope.home, target.hash)
        return {each: place for each, place in found.items() if each != target}, self._kept.is_signed(target)

    def absent_command(self, name: str) -> SaysoError | None:
        """Why a slash command cannot be used yet, if an extension from the library or the workspace has it."""
        for revision in map(self._lifecycle.revision, self._lifecycle.extensions):
            manifest = self._core.revisions.manifest_at_hand(target := revision.target)
            if revision.author == "host" and manifest and any(each.name == name for each in manifest.commands):
                code, state, step = (Code.NOT_APPROVED, "is not approved in this session", "inspect")
                if revision.approval:
                    code, state, step = Code.NOT_RUNNING, "is not running", "run"
                return SaysoError(code, f"/{name} belongs to {target}, which {state}", f"Next: {command(step, target)}")
        return None

    def status(self, target: Target) -> Status | None:
        """Where a revision stands, unless it has been removed."""
        found = self._lifecycle.with_hash(target.extension, target.hash)
        return found.status if found and found.target == target else None

    async def show_as_before(self, target: Target) -> Review:
        """The review of a kept revision, with what `approve_as_before` would not grant of it."""
        review = await self.show(target.extension, target.revision)
        if (await self._kept.approved_before()).get(target) != 1:
            return review
        notes = narrower(self._core.revisions.subject(target), "Review it in full to lift that.")
        return replace(review, warnings=(*review.warnings, *notes))

    async def approve_as_before(self, target: Target) -> None:
        """Approve a kept revision on the strength of its earlier approval, with no more powers than that had."""
        async with self._command():
            if not (format := (await self._kept.approved_before()).get(target)):
                raise overtaken(target, "it is no longer as you approved it")
            await self._approve(target, format)

    async def store(self, extension: str | None, *, clear: bool) -> dict[str, Size]:
        """The size of one store of this workspace, or of each. With `clear`, that one is emptied first."""
        if clear and extension:
            async with self._command():
                await self._core.running.clear_store(extension)
        stores = self._scope.stores
        return {extension: stores.size(extension)} if extension else stores.sizes()

    async def perform(self, name: str, args: str) -> tuple[str, Any, list[str]]:
        """Run an extension's slash command. Return the extension, the value, and its follow-up messages."""
        async with self._command():
            return await self._core.running.command(name, args)

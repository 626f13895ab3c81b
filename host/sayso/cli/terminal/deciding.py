"""Show a review, take the person's word, and have the session carry it out: in this process, or in another."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from sayso.cli.terminal import frames
from sayso.cli.terminal.questions import Choice, Question
from sayso.cli.terminal.screen import Screen
from sayso.extensions.controls import Extensions
from sayso.session.extension_commands import find
from sayso.session.grammar import Outcome
from sayso_approvals.errors import SaysoError
from sayso_approvals.review import Review
from sayso_approvals.revision import Target

_RUN = Choice("run", "Approve exactly this, and run it.")
_APPROVE = Choice("approve", "Approve it, but do not run it yet.")
_RESOLVE = Choice("resolve", "Ask the package index what it would install, and show that here.")
_REJECT = Choice("reject", "Turn it down. The model is told why.", argument="[why]")
_SOURCE = Choice("source", "Show the whole source (Ctrl-O).", key="c-o")
_LATER = Choice("later", "Decide another time (Esc).")


class Decision(Enum):
    """What became of a review."""

    RUNNING = auto()
    APPROVED = auto()
    FAILED_TO_START = auto()
    REJECTED = auto()
    REJECTED_WITH_REASON = auto()
    REFUSED = auto()
    """The session would not take the person's word, for instance because a path has moved."""
    LATER = auto()

    @property
    def is_news(self) -> bool:
        """Whether the model has something to act on."""
        return self in (Decision.RUNNING, Decision.FAILED_TO_START, Decision.REJECTED_WITH_REASON)


class Desk(Protocol):
    """A session that takes decisions. `sayso.session.remote.Remote` is one."""

    @property
    def live(self) -> bool:
        """Whether anything can run in it."""

    def look(self) -> Extensions:
        """Its extensions as they are now."""

    def review(self, extension: str, revision: str | None = None) -> Review:
        """A review, to which a later approval is held."""

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        """Carry out `/extension NAME WORDS…`."""


@dataclass(frozen=True)
class Here:
    """The session of this process."""

    extensions: Extensions
    live: bool = True

    def look(self) -> Extensions:
        return self.extensions

    def review(self, extension: str, revision: str | None = None) -> Review:
        return self.extensions.review(extension, revision)

    async def command(self, name: str, words: Sequence[str]) -> Outcome:
        return await find(name).run(self.extensions, words)


def is_pending(desk: Desk, target: Target) -> bool:
    """Whether a revision is still there, and nobody has decided about it."""
    views = (view for view in desk.look().inspect() if view.id == target.extension)
    return any((each.hash, each.status) == (target.hash, "pending") for view in views for each in view.revisions)


def say_overtaken(screen: Screen, target: Target) -> None:
    """Explain why the person's word was not acted on."""
    screen.say(f"{target} was decided in another terminal, so nothing was changed.", "yellow")


async def decide(screen: Screen, desk: Desk, target: Target) -> Decision:
    """Put one pending revision to the person. Failures are shown, not raised."""
    named = (target.extension, target.revision)
    try:
        review = desk.review(*named)
        frame = frames.review_rows(review, screen.width, screen.height)
        while True:
            word, why = await screen.ask(frame, question_about(review, live=desk.live)) or (_LATER.word, "")
            if not is_pending(desk, target):  # A word typed at a stale screen must not overturn a rejection.
                say_overtaken(screen, target)
                return Decision.REFUSED
            if word == _SOURCE.word:
                frame = frames.source_rows(review, screen.width)
            elif word == _RESOLVE.word:
                review = await _resolved(screen, desk, review)
                frame = frames.review_rows(review, screen.width, screen.height)
            elif word == _REJECT.word:
                with screen.busy("Rejecting"):
                    await desk.command("reject", [*named, why])
                return Decision.REJECTED_WITH_REASON if why else Decision.REJECTED
            elif word in (_RUN.word, _APPROVE.word):
                return await approve(screen, desk, review.target, run=word == _RUN.word)
            else:
                return Decision.LATER
    except SaysoError as error:
        screen.error(error.code, str(error))
        return Decision.REFUSED


async def approve(screen: Screen, desk: Desk, target: Target, *, run: bool) -> Decision:
    """Approve a revision that the person has been shown, and `run` it if they said so."""
    failure = Decision.REFUSED
    try:
        with screen.busy(f"Approving {target}"):
            await desk.command("approve", [target.extension, target.revision, target.hash])
        if not run:
            return Decision.APPROVED
        failure = Decision.FAILED_TO_START
        with screen.busy(f"Starting {target}"):
            await desk.command("run", [target.extension, target.revision])
        return Decision.RUNNING
    except SaysoError as error:
        screen.error(error.code, str(error))
        return failure


async def _resolved(screen: Screen, desk: Desk, review: Review) -> Review:
    """After a failure the question stands, so that the person can reject the revision and say why."""
    try:
        with screen.busy("Asking the package index"):
            return (await desk.command("resolve", [review.target.extension, review.target.revision])).review or review
    except SaysoError as error:
        screen.error(error.code, str(error))
        return review


def question_about(review: Review, *, live: bool) -> Question:
    """The question under a review. It offers only what can be done."""
    closed = Choice(_APPROVE.word, "Approve exactly this. The session is closed, so it cannot run.")
    allowing = [_RESOLVE] if review.unresolved else [_RUN, _APPROVE] if live else [closed]
    return Question(str(review.target), [*allowing, _REJECT, *([_SOURCE] if review.diff else []), _LATER], yields=True)

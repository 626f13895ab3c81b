"""Show a review, take the person's word, and have the session carry it out: in this process, or in another."""

from collections.abc import Awaitable
from enum import Enum, auto

from sayso.cli.terminal import frames
from sayso.cli.terminal.questions import Choice, Question
from sayso.cli.terminal.screen import Screen
from sayso.session.extension_commands import ReviewAgain
from sayso.session.view import Decisions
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


async def decide(screen: Screen, session: Decisions, target: Target) -> Decision:
    """Put one pending revision to the person. Failures are shown, not raised."""
    named = (target.extension, target.revision)
    try:
        review = await session.show(*named)
        frame = frames.review_rows(review, screen.width, screen.height)
        while True:
            word, why = await screen.ask(frame, question_about(review, live=session.live)) or (_LATER.word, "")
            if word == _SOURCE.word:
                frame = frames.source_rows(review, screen.width)
            elif word == _RESOLVE.word:
                review = await _resolved(screen, session, review)
                frame = frames.review_rows(review, screen.width, screen.height)
            elif word == _REJECT.word:
                with screen.busy("Rejecting"):
                    await session.command("reject", [*named, why])
                return Decision.REJECTED_WITH_REASON if why else Decision.REJECTED
            elif word in (_RUN.word, _APPROVE.word):
                try:
                    approving = session.command("approve", [*named, review.target.hash])
                    return await approve(screen, session, review.target, approving, run=word == _RUN.word)
                except ReviewAgain as refusal:
                    screen.error(refusal.code, str(refusal))
                    frame = frames.review_rows(review := refusal.review, screen.width, screen.height)
            else:
                return Decision.LATER
    except SaysoError as error:
        screen.error(error.code, str(error))
        return Decision.REFUSED


async def approve(
    screen: Screen, session: Decisions, target: Target, approving: Awaitable[object], *, run: bool
) -> Decision:
    """Wait for an approval, and `run` the revision if the person said so. A review that they must read is raised."""
    failure = Decision.REFUSED
    try:
        with screen.busy(f"Approving {target}"):
            await approving
        if not run:
            return Decision.APPROVED
        failure = Decision.FAILED_TO_START
        with screen.busy(f"Starting {target}"):
            await session.command("run", [target.extension, target.revision])
        return Decision.RUNNING
    except ReviewAgain:
        raise
    except SaysoError as error:
        screen.error(error.code, str(error))
        return failure


async def _resolved(screen: Screen, session: Decisions, review: Review) -> Review:
    """After a failure the question stands, so that the person can reject the revision and say why."""
    try:
        with screen.busy("Asking the package index"):
            return (
                await session.command("resolve", [review.target.extension, review.target.revision])
            ).review or review
    except SaysoError as error:
        screen.error(error.code, str(error))
        return review


def question_about(review: Review, *, live: bool) -> Question:
    """The question under a review. It offers only what can be done."""
    closed = Choice(_APPROVE.word, "Approve exactly this. The session is closed, so it cannot run.")
    allowing = [_RESOLVE] if review.unresolved else [_RUN, _APPROVE] if live else [closed]
    return Question(str(review.target), [*allowing, _REJECT, *([_SOURCE] if review.diff else []), _LATER], yields=True)

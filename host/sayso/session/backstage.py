"""What sayso's own front ends show beyond the public API. It is kept here so that the API can stay small."""

import contextlib
from collections.abc import Callable

from sayso.agent.components import ComponentView
from sayso.agent.run import Run
from sayso.coding import Instructions
from sayso.config.settings import Settings
from sayso.ledger.state import State
from sayso.session.session import Session
from sayso_approvals.errors import SaysoError
from sayso_approvals.lifecycle import Status
from sayso_approvals.manifest import Manifest
from sayso_approvals.record import Event
from sayso_approvals.revision import Target


class Backstage:
    """A view of one session. Apart from `send`, it only reads."""

    def __init__(self, session: Session) -> None:
        self._session = session

    @property
    def state(self) -> State:
        """What follows from the ledger so far."""
        return self._session._journal.state

    @property
    def instructions(self) -> Instructions:
        """The workspace's instructions, and the skills."""
        return self._session._instructions

    @property
    def model_problem(self) -> SaysoError | None:
        """Why the model in the settings cannot be used."""
        return self._session._models.problem

    @property
    def settings(self) -> Settings:
        """The settings with which another session would use the current model."""
        return self._session._models.settings

    @property
    def components(self) -> tuple[ComponentView, ...]:
        """The parts that the session is made of, in the order in which they start."""
        return self._session._components.snapshot()

    def familiar(self) -> tuple[Target, ...]:
        """The waiting revisions that were kept, and are unchanged since the person last approved them."""
        return tuple(revision.target for revision in self._session._host.consent.familiar())

    def running(self) -> dict[Target, Manifest]:
        """The running revisions, with the manifests that were reviewed."""
        return {each.target: each.manifest for each in self._session._host.runner.running.values()}

    def unresolved(self, target: Target) -> bool:
        """Whether a revision's packages must be looked up before it can be approved."""
        revisions = self._session._host.revisions
        with contextlib.suppress(SaysoError):  # Its stored source is damaged, which its review would report.
            return bool(revisions.manifest(target).dependencies) and revisions.lock(target) is None
        return False

    def suspended(self) -> list[str]:
        """A note on what was running when the session last ended, and has not been restored."""
        names = ", ".join(str(each.target) for each in self.state.lifecycle.revisions(Status.SUSPENDED))
        return [f"Last running: {names}. Nothing starts again without --restore or /extension restore"] * bool(names)

    def unused_approvals(self) -> list[str]:
        """A note for each `--approve` that has matched no revision."""
        return [f"--approve {each} matched no revision." for each in self._session._host.consent.unused()]

    def watch(self, listener: Callable[[Event], None]) -> None:
        """Have `listener` told of each event of the ledger, once it is durable."""
        self._session._journal.listeners.append(listener)

    def send(self, text: str, origin: str, *, follow_on: bool) -> Run:
        """Begin a turn with one of an `Outcome`'s prompts."""
        return self._session._begin(text, origin, follow_on)

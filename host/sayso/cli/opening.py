"""The session that the command line asks for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from sayso.config.settings import Settings, ignored_addresses
from sayso.session.records import Records
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso.values.updates import Person


@dataclass(frozen=True)
class Opening:
    """What the command line asked for. A front end calls `open`, subscribes, enters the session, then `prepare`."""

    settings: Settings
    resume: str | None = None
    fork: str | None = None
    restore: bool = False
    files: Sequence[tuple[str, bytes]] = ()
    approve: Sequence[str] = ()

    def open(self, person: Person | None = None) -> Session:
        """The session, not started yet."""
        return Session(
            ".", resume=self.resume, fork=self.fork, settings=self.settings, person=person, approve=self.approve
        )

    async def prepare(self, session: Session) -> None:
        """Restore and define what was asked for."""
        if self.restore:
            await session.extensions.restore()
        for extension, source in self.files:
            await session.extensions.define(extension, source)

    def switched(self, session: Session, to: str) -> "Opening":
        """The opening of a fork, which inherits the model and no approval."""
        Records(self.settings.home).make_latest(to)  # Closing the original wrote to it last.
        return Opening(SessionView(session).settings, to)

    def notes(self, session: Session) -> list[str]:
        """What to tell the person once the session is prepared."""
        notes = SessionView(session).suspended()
        if not self.settings.sandbox:
            notes.append("There is no sandbox: approved code can do whatever you can, and every shell command asks.")
        if session.model is None and not self.settings.keys and Path(".env").is_file():
            notes.append("There is a .env file here, which sayso does not read unasked. To use it: --env-file .env")
        if names := ignored_addresses(self.settings):
            notes.append(
                f"--env-file supplies no addresses, so it did not set {', '.join(names)}. Export that yourself."
            )
        return notes

"""The session that the command line asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from sayso.cli import context
from sayso.cli.arguments import PICK
from sayso.cli.last_typed import last_typed
from sayso.config.settings import Settings, ignored_addresses, with_saved
from sayso.disk.source_file import read_file
from sayso.session.grammar import Switch
from sayso.session.records import Records
from sayso.session.session import Session
from sayso.session.view import SessionView
from sayso.values.updates import Person
from sayso_approvals.errors import Code, SaysoError


@dataclass(frozen=True)
class Opening:
    """What the command line asked for. A front end calls `open`, subscribes, enters the session, then `prepare`."""

    settings: Settings
    resume: str | None = None
    fork: str | None = None
    restore: bool = False
    files: Sequence[tuple[str, bytes]] = ()
    approve: Sequence[str] = ()
    inherited: Settings | None = None
    """The settings after a switch. A fork or a new session has the last one's model, and a resumed one its own."""

    def open(self, person: Person | None = None) -> Session:
        """The session, not started yet."""
        settings = self.inherited or self.settings
        return Session(".", resume=self.resume, fork=self.fork, settings=settings, person=person, approve=self.approve)

    async def prepare(self, session: Session) -> None:
        """Restore and define what was asked for."""
        if self.restore:
            await session.extensions.restore()
        for extension, source in self.files:
            await session.extensions.define(extension, source)

    def switched(self, session: Session, to: Switch) -> "Opening":
        """The opening of the next session. A fork inherits no approval, and the others repeat the command line's."""
        inherited = with_saved(self.settings if to.kind == "resume" else SessionView(session).settings)
        if to.kind == "fork":
            return Opening(self.settings, to.session, inherited=inherited)
        if to.kind == "resume" and to.session is None:
            raise cannot_pick("/resume")
        return replace(self, inherited=inherited, resume=to.session, fork=None, restore=False)

    def follows(self) -> None:
        """The session before this one has closed, and so was written last. This one is the latest all the same."""
        if self.resume:
            Records(self.settings.home).make_latest(self.resume)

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


def from_flags(*, typed: bool, latest: bool, resume: str | None, files: Sequence[Path], **flags: Any) -> Opening:
    """The opening that these flags ask for. It is `typed` if a person is at the terminal."""
    settings = context.settings()
    if resume == PICK and not typed:
        raise cannot_pick("--resume")
    if latest:
        resume = (typed and last_typed(settings.home, context.here())) or Records(settings.home).latest(context.here())
    return Opening(settings, resume, files=[*map(read_file, files)], **flags)


def cannot_pick(word: str) -> SaysoError:
    """The error for a script that names no session."""
    message = f"{word} needs an id, since there is no terminal at which to pick one"
    return SaysoError(Code.USAGE, message, "See: sayso sessions list --here")

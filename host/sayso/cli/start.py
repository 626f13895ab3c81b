"""`sayso` with no subcommand: open a session, and hand it to the terminal or to a script."""

import contextlib
import gc
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from sayso.cli import context
from sayso.config.settings import Settings, ignored_addresses
from sayso.extensions.revisions import read_file
from sayso.ledger import listing
from sayso.ledger.store import Store
from sayso.session.backstage import Backstage
from sayso.session.session import Session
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
        # Closing the original wrote to it last, yet `--continue` must find the fork.
        with contextlib.suppress(OSError):
            os.utime(Store(self.settings.home).path(to), ns=(now := time.time_ns(), now))
        return Opening(Backstage(session).settings, to)

    def notes(self, session: Session) -> list[str]:
        """What to tell the person once the session is prepared."""
        notes = Backstage(session).suspended()
        if not self.settings.sandbox:
            notes.append("There is no sandbox: approved code can do whatever you can, and every shell command asks.")
        if session.model is None and not self.settings.keys and Path(".env").is_file():
            notes.append("There is a .env file here, which sayso does not read unasked. To use it: --env-file .env")
        if names := ignored_addresses(self.settings):
            notes.append(
                f"--env-file supplies no addresses, so it did not set {', '.join(names)}. Export that yourself."
            )
        return notes


def start(*, latest: bool, as_json: bool, prompt: str | None, files: Sequence[Path], **options: Any) -> int:
    """Run a session to its end, and return the exit status."""
    if sum(map(bool, (latest, options["resume"], options["fork"]))) > 1:
        raise click.UsageError("Give only one of --resume, --continue and --fork.")
    if options["restore"] and not (latest or options["resume"]):
        raise click.UsageError("--restore needs --resume or --continue.")
    settings = context.settings()
    asked = {name: options[name] for name in ("resume", "fork", "restore", "approve")}
    opening = Opening(settings, files=[*map(read_file, files)], **asked)
    if latest:
        opening = replace(opening, resume=listing.latest(Store(settings.home), context.here()))

    gc.freeze()  # What is imported so far lives as long as the process, and one search of it for garbage takes 40 ms.
    if prompt is None and not as_json and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        from sayso.cli.terminal import converse

        return converse(opening)
    from sayso.cli.script import JsonPrinter, TextPrinter, run_script

    return context.run(run_script(opening, JsonPrinter() if as_json else TextPrinter(), prompt))

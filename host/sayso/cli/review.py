"""`sayso review`: decide about what is waiting in a session that another process holds, or that is closed."""

from collections.abc import Iterator
from typing import NamedTuple

import click

from sayso.cli import context
from sayso.cli.arguments import session_ids
from sayso.cli.output import error_text, say
from sayso.cli.review_text import review_text
from sayso.cli.terminal import interactive
from sayso.config.settings import Settings
from sayso.session.records import Records
from sayso.session.remote import Remote
from sayso_approvals.errors import SaysoError
from sayso_approvals.revision import Target


class _Item(NamedTuple):
    remote: Remote
    target: Target
    wanted: bool
    """Whether a model is waiting for it."""


_Waiting = list[_Item]


@click.command()
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Only this session.")
@click.pass_context
def review(ctx: click.Context, session: str | None) -> None:
    """Decide about the revisions that are waiting, first those that a model is waiting for.

    By default, those of this folder's live sessions; else of its latest session that has any; else of live sessions
    anywhere. Without a terminal it prints the reviews, and approves nothing.
    """
    settings = context.settings()
    records = Records(settings.home)
    waiting = _waiting(settings, session) if session is not None else _search(settings, records)
    if not waiting:
        say("Nothing is waiting for a decision.")
    elif interactive():
        ctx.exit(context.run(_decide(records, waiting)))
    else:
        say("\n\n".join(context.run(_as_text(records, *item)) for item in waiting))


def _waiting(settings: Settings, session: str) -> _Waiting:
    remote = Remote(settings, session)
    return [_Item(remote, *each) for each in remote.look().undecided()]


def _search(settings: Settings, records: Records) -> _Waiting:
    """All of the likeliest group. Every session is offered the library, which must not hide what a model waits for."""
    found: _Waiting = []
    for sessions, recent in _places(records):
        if not found:
            found += _in_all(settings, sessions)
        elif recent and not any(item.wanted for item in found):
            found += (item for item in _in_all(settings, sessions) if item.wanted)
    return sorted(found, key=lambda item: not item.wanted)


def _in_all(settings: Settings, sessions: list[str]) -> Iterator[_Item]:
    for session in sessions:
        try:
            yield from _waiting(settings, session)
        except SaysoError as error:  # One damaged ledger must not hide what waits in the others.
            say(error_text(error.code, str(error)), err=True)


def _places(records: Records) -> Iterator[tuple[list[str], bool]]:
    """The groups of sessions to look in, the likeliest first, and whether a model may still be waiting there."""
    summaries = [each for each in records.summaries() if not each.problem]
    folder = str(context.here())
    here = [each for each in summaries if each.workspace == folder]
    live = [each.id for each in summaries if records.is_live(each.id)]
    yield [each.id for each in here if each.id in live], True
    # A session in which nothing happened would always seem to be waiting.
    closed = [each.id for each in here if each.id not in live and not each.empty]
    yield from (([each], each == closed[0]) for each in closed)
    yield [each.id for each in summaries if each.id in live and each not in here], True


def _whereabouts(records: Records, remote: Remote, wanted: bool) -> str:
    workspace = records.summary(remote.id).workspace
    return (
        f"Session {remote.id} ({'live' if remote.live else 'closed'}) in {workspace}"
        + "\nIts model is waiting for this." * wanted
    )


async def _as_text(records: Records, remote: Remote, target: Target, wanted: bool) -> str:
    found, where = await remote.show(target.extension, target.revision), f"--session {remote.id}"
    closing = (
        f"Nothing has been approved. To approve exactly this:\n  sayso extension approve {target} {target.hash} {where}"
    )
    if found.unresolved:
        closing = (
            f"Its packages must be looked up before it can be approved:\n  sayso extension resolve {target} {where}"
        )
    elif remote.live:
        closing += f"\nThen, to start it:\n  sayso extension run {target} {where}"
    return f"{_whereabouts(records, remote, wanted)}\n\n{review_text(found, closing=closing)}"


async def _decide(records: Records, waiting: _Waiting) -> int:
    from sayso.cli.terminal.deciding import Decision, decide
    from sayso.cli.terminal.screen import Screen

    screen, failed = Screen(), False
    async with screen.running():
        for remote, target, wanted in waiting:
            if not remote.is_pending(target):
                continue
            screen.say(_whereabouts(records, remote, wanted), "dim")
            match await decide(screen, remote, target):
                case Decision.RUNNING:
                    screen.say(f"{target} is approved and running.", "green")
                case Decision.APPROVED if remote.live:
                    screen.say(
                        f"{target} is approved. To start it:\nsayso extension run {target} --session {remote.id}"
                    )
                case Decision.APPROVED:
                    steps = f"sayso --resume {remote.id}\n/extension run {target}"
                    screen.say(
                        f"{target} is approved. Its session is closed, so it is not running. To start it:\n{steps}"
                    )
                case Decision.REJECTED | Decision.REJECTED_WITH_REASON:
                    screen.say(f"{target} is rejected.")
                case Decision.LATER:
                    screen.say(f"{target} is still waiting.")
                case Decision.REFUSED | Decision.FAILED_TO_START:
                    failed = True
    return int(failed)

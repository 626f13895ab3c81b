"""`sayso review`: decide about what is waiting in a session that another process holds, or that is closed."""

from collections.abc import Iterator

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

_Waiting = list[tuple[Remote, Target]]


@click.command()
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Only this session.")
@click.pass_context
def review(ctx: click.Context, session: str | None) -> None:
    """Decide about the revisions that are waiting.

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
        say("\n\n".join(context.run(_as_text(records, remote, target)) for remote, target in waiting))


def _waiting(settings: Settings, session: str) -> _Waiting:
    remote = Remote(settings, session)
    return [(remote, target) for target in remote.look().waiting()]


def _search(settings: Settings, records: Records) -> _Waiting:
    for sessions in _places(records):
        found: _Waiting = []
        for session in sessions:
            try:
                found += _waiting(settings, session)
            except SaysoError as error:  # One damaged ledger must not hide what waits in the others.
                say(error_text(error.code, str(error)), err=True)
        if found:
            return found
    return []


def _places(records: Records) -> Iterator[list[str]]:
    """The groups of sessions to look in, the likeliest first."""
    summaries = [each for each in records.summaries() if not each.problem]
    folder = str(context.here())
    here = [each for each in summaries if each.workspace == folder]
    live = [each.id for each in summaries if records.is_live(each.id)]
    yield [each.id for each in here if each.id in live]
    # The library is offered to every session, so one in which nothing happened would always seem to be waiting.
    yield from ([each.id] for each in here if each.id not in live and not each.empty)
    yield [each.id for each in summaries if each.id in live and each not in here]


def _whereabouts(records: Records, remote: Remote) -> str:
    workspace = records.summary(remote.id).workspace
    return f"Session {remote.id} ({'live' if remote.live else 'closed'}) in {workspace}"


async def _as_text(records: Records, remote: Remote, target: Target) -> str:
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
    return f"{_whereabouts(records, remote)}\n\n{review_text(found, closing=closing)}"


async def _decide(records: Records, waiting: _Waiting) -> int:
    from sayso.cli.terminal.deciding import Decision, decide
    from sayso.cli.terminal.screen import Screen

    screen, failed = Screen(), False
    async with screen.running():
        for remote, target in waiting:
            if not remote.is_pending(target):
                continue
            screen.say(_whereabouts(records, remote), "dim")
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

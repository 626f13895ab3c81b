"""`sayso mcp`: serve a session to an MCP client. Standard output carries the protocol, so all else goes to the log."""

import contextlib

import click

from sayso.cli import context
from sayso.cli.arguments import session_ids
from sayso.cli.output import say
from sayso.config.settings import Settings
from sayso.mcp.sessions import open_session
from sayso.mcp.tools import Tools
from sayso.session.view import SessionView
from sayso.values.updates import Notice, Update
from sayso_approvals.errors import SaysoError
from sayso_approvals.next_step import for_shell
from sayso_approvals.receipts import Receipt


@click.command()
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Serve this session.")
@click.option("--restore", is_flag=True, help="Start what was running when the session last ended.")
def mcp(session: str | None, restore: bool) -> None:
    """Serve self-extension to an MCP client, over stdio. No model or key is needed.

    The client's model writes tools, and you approve them in your own terminal with `sayso review`. By default the
    server goes on with the session that it last had in this folder.
    """
    context.run(_serve(context.settings(), session, restore))


async def _serve(settings: Settings, wanted: str | None, restore: bool) -> None:
    from sayso.mcp.server import Connection  # The SDK takes a second to load, which --help need not wait for.

    session, notes = open_session(settings, context.here(), wanted)
    if not settings.sandbox:
        notes.append("There is no sandbox: approved code can do whatever the person can.")

    def log(text: str) -> None:
        with contextlib.suppress(OSError):  # A client need not keep the log open.
            say("sayso: " + text.replace("\n", "\n  "), err=True)

    def report(update: Update) -> None:
        if isinstance(update, Receipt):
            log(f"{update.subject} {update.outcome()}")
        elif isinstance(update, Notice):
            log(f"[{update.extension}] {update.message}" if update.extension else update.message)

    log(f"serving session {session.id} of {session.workspace} over MCP")
    session.subscribe(report)
    tools = Tools(session)
    with for_shell(session.id):
        async with session:
            if restore:
                try:
                    await session.extensions.restore()
                except SaysoError as error:  # The rest is still worth serving.
                    notes.append(f"Not everything was restored: {error} ({error.code})")
            for note in (*SessionView(session).suspended(), *notes):
                log(note)
            tools.notes += notes
            await Connection(tools).serve()

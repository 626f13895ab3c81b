"""`sayso web`: serve the viewer."""

import contextlib
import signal
import sys
from pathlib import Path

import click

from sayso.cli import context
from sayso.cli.arguments import PATH
from sayso.cli.audit import key_option
from sayso.session.exported import opened
from sayso.web import Viewer


@click.command()
@click.argument("file", required=False, type=PATH)
@key_option
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 picks a free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--allow-remote", is_flag=True, help="Allow another --host. The connection is not encrypted.")
def web(file: Path | None, keys: list[str], port: int, host: str, allow_remote: bool) -> None:
    """Show every session in a browser, read-only. Or verify the export in FILE, and show that."""
    if keys and not file:
        raise click.UsageError("--key is for the export in a FILE.")
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if file:
            for number in (signal.SIGTERM, signal.SIGHUP):  # So that the copy is deleted.
                if signal.getsignal(number) is not signal.SIG_IGN:
                    signal.signal(number, lambda number, frame: sys.exit(128 + number))
        settings = context.settings()
        export = stack.enter_context(opened(settings.home, file, keys)) if file else None
        viewer = Viewer(export or context.records(), host, port, allow_remote=allow_remote, settings=settings)
        click.echo(viewer.url + (f"#/s/{export.verified.session}/extensions" if export else ""))
        readable = "this export" if export else "all your sessions"
        click.echo(f"Whoever has this address can read {readable}. Press Ctrl+C to stop.", err=True)
        viewer.run()

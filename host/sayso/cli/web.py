"""`sayso web`: serve the viewer."""

import contextlib

import click

from sayso.cli.context import records
from sayso.web import Viewer


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 picks a free port.")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--allow-remote", is_flag=True, help="Allow another --host. The connection is not encrypted.")
def web(port: int, host: str, allow_remote: bool) -> None:
    """Show every session in a browser, read-only."""
    viewer = Viewer(records(), host, port, allow_remote=allow_remote)
    with contextlib.suppress(KeyboardInterrupt):
        click.echo(viewer.url)
        click.echo("Whoever has this address can read all your sessions. Press Ctrl+C to stop.", err=True)
        viewer.run()

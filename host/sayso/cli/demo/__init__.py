"""`sayso demo`: the main job from end to end, with a scripted model, in a folder that is deleted afterwards."""

import os
import tempfile
from pathlib import Path

import click

from sayso.cli import context
from sayso.config.settings import load_settings
from sayso.session import parts
from sayso_approvals.errors import SaysoError


@click.command()
@click.pass_context
def demo(ctx: click.Context) -> None:
    """Watch a tool be written, approved, confined and rolled back. It needs no key and no network.

    Only the model is scripted. Your own settings, sessions and files are not touched. The exit status is 1 if a step
    does not do what it should.
    """
    from sayso.cli.demo.offline import copy_as_wheels, index_variables
    from sayso.cli.demo.story import tell

    confined = not ctx.find_root().params.get("no_sandbox")
    kernel = {name: value for name, value in os.environ.items() if name == "SAYSO_LANDLOCK_ABI"}
    with tempfile.TemporaryDirectory(prefix="sayso-demo-") as folder:
        wheels = Path(folder, "wheels").absolute()
        settings = load_settings(kernel | index_variables(wheels), home=Path(folder, "home"), sandbox=confined)
        try:
            parts.sandbox(settings).require()
        except SaysoError as error:
            error.hint = "To see the rest of the demo without one: sayso --no-sandbox demo"
            raise
        copy_as_wheels("requests", wheels)
        ctx.exit(context.run(tell(settings, Path(folder, "books"))))

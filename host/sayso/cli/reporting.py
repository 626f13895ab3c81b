"""How the `sayso extension` commands answer: in words, or with --json as one object."""

import click

from sayso.cli.output import json_line, result_object, say
from sayso_approvals.errors import SaysoError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class Reporting(click.Command):
    """With --json, a failure is an object too."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except SaysoError as error:
            if ctx.params["as_json"]:
                json_line(result_object(False, error.code, str(error)))
            raise


def report(as_json: bool, message: str, data: object = None) -> None:
    """Say that a command has succeeded."""
    if as_json:
        json_line(result_object(True, None, message, data))
    else:
        say(message)

"""`sayso doctor`: what this machine enforces, found by trying."""

import platform

import click

from sayso.cli import context
from sayso.cli.output import json_line, say
from sayso.sandbox.doctor import examine
from sayso.session import parts
from sayso.session.models import Models


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print one finding a line.")
@click.pass_context
def doctor(ctx: click.Context, as_json: bool) -> None:
    """Try the sandbox on files and processes made for the purpose, and report what this kernel enforces."""
    settings = context.settings()
    sandbox = parts.sandbox(settings)
    works, *findings = context.run(examine(sandbox))
    if as_json:
        for finding in (works, *findings):
            json_line(finding._asdict())
    else:
        models = Models(settings, None)
        model = models.current.name if models.current else models.problem or "none is set; use --model or SAYSO_MODEL"
        say(f"System   {platform.system()} {platform.release()}, Python {platform.python_version()}")
        say(f"Settings {settings.home.config}\nState    {settings.home.state}\nModel    {model}")
        say(f"Sandbox  {works.detail}")
        for ability in findings[:2]:
            say(f"{ability.name:8} {ability.detail}")
        for enforced, heading in ((True, "Enforced"), (False, "NOT enforced")):
            alike: dict[str, list[str]] = {}
            for each in findings[2:]:
                if each.enforced is enforced:
                    alike.setdefault(each.detail.removesuffix("."), []).append(f"  {each.name}")
            for detail, names in alike.items():
                say("\n".join([f"\n{heading}. {detail}:", *names]))
    ctx.exit(0 if works.enforced else 1)

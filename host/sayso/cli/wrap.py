"""`sayso extension wrap`: its options, and what it prints."""

import shlex
from dataclasses import asdict
from typing import Any

import click

from sayso.cli import context
from sayso.cli.output import json_line, result_object, say
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import visible


@click.argument("id")
@click.argument("command", metavar="[-- COMMAND…]", nargs=-1)
@click.option("--url", metavar="URL", help="Wrap a server over HTTP, in place of a command.")
@click.option("--token", metavar="NAME", help="The variable that holds its token, which becomes a secret.")
@click.option("--token-header", metavar="NAME", help="Where the token goes, if not in Authorization as a Bearer.")
@click.option("--tool", "tools", metavar="NAME", multiple=True, help="Take only this tool. It can be repeated.")
@click.option("--prefix", metavar="TEXT", help="Put this before the name of each tool.")
@click.option("--with", "dependencies", metavar="PACKAGE", multiple=True, help="A Python package with the command.")
@click.option("--read", metavar="PATH", multiple=True, help="Let the server read this.")
@click.option("--write", metavar="PATH", multiple=True, help="Let it write this.")
@click.option("--network", metavar="ENDPOINT", multiple=True, help="Let it connect there.")
@click.option("--env", metavar="NAME", multiple=True, help="Let it see this variable.")
@click.option("--secret", "secrets", metavar="NAME=HOST", multiple=True, help="Let it use this variable there, unseen.")
@click.option("--timeout-seconds", metavar="N", type=int, help="The limit of a call.")
@click.option("--memory-mib", metavar="N", type=int, help="The limit of its memory.")
@click.option("--update", is_flag=True, help="Replace ID.py, and show the difference.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def wrap(id: str, command: tuple[str, ...], update: bool, as_json: bool, **options: Any) -> None:
    """Write ID.py, an extension around an MCP server. The server is started confined, and asked for its tools."""
    from sayso.library.wrapper import Wrapping
    from sayso.session import wrapping

    if bool(command) == bool(options["url"]):
        raise SaysoError(Code.USAGE, "name one server", "End the line with -- COMMAND, or pass --url URL.")
    if (options["token"] and command) or (options["token_header"] and not options["token"]):
        hint = "For a command, pass --secret NAME=HOST."
        raise SaysoError(Code.USAGE, "--token goes with --url, and --token-header with --token", hint)
    if not all("=" in each for each in options["secrets"]):
        raise SaysoError(Code.USAGE, "--secret takes NAME=HOST", "For example: --secret TOKEN=api.example.com")
    again = _again(id, command, options)
    options["secrets"] = dict(each.split("=", 1) for each in options["secrets"])
    own = {key: options.pop(key) for key in ("url", "token", "token_header", "tools", "prefix", "dependencies")}
    asked = Wrapping(id, again, command, permissions=options, **{key: value for key, value in own.items() if value})
    done = context.run(wrapping.wrap(context.settings(), asked, context.here(), replace=update))
    lines = [] if done.diff is None else [done.diff or "Nothing has changed."]
    lines += [f"Left out {name}: {why}" for name, why in done.left_out.items()]
    lines += [f"Wrote {done.file}, with the tools: {', '.join(done.tools)}"]
    lines += [f"Nothing is approved yet. Review it with: sayso --extension {done.file}"]
    if as_json:
        json_line(result_object(True, None, "\n".join(lines), asdict(done)))
    else:
        say(visible("\n".join(lines)))


def _again(id: str, command: tuple[str, ...], options: dict[str, Any]) -> str:
    """The same command line, with --update."""
    words = ["sayso", "extension", "wrap", id, "--update"]
    for parameter in click.get_current_context().command.params:
        if (given := options.get(parameter.name or "")) is not None:
            words += (f"{parameter.opts[0]}={each}" for each in (given if parameter.multiple else [given]))
    return shlex.join([*words, "--", *command] if command else words)

"""The `sayso` command. A subcommand's module is imported only when it is used."""

import atexit
import contextlib
import gc
import io
import os
import sys
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

from sayso import __version__
from sayso.cli.arguments import PATH, PICK, session_ids
from sayso.cli.output import fail, json_line, result_object, say
from sayso_approvals.errors import SaysoError

_SUBCOMMANDS = {
    "audit": "Show, verify or export what a session's extensions did.",
    "clean": "Show what sayso keeps on disk, and delete the oldest.",
    "demo": "Watch a tool be written, approved, confined and rolled back.",
    "doctor": "Try the sandbox, and report what this kernel enforces.",
    "extension": "Check a file, manage the library, or command a session.",
    "mcp": "Serve self-extension to an MCP client, over stdio.",
    "review": "Decide about the revisions that are waiting.",
    "sessions": "List, search, import or delete sessions.",
    "web": "Browse sessions in a read-only viewer.",
}
_ELSEWHERE = {
    "continue": "--continue",
    "exec": '-p "PROMPT"',
    "help": "--help",
    "resume": "--resume",
    "version": "--version",
}
"""Subcommands of other agents, which would otherwise be sent to the model."""


class _Main(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_SUBCOMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return getattr(import_module(f"sayso.cli.{cmd_name}"), cmd_name) if cmd_name in _SUBCOMMANDS else None

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Words that begin with no subcommand are left in `ctx.args`, as a prompt. Options may follow them."""
        _, words, _ = self.make_parser(ctx).parse_args(list(args))
        if not words or words[0] in _SUBCOMMANDS or ctx.resilient_parsing:
            return super().parse_args(ctx, args)
        from difflib import get_close_matches

        first, attached = words[0], os.isatty(0) and os.isatty(1)
        near = get_close_matches(first, _SUBCOMMANDS, n=1, cutoff=0.7)
        if first in _ELSEWHERE and len(words) < 3:
            near = [f"sayso {_ELSEWHERE[first]}"]
        if first.split() == [first] and first != "-" and (near or not attached):
            advice = f"Did you mean {near[0]}?" if near else f"Choose from: {', '.join(_SUBCOMMANDS)}."
            ctx.fail(f"No such command {first!r}. {advice} For a prompt, put several words in quotes, or use -p.")
        ctx.allow_interspersed_args = True
        return click.Command.parse_args(self, ctx, args)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """click would import every subcommand, only to read its help."""
        named = [
            CompletionItem(name, help=about) for name, about in _SUBCOMMANDS.items() if name.startswith(incomplete)
        ]
        return named + click.Command.shell_complete(self, ctx, incomplete)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(_SUBCOMMANDS.items())

    def main(self, *arguments: Any, **options: Any) -> Any:
        try:
            return super().main(*arguments, **options)
        except OSError as error:  # A stream has no file name.
            suspect = "that path can be used" if error.filename else "the output can be written"
            with contextlib.suppress(OSError):
                say(f"error: {error}\n  Check that {suspect}, and that the disk has room.", err=True)
            os._exit(1)  # An ordinary exit would flush, and fail again.

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        # Looking for pydantic's plugins, which would see every event, and collecting garbage that imports do not
        # make, would be a fifth of start-up.
        os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)  # Otherwise the exit spends 0.3 s taking the provider library apart.
        try:
            return super().invoke(ctx)
        except SaysoError as error:
            if ctx.params["as_json"]:
                json_line(result_object(False, error.code, str(error)))
            ctx.exit(fail(error))


@click.group(
    "sayso",
    cls=_Main,
    invoke_without_command=True,
    subcommand_metavar='["PROMPT"] [-] | COMMAND [ARGS]...',
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.option("--model", metavar="MODEL", help="provider:name, or with --base-url any name on that server.")
@click.option("--base-url", metavar="URL", help="The address of a Chat Completions server.")
@click.option(
    "--effort", metavar="LEVEL", help="How much to reason: default, off, minimal, low, medium, high, xhigh, max."
)
@click.option(
    "-r",
    "--resume",
    metavar="[ID]",
    is_flag=False,
    flag_value=PICK,
    shell_complete=session_ids,
    help="Go on with this session, or pick one.",
)
@click.option("-c", "--continue", "latest", is_flag=True, help="Go on with the latest session of this folder.")
@click.option(
    "--fork", metavar="ID", shell_complete=session_ids, help="Begin with a copy of this session, or of its intact part."
)
@click.option("--restore", is_flag=True, help="Start what was running when the session last ended.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@click.option("--answer", is_flag=True, help="With --json, read the answer to each question from the input.")
@click.option("-p", "--prompt", metavar="PROMPT", help="Handle one prompt or command, and exit.")
@click.option("--extension", "files", metavar="FILE", multiple=True, type=PATH, help="Define this file. Repeatable.")
@click.option("--approve", metavar="ID@HASH", multiple=True, help="Approve and run these bytes. Repeatable.")
@click.option("--add-dir", metavar="PATH", multiple=True, type=PATH, help="Let the model change this too. Repeatable.")
@click.option("--env-file", metavar="FILE", type=PATH, help="Read keys and secrets from this file.")
@click.option("--no-sandbox", is_flag=True, help="Run approved code with all of your permissions.")
@click.version_option(__version__, message="sayso %(version)s")
@click.pass_context
def main(ctx: click.Context, /, **options: Any) -> None:
    """A coding agent that writes its own tools. You approve the exact bytes, and a kernel sandbox runs them.

    With no command, it opens a session in the current folder, and sends PROMPT if there is one. With a prompt, a last
    `-` adds standard input to it. Without one, piped lines are prompts or slash commands.
    """
    if ctx.invoked_subcommand is None:
        from sayso.cli.start import start

        ctx.exit(start(ctx.args, **options))
    for name in ("resume", "latest", "fork", "restore", "as_json", "answer", "prompt", "files", "approve"):
        if options[name]:
            flag = next(each.opts[-1] for each in ctx.command.params if each.name == name)
            ctx.fail(f"{flag} cannot come before {ctx.invoked_subcommand}. See: sayso {ctx.invoked_subcommand} --help")

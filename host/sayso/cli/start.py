"""`sayso` with no subcommand: open a session, and hand it to the terminal or to a script."""

import gc
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from sayso.cli import context
from sayso.cli.opening import Opening
from sayso.disk.source_file import read_file
from sayso.session.records import Records


def start(*, latest: bool, as_json: bool, prompt: str | None, files: Sequence[Path], **options: Any) -> int:
    """Run a session to its end, and return the exit status."""
    if sum(map(bool, (latest, options["resume"], options["fork"]))) > 1:
        raise click.UsageError("Give only one of --resume, --continue and --fork.")
    if options["restore"] and not (latest or options["resume"]):
        raise click.UsageError("--restore needs --resume or --continue.")
    if options["answer"] and not as_json:
        raise click.UsageError("--answer needs --json.")
    settings = context.settings()
    asked = {name: options[name] for name in ("resume", "fork", "restore", "approve")}
    opening = Opening(settings, files=[*map(read_file, files)], **asked)
    if latest:
        opening = replace(opening, resume=Records(settings.home).latest(context.here()))

    gc.freeze()  # What is imported so far lives as long as the process, and one search of it for garbage takes 40 ms.
    if prompt is None and not as_json and sys.stdin and sys.stdin.isatty() and sys.stdout.isatty():
        from sayso.cli.terminal import converse

        return converse(opening)
    from sayso.cli.script import JsonPrinter, TextPrinter, run_script

    printer = JsonPrinter() if as_json else TextPrinter()
    return context.run(run_script(opening, printer, prompt, answers=options["answer"]))

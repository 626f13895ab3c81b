"""`sayso` with no subcommand: open a session, and hand it to the terminal or to a script."""

import gc
import os
import sys
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from sayso.cli import context
from sayso.cli.terminal import converse, interactive
from sayso.session.grammar import is_command
from sayso_approvals.errors import Code, SaysoError

if TYPE_CHECKING:
    from sayso.cli.opening import Opening

MAX_INPUT_BYTES = 16 * 1024 * 1024


def start(words: Sequence[str], *, as_json: bool, prompt: str | None, answer: bool, **options: Any) -> int:
    """Run a session to its end, and return the exit status. `words` is what followed `sayso`, options aside."""
    piped = list(words[-1:]) == ["-"]
    first = " ".join(words[: len(words) - piped])
    if sum(map(bool, (options["latest"], options["resume"], options["fork"]))) > 1:
        raise click.UsageError("Give only one of --resume, --continue and --fork.")
    if options["restore"] and not (options["latest"] or options["resume"]):
        raise click.UsageError("--restore needs --resume or --continue.")
    if answer and not as_json:
        raise click.UsageError("--answer needs --json.")
    if first and prompt is not None:
        raise click.UsageError(f"{first[:40]!r} follows the prompt of -p. Put the whole prompt in quotes.")
    if piped and (answer or not (first or prompt)):
        raise click.UsageError('- adds standard input to a prompt, as in: sayso -p "Review this" -. Not with --answer.')
    gc.disable()  # Until the imports are done, which make no garbage.
    if prompt is None and not as_json and not piped and interactive():
        return converse(partial(_opening, options, typed=True), _decoded(first))

    from sayso.cli.script import JsonPrinter, TextPrinter, run_script

    prompt = _decoded(first or prompt or "") if first or prompt is not None else None
    opening = _opening(options, typed=False)
    prompt = _with_input(prompt) if prompt and piped else prompt
    return context.run(run_script(opening, JsonPrinter() if as_json else TextPrinter(), prompt, answers=answer))


def _opening(options: dict[str, Any], *, typed: bool) -> "Opening":
    from sayso.cli.opening import from_flags

    gc.freeze()  # What is imported so far lives as long as the process, and one search of it for garbage takes 40 ms.
    gc.enable()
    flags = ("latest", "resume", "fork", "restore", "files", "approve")
    return from_flags(typed=typed, **{name: options[name] for name in flags})


def _decoded(argument: str) -> str:
    return os.fsencode(argument).decode(errors="replace")


def _with_input(prompt: str) -> str:
    """One message that holds the prompt, and all of standard input."""
    if is_command(prompt) and not is_command(f"{prompt}\n-"):
        raise SaysoError(Code.USAGE, "a slash command takes no standard input", "Leave out the -.")
    data = sys.stdin.buffer.read(MAX_INPUT_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_INPUT_BYTES:
        message = f"standard input is over the limit of {MAX_INPUT_BYTES >> 20} MiB"
        raise SaysoError(Code.LIMIT_EXCEEDED, message, "Save it in the workspace, and name the file in the prompt.")
    if b"\0" in data:
        raise SaysoError(Code.USAGE, "standard input holds a NUL, so it is not UTF-8 text", "Convert it to UTF-8.")
    text = data.decode("utf-8-sig", errors="replace").removesuffix("\n")
    return f"{prompt}\n\n<stdin>\n{text}\n</stdin>"

"""`sayso extension`: check a file, manage the library, and command a session from another terminal."""

import asyncio
from functools import partial
from pathlib import Path

import click

from sayso.cli import context
from sayso.cli.arguments import PATH, session_ids
from sayso.cli.output import json_line, result_object, say
from sayso.cli.review_text import review_text, with_review
from sayso.cli.wrap import wrap
from sayso.config.pins import is_dead
from sayso.disk.stores import Stores
from sayso.library import bundles
from sayso.library.examples import examples, purpose
from sayso.library.library import Library
from sayso.library.pinned import dead_pin
from sayso.session.extension_commands import COMMANDS, store_sizes
from sayso.session.grammar import Command, Outcome
from sayso.session.remote import Remote, review_file
from sayso_approvals.errors import SaysoError
from sayso_approvals.next_step import for_shell

_REMOTE = ("inspect", "resolve", "approve", "reject", "revoke", "run", "stop", "rollback", "remove", "restore", "logs")
_PATIENCE_SECONDS = 2
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


class _Reporting(click.Command):
    """With --json, a failure is an object too."""

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except SaysoError as error:
            if ctx.params["as_json"]:
                json_line(result_object(False, error.code, str(error)))
            raise


@click.group()
def extension() -> None:
    """Check a file, manage the library, or command a session from another terminal."""


extension.command_class = _Reporting
extension.command("wrap")(wrap)


def _report(as_json: bool, message: str, data: object = None) -> None:
    if as_json:
        json_line(result_object(True, None, message, data))
    else:
        say(message)


@extension.command()
@click.argument("file", type=PATH)
@_json
def check(file: Path, as_json: bool) -> None:
    """Show the review and the hash of a file. None of it runs."""
    review = context.run(review_file(context.settings(), file))
    target = review.target
    closing = f"To approve exactly this ahead of time, add:\n  --approve {target.extension}@{target.hash}"
    _report(as_json, review_text(review, closing=closing), {"extension": target.extension, "hash": target.hash})


@extension.command()
@click.argument("source", type=click.Path(readable=False))
@_json
def add(source: str, as_json: bool) -> None:
    """Put an example, a file, a folder or a git repository of extensions in the library. It approves nothing."""
    added = context.run(bundles.add(Library(context.settings().home), source, context.here()))
    lines = [f"Added the extension {kept.id}, hash {kept.hash}" for kept in added.extensions]
    lines += [f"Added the skill {name}" for name in added.skills] + [f"Skipped {each}" for each in added.skipped]
    lines += ["New sessions will offer what was added. Nothing is approved yet."] if added.extensions else []
    extensions = [{"id": kept.id, "hash": kept.hash} for kept in added.extensions]
    _report(as_json, "\n".join(lines), {"extensions": extensions, "skills": added.skills, "skipped": added.skipped})


@extension.command("examples")
@_json
def examples_(as_json: bool) -> None:
    """List the examples that come with sayso."""
    found = [{"name": name, "purpose": purpose(path), "file": str(path)} for name, path in examples().items()]
    width = max(len(each["name"]) for each in found)
    lines = [f"{each['name']:{width}}  {each['purpose']}" for each in found]
    _report(as_json, "\n".join([*lines, "", "Put one in your library with: sayso extension add NAME"]), found)


@extension.command()
@click.argument("id", required=False)
@click.option("--clear", is_flag=True, help="Empty the store of ID.")
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Use this session's workspace and workers.")
@_json
def store(id: str | None, clear: bool, session: str | None, as_json: bool) -> None:
    """Show the size of what extensions have stored for this folder, or empty one store."""
    settings = context.settings()
    if clear and not id:
        raise click.UsageError("--clear needs the id of an extension.")
    if session:
        outcome = context.run(_command(Remote(settings, session), "store", (*filter(None, [id]), *["--clear"] * clear)))
    else:
        stores = Stores(settings.home, context.here())
        if clear and id:
            stores.clear(id)
        outcome = store_sizes({id: stores.size(id)} if id else stores.sizes())
    _report(as_json, outcome.message, outcome.data)


@extension.command("list")
@_json
def list_(as_json: bool) -> None:
    """List the library."""
    settings = context.settings()
    entries, all_pins = Library(settings.home).with_pins()
    for kept in entries:
        pins = [pin.workspace for pin in all_pins if (pin.extension, pin.hash) == (kept.id, kept.hash)]
        if as_json:
            json_line({name: getattr(kept, name) for name in ("id", "hash", "purpose", "approved")} | {"pinned": pins})
        else:
            state = "approved before" if kept.approved else "not approved"
            lines = [f"{kept.id} ({state}): {' '.join(kept.purpose.split())[:100]}", f"hash {kept.hash}"]
            say("\n  ".join([*lines, *(f"pinned in {workspace}" for workspace in pins)]))
    named = {(kept.id, kept.hash) for kept in entries}
    for pin in (pin for pin in all_pins if (pin.extension, pin.hash) not in named):
        say(
            f"{pin.extension} is pinned in {pin.workspace} to bytes that are not kept, and that run if they are "
            f"defined there: {pin.hash}\n  To drop it, delete its [[pins]] table from {settings.home.config}.",
            err=True,
        )
    for pin in filter(is_dead, all_pins):
        say(dead_pin(pin, settings.home.config), err=True)
    if not entries and not as_json:
        say("The library is empty. Fill it with `/extension keep ID` or `sayso extension add SOURCE`.")


@extension.command()
@click.argument("id")
@_json
def forget(id: str, as_json: bool) -> None:
    """Delete an extension from the library, with its pins."""
    Library(context.settings().home).forget(id)
    _report(as_json, f"Forgot {id}.")


async def _command(remote: Remote, name: str, words: tuple[str, ...]) -> Outcome:
    note = f"Waiting for session {remote.id}. If it is in a turn, it will do this at the turn's end, even if you leave."
    timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, partial(say, note, err=True))
    try:
        return await remote.command(name, words)
    except SaysoError as error:
        with for_shell(remote.id):
            raise with_review(error) from None
    finally:
        timer.cancel()


def _add_remote(name: str, command: Command) -> None:
    @extension.command(name, help=command.summary)
    @click.argument("words", metavar=command.arguments, nargs=-1)
    @click.option("--session", metavar="ID", required=True, shell_complete=session_ids, help="The session.")
    @_json
    def send(words: tuple[str, ...], session: str, as_json: bool) -> None:
        settings = context.settings()
        if name == "reject" and len(words) > 3:
            words = (*words[:2], " ".join(words[2:]))
        outcome = context.run(_command(Remote(settings, session), name, words))
        with for_shell(session):
            _report(as_json, review_text(outcome.review) if outcome.review else outcome.message, outcome.data)


for _name in _REMOTE:
    _add_remote(_name, COMMANDS[_name])

"""`sayso extension`: check or sign a file, manage the library, and command a session from another terminal."""

import asyncio
import shlex
import sys
from functools import partial
from pathlib import Path

import click

from sayso.cli import context, team
from sayso.cli.arguments import PATH, session_ids
from sayso.cli.output import json_line, say
from sayso.cli.reporting import Reporting, json_option, report
from sayso.cli.review_text import review_text, with_review
from sayso.cli.wrap import wrap
from sayso.config.blocklist import own_list, read_list
from sayso.config.pins import is_dead
from sayso.disk.stores import Stores
from sayso.library import bundles
from sayso.library.cloning import changeable
from sayso.library.examples import examples, purpose
from sayso.library.library import Library, offered, pins_of
from sayso.library.pinned import dead_pin
from sayso.library.signed_guards import SignedGuards
from sayso.session.extension_commands import COMMANDS, store_sizes
from sayso.session.grammar import Command, Outcome
from sayso.session.remote import Remote, review_file
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.next_step import for_shell

_REMOTE = ("inspect", "resolve", "approve", "reject", "revoke", "run", "stop", "rollback", "remove", "restore", "logs")
_PATIENCE_SECONDS = 2


@click.group()
def extension() -> None:
    """Check or sign a file, block a hash, manage the library, or command a session from another terminal."""


extension.command_class = Reporting
for _each in (wrap, team.sign, team.block, team.unblock):
    extension.command(_each.__name__)(_each)


@extension.command()
@click.argument("file", type=PATH)
@json_option
def check(file: Path, as_json: bool) -> None:
    """Show the review and the hash of a file, and whether its signatures count. None of it runs."""
    from sayso.session.signing import standing

    review = context.run(review_file(settings := context.settings(), file))
    target, signatures = review.target, context.run(standing(settings, file))
    closing = f"To approve exactly this ahead of time, add:\n  --approve {target.extension}@{target.hash}"
    closing = "\n".join(filter(None, [signatures, closing]))
    report(as_json, review_text(review, closing=closing), {"extension": target.extension, "hash": target.hash})


@extension.command()
@click.argument("source", type=click.Path(readable=False))
@click.option("--here", is_flag=True, help="Offer it only in this folder's sessions.")
@click.option("--update", "hashes", metavar="HASH", multiple=True, help="Take the update that has this hash.")
@json_option
def add(source: str, here: bool, hashes: tuple[str, ...], as_json: bool) -> None:
    """Put an example, a file, a folder or a git repository of extensions in the library. It approves nothing.

    Another version of what is there already is shown as a diff, and taken only if you say so.
    """
    settings, workspace = context.settings(), context.here()
    writable = changeable(settings, workspace)
    added = context.run(bundles.add(Library(settings.home), source, workspace, here=here, writable=writable))
    lines = [f"Added the extension {kept.id}, hash {kept.hash}" for kept in added.extensions]
    lines += [f"Added the skill {name}" for name in added.skills] + [f"Skipped {each}" for each in added.skipped]
    taken = [each for each in added.updates if _wanted(each, hashes, as_json)]
    for each in taken:
        each.take()
        lines.append(f"Updated {each.name}, hash {each.hash}")
    lines += ["New sessions will offer what was added. Nothing is approved yet."] if added.extensions else []
    if left := [each for each in added.updates if each not in taken]:
        again = ["sayso", "extension", "add", source, *["--here"] * here, *(f"--update={each.hash}" for each in left)]
        hint = "\n".join([f"To take what the diff shows: {shlex.join(again)}", *lines])
        raise SaysoError(Code.NAME_CONFLICT, f"not updated: {', '.join(each.name for each in left)}", hint)
    data = {"extensions": [{"id": kept.id, "hash": kept.hash} for kept in added.extensions], "skills": added.skills}
    updated = [{"name": each.name, "hash": each.hash} for each in taken]
    report(as_json, "\n".join(lines), data | {"skipped": added.skipped, "updated": updated})


def _wanted(update: bundles.Update, hashes: tuple[str, ...], as_json: bool) -> bool:
    if update.hash in hashes:
        return True
    changes = (f"  | {line}" for line in (update.diff or "Only line endings or a BOM differ.").split("\n"))
    say("\n".join([f"There is an update of {update.name}, hash {update.hash}", *changes, *update.notes]), err=as_json)
    return sys.stdin.isatty() and not as_json and click.confirm("Take this update?", err=True)


@extension.command("examples")
@json_option
def examples_(as_json: bool) -> None:
    """List the examples that come with sayso."""
    found = [{"name": name, "purpose": purpose(path), "file": str(path)} for name, path in examples().items()]
    width = max(len(each["name"]) for each in found)
    lines = [f"{each['name']:{width}}  {each['purpose']}" for each in found]
    report(as_json, "\n".join([*lines, "", "Put one in your library with: sayso extension add NAME"]), found)


@extension.command()
@click.argument("id", required=False)
@click.option("--clear", is_flag=True, help="Empty the store of ID.")
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Use this session's workspace and workers.")
@json_option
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
    report(as_json, outcome.message, outcome.data)


@extension.command("list")
@json_option
def list_(as_json: bool) -> None:
    """List the library, and the hashes that you have blocked."""
    settings = context.settings()
    entries, all_pins = Library(settings.home).with_pins()
    for kept in entries:
        pins = [pin.workspace for pin in pins_of(kept, entries, all_pins)]
        only = {"workspace": kept.workspace} if kept.workspace else {}
        if as_json:
            json_line(
                {name: getattr(kept, name) for name in ("id", "hash", "purpose", "approved")} | {"pinned": pins} | only
            )
        else:
            state = "approved before" if kept.approved else "not approved"
            lines = [f"{kept.id} ({state}): {' '.join(kept.purpose.split())[:100]}", f"hash {kept.hash}"]
            lines += [f"only for {kept.workspace}"] * bool(only)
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
    for guard in SignedGuards(settings.home, context.here()).remembered():
        say(f"{guard.extension} is a signed guard that sessions here must have: {guard.hash}", err=as_json)
    for hash, why in read_list(path).items() if (path := own_list(settings.home)).exists() else ():
        say(f"Blocked: {hash} {why}", err=as_json)
    if not entries and not as_json:
        say("The library is empty. Fill it with `/extension keep ID` or `sayso extension add SOURCE`.")


@extension.command()
@click.argument("id")
@click.option("--workspace", type=PATH, help="In place of this folder. It need not exist any more.")
@json_option
def forget(id: str, workspace: Path | None, as_json: bool) -> None:
    """Delete what this folder is offered under an id, with its pins. Or stop counting on a signed guard here."""
    library, folder = Library(home := context.settings().home), (workspace or context.here()).resolve()
    if SignedGuards(home, folder).forget(id):
        message = f"Sessions in {folder} no longer wait for the signed guard {id}."
    else:
        library.forget(id, str(folder))
        message = f"Forgot {id}."
    still = " Your library still has one with that id." * (id in offered(library.entries(), str(folder)))
    report(as_json, message + still)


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
    @json_option
    def send(words: tuple[str, ...], session: str, as_json: bool) -> None:
        settings = context.settings()
        if name == "reject" and len(words) > 3:
            words = (*words[:2], " ".join(words[2:]))
        outcome = context.run(_command(Remote(settings, session), name, words))
        with for_shell(session):
            report(as_json, review_text(outcome.review) if outcome.review else outcome.message, outcome.data)


for _name in _REMOTE:
    _add_remote(_name, COMMANDS[_name])

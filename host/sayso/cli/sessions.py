"""`sayso sessions`: list, search, import and delete."""

import os
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import click

from sayso.cli import context
from sayso.cli.arguments import PATH, session_ids
from sayso.cli.output import json_line
from sayso.config.files import find_home
from sayso.ledger.listing import is_too_new
from sayso.session.records import Records
from sayso.values.messages import Role, Surface
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert

if TYPE_CHECKING:  # A listing needs neither history nor the settings.
    from sayso.history.answers import Hit

_as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
_here = click.option("--here", is_flag=True, help="Only the sessions of the current folder.")


@click.group()
def sessions() -> None:
    """List, search, import and delete sessions."""


@sessions.command("list")
@_here
@_as_json
def list_sessions(here: bool, as_json: bool) -> None:
    """List the sessions, the latest first."""
    summaries = Records(find_home(None, os.environ)).summaries(context.here() if here else None)
    for each in summaries:
        if as_json:
            json_line(asdict(each) | {"ledger": str(each.ledger)})
        else:
            updated = f"{datetime.fromisoformat(each.updated).astimezone():%Y-%m-%d %H:%M}"
            title = f"{_fault(each.problem)}: {each.problem}" if each.problem else each.title or "(untitled)"
            place = click.style(f"{updated}  {_line(each.workspace or '')}", dim=True)
            click.echo(f"{click.style(each.id, fg='cyan')}  {place}  {_line(title)}")
    if not summaries:
        _note("There are no sessions yet.")


@sessions.command()
@click.argument("text", nargs=-1, required=True)
@click.option("--limit", type=click.IntRange(1), default=20, show_default=True, help="The most hits to print.")
@click.option("--session", metavar="ID", shell_complete=session_ids, help="Only this session.")
@click.option("--role", type=click.Choice(get_args(Role)), help="Only what this role said.")
@click.option("--type", metavar="TYPE", help="Only this type of event (tool/result), or family (extension).")
@click.option("--turn", type=int, help="Only this turn.")
@click.option("--tool-call", metavar="ID", help="Only the events of this tool call.")
@click.option("--extension", metavar="ID", help="Only the events of this extension.")
@click.option("--surface", type=click.Choice(get_args(Surface)), help="Only events with this surface.")
@click.option("--cursor", help="Go on from an earlier page of the same search.")
@_here
@_as_json
def search(text: tuple[str, ...], here: bool, as_json: bool, **filters: Any) -> None:
    """Find the events that hold every word of TEXT, the best first."""
    from sayso.history.queries import Search

    try:
        history = context.records().history(context.here() if here else None)
        found, indexing = history.search_once(Search.read(filters | {"text": " ".join(text)}))
    except SaysoError as error:
        if error.code is Code.TOOL_INVALID_ARGUMENTS:
            raise SaysoError(Code.USAGE, error.message, "See: sayso sessions search --help") from None
        raise
    for hit in found.hits:
        if as_json:
            json_line(hit.model_dump(exclude={"marks"}))
        else:
            kind = click.style(f"{hit.type}  {hit.surface}", dim=True)
            click.echo(f"{click.style(hit.citation, fg='cyan')}  {kind}\n  {_marked(hit)}")
    for each in found.damaged:
        _note(f"warning: session {each.session} is {_fault(each.problem)}, so hits may be missing: {each.problem}")
    if found.cursor:
        _note(f"{len(found.hits)} of {found.total} hits. Raise --limit, or go on with --cursor {found.cursor}")
    elif not found.hits:
        _note("Nothing was found.")
    if indexing:
        _note("The index for later searches is being built in the background.")


@sessions.command("import")
@click.argument("file", type=PATH)
@_as_json
def import_session(file: Path, as_json: bool) -> None:
    """Turn a Pi session into one that can be searched, viewed, and resumed in the current folder."""
    loaded = context.settings()
    imported = Records(loaded.home).import_pi(file, context.here(), loaded.keys)
    if as_json:
        json_line({"type": "session"} | asdict(imported) | {"ledger": str(imported.ledger)})
        return
    click.echo(f"Imported {imported.messages} message{'s' * (imported.messages != 1)} as session {imported.id}.")
    if imported.unanswered:
        click.echo(f"Tool calls without a result, now marked so: {imported.unanswered}")
    if imported.left_out:
        click.echo("Left out:")
    for kind, count in imported.left_out.items():
        click.echo(f"{count:>7}  {_line(kind)}")
    click.echo(f"No extension or approval was imported. Go on with: sayso --resume {imported.id}")


@sessions.command()
@click.argument("ids", metavar="ID...", nargs=-1, required=True, shell_complete=session_ids)
@click.option("--yes", is_flag=True, help="Do not ask.")
@_as_json
def delete(ids: tuple[str, ...], yes: bool, as_json: bool) -> None:
    """Delete sessions for good: the ledger, its seal, saved output and snapshots, and what the index holds of them."""
    from sayso.cleanup.deleting import delete_session

    home = context.settings().home
    found = [Records(home).summary(session) for session in dict.fromkeys(ids)]
    if not yes:
        for each in found:
            _note(f"{each.id}  {each.workspace or ''}  {each.title or '(untitled)'}")
        if not click.confirm("Delete for good, with the record of what was approved and run?", err=True):
            raise SaysoError(Code.USAGE, "nothing was deleted", "Answer y, or pass --yes.")
    for each in found:
        delete_session(home, each.id)
        if as_json:
            json_line({"type": "deleted", "id": each.id})
        else:
            click.echo(f"Deleted session {each.id}.")


def _fault(problem: str) -> str:
    return "too new" if is_too_new(problem) else "damaged"


def _note(text: str) -> None:
    """On standard error, so that every line of the output is a result."""
    click.echo(_line(text), err=True)


def _line(text: str) -> str:
    return inert(text).replace("\n", " ")


def _marked(hit: "Hit") -> str:
    pieces, done = [], 0
    for start, end in hit.marks:
        pieces += [_line(hit.snippet[done:start]), click.style(_line(hit.snippet[max(start, done) : end]), bold=True)]
        done = end
    return "".join([*pieces, _line(hit.snippet[done:])])

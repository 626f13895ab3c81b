"""`sayso audit`: read a session's receipts, verify its ledger, or export it for someone else to verify."""

import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from sayso.cli import context
from sayso.cli.arguments import PATH, session_ids
from sayso.cli.output import json_line, result_object, say
from sayso.ledger.audit import Entry
from sayso.ledger.events import TYPES
from sayso.session.records import Verification
from sayso_approvals.errors import SaysoError
from sayso_approvals.problems import suggest
from sayso_approvals.receipts import Receipt
from sayso_approvals.visible import inert

_ALSO_SHOWN = (
    "tool/result",
    "broker/used",
    "program/started",
    "network/reached",
    "network/traffic",
    "prompt/added",
    "packages/",
    "policy/",
    "session/repaired",
    "session/key-changed",
)
_UNDER = " " * 8
_WHOSE = {
    "present": "this machine's key",
    "earlier": "an earlier key of this machine",
    "unknown": "not this machine's key: compare it with the one its owner gave you",
    "no key here": "not this machine's key, for it has none: compare it with a fingerprint that you have kept",
}
_UNITS = {"m": "minutes", "h": "hours", "d": "days"}


class _Audit(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args[:1] and args[0] in (*self.commands, "-h", "--help")
        return super().parse_args(ctx, args if named or (ctx.resilient_parsing and not args) else ["show", *args])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        sessions = map(CompletionItem, session_ids(ctx, show.params[0], incomplete))
        return [*super().shell_complete(ctx, incomplete), *show.shell_complete(ctx, incomplete), *sessions]


@click.group(cls=_Audit)
def audit() -> None:
    """Show, verify or export what a session's extensions did. With no command it shows; nothing is ever run."""


def _moment(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    """A time as the ledger writes it, so that the two compare as text."""
    if text is None:
        return None
    try:
        if ago := re.fullmatch(r"(\d{1,6})([mhd])", text):
            moment = datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: int(ago[1])})
        else:
            moment = datetime.fromisoformat(text)
        utc = moment.astimezone(UTC) if moment.tzinfo else moment
    except (ValueError, OverflowError):
        raise click.BadParameter("Write a time such as 2026-01-31T14:00, or an age such as 30m, 2h or 7d.") from None
    return f"{utc.replace(tzinfo=None).isoformat(timespec='milliseconds')}Z"


def _types(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> set[str]:
    known = {name.removeprefix("extension/"): name for name in TYPES if name.startswith(("extension/", *_ALSO_SHOWN))}
    for name in (names := [each.removeprefix("extension/") for each in given]):
        if name not in known:
            raise click.BadParameter(f"{name!r} is not a type. {suggest(name, list(known))}")
    return {known[name] for name in names}


_keys = click.option(
    "--key",
    "keys",
    metavar="FINGERPRINT",
    multiple=True,
    callback=lambda ctx, param, given: [each.strip().lower() for each in given],
    help="Trust the key with this fingerprint, and no other. Repeatable.",
)


@audit.command()
@click.argument("session", required=False, shell_complete=session_ids)
@click.option("--extension", metavar="ID", help="Only this extension.")
@click.option("--type", "types", metavar="TYPE", multiple=True, callback=_types, help="Only this type. Repeatable.")
@click.option("--since", metavar="TIME", callback=_moment, help="From this time (UTC), or this long ago: 2h.")
@click.option("--until", metavar="TIME", callback=_moment, help="Up to this time.")
@_keys
@click.option("--json", "as_json", is_flag=True, help="Print one receipt a line.")
def show(
    session: str | None,
    extension: str | None,
    types: set[str],
    since: str | None,
    until: str | None,
    keys: list[str],
    as_json: bool,
) -> None:
    """Show who asked, who approved, what ran and how it ended. By default, in the latest session."""
    records, shown = context.records(), 0
    session = records.likeliest(context.here()) if session is None else session
    workspace = records.summary(session).workspace
    if not as_json:
        say(f"session {session} in {workspace}\n")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for entry in records.timeline(session, keys):
        event = entry.event
        if extension not in (None, entry.extension) or (types and event.type not in types):
            continue
        if (since and event.time < since) or (until and event.time > until):
            continue
        if not as_json:
            say(("" if shown else "line  time (UTC)           who     what\n") + entry_text(entry, width))
        elif types or isinstance(event, Receipt):
            json_line(entry.as_json(session))
        shown += 1
    if not as_json and not shown:
        say("Nothing matches." if extension or types or since or until else "No extension was defined in it.")


def entry_text(entry: Entry, width: int | None = None) -> str:
    """One row of the timeline, with its details under it. Text with line breaks cannot pass for another row."""
    head = f"{entry.event.seq + 1:>4}  {entry.event.time[:19].replace('T', ' ')}  {entry.actor:6}  "
    rows = inert("\n".join([head + entry.text, *entry.details])).replace("\n", f"\n{_UNDER}")
    if width is None:
        return rows
    wrapper = textwrap.TextWrapper(max(width, 80), subsequent_indent=_UNDER, break_on_hyphens=False)
    return "\n".join(map(wrapper.fill, rows.split("\n")))


@audit.command()
@click.argument("subject", metavar="[SESSION | FILE]", required=False, shell_complete=session_ids)
@_keys
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as one object.")
def verify(subject: str | None, keys: list[str], as_json: bool) -> None:
    """Check the chain, the signatures and the rules of a session or an export, and name the first bad line."""
    records = context.records()
    try:
        verified = records.verify(records.likeliest(context.here()) if subject is None else subject, keys)
    except SaysoError as error:
        if as_json:
            json_line(result_object(False, error.code, str(error), {"line": getattr(error, "line", None)}))
        raise
    message = _verdict(verified)
    if as_json:
        data = {"session": verified.session, "lines": verified.lines, "fingerprint": verified.keys[-1].fingerprint}
        more = {"sealed": verified.sealed, "fingerprints": [key.fingerprint for key in verified.keys]}
        json_line(result_object(True, None, message, data | more))
    else:
        say(message)


def _verdict(verified: Verification) -> str:
    lines = [f"ok: session {verified.session}, {verified.lines} lines. The chain, the signatures and the rules hold."]
    for key in verified.keys:
        since = f", from line {key.line} on" if key.line > 1 else ""
        lines.append(f"Signed by {key.fingerprint} ({_WHOSE[key.standing]}){since}.")
    if unsealed := verified.lines - verified.sealed:
        tail = "line is" if unsealed == 1 else f"{unsealed} lines are"
        lines.append(f"The last {tail} not signed yet: the session is in a turn, or was interrupted.")
    return "\n".join(lines)


@audit.command()
@click.argument("session", shell_complete=session_ids)
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Where to write it. By default, SESSION.audit.jsonl.")
def export(session: str, output: Path | None) -> None:
    """Write one file that `sayso audit verify FILE` checks on any machine. It holds the whole conversation."""
    path = output or Path(f"{session}.audit.jsonl")
    fingerprints = context.records().export(session, path)
    say(
        f"Wrote {path}, signed by {' and then '.join(fingerprints)}.\n"
        "It holds the whole session: every prompt, reply, tool result and source, your account name and your paths.\n"
        "It does not hold the signing key. Read it before you share it, and give the fingerprint by another route."
    )


@audit.command()
@click.argument("fingerprint")
def trust(fingerprint: str) -> None:
    """Count a lost key as an earlier one of this machine, so that its sessions verify and can be resumed."""
    context.records().trust(fingerprint := fingerprint.strip().lower())
    say(f"{fingerprint} now counts as an earlier key. A session that it signed goes on without its approvals.")

"""`sayso audit`: read a session's receipts, verify its ledger, or export it for someone else to verify."""

import os
import re
import shutil
import sys
import textwrap
from collections.abc import Sequence
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from sayso.cli import context
from sayso.cli.arguments import PATH, session_ids
from sayso.cli.output import json_line, result_object, say
from sayso.ledger import listing
from sayso.ledger.audit import Entry, timeline
from sayso.ledger.events import TYPES
from sayso.ledger.export import export as write_export
from sayso.ledger.export import verify_file
from sayso.ledger.lines import Damage
from sayso.ledger.store import Store
from sayso.ledger.verify import Verifier
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import suggest
from sayso_approvals.receipts import Receipt
from sayso_approvals.visible import inert

_ALSO_SHOWN = ("tool/result", "broker/used", "prompt/added", "packages/", "policy/", "session/repaired")
_UNDER = " " * 8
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


@audit.command()
@click.argument("session", required=False, shell_complete=session_ids)
@click.option("--extension", metavar="ID", help="Only this extension.")
@click.option("--type", "types", metavar="TYPE", multiple=True, callback=_types, help="Only this type. Repeatable.")
@click.option("--since", metavar="TIME", callback=_moment, help="From this time (UTC), or this long ago: 2h.")
@click.option("--until", metavar="TIME", callback=_moment, help="Up to this time.")
@click.option("--json", "as_json", is_flag=True, help="Print one receipt a line.")
def show(
    session: str | None,
    extension: str | None,
    types: set[str],
    since: str | None,
    until: str | None,
    as_json: bool,
) -> None:
    """Show who asked, who approved, what ran and how it ended. By default, in the latest session."""
    store = Store(context.settings().home)
    session, shown = context.chosen_session(store, session), 0
    if not as_json:
        say(f"session {session} in {listing.summary(store, session).workspace}\n")
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    for entry in timeline(store.events(session)):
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
@click.option(
    "--key", "fingerprint", metavar="FINGERPRINT", help="Fail unless the key with this fingerprint signed it."
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as one object.")
def verify(subject: str | None, fingerprint: str | None, as_json: bool) -> None:
    """Check the chain, the signatures and the rules of a session or an export, and name the first bad line."""
    store = Store(context.settings().home)
    try:
        if (
            subject is not None
            and subject not in store.ids()
            and (os.path.lexists(subject) or re.search("[./]", subject))
        ):
            verified = verify_file(store, Path(subject))
        else:
            verified = store.verify(context.chosen_session(store, subject))
        signer = verified.state.key.fingerprint
        if fingerprint is not None and fingerprint.strip().lower() != signer:
            raise Damage(1, f"it was signed by the key {signer}, not by {fingerprint}")
    except SaysoError as error:
        if as_json:
            json_line(result_object(False, error.code, str(error), {"line": getattr(error, "line", None)}))
        raise
    message = _verdict(store, verified)
    if as_json:
        data = {"session": verified.state.header.id, "lines": verified.position.seq, "fingerprint": signer}
        json_line(result_object(True, None, message, data | {"sealed": verified.state.sealed + 1}))
    else:
        say(message)


def _verdict(store: Store, verified: Verifier) -> str:
    state, count = verified.state, verified.position.seq
    ours = store.home.key.exists() and store.signer.public == state.key
    whose = "this machine's key" if ours else "not this machine's key: compare it with the one its owner gave you"
    lines = [f"ok: session {state.header.id}, {count} lines. The chain, the signatures and the rules hold."]
    lines.append(f"Signed by {state.key.fingerprint} ({whose}).")
    if unsealed := count - state.sealed - 1:
        tail = "line is" if unsealed == 1 else f"{unsealed} lines are"
        lines.append(f"The last {tail} not signed yet: the session is in a turn, or was interrupted.")
    return "\n".join(lines)


@audit.command()
@click.argument("session", shell_complete=session_ids)
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Where to write it. By default, SESSION.audit.jsonl.")
def export(session: str, output: Path | None) -> None:
    """Write one file that `sayso audit verify FILE` checks on any machine. It holds the whole conversation."""
    store = Store(context.settings().home)
    verified, path = store.verify(session), output or Path(f"{session}.audit.jsonl")
    try:
        with ExitStack() as undo:
            with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                undo.callback(path.unlink)
                write_export(store, verified, file)
            undo.pop_all()
    except OSError as error:
        message = f"cannot write {path}: {error.strerror}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Name a new file with --output.") from None
    say(
        f"Wrote {path}, signed by {verified.state.key.fingerprint}.\n"
        "It holds the whole session: every prompt, reply, tool result and source, your account name and your paths.\n"
        "It does not hold the signing key. Read it before you share it, and give the fingerprint by another route."
    )

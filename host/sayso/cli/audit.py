"""`sayso audit`: read receipts, verify a ledger, or hand the proof to someone else."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from sayso.cli import context, timelines
from sayso.cli.arguments import PATH, session_ids
from sayso.cli.output import json_line, result_object, say
from sayso.ledger.audit import TYPES
from sayso.ledger.rows import Filter
from sayso.session.verification import Signed, Verification, signed
from sayso_approvals.errors import SaysoError
from sayso_approvals.problems import suggest
from sayso_approvals.visible import well_formed

_EVERYTHING = "the whole session: every prompt, reply, tool result and source, your account name and your paths"
_RECEIPTS = (
    "receipts, sources and seals, with your account name, your paths, and the hosts and programs that extensions "
    "used.\nIt holds no prompt, reply, tool argument or result"
)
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
    """Show, verify, export or send what extensions did. With no command it shows; nothing is ever run."""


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


def _types(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> frozenset[str]:
    known = {name.removeprefix("extension/"): name for name in TYPES}
    for name in (names := [each.removeprefix("extension/") for each in given]):
        if name not in known:
            raise click.BadParameter(f"{name!r} is not a type. {suggest(name, list(known))}")
    return frozenset(known[name] for name in names)


def _hash(ctx: click.Context, param: click.Parameter, text: str | None) -> str | None:
    if text is not None and not re.fullmatch("[0-9a-f]{8,64}", text := text.strip().lower()):
        raise click.BadParameter("Give the 64 hex digits of a hash, or at least the first 8.")
    return text


def _seals(ctx: click.Context, param: click.Parameter, given: Sequence[str]) -> list[str]:
    seals = [each.strip().lower() for each in given]
    if not all(re.fullmatch("[0-9a-f]{128}", each) for each in seals):
        raise click.BadParameter("Give the seal's signature: 128 hex digits.")
    return seals


key_option = click.option(
    "--key",
    "keys",
    metavar="FINGERPRINT",
    multiple=True,
    callback=lambda ctx, param, given: [each.strip().lower() for each in given],
    help="Trust the key with this fingerprint, and no other. Repeatable.",
)


@audit.command()
@click.argument("subject", metavar="[SESSION | FILE]", required=False, shell_complete=session_ids)
@click.option("--all", "everywhere", is_flag=True, help="Every session on this machine.")
@click.option("--hash", metavar="HASH", callback=_hash, help="Only the code with this hash, or whose hash begins so.")
@click.option("--extension", metavar="ID", type=well_formed, help="Only this extension.")
@click.option("--type", "types", metavar="TYPE", multiple=True, callback=_types, help="Only this type. Repeatable.")
@click.option("--since", metavar="TIME", callback=_moment, help="From this time (UTC), or this long ago: 2h.")
@click.option("--until", metavar="TIME", callback=_moment, help="Up to this time.")
@click.option("--calls", is_flag=True, help="Add the shell's commands and the changes to files.")
@key_option
@click.option("--json", "as_json", is_flag=True, help="Print one object a line.")
@click.pass_context
def show(
    ctx: click.Context, /, subject: str | None, everywhere: bool, keys: list[str], as_json: bool, **filters: Any
) -> None:
    """Show who asked, who approved, what ran and how it ended. By default, in the latest session."""
    records, wanted = context.records(), Filter(**filters)
    if not everywhere:
        subject = records.likeliest(context.here()) if subject is None else subject
        timelines.show_one(records, subject, wanted, keys, as_json=as_json)
    elif subject is not None:
        ctx.fail("Name a session, or give --all, but not both.")
    elif not timelines.show_all(records, wanted, keys, as_json=as_json):
        ctx.exit(1)


@audit.command()
@click.argument("subject", metavar="[SESSION | FILE]", required=False, shell_complete=session_ids)
@key_option
@click.option("--signers", metavar="FILE", type=PATH, help="Hold every approval to this allowed_signers file.")
@click.option(
    "--seal", "seals", metavar="SIGNATURE", multiple=True, callback=_seals, help="Insist on this seal. Repeatable."
)
@click.option("--json", "as_json", is_flag=True, help="Print the verdict as one object.")
def verify(subject: str | None, keys: list[str], signers: Path | None, seals: list[str], as_json: bool) -> None:
    """Check the chain, the signatures and the rules of a session or an export, and name the first bad line."""
    records = context.records()
    try:
        verified = records.verify(records.likeliest(context.here()) if subject is None else subject, keys, seals)
        approvals = signed(verified.approvals, signers, context.settings().trust) if signers else None
    except SaysoError as error:
        if as_json:
            json_line(result_object(False, error.code, str(error), {"line": getattr(error, "line", None)}))
        raise
    message = _verdict(verified, approvals, seals)
    if as_json:
        data = {"session": verified.session, "lines": verified.lines, "fingerprint": verified.keys[-1].fingerprint}
        more = {"sealed": verified.sealed, "fingerprints": [key.fingerprint for key in verified.keys]}
        checked = None if approvals is None else [vars(each) for each in approvals]
        team = {"receipts_only": verified.receipts_only, "approvals": checked}
        json_line(result_object(True, None, message, data | more | team))
    else:
        say(message)


def _verdict(verified: Verification, approvals: Sequence[Signed] | None, seals: Sequence[str]) -> str:
    extent = "the receipts of its " * verified.receipts_only + f"{verified.lines} lines"
    lines = [f"ok: session {verified.session}, {extent}. The chain, the signatures and the rules hold."]
    lines += verified.remarks(signers_checked=approvals is not None)
    lines += (f"It holds the seal {each[:16]}…, so it was not wound back to before that." for each in seals)
    for each in approvals or ():
        lines.append(f"{each.subject}, approved on line {each.line}, was signed by {', '.join(each.people)}.")
        lines.append(f"  hash {each.hash}")
    if approvals == []:
        lines.append("It holds no approval, so there is no signer to check.")
    return "\n".join(lines)


@audit.command()
@click.argument("session", shell_complete=session_ids)
@click.option("--receipts-only", is_flag=True, help="Leave the conversation out.")
@click.option("-o", "--output", metavar="FILE", type=PATH, help="By default, SESSION.audit.jsonl or .receipts.jsonl.")
def export(session: str, receipts_only: bool, output: Path | None) -> None:
    """Write one file that `sayso audit verify FILE` checks on any machine. By default it holds the conversation."""
    path = output or Path(f"{session}.{'receipts' if receipts_only else 'audit'}.jsonl")
    fingerprints = context.records().export(session, path, receipts_only=receipts_only)
    say(
        f"Wrote {path}, signed by {' and then '.join(fingerprints)}.\n"
        f"It holds {_RECEIPTS if receipts_only else _EVERYTHING}.\n"
        "It does not hold the signing key. Read it before you share it, and give the fingerprint by another route."
    )


@audit.command()
@click.option("--otlp", "url", metavar="URL", help="The collector. By default, OTEL_EXPORTER_OTLP_ENDPOINT.")
@click.option("--follow", is_flag=True, help="Keep sending what is new, and outlast the collector's failures.")
@click.pass_context
def send(ctx: click.Context, url: str | None, follow: bool) -> None:
    """Send the receipts and seals of all sessions as OTLP logs, from where the last run stopped."""
    from sayso.cli.sending import send_all

    ctx.exit(0 if send_all(context.records(), url, follow=follow) else 1)


@audit.command()
@click.argument("fingerprint")
def trust(fingerprint: str) -> None:
    """Count a lost key as an earlier one of this machine, so that its sessions verify and can be resumed."""
    context.records().trust(fingerprint := fingerprint.strip().lower())
    say(f"{fingerprint} now counts as an earlier key. A session that it signed goes on without its approvals.")

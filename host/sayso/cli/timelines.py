"""Print the timeline of one session, or of all."""

import shutil
import sys
import textwrap
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, groupby
from typing import TYPE_CHECKING

import click

from sayso.cli.output import say
from sayso.ledger.audit import timeline
from sayso.ledger.events import Header
from sayso.ledger.export import ReceiptsHeader
from sayso.ledger.rows import Filter, Row
from sayso.session.records import Records
from sayso_approvals.visible import inert

if TYPE_CHECKING:
    from sayso.history.audits import Checked, Findings
    from sayso.history.whereabouts import HashHistory

_COLUMNS = "line  time (UTC)           who     what"
_UNDER = " " * 8


def show_one(records: Records, subject: str, wanted: Filter, keys: Collection[str], *, as_json: bool) -> None:
    """Print each row as soon as it is verified. Raises at the first bad line."""
    events = records.events(subject, keys)
    header = next(events)
    assert isinstance(header, Header)
    if not as_json:
        say(_word(f"session {header.id} in {header.workspace}"))
        if subject != header.id:
            held = "only receipts, so no calls" if isinstance(header, ReceiptsHeader) else "the whole session"
            say(f"The file holds {held}. To see whose key signed it, use: sayso audit verify")
        say("")
    receipts_only = not (wanted.types or wanted.calls or wanted.hash)
    width, unmatched, shown = _width(), wanted.parts(), False
    for row in (entry.row(header.id) for entry in timeline(chain([header], events))):
        unmatched = {name: part for name, part in unmatched.items() if not part.admits(row)}
        if not wanted.admits(row) or (as_json and receipts_only and not row.type.startswith("extension/")):
            continue
        say(row.json if as_json else ("" if shown else f"{_COLUMNS}\n") + row_text(row, width))
        shown = True
    if not shown:
        say(_nothing(wanted, unmatched) if wanted.parts() else _idle(wanted, "it"), err=as_json)


def show_all(records: Records, wanted: Filter, keys: Collection[str], *, as_json: bool) -> bool:
    """Print the rows of every session, and what was verified. Return whether all of them were."""
    found = records.audit(wanted, keys)
    if not found.rows:
        say(_nothing(wanted, found.unmatched) if wanted.parts() else _idle(wanted, "any session"), err=as_json)
    elif as_json:
        click.echo("\n".join(row.json for row in found.rows))
    else:
        say("\n".join([_COLUMNS, *_sessions(found)]))
    if wanted.hash and not as_json:
        from sayso.history.whereabouts import whereabouts

        whole = found if len(wanted.parts()) == 1 else records.audit(Filter(hash=wanted.hash), keys)
        for history in whereabouts(whole).found:
            say("\n".join(["", *_summary(history)]))
    say("\n" * (not as_json) + "\n".join(_coverage(found.checked)), err=as_json)
    return not found.checked.failed


def row_text(row: Row, width: int | None = None) -> str:
    """One row of the timeline, with its details under it. Text with line breaks cannot pass for another row."""
    head = f"{row.seq + 1:>4}  {_time(row.time)}  {row.actor:6}  "
    lines = inert(head + row.text).replace("\n", f"\n{_UNDER}")
    if width is None:
        return lines
    width = max(width, 80)
    wrapper = textwrap.TextWrapper(width, subsequent_indent=_UNDER, break_on_hyphens=False)
    return "\n".join(wrapper.fill(line) if len(line) > width else line for line in lines.split("\n"))


def _sessions(found: "Findings") -> Iterator[str]:
    width, failed = _width(), {each.session for each in found.checked.failed}
    for session, rows in groupby(found.rows, lambda row: row.session):
        note = ", only up to its last good seal" * (session in failed)
        yield f"\nsession {session} in {_word(found.workspaces[session])}{note}"
        sealed = found.checked.unsealed.get(session)
        for row in rows:
            unsigned = sealed is not None and row.seq > sealed
            yield row_text(row._replace(text=f"{row.text}\nnot sealed yet") if unsigned else row, width)


def _summary(code: "HashHistory") -> Iterator[str]:
    """The whole of its history, whatever the other filters say."""
    yield f"hash {code.hash}, known as {_word(', '.join(code.ids))}"
    whom = ((", ".join(each.signers) + " (signed)" if each.signers else each.person, each) for each in code.approvals)
    tallies: dict[str, Mapping[str, Collection[str]]] = {
        "approved by": _grouped((who, each.session) for who, each in whom),
        "ran in": _grouped((str(run.workspace), run.session) for run in code.runs),
        "hosts": code.hosts,
        "programs": code.programs,
        "refused": _grouped((each.how, each.session) for each in code.refusals),
    }
    for label, tally in tallies.items():
        lines = [f"{_word(name)}: {_count(len(sessions), 'session')}" for name, sessions in tally.items()]
        yield f"  {label:13}" + f"\n{'':15}".join(lines or ["-"])
    if code.runs:
        first, last = min(run.first for run in code.runs), max(run.last for run in code.runs)
        yield f"  {'in use':13}{_time(first)} to {_time(last)}, {_count(sum(run.calls for run in code.runs), 'call')}"


def _grouped(pairs: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    groups: dict[str, set[str]] = {}
    for name, session in pairs:
        groups.setdefault(name, set()).add(session)
    return groups


def _coverage(checked: "Checked") -> Iterator[str]:
    total = _count(checked.verified + len(checked.failed), "session")
    when = f"{checked.now:,} just now, and {checked.verified - checked.now:,} earlier and unchanged since"
    yield f"Verified the chain, the signatures and the rules of {checked.verified:,} of {total}: {when}."
    if checked.unsealed:
        yield f"The last lines are not sealed yet in: {', '.join(checked.unsealed)}."
    for each in checked.failed:
        yield f"NOT verified: {each.session}: {_word(each.problem)}"


def _nothing(wanted: Filter, unmatched: Collection[str]) -> str:
    reasons = {
        "extension": f"No entry is about an extension {wanted.extension!r}.",
        "hash": f"No entry has the hash {wanted.hash}.",
        "types": f"No entry has the type {' or '.join(sorted(wanted.types))}.",
        "since": f"No entry is as late as {wanted.since}.",
        "until": f"No entry is as early as {wanted.until}.",
    }
    if wanted.since and wanted.until and wanted.since > wanted.until:
        return "Nothing matches. Nothing can, because --since is later than --until."
    apart = ["Each filter matches something, but no entry passes all of them."]
    return " ".join(["Nothing matches.", *([reasons[name] for name in unmatched] or apart)])


def _idle(wanted: Filter, where: str) -> str:
    return f"No extension was defined in {where}" + ", no command was run and no file was changed" * wanted.calls + "."


def _width() -> int | None:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else None


def _time(time: str) -> str:
    return _word(time[:19].replace("T", " "))


def _word(text: str | None) -> str:
    """Text from a ledger, kept from beginning a line of its own."""
    return str(text).replace("\n", " ")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

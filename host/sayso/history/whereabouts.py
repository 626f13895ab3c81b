"""Everything that the sessions of a home say about one hash."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from sayso.history.audits import Checked, Findings
from sayso.ledger.rows import Row
from sayso_approvals.errors import Code

_SIGNS_OF_LIFE = ("started", "rolled-back", "failed", "stopped", "tool/started", "tool/result")
"""A start that failed counts, since the code may have run before it did."""


@dataclass(frozen=True)
class Approval:
    """One approval, by an account or on the signatures of `signers`."""

    session: str
    seq: int
    time: str
    person: str
    via: str
    signers: tuple[str, ...]


@dataclass
class Run:
    """A session in which the code ran, from the `first` sign of that to the `last`."""

    session: str
    workspace: str | None
    first: str
    last: str
    calls: int = 0


@dataclass(frozen=True)
class Refusal:
    """The code was rejected, revoked or blocked: `how` is that word."""

    session: str
    seq: int
    time: str
    how: str


@dataclass
class HashHistory:
    """The bytes with one hash. Each host and each program has the sessions in which it was used."""

    hash: str
    ids: list[str]
    approvals: list[Approval] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    hosts: dict[str, list[str]] = field(default_factory=dict)
    programs: dict[str, list[str]] = field(default_factory=dict)
    refusals: list[Refusal] = field(default_factory=list)


@dataclass(frozen=True)
class Whereabouts:
    """The code whose hash begins as was asked, usually one or none, and what the answer rests on."""

    found: list[HashHistory]
    checked: Checked


def whereabouts(findings: Findings) -> Whereabouts:
    """Sum up rows by their hash."""
    by_hash: dict[str, list[Row]] = {}
    for row in findings.rows:
        by_hash.setdefault(row.hash or "", []).append(row)
    return Whereabouts([_summed(hash, rows, findings.workspaces) for hash, rows in by_hash.items()], findings.checked)


def _summed(hash: str, rows: Sequence[Row], workspaces: Mapping[str, str | None]) -> HashHistory:
    code = HashHistory(hash, sorted({row.extension or "" for row in rows}))
    for row in rows:
        place, kind = (row.session, row.seq, row.time), row.type.removeprefix("extension/")
        if kind == "approved":
            fields = json.loads(row.json)
            signers = tuple(each["person"] for each in fields.get("signers", ()))
            code.approvals.append(Approval(*place, fields["person"], fields["via"], signers))
        elif kind in ("rejected", "revoked", "blocked"):
            code.refusals.append(Refusal(*place, kind))
        elif kind == "denied" and json.loads(row.json)["code"] == Code.BLOCKED:
            code.refusals.append(Refusal(*place, "blocked"))
        elif row.host:
            _note(code.hosts.setdefault(row.host, []), row.session)
        elif row.program:
            _note(code.programs.setdefault(row.program, []), row.session)

        approved = bool(code.approvals) and code.approvals[-1].session == row.session
        if approved and (kind in _SIGNS_OF_LIFE or row.actor == "worker"):
            if not code.runs or code.runs[-1].session != row.session:
                code.runs.append(Run(row.session, workspaces[row.session], row.time, row.time))
            code.runs[-1].last = row.time
            code.runs[-1].calls += kind.startswith("tool/")
    return code


def _note(sessions: list[str], session: str) -> None:
    if sessions[-1:] != [session]:
        sessions.append(session)

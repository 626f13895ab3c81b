"""The page of one hash: what `sayso audit --all --hash` finds, with the source."""

import contextlib
import json
import re
from dataclasses import asdict

from sayso.history.whereabouts import whereabouts
from sayso.ledger.rows import Filter, Row
from sayso.session.viewing import Viewing
from sayso.web import shapes
from sayso.web.shapes import Json
from sayso_approvals.errors import Code, SaysoError

_DEFINING = ("extension/defined", "extension/updated")


def hash_page(viewing: Viewing, hash: str) -> Json:
    """Each hash that begins so, usually one. Of a ledger that fails, only what a good seal signs is counted."""
    if not re.fullmatch("[0-9a-f]{4,64}", hash := hash.lower()):
        raise SaysoError(
            Code.NOT_FOUND, f"“{hash[:80]}” is no hash", "Give its 64 hex digits, or at least the first 4."
        )
    findings = viewing.records.audit(Filter(hash=hash))
    found = []
    for code in whereabouts(findings).found:
        defined = [_definition(row) for row in findings.rows if row.hash == code.hash and row.type in _DEFINING]
        source = None
        for each in defined:
            with contextlib.suppress(SaysoError):  # That session has changed since, and another may have it.
                source = source or viewing.extensions(each["session"]).source(each["extension"], each["revision"])
        found.append(asdict(code) | {"defined": defined, "source": source, "blocked": viewing.blocked(code.hash)})
    failing = {each.session: shapes.verdict_of(viewing.verdict(each.session)) for each in findings.checked.failed}
    blocked = viewing.blocked(hash) if not found else None
    return {"found": found, "verified": findings.checked.verified, "failing": failing, "blocked": blocked}


def _definition(row: Row) -> Json:
    fields = json.loads(row.json)
    return {name: fields[name] for name in ("session", "seq", "time", "extension", "revision")}

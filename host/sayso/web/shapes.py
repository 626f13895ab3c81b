"""Events, verdicts and approvals as the page gets them. Whatever comes from a ledger carries the `doubt` about it."""

from typing import Any

from sayso.history.queries import Citation
from sayso.history.snapshot import Found
from sayso.ledger import events as e
from sayso.session.verdicts import Doubts, Failure, Verdict
from sayso.web.captions import caption
from sayso_approvals import receipts as r

Json = dict[str, Any]

_ROW_CHARACTERS = 240
_CLIPPED_CHARACTERS = 6000
_LINKS = (*e.LINKS, "approval")


def verdict_of(verdict: Verdict) -> Json:
    """What `sayso audit verify` says."""
    if isinstance(verdict, Failure):
        error = verdict.error
        told = {"code": error.code, "message": error.message, "hint": error.hint, "line": getattr(error, "line", None)}
        return {"ok": False, "word": verdict.standing, "sealed": verdict.sealed} | told
    return {
        "ok": True,
        "word": "verified",
        "lines": verdict.lines,
        "unsealed": verdict.lines - verdict.sealed,
        "key": verdict.keys[-1].fingerprint,
        "standing": verdict.keys[-1].standing,
        "own": all(key.standing in ("present", "earlier") for key in verdict.keys),
        "receipts_only": verdict.receipts_only,
        "remarks": verdict.remarks(),
    }


def judged(verdict: Verdict) -> Json:
    """The fields that a session gains. A verdict sees every kind of `problem`, and a listing or the index only some."""
    return {"verdict": verdict_of(verdict), "problem": verdict.error.message if isinstance(verdict, Failure) else None}


def row(found: Found, doubts: Doubts) -> Json:
    """An event in one line. Its `place` is the seq at which the chat has it."""
    event, text = found.event, caption(found.event)
    return dict(found.cited) | {
        "text": text[:_ROW_CHARACTERS],
        "continues": _ROW_CHARACTERS if len(text) > _ROW_CHARACTERS else None,
        "milliseconds": vars(event).get("milliseconds"),
        "usage": event.message.usage if isinstance(event, e.Replied) else vars(event).get("usage"),
        "code": event.result.code if isinstance(event, e.ToolFinished) else vars(event).get("code"),
        "doubt": doubts(event.seq),
        "place": event.kept if isinstance(event, e.Compacted) else event.seq,
    }


def whole(found: Found, doubts: Doubts) -> Json:
    """An event with its `record`, and the names of those fields that hold the seq of another."""
    record = found.event.model_dump(exclude_none=True)
    return row(found, doubts) | {"record": record, "seqs": [name for name in _LINKS if type(record.get(name)) is int]}


def message(found: Found, doubts: Doubts) -> Json:
    """An event for the chat, with all its text. Pictures are only counted, and fetched apart."""
    event = found.event
    unseen: Any = {"result": {"image", "more_images"}} if isinstance(event, e.ToolFinished) else None
    return row(found, doubts) | {
        "record": event.model_dump(exclude_none=True, exclude=unseen),
        "pictures": len(event.result.images) if isinstance(event, e.ToolFinished) else 0,
    }


def receipt_row(session: str, receipt: r.Receipt, doubts: Doubts) -> Json:
    """A receipt on a timeline."""
    named = receipt.model_dump(include={"seq", "time", "type", "revision", "actor"})
    place = {"session": session, "citation": str(Citation(session, receipt.seq)), "doubt": doubts(receipt.seq)}
    told = receipt.model_dump(include={"person", "via", "grants", "signers", "lock"}, exclude_none=True)
    return named | place | told | {"outcome": receipt.outcome()}


def clipped(value: Any) -> Any:
    """JSON with its long texts cut short."""
    if isinstance(value, dict):
        return {name: clipped(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [clipped(each) for each in value]
    if isinstance(value, str) and len(value) > _CLIPPED_CHARACTERS:
        rest = len(value) - _CLIPPED_CHARACTERS
        return f"{value[:_CLIPPED_CHARACTERS]}\n[{rest:,} more characters: follow the citation to read them]"
    return value

"""An event in words: the text that is searched and shown."""

import json
import unicodedata
from collections.abc import Iterator
from typing import Any, cast

from sayso.ledger import events as e
from sayso.ledger.audit import network, spending
from sayso.ledger.steps import describe
from sayso.values.messages import Role, ToolCall
from sayso_approvals import receipts as r
from sayso_approvals.record import Event

TOOL_NAMES = {
    "search": "session_search",
    "window": "session_event_window",
    "trace": "session_trace",
    "lineage": "session_lineage",
}
_ROLES: dict[type[Event], Role] = {
    e.Prompted: "user",
    e.Queued: "user",
    e.Replied: "assistant",
    e.ToolStarted: "tool",
    e.ToolFinished: "tool",
}
_WORDLESS = frozenset([e.TurnStarted, e.Seal])
_IN_ONE_FIELD: dict[type[Event], str] = {
    **dict.fromkeys((e.Prompted, e.Briefed, e.Queued, e.PromptStored, e.PromptAdded, e.SourceStored), "text"),
    e.Compacted: "summary",
    e.Titled: "title",
    e.FileSeen: "path",
    e.Requested: "model",
    e.ConstraintRevoked: "id",
    e.KeyChanged: "key",
}


def role_of(event: Event) -> Role:
    """Who speaks in `event`."""
    return _ROLES.get(type(event), "system")


def fold(text: str) -> str:
    """`text` as it is compared: without case, and with one spelling for each accent. SQLite ends a text at a NUL."""
    return unicodedata.normalize("NFKC", text).casefold().replace("\0", " ")


def words(event: Event, *, echoes: bool = True) -> str:
    """What `event` says. `echoes` are the questions that a model or an extension put to history, and the answers.

    They are left out of the index, or each search would find itself, and then all that earlier searches found.
    """
    kind = type(event)
    if kind in _WORDLESS:
        return ""
    if field := _IN_ONE_FIELD.get(kind):
        return cast(str, getattr(event, field))
    match event:
        case e.Replied():
            parts = event.message.parts
            return "\n".join(_call(part, echoes) if isinstance(part, ToolCall) else part.text for part in parts)
        case e.ToolFinished(result=result):
            shown = echoes or result.name not in TOOL_NAMES.values()
            code = "" if not result.code or result.code in result.text else f" ({result.code})"
            return f"{result.name}{code}: {result.text if shown else ''}" + (f"\n{result.diff}" if result.diff else "")
        case e.ToolStarted():
            owner = f" of {event.extension} {event.revision}" if event.extension else ""
            return " ".join([event.tool + owner, *_spelled(event.arguments or {})])
        case e.TurnEnded(code=None):
            return ""
        case e.PowerUsed(power=power) if not echoes and power.startswith("history."):
            return f"{event.extension} {event.revision} used {power}"
        case r.Receipt():
            return f"{event.subject} {event.outcome()}" + (f"\n{event.hash}" if event.hash else "")
        case e.ToolsStored():
            return "\n".join(f"{tool.name}: {tool.description}" for tool in event.tools)
    return _bookkeeping(event)


def _bookkeeping(event: Event) -> str:
    match event:
        case e.Header():
            origin = f", forked from {event.parent.session}" if event.parent else ""
            return event.workspace + origin + (f", imported from {event.imported_from}" if event.imported_from else "")
        case e.ModelChosen():
            return " ".join(filter(None, (event.model, event.address, event.effort and f"effort {event.effort}")))
        case e.RequestFailed() | e.TurnEnded(code=str()):
            return f"{event.code}: {event.message or ''}"
        case e.Decided():
            return f"{event.tool}: {event.what} ({event.decision}, by {event.by})"
        case e.PowerUsed():
            return f"{event.extension} {event.revision} used {event.power}: {event.detail}"
        case e.ModelUsed():
            return f"{event.extension} {event.revision} {spending(event)}"
        case e.ProgramStarted():
            return f"{event.extension} {event.revision} used run: {event.command}"
        case e.Reached() | e.Traffic():
            return f"{event.extension} {event.revision} {network(event)}"
        case e.JobStarted():
            return f"{event.job}: {event.command}"
        case e.JobEnded():
            return f"{event.job}: {event.detail}"
        case e.OfWorkspace():
            return _files(event)
        case e.GitRestored():
            outcome = f"could not be put back: {event.problem}" if event.problem else "was put back"
            return f"{' '.join([event.path, *event.keys])} {outcome}"
        case e.ConstraintAdded():
            return f"{event.id}: {event.text}"
        case e.Resolved():
            return f"{event.extension} {event.revision}\n{event.lock}"
        case e.Upgraded():
            return f"format {event.format}"
        case e.Repaired():
            return f"{event.dropped} bytes of a torn line dropped, {event.unsealed} lines found unsealed"
    return ""


def _files(event: e.OfWorkspace) -> str:
    deed = {"workspace/undone": "was undone in", "workspace/redone": "was redone in"}.get(event.type, "changed")
    files = f"{event.files:,} file{'s' * (event.files != 1)}"
    rest = ", …" * (event.files > len(event.paths)) + " (cut short)" * (vars(event).get("finished") is False)
    return f"{describe(event.step)} {deed} {files}: {', '.join(event.paths)}{rest}"


def _call(call: ToolCall, echoes: bool) -> str:
    arguments = call.arguments if echoes or call.name not in TOOL_NAMES.values() else {}
    return " ".join([call.name, *_spelled(arguments), *filter(None, [call.problem])])


def _spelled(value: Any) -> Iterator[str]:
    """Arguments without JSON's escapes, so that a search for a quote or a backslash finds what was meant."""
    if isinstance(value, dict):
        yield from (f"{name}={' '.join(_spelled(each))}" for name, each in value.items())
    elif isinstance(value, list):
        yield from (text for each in value for text in _spelled(each))
    else:
        yield value if isinstance(value, str) else json.dumps(value)

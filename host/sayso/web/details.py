"""One event in full, with all that it leads to: its links, its revision, and the original of a fork's copy."""

from sayso.history.answers import Excerpt, Links
from sayso.history.copies import original
from sayso.history.queries import Citation, Trace, Window
from sayso.history.snapshot import Found
from sayso.ledger import events as e
from sayso.session.viewing import Viewing
from sayso.web import shapes
from sayso.web.captions import caption
from sayso.web.shapes import Json
from sayso_approvals import receipts as r
from sayso_approvals.manifest import Hook
from sayso_approvals.review import shown

_WINDOW_CHARACTERS = 2000
_UNDER_AN_APPROVAL = (r.Approved, r.Launch, e.ToolStarted, e.OfWorker, e.PromptAdded)
_OF_AN_ORIGINAL = ("call", "launch", "approval")


def detail(viewing: Viewing, query: Trace) -> Json:
    """What the detail pane shows."""
    history = viewing.history
    found = history.event(Citation.parse(query.citation))
    trace, window = history.trace(query), history.window(Window(citation=query.citation), _WINDOW_CHARACTERS)
    gone, first = original(history, found)
    before = history.trace(Trace(citation=first.cited.citation)) if first else None
    revisions = _revisions(viewing, found, trace)

    def told(excerpts: tuple[Excerpt, ...]) -> list[Json]:
        doubts = {session: viewing.doubts(session) for session in {each.session for each in excerpts}}
        return [
            dict(each)
            | {"text": each.text or caption(history.event(Citation(each.session, each.seq)).event)}
            | {"doubt": doubts[each.session](each.seq)}
            for each in excerpts
        ]

    copied: Json | None = {"gone": gone} if gone else None
    if first and before:
        links = tuple(each for each in before.links if each.relation in _OF_AN_ORIGINAL)
        copied = {"event": told((before.event,))[0], "links": told(links)}
        revisions = revisions or _revisions(viewing, first, before)
    return shapes.whole(found, viewing.doubts(found.cited.session)) | {
        "revision": revisions[0]["revision"] if revisions else None,
        "revisions": revisions,
        "copied": copied,
        "source": shown(found.event.text.encode()) if isinstance(found.event, e.SourceStored) else None,
        "rewritten": _rewritten(viewing, first or found, before or trace),
        "trace": dict(trace) | {"links": told(trace.links)},
        "window": dict(window) | {"events": told(window.events)},
    }


def _revisions(viewing: Viewing, found: Found, trace: Links) -> list[Json]:
    """Which revisions an event is about. If it happened under an approval, `at` is the seq at which to look."""
    session, events = found.cited.session, [found.event]
    if isinstance(found.event, e.ToolFinished | e.SourceStored):
        relation = "checkpoint" if isinstance(found.event, e.ToolFinished) else "revision"
        linked = (each.seq for each in trace.links if each.relation == relation and not each.via)
        events = [viewing.history.event(Citation(session, seq)).event for seq in linked]
    doubts = viewing.doubts(session)
    return [
        {"session": session, "extension": vars(each)["extension"], "revision": vars(each)["revision"]}
        | {"at": each.seq if isinstance(each, _UNDER_AN_APPROVAL) and doubts(each.seq) != "unverified" else None}
        for each in events
        if vars(each).get("extension") and vars(each).get("revision")
    ]


def _rewritten(viewing: Viewing, found: Found, trace: Links) -> list[str]:
    """What guards did to a result."""
    linked = (each for each in trace.links if each.relation == "power" and isinstance(found.event, e.ToolFinished))
    uses = (viewing.history.event(Citation(each.session, each.seq)).event for each in linked)
    return [caption(each) for each in uses if isinstance(each, e.PowerUsed) and each.power == Hook.TOOL_OUTPUT]

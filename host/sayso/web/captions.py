"""A line of text for every event: its searchable words, or a caption where it has none."""

from sayso.history.wording import words
from sayso.ledger import events as e
from sayso_approvals.manifest import Hook
from sayso_approvals.record import Event


def caption(event: Event) -> str:
    """What a row says of `event`. It is never empty."""
    match event:
        case e.Seal():
            return "a signature over all the lines before it"
        case e.TurnStarted():
            return f"turn {event.turn} began"
        case e.TurnEnded(code=None):
            return f"turn {event.turn} ended"
        case e.TurnEnded():
            return f"turn {event.turn} did not finish: {event.message or 'no reason is recorded'} ({event.code})"
        case e.RequestFailed():
            return f"the request got no answer: {event.message} ({event.code})"
        case e.PowerUsed(power=Hook.TOOL_OUTPUT):
            return f"{event.extension} {event.revision} {event.detail}"
        case e.AbortRequested():
            return f"the person asked to end turn {event.turn}"
        case e.HandedBack():
            return "a queued message was handed back, since its turn ended early"
        case e.Withdrawn():
            return "the prompt was handed back, since the model could not take it"
        case e.ModelChosen():
            return words(event) or "the model of the settings"
        case e.RefusalsInherited():
            return f"refused before the fork: {', '.join(event.hashes)}"
        case e.KeyChanged():
            return f"from here on another key signs: {event.key}"
        case e.Upgraded():
            return f"from here on the ledger has format {event.format}"
        case e.ConstraintRevoked():
            return f"{event.id} was lifted"
    return words(event) or "(no text)"

"""Have a cheap side model name a session. It may fail in silence, and what it says reaches no other model."""

import contextlib

from sayso.agent.asking import ask
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.providers.model import Model, Request
from sayso.values.messages import UserMessage
from sayso_approvals.errors import SaysoError

_INSTRUCTIONS = "Write a title of at most six words for a conversation that begins as follows. Reply with it alone."


async def write_title(scope: Scope, model: Model, prompt: str) -> None:
    """Record a title for a session that began with `prompt`."""
    with contextlib.suppress(SaysoError):
        reply = await ask(model, Request(_INSTRUCTIONS, [UserMessage(text=scope.mask(prompt)[:2000])]))
        title = " ".join(reply.text.strip().partition("\n")[0].split()).strip("\"'")[:80]
        if title:
            scope.journal.record(e.Titled(title=scope.mask(title)))
            scope.journal.seal()

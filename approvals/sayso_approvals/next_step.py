"""Spell the command that a message suggests, as its reader can type it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_session: ContextVar[str | None] = ContextVar("session", default=None)


def command(verb: str, *words: object) -> str:
    """`/extension VERB WORDS…`, or its form for a shell."""
    session = _session.get()
    start = f"sayso extension {verb} --session {session}" if session else f"/extension {verb}"
    return " ".join([start, *map(str, words)])


@contextmanager
def for_shell(session: str) -> Iterator[None]:
    """Messages made in this block, and in tasks that it starts, are for someone outside `session` with only a shell."""
    token = _session.set(session)
    try:
        yield
    finally:
        _session.reset(token)

"""Get one reply from a model, and try again when the failure is of a passing kind."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from sayso.providers.model import Model, ModelError, Request
from sayso.values.messages import Reply, Text
from sayso.values.updates import Emit, Notice
from sayso_approvals.errors import Code, SaysoError

T = TypeVar("T")

RETRIES = 4
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 60


async def ask(model: Model, request: Request, emit: Emit = lambda update: None) -> Reply:
    """Pass on the pieces of one answer as they arrive, and return it whole."""
    streamed: list[str] = []
    try:
        pieces = model.stream(request)
        try:
            async for piece in pieces:
                if isinstance(piece, Reply):
                    text, shown = piece.text, "".join(streamed)
                    if text != shown and text.startswith(shown):  # A model of the caller's own need not stream.
                        emit(Text(text=text.removeprefix(shown)))
                    return piece
                if isinstance(piece, Text):
                    streamed.append(piece.text)
                emit(piece)
        finally:
            if close := getattr(pieces, "aclose", None):
                await close()
    except SaysoError:
        raise
    except Exception as error:  # A model of the caller's own may fail in any way.
        raise ModelError(Code.MODEL_REJECTED, f"{model.name} failed: {type(error).__name__}: {error}") from error
    raise ModelError(Code.MODEL_UNAVAILABLE, f"{model.name} ended its answer without a reply")


async def with_retries(attempt: Callable[[], Awaitable[T]], emit: Emit) -> T:
    """Repeat `attempt` after transient failures, waiting twice as long each time, or as long as the server says."""
    for retry in range(RETRIES):
        try:
            return await attempt()
        except ModelError as error:
            wait = FIRST_WAIT_SECONDS * 2**retry if error.retry_after is None else error.retry_after
            if error.transient and wait > _LONGEST_WAIT_SECONDS:
                error.hint = f"The server asks for a wait of {wait:,.0f} s. {error.hint}"
            if not error.transient or wait > _LONGEST_WAIT_SECONDS:
                raise
            emit(Notice(message=f"{error.message} ({error.code}). Trying again in {wait:g} s."))
            await asyncio.sleep(wait)
    return await attempt()

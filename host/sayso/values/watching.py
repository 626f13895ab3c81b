"""How a part of the session gets its say before and after anything that may change files."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass

from sayso.values.tool import Effect, Invocation, Use


@dataclass(frozen=True)
class Writing:
    """One call that may change files: of any tool, or of an extension's hook, timer or command."""

    uses: Sequence[Use]
    invocation: Invocation
    remarks: list[str]
    """A watcher adds what the model should hear with the call's result."""
    lasting: bool = False
    """Whether it is a background job, which is surrounded for all its life."""


Watcher = Callable[[Writing], AbstractAsyncContextManager[None]]
"""Surrounds such a call, however it ends. Calls can overlap. An error on the way in refuses the call."""


def watched(watchers: Sequence[Watcher], call: Writing) -> AbstractAsyncContextManager[None]:
    """Surround a call with all the watchers, the first outermost. A call that only reads pays nothing."""
    return _inside(watchers, call) if any(use.effect is Effect.WRITE for use in call.uses) else nullcontext()


@asynccontextmanager
async def _inside(watchers: Sequence[Watcher], call: Writing) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        for watcher in watchers:
            await stack.enter_async_context(watcher(call))
        yield

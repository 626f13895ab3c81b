"""git is not a way out: look at its files before, while and after confined code can write them."""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from sayso.coding.blocking import to_its_end
from sayso.git.inspector import Inspector
from sayso.git.survey import Restored
from sayso.sandbox.paths import inside
from sayso.sandbox.writers import Writer
from sayso.values.tool import Invocation
from sayso_approvals.errors import Code, SaysoError

PERIOD_SECONDS = 0.5
_REST_IF_ACTIVE, _REST_IF_IDLE = 20, 200
"""Between two looks lies at least this many times what the last one took."""

T = TypeVar("T")
Report = Callable[[Sequence[Restored], Invocation | None], None]


@dataclass(eq=False)
class _Call:
    invocation: Invocation
    roots: list[str]


class Guard:
    """The looks of one session. `report` hears what each put back, and in which call."""

    def __init__(self, inspector: Inspector, workspace: Path, report: Report) -> None:
        self._inspector = inspector
        self._workspace = str(workspace)
        self._report = report
        self._calls: set[_Call] = set()
        self._writers: dict[Writer, list[str]] = {}
        self._one_look = asyncio.Lock()
        self._poller: asyncio.Task[None] | None = None
        self._cost = self._looked = 0.0
        self._problems: set[tuple[str, str | None]] = set()

    @contextlib.asynccontextmanager
    async def call(self, paths: Iterable[Path], invocation: Invocation) -> AsyncIterator[None]:
        """Surround a call that can write these paths. One that writes only ordinary files needs no look of its own."""
        call = _Call(invocation, [])
        self._calls.add(call)
        try:
            call.roots = await self._roots(paths)
            if call.roots:
                await self._open()
            yield
        finally:
            self._calls.remove(call)
            if self._inspector.standing.roots:
                await self.look(invocation)

    @contextlib.asynccontextmanager
    async def writer(self, writer: Writer) -> AsyncIterator[None]:
        """Surround the life of a process, which may outlast the call that started it."""
        if not (roots := await self._roots(writer.paths)):
            yield
            return
        self._writers[writer] = roots
        try:
            if not self._in_a_call(roots):
                await self._open()
            yield
        finally:
            del self._writers[writer]
            if not self._in_a_call(roots):  # Otherwise the call's end is soon enough.
                await self.look()

    async def look(self, invocation: Invocation | None = None, *, polling: bool = False) -> None:
        """Look now. If that fails, the person is told, and the next look is held to the last that worked."""
        try:
            await self._alone(partial(self._look, invocation, polling))
        except OSError as error:
            path, problem = str(error.filename or self._workspace), error.strerror or str(error)
            self._tell([Restored(path, problem=problem)], invocation)

    async def close(self) -> None:
        """The last look, once all that could write has ended."""
        if self._poller and self._poller.cancel():
            await asyncio.wait([self._poller])
        try:
            if self._inspector.standing.roots:
                await self.look()
        finally:
            self._inspector.close()

    async def _roots(self, paths: Iterable[Path]) -> list[str]:
        roots = []
        for path in paths:
            if os.path.isdir(path):
                roots.append(self._workspace if path == Path("/") else str(path))  # That is a shell without a sandbox.
                continue
            with _or_refuse():
                roots += await self._alone(partial(asyncio.to_thread, self._inspector.at_stake, path))
        return roots

    def _in_a_call(self, roots: Sequence[str]) -> bool:
        watched = [root for call in self._calls for root in call.roots]
        return all(inside(root, watched) and inside(root, self._inspector.standing.roots) for root in roots)

    async def _open(self) -> None:
        with _or_refuse():
            await self._alone(partial(self._look, None))
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())

    async def _poll(self) -> None:
        while self._inspector.standing.roots:
            await asyncio.sleep(PERIOD_SECONDS)
            rested = time.monotonic() - self._looked
            active = await asyncio.to_thread(self._inspector.standing.may_have_written)
            if rested >= self._cost * (_REST_IF_ACTIVE if active else _REST_IF_IDLE):
                await self.look(next((call.invocation for call in self._calls), None), polling=True)

    async def _look(self, invocation: Invocation | None, polling: bool = False) -> None:
        roots = [root for each in (*(call.roots for call in self._calls), *self._writers.values()) for root in each]
        if self._calls:  # Even an ordinary file may yet complete what an overlapping call began.
            roots += self._inspector.standing.roots
        started = tuple((each.pid, each.descendants) for each in self._writers if each.pid)
        processes = None if self._calls or len(started) < len(self._writers) else started
        restored: list[Restored] = []
        mid_call = polling and bool(self._calls)

        def look() -> None:
            began = time.thread_time()
            self._inspector.look(roots, processes, restored, mid_call)
            self._cost, self._looked = time.thread_time() - began, time.monotonic()

        try:
            await asyncio.to_thread(look)
        finally:
            self._tell(restored, invocation)

    def _tell(self, restored: Sequence[Restored], invocation: Invocation | None) -> None:
        """What fails is tried again at every look, and reported only the first time."""
        if news := [each for each in restored if (each.path, each.problem) not in self._problems]:
            self._problems.update((each.path, each.problem) for each in news if each.problem)
            self._report(news, invocation)

    async def _alone(self, work: Callable[[], Awaitable[T]]) -> T:
        """The inspector does one thing at a time, and to its end: even an abort waits for that."""

        async def run() -> T:
            async with self._one_look:
                return await work()

        return await to_its_end(asyncio.create_task(run()))


@contextlib.contextmanager
def _or_refuse() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"nothing may write, because git's files cannot be watched: {error}"
        raise SaysoError(
            Code.TOOL_FAILED, message, "sayso's state folder must be writable, and git must run."
        ) from None

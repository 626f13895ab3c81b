"""The rules of the conversation with one worker, and the one way in which it ends.

One request is open at a time. The worker may close it, or, during a call, ask one question and wait for the answer.
Only a few with tickets may be open beside that. Anything else is fatal. Whatever ends the worker goes to the open
request if there is one, and otherwise to `on_fault`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from sayso.workers.clock import Clock
from sayso.workers.failures import Failures
from sayso.workers.frames import BadFrame, Frame
from sayso.workers.link import Link
from sayso.workers.process import Process
from sayso_approvals.errors import Code, SaysoError
from sayso_worker import wire

Ask = Callable[[str, dict[str, Any], Clock], Awaitable[Any]]
"""Answers a worker's question, given its name, its untrusted arguments and the call's clock."""

_IMPATIENT = "a frame without waiting for the answer to its question"
_YIELD_EVERY = 16
"""One request in so many is left to the event loop, or a series of small calls would never let that run."""
MAX_ASKS = 1000
GRACE_SECONDS = 0.5
"""How long a worker has to return from a cancelled call, or to exit."""


@dataclass(slots=True)
class Request:
    """One request, from its sending to its reply."""

    reply: asyncio.Future[Frame | SaysoError]
    ask: Callable[[str, dict[str, Any]], Awaitable[Any]] | None
    asks: int = 0
    asking: set[int] = field(default_factory=set)
    """The tickets of the open questions, with 0 for one that has none."""
    cancelled: bool = False


class Connection:
    """Owns a process from its first request to its end, after which it calls `release`."""

    def __init__(self, process: Process, failures: Failures, release: Callable[[], Awaitable[None]]) -> None:
        self.on_fault: Callable[[SaysoError], None] | None = None
        self.requests = 0
        """How many requests were made, which is also the number of the latest."""
        self._loop = asyncio.get_running_loop()
        self._process = process
        self._failures = failures
        self._release = release
        self._link = Link(process.socket, self._on_frame, self._on_end)
        self._request: Request | None = None
        self._answers: set[asyncio.Task[None]] = set()
        self._stopping = False
        self._ending: asyncio.Task[None] | None = None
        self.fault: asyncio.Future[SaysoError] = self._loop.create_future()
        """Why the worker ended, once that is known."""

    @property
    def alive(self) -> bool:
        """Whether it takes requests."""
        return not self._ending and not self._stopping

    @property
    def busy(self) -> bool:
        """Whether a request is open."""
        return self._request is not None

    def expect_descriptor(self, take: Callable[[int], None]) -> asyncio.Event:
        """If the reply to the next request comes after a descriptor, call `take` with it, and set the result."""
        came = asyncio.Event()

        def on_descriptor(descriptor: int) -> None:
            take(descriptor)
            came.set()

        self._link.on_descriptor = on_descriptor
        return came

    async def request(self, kind: int, value: object) -> Frame:
        """Send a request during which the worker may not ask, and return the RESULT or FAILURE that closes it."""
        if not self.alive:
            raise await asyncio.shield(self.fault)
        sent = self.send(kind, value, None)
        self.wait_briefly()
        return await self.reply(sent)

    def send(self, kind: int, value: object, ask: Callable[[str, dict[str, Any]], Awaitable[Any]] | None) -> Request:
        """Open a request. It must be alive, and not busy. Only with `ask` may the worker ask."""
        frame = wire.frame(kind, self.requests + 1, value)
        self.requests += 1
        self._link.send(frame)
        self._link.expecting = True
        self._request = Request(self._loop.create_future(), ask)
        return self._request

    def wait_briefly(self) -> None:
        """Give the open request a millisecond to close. A round of the event loop costs more than a small call."""
        if self.requests % _YIELD_EVERY:
            self._link.wait_briefly()

    async def reply(self, request: Request) -> Frame:
        """The RESULT or FAILURE that closes a request."""
        reply = await request.reply
        self._process.drain()
        if isinstance(reply, SaysoError):
            if self._answers:  # A program that the host runs for this call must end before the next call begins.
                await asyncio.wait(self._answers, timeout=GRACE_SECONDS)
            raise reply
        return reply

    async def cancel(self) -> None:
        """Tell the worker that nobody awaits the open request any more, and kill it unless it soon closes it."""
        request = self._request
        if not request or self._ending:
            return
        request.cancelled = True
        request.reply = self._loop.create_future()
        for answer in self._answers:
            answer.cancel()
        self._link.send(wire.frame(wire.CANCEL, self.requests, None))
        awaited: list[asyncio.Future[Any]] = [request.reply, *self._answers]
        try:
            await asyncio.wait(awaited, timeout=GRACE_SECONDS)
        finally:
            self._process.drain()
            if not request.reply.done():
                self.end(self._failures.interrupted())

    def end(self, fault: SaysoError | None) -> None:
        """Kill the worker now. With no `fault`, its exit status tells what happened."""
        if self._ending:
            return
        self._process.kill()
        self._link.close()
        for answer in self._answers:
            answer.cancel()
        if self._stopping:
            fault = self._failures.interrupted()
        self._ending = self._loop.create_task(self._clean_up())
        if fault:
            self._announce(fault)

    async def stop(self, grace: float = GRACE_SECONDS) -> None:
        """Let the worker exit, kill it after `grace`, and wait until nothing of it is left."""
        if self.alive:
            self._stopping = True
            if self._request:
                self._request.cancelled = True
            self._link.hang_up()
            self._loop.call_later(grace, self.end, None)
        await asyncio.shield(self.fault)
        assert self._ending
        await asyncio.shield(self._ending)

    async def _clean_up(self) -> None:
        status = await self._process.close()
        if not self.fault.done():
            self._announce(self._failures.died(status))
        if self._answers:
            await asyncio.wait(self._answers, timeout=GRACE_SECONDS)
        await self._release()

    def _announce(self, fault: SaysoError) -> None:
        self.fault.set_result(fault)
        if self._request:
            self._close_request(self._request, fault)
        elif self.on_fault and not self._stopping:
            self._loop.call_soon(self.on_fault, fault)  # After a call that has just had its reply has returned.

    def _close_request(self, request: Request, reply: Frame | SaysoError) -> None:
        self._request = None
        self._link.expecting = False
        if not request.reply.done():
            request.reply.set_result(reply)

    def _on_end(self, fault: BadFrame | None) -> None:
        self.end(self._failures.protocol(str(fault)) if fault else None)

    def _on_frame(self, frame: Frame) -> None:
        request = self._request
        if not request or frame.request != self.requests:
            raise BadFrame("a frame for another request")
        if frame.kind != wire.ASK:
            if request.asking and not request.cancelled:
                raise BadFrame(_IMPATIENT)
            self._close_request(request, self._failures.interrupted() if self._stopping else frame)
            return
        match frame.value:
            case [str(name), dict(arguments)] if request.ask and len(name) <= 64:
                ticket = 0
            case [str(name), dict(arguments), int(ticket)] if request.ask and name in wire.TICKETED:
                if not 0 < ticket < 2**32:
                    raise BadFrame("a malformed question")
            case _:
                raise BadFrame("a malformed question" if request.ask else "a question outside a call")
        if ticket in request.asking or (ticket and len(request.asking - {0}) == wire.MAX_TICKETS):
            raise BadFrame(_IMPATIENT)
        request.asking.add(ticket)
        request.asks += 1
        if not request.cancelled:  # Otherwise the question crossed with the CANCEL that answers it.
            answer = self._loop.create_task(self._answer(request, name, arguments, ticket))
            self._answers.add(answer)
            answer.add_done_callback(self._answers.discard)

    async def _answer(self, request: Request, name: str, arguments: dict[str, Any], ticket: int) -> None:
        assert request.ask
        try:
            if request.asks > MAX_ASKS:
                hint = "Do a page of the work in each call, or use ctx less often, as for every hundredth item."
                raise SaysoError(Code.LIMIT_EXCEEDED, f"One call may use ctx at most {MAX_ASKS:,} times", hint)
            frame = wire.frame(wire.ANSWER, ticket, await request.ask(name, arguments))
        except Exception as error:
            frame = wire.frame(wire.REFUSAL, ticket, _refusal(name, error))
        if not request.cancelled:
            request.asking.remove(ticket)
            self._link.send(frame)


def _refusal(name: str, error: Exception) -> dict[str, object]:
    if isinstance(error, SaysoError):
        return {"denied": error.code is Code.PERMISSION_DENIED, "message": error.message, "hint": error.hint}
    # Of an unforeseen error the worker learns only the type, since the text might quote a secret.
    what = str(error) if isinstance(error, wire.OverLimit) else f"failed in the host with {type(error).__name__}"
    return {"denied": False, "message": f"The answer to ctx.{name} {what}", "hint": ""}

"""Background jobs: commands that go on between calls and turns, and end with the session."""

import asyncio
import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sayso.coding.capture import Capture, last_lines
from sayso.coding.commands import Command, exit_words
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.ledger.jobs import JobLog
from sayso.values.tool import Invocation, Output, Use
from sayso.values.watching import Writing, watched
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.visible import inert

MOST_RUNNING = 16
GRACE_SECONDS = 2.0
_MOST_RECORDED = 1000
_TAIL_BYTES = 4096
_ENDINGS = {
    "model": "Stopped with job_stop.",
    "person": "Stopped by the person.",
    "closed": "Lost: it ended when the session was closed.",
    "lost": "Lost: the session was interrupted, or forked, while it ran.",
}


@dataclass
class _Job:
    command: Command
    unread: Capture
    """What it has printed since the model last looked."""
    task: asyncio.Task[None] = field(init=False)
    id: str = ""
    tail: bytes = b""
    waiting: int = 0
    """How many of the model's calls wait for it, and so will tell of its end."""
    stopper: e.JobCause | None = None
    end: e.JobEnded | None = None

    def add(self, chunk: bytes) -> None:
        self.unread.add(chunk)
        self.tail = (self.tail + chunk[-_TAIL_BYTES:])[-_TAIL_BYTES:]


class Jobs:
    """The jobs of one session."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._jobs: dict[str, _Job] = {}

    @property
    def running(self) -> list[str]:
        """Their ids."""
        return [id for id, job in self._jobs.items() if not job.task.done()]

    def listing(self) -> list[dict[str, str | None]]:
        """Every job that the session has had, with its `ending` unless it is running."""
        endings = {id: end.detail for id, end in self._log.ended.items()}
        return [{"id": id, "command": job.command, "ending": endings.get(id)} for id, job in self._log.started.items()]

    def latest(self, id: str) -> str:
        """The last lines that a job has printed. The model still gets them."""
        return last_lines(self._find(id).tail)

    async def start(self, command: Command, uses: Sequence[Use], invocation: Invocation) -> Output:
        """Start one, or raise why it cannot start."""
        if len(self.running) >= MOST_RUNNING:
            raise SaysoError(Code.LIMIT_EXCEEDED, f"{MOST_RUNNING} jobs are running already", "End one with job_stop.")
        job, began = _Job(command, Capture(self._output)), asyncio.get_running_loop().create_future()
        job.task = asyncio.create_task(self._run(job, Writing(uses, invocation, command.remarks, lasting=True), began))
        try:
            await asyncio.wait([began, job.task], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self._end(job, "model")
            raise
        if not job.id:
            job.task.result()
        return command.report("", f"Started job {job.id}. Read it with job_output, and end it with job_stop.")

    async def output(self, id: str, seconds: float, invocation: Invocation) -> Output:
        """What a job has printed since this was last called, once it has ended or `seconds` have passed."""
        job = self._find(id)
        job.waiting += 1
        try:
            await asyncio.wait([job.task], timeout=seconds)
        finally:
            job.waiting -= 1
        return self._take(job, invocation)

    async def stop_for_model(self, id: str, invocation: Invocation) -> Output:
        """End a job, and return the rest of its output."""
        await self._end(job := self._find(id), "model")
        return self._take(job, invocation)

    async def stop(self, id: str) -> None:
        """End a job for the person. The model is told."""
        await self._end(self._find(id), "person")

    def resume(self) -> None:
        """Record the end of the jobs that a dead host left, and say which jobs did not outlast the last session."""
        log = self._log
        for id in [id for id in log.started if id not in log.ended]:
            self._record(e.JobEnded(job=id, cause="lost", detail=_ENDINGS["lost"]))
        unheard = (end for end in log.ended.values() if end in self._scope.journal.state.news)
        if lost := [log.name(end.job) for end in unheard if end.cause in ("closed", "lost")]:
            self._scope.tell(f"These background jobs were lost, and are not running: {inert(', '.join(lost))}")

    async def close(self) -> None:
        """End them all. What the model never read is deleted, since no guard has seen it."""
        await asyncio.gather(*(self._end(job, "closed") for job in self._jobs.values()))
        for job in self._jobs.values():
            job.unread.finish()
            job.unread.path.unlink(missing_ok=True)

    async def _run(self, job: _Job, writing: Writing, began: asyncio.Future[None]) -> None:
        scope, invocation = self._scope, writing.invocation

        def started() -> None:
            id, line = f"j{len(self._log.started) + 1}", scope.mask(job.command.line)[:_MOST_RECORDED]
            scope.journal.record(e.JobStarted(turn=invocation.turn, tool_call=invocation.id, job=id, command=line))
            job.id, self._jobs[id] = id, job
            began.set_result(None)

        status, detail = None, ""
        try:
            async with watched(scope.watchers, writing):
                status = await job.command.run(invocation, job.add, started)
            detail = exit_words(status)
        except (SaysoError, OSError) as error:
            if not job.id:
                raise
            detail = f"{getattr(error, 'message', error)}."
        finally:
            if job.id:
                self._ended(job, status, detail)

    def _ended(self, job: _Job, status: int | None, detail: str) -> None:
        cause = job.stopper or ("sandbox" if status is None else "exit")
        detail, heard = self._scope.mask(_ENDINGS.get(cause, detail)), cause == "model" or job.waiting > 0
        job.end = e.JobEnded(job=job.id, cause=cause, status=status, detail=detail, heard=heard)
        self._record(job.end)
        if not job.stopper:
            self._scope.tell(inert(f"The job {self._log.name(job.id)} has ended. {detail}"))

    def _record(self, event: e.JobEnded) -> None:
        with contextlib.suppress(SaysoError):  # If the ledger cannot be written, its next write says so.
            self._scope.journal.record(event)
            self._scope.journal.seal()

    async def _end(self, job: _Job, cause: e.JobCause) -> None:
        """A server gets a moment to remove its lock files."""
        if job.task.done():
            return
        job.stopper = job.stopper or cause
        try:
            if job.id:
                job.command.ask_to_end()
                await asyncio.wait([job.task], timeout=GRACE_SECONDS)
        finally:
            if not job.task.cancelling():
                job.task.cancel()
            await asyncio.wait([job.task])

    def _take(self, job: _Job, invocation: Invocation) -> Output:
        unread, job.unread = job.unread, Capture(self._output)
        invocation.saved.append(unread.path)
        ending = f"Job {job.id} has ended. {job.end.detail}" if job.end else f"Job {job.id} is still running."
        return job.command.report(unread.finish(), ending, failed=bool(job.end and job.end.status and not job.stopper))

    def _find(self, id: str) -> _Job:
        id = f"j{id}" if id.isdecimal() else id
        if id in self._jobs:
            return self._jobs[id]
        if id in self._log.ended:
            message = f"the job {id} belongs to an earlier run of this session, and its output is gone"
            raise SaysoError(Code.USAGE, message, self._log.ended[id].detail)
        hint = f"These are running: {', '.join(self.running)}." if self.running else "None is running."
        raise SaysoError(Code.USAGE, f"there is no job {id[:40]!r}", hint)

    @property
    def _log(self) -> JobLog:
        return self._scope.journal.state.jobs

    @property
    def _output(self) -> Path:
        return self._scope.home.output / self._scope.journal.session

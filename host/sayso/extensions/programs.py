"""The programs of one worker: which one a name means, what it is given, and the requests of `subprocess` for one."""

import asyncio
import contextlib
import json
import os
import shlex
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, ValidationError

from sayso.extensions.git_advice import missing_line
from sayso.extensions.power import Arguments, Attachment, Caller, about, current_call, require_allowed
from sayso.extensions.program_places import Places
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.sandbox import Access, Budget
from sayso.sandbox.budget import IdleTime
from sayso.sandbox.program import Wiring
from sayso.sandbox.sandbox import MAX_FILE_BYTES, MAX_OPEN_FILES
from sayso.values.tool import Effect, Use
from sayso.workers import Plan
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.permissions import is_format_1
from sayso_approvals.review import Subject
from sayso_worker.programs import MAX_DESCRIPTORS, MAX_REQUEST_BYTES

if TYPE_CHECKING:
    from sayso.extensions.sockets import Sockets
    from sayso.gateway.gate import Gate

MOST_AT_ONCE = 16
MOST_STARTS = 1000
"""In one call, or between two."""
_KILLED = -9

Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Argv = Annotated[list[Word], Field(min_length=1, max_length=4096)]


class _Request(Arguments):
    argv: Argv
    path: Word
    """Where the worker found the program. It only helps to choose among those declared."""
    cwd: Word
    environ: dict[Word, Word]
    numbers: list[Annotated[int, Field(ge=0, lt=MAX_OPEN_FILES)]]
    """What the program is to call each descriptor that came with the request."""


class Programs(Attachment):
    """A program that is started outside any call is the worker's own doing, and is judged as a hook's would be."""

    def __init__(self, scope: Scope, subject: Subject, declared: Sequence[str]) -> None:
        self._scope = scope
        self._subject = subject
        self._declared = declared
        self._caller: Caller | None = None
        self._call: contextlib.ExitStack | None = None
        self._sockets: Sockets | None = None
        self._starts = 0
        self._setbacks: dict[str, SaysoError] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._idle = IdleTime(subject.manifest.permissions.timeout_seconds, self._is_idle)

    def equip(self, plan: Plan) -> Plan:
        self._plan = plan
        self.places = Places(self._scope, self._subject, self._declared, plan.packages)
        if is_format_1(plan.grants):  # An approval of format 1 has ctx.run, and no more.
            return plan
        return replace(plan, programs=self)

    @property
    def variables(self) -> dict[str, str]:
        """With these the worker finds its programs. Without a sandbox it also starts them, and they need more."""
        sandbox, packages = self._scope.sandbox, self._plan.packages
        path = sandbox.search_path(self._scope.workspace)
        if not packages:
            return {"PATH": path}
        return {"PATH": f"{path}:{packages / 'bin'}"} | ({} if sandbox.enabled else {"PYTHONPATH": str(packages)})

    @contextlib.contextmanager
    def during(self, caller: Caller | None) -> Iterator[None]:
        self._caller, self._starts = caller, 0
        if caller:
            caller.attachments["run"] = self
        try:
            with contextlib.ExitStack() as self._call:
                if self._sockets:
                    self._call.enter_context(self._sockets.during(caller))
                yield
        except SaysoError as error:
            raise _explained(error, [*self._setbacks.values()]) from None
        finally:
            self._caller, self._starts, self._setbacks, self._call = None, 0, {}, None

    def _closed_gate(self) -> "Gate | None":
        """Where no network is declared, a gate to nowhere gives what a program tries its receipt."""
        if not self._sockets and not is_format_1(self._plan.grants) and self._scope.sandbox.enabled:
            from sayso.extensions.sockets import Sockets

            self._sockets = Sockets(self._scope, self._subject.target)
            if self._call:
                self._call.enter_context(self._sockets.during(self._caller))
        return self._sockets.gate if self._sockets else None

    async def run(
        self,
        argv: Sequence[str],
        scratch: Path,
        output: Callable[[int, bytes], None],
        *,
        stdin: bytes = b"",
        environ: Mapping[str, str] | None = None,
        wiring: Wiring | None = None,
    ) -> int:
        """Run a program from `places` with the worker's files and network, and by default with its variables."""
        scope, plan, gate = self._scope, self._plan, self._plan.gate or self._closed_gate()
        own_read = [plan.gate.gateway.folder] if plan.gate else []
        if environ is None:
            environ = {"PATH": scope.sandbox.search_path(scope.workspace), **plan.environ}
        environ = {"HOME": str(scratch), "TMPDIR": str(scratch), "LANG": "C.UTF-8", **environ}
        if plan.packages and not is_format_1(plan.grants):
            own_read.append(plan.packages)
        if plan.packages and Path(argv[0]).is_relative_to(plan.packages):
            environ["PYTHONPATH"] = str(plan.packages)
            argv = [*_interpreter(argv[0]), *argv]
        status = await scope.sandbox.run(
            argv,
            access=replace(Access.of(plan.grants), own_read=tuple(own_read), own_write=(scratch,)),
            cwd=scope.workspace,
            environ={**environ, **(gate.program_variables if gate else {})},
            network=gate or False,
            output=output,
            stdin=stdin,
            budget=Budget(plan.manifest.permissions.memory_mib, file_bytes=MAX_FILE_BYTES, idle=self._idle),
            wiring=wiring,
        )
        if status and self._caller and os.path.basename(argv[0]) == "git":
            advice = missing_line(self._subject, scope.workspace, scope.checkout)
            self._caller.remarks += [advice] if advice and advice not in self._caller.remarks else []
        return status

    @contextlib.asynccontextmanager
    async def serving(self, scratch: Path) -> AsyncIterator[Callable[[int], None]]:
        """Yields what takes the worker's line. Its programs end with the context."""
        loop = asyncio.get_running_loop()

        def read(line: socket.socket) -> None:
            try:
                message, passed, _, _ = socket.recv_fds(line, MAX_REQUEST_BYTES, 1 + MAX_DESCRIPTORS)
            except BlockingIOError:
                return
            except OSError:
                message, passed = b"", []
            for descriptor in passed:
                os.set_inheritable(descriptor, False)
            if not (message and passed and self._take(message, passed, scratch)):
                loop.remove_reader(line)  # The worker has ended, or is not an honest one.
                line.shutdown(socket.SHUT_RDWR)
                for descriptor in passed:
                    os.close(descriptor)

        def listen(descriptor: int) -> None:
            line = stack.enter_context(socket.socket(fileno=descriptor))
            line.setblocking(False)
            loop.add_reader(line, read, line)
            stack.callback(loop.remove_reader, line)

        try:
            with contextlib.ExitStack() as stack:
                yield listen
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _take(self, message: bytes, passed: list[int], scratch: Path) -> bool:
        """Take over the descriptors of a request and answer it, unless the first is not a socket to answer on."""
        try:
            control = socket.socket(fileno=passed[0])
        except OSError:
            return False
        if (control.family, control.type) != (socket.AF_UNIX, socket.SOCK_SEQPACKET):
            control.detach()
            return False
        wiring = Wiring(control, passed[1:])
        try:
            request, argv = self._admit(message, len(wiring.descriptors))
        except SaysoError as error:
            self._setback(error)
            denied = error.code is Code.PERMISSION_DENIED
            _say(control, {"denied": denied, "message": error.message, "hint": error.hint})
            wiring.close()
            return True
        _say(control, {})
        wiring.numbers, wiring.cwd = request.numbers, request.cwd
        self._tasks.add(task := asyncio.create_task(self._see_through(argv, scratch, request.environ, wiring)))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _: wiring.close())
        return True

    def _admit(self, message: bytes, descriptors: int) -> tuple[_Request, list[str]]:
        """Check a request, make it durable, and return what to run."""
        scope, target, invocation = self._scope, self._subject.target, current_call(self._scope, self._caller)
        self._starts += 1
        if self._starts > MOST_STARTS:
            hint = "Give one program many arguments, or keep one Popen and write to its input."
            raise SaysoError(Code.LIMIT_EXCEEDED, f"One call may start at most {MOST_STARTS:,} programs", hint)
        if len(self._tasks) >= MOST_AT_ONCE:
            hint = "Wait for one to end before starting the next."
            raise SaysoError(Code.LIMIT_EXCEEDED, f"{MOST_AT_ONCE} programs are running already", hint)
        try:
            request = _Request.model_validate_json(message)
        except ValidationError:
            request = None
        if not request or len(request.numbers) != descriptors or request.numbers[:3] != [0, 1, 2]:
            hint = "Pass at most 4,096 arguments, in UTF-8 and without NUL."
            raise SaysoError(Code.HANDLER_FAILED, "the request to start a program is malformed", hint)
        name, program = self.places.choose(request.argv[0], request.path)
        require_allowed(scope, self._caller, "ctx.run", Use(Effect.RUN))
        command = scope.mask(shlex.join([name, *request.argv[1:]]))[:2000]
        scope.journal.record(e.ProgramStarted(**about(target, invocation), command=command))
        return request, [str(program), *request.argv[1:]]

    async def _see_through(self, argv: list[str], scratch: Path, environ: dict[str, str], wiring: Wiring) -> None:
        status = _KILLED
        try:
            status = await self.run(argv, scratch, lambda stream, chunk: None, environ=environ, wiring=wiring)
        except SaysoError as error:
            self._setback(error)
        except OSError as error:
            hint = "Check that it exists and can be executed, and that its cwd is in read or write."
            self._setback(SaysoError(Code.HANDLER_FAILED, f"{argv[0]} could not be started: {error.strerror}", hint))
        self._tasks.discard(asyncio.current_task())  # The worker may start the next as soon as it hears.
        _say(wiring.control, status)

    def _setback(self, error: SaysoError) -> None:
        """Give a refusal or a kill its receipt, once a call."""
        if error.message in self._setbacks or len(self._setbacks) >= MOST_AT_ONCE:
            return
        self._setbacks[error.message] = error
        if self._caller and error.code is Code.PERMISSION_DENIED:
            self._caller.denied = True
        self._scope.receipts.of_worker(self._subject.target, current_call(self._scope, self._caller), error)

    def _is_idle(self) -> bool:
        return self._caller is None


def _say(control: socket.socket, word: object) -> None:
    with contextlib.suppress(OSError):  # The worker has stopped listening.
        control.send(json.dumps(word).encode(), socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)


def _interpreter(program: str) -> list[str]:
    """A package's script names sayso's own environment as its Python, and is run with the bare one instead."""
    with open(program, "rb") as file:
        head = file.read(4096)
    return [os.path.realpath(sys.executable)] if head[:2] == b"#!" and os.fsencode(sys.prefix) in head else []


def _explained(error: SaysoError, setbacks: Sequence[SaysoError]) -> SaysoError:
    """A library reports a status, or that it found no program, and only the host knows why."""
    news = [each for each in setbacks if each.message not in error.message]
    if error.code not in (Code.HANDLER_FAILED, Code.ACTIVATION_FAILED) or not news:
        return error
    hint = f"{news[-1].hint}\n{error.hint}".strip()
    return SaysoError(error.code, f"{error.message}\nBefore that: {news[-1].message}", hint, error.quote)

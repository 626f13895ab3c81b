"""What a worker may ask of the host, and in which phase: one table. Whatever it does not list is refused.

The kernel gives a worker no sockets and no programs, so each of these powers is the host acting on its behalf. A
request is untrusted: its arguments are checked again here, and each use is durable in the ledger before it happens.
"""

import json
import shlex
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, ValidationError

from sayso.extensions.receipting import Cause, Receipts
from sayso.extensions.revisions import access
from sayso.home import Home, private_folder
from sayso.ledger import events as e
from sayso.ledger.journal import Journal
from sayso.masking import Mask
from sayso.sandbox import Sandbox
from sayso.tool import Invocation
from sayso.updates import Emit, Notice, Person
from sayso.workers import Ask, Clock
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject, Value
from sayso_approvals.review import Subject

Phase = Literal["tool", "hook", "guard", "command", "check"]
Query = Callable[[Any, JsonObject], Awaitable[Any]]
"""Answers `search`, `window`, `trace` or `lineage` about this workspace's sessions."""

MAX_OUTPUT_BYTES = 4 * 1024 * 1024
_MOST_ASKS = 1000
_Short = Annotated[str, Field(max_length=2000)]


@dataclass
class Caller:
    """One call of a handler, during which its worker may ask for things."""

    subject: Subject
    phase: Phase
    invocation: Invocation
    follow_ups: list[str] = field(default_factory=list)
    denied: bool = False
    """Whether a refusal already has its receipt."""
    asks: int = 0


class _Arguments(Value):
    model_config = ConfigDict(strict=True)


class _Http(_Arguments):
    method: _Short
    url: Annotated[str, Field(max_length=16384)]
    headers: dict[str, str]
    body: bytes | None


class _Secret(_Arguments):
    name: _Short


class _Run(_Arguments):
    argv: Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1, max_length=4096)]
    input: str


class _Query(_Arguments):
    model_config = ConfigDict(extra="allow")


class _Select(_Arguments):
    title: _Short
    options: Annotated[list[_Short], Field(min_length=1, max_length=200)]


class _Confirm(_Arguments):
    question: Annotated[str, Field(max_length=20_000)]


class _Text(_Arguments):
    text: Annotated[str, Field(min_length=1, max_length=50_000)]


class Broker:
    """Acts for the workers of one session."""

    def __init__(
        self,
        journal: Journal,
        sandbox: Sandbox,
        home: Home,
        environ: Mapping[str, str],
        mask: Mask,
        history: Query,
        emit: Emit,
    ) -> None:
        self.person: Person | None = None
        self._journal = journal
        self._receipts = Receipts(journal, mask)
        self._sandbox = sandbox
        self._home = home
        self._environ = environ
        self._mask = mask
        self._history = history
        self._emit = emit

    def serve(self, caller: Caller) -> Ask:
        """What answers a worker's requests during this call."""
        return partial(self._answer, caller)

    async def _answer(self, caller: Caller, name: str, arguments: JsonObject, clock: Clock) -> Any:
        caller.asks += 1
        if caller.asks > _MOST_ASKS:  # Each one costs a line of the ledger.
            raise SaysoError(Code.LIMIT_EXCEEDED, f"one call may ask the host for {_MOST_ASKS} things at most")
        try:
            if name not in _POWERS:
                raise SaysoError(Code.PERMISSION_DENIED, f"the host offers nothing called {name[:40]!r}")
            shape, phases, act = _POWERS[name]
            if caller.phase not in phases:
                hint = f"It works in: {', '.join(map(_PHASE_NAMES.__getitem__, phases))}."
                raise _denied(f"ctx.{name} is not available in {_PHASE_NAMES[caller.phase]}", hint)
            return await act(self, _Request(caller, name, clock), shape.model_validate(arguments))
        except ValidationError as invalid:
            error = invalid.errors()[0]
            message = f"ctx.{name}: {'.'.join(map(str, error['loc']))[:80]}: {error['msg']}"
            raise SaysoError(Code.HANDLER_FAILED, message) from None
        except SaysoError as error:
            if error.code is Code.PERMISSION_DENIED:
                caller.denied = True
                cause = Cause("host", caller.invocation.turn, caller.invocation.id)
                self._receipts.setback(caller.subject.target, cause, error)
            raise

    def _used(self, request: "_Request", detail: str) -> None:
        self.note(request.caller, request.name, detail)

    def note(self, caller: Caller, power: str, detail: str) -> None:
        """Make one use of a power durable."""
        target, invocation = caller.subject.target, caller.invocation
        used = e.PowerUsed(
            turn=invocation.turn,
            tool_call=invocation.id,
            extension=target.extension,
            revision=target.revision,
            power=power,
            detail=self._mask(detail)[:2000],
        )
        self._journal.record(used)

    async def _http(self, request: "_Request", http: _Http) -> JsonObject:
        from sayso.extensions.network import Network

        network = Network(request.caller.subject.manifest.permissions, self._environ)
        sent = lambda method, url: self._used(request, f"{method} {url}")  # noqa: E731
        return await network.request(http.method, http.url, http.headers, http.body, sent)

    async def _secret(self, request: "_Request", secret: _Secret) -> str:
        from sayso.extensions.network import Network

        placeholder = Network(request.caller.subject.manifest.permissions, self._environ).placeholder(secret.name)
        self._used(request, secret.name)
        return placeholder

    async def _run(self, request: "_Request", run: _Run) -> JsonObject:
        subject, name = request.caller.subject, run.argv[0]
        permissions, granted = subject.manifest.permissions, access(subject.grants)
        if name not in permissions.run:
            line = json.dumps([*permissions.run, name[:200]])
            raise _denied(f"running {name[:200]} is not declared", f"Add to [tool.sayso]: run = {line}")
        workspace = Path(self._journal.state.header.workspace)
        program = self._sandbox.find_program(name, [workspace, *granted.write])
        if program is None:
            hint = "Install it. A program that a model could have written is never run."
            raise SaysoError(Code.HANDLER_FAILED, f"there is no program {name} outside the workspace", hint)
        self._used(request, shlex.join(run.argv))

        output = {1: bytearray(), 2: bytearray()}

        def collect(stream: int, chunk: bytes) -> None:
            output[stream] += chunk[: MAX_OUTPUT_BYTES + 1 - len(output[stream])]

        with tempfile.TemporaryDirectory(dir=private_folder(self._home.scratch), ignore_cleanup_errors=True) as own:
            environ = {"PATH": self._sandbox.search_path(workspace), "HOME": own, "TMPDIR": own, "LANG": "C.UTF-8"}
            environ |= {variable: self._environ[variable] for variable in permissions.env if variable in self._environ}
            status = await self._sandbox.run(
                [str(program), *run.argv[1:]],
                access=replace(granted, own_write=(Path(own),)),
                cwd=workspace,
                environ=environ,
                output=collect,
                stdin=run.input.encode(errors="replace"),
            )
        if max(map(len, output.values())) > MAX_OUTPUT_BYTES:
            message = f"{name} printed more than the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
            raise SaysoError(Code.LIMIT_EXCEEDED, message, "Ask it for less.")
        stdout, stderr = (each.decode(errors="replace") for each in output.values())
        return {"returncode": status, "stdout": stdout, "stderr": stderr}

    async def _query(self, request: "_Request", query: _Query) -> Any:
        if not request.caller.subject.manifest.permissions.history:
            raise _denied("reading history is not declared", "Add to [tool.sayso]: history = true")
        arguments = query.model_extra or {}
        self._used(request, repr(arguments))
        return await self._history(request.name.removeprefix("history."), arguments)

    async def _select(self, request: "_Request", select: _Select) -> str | None:
        choice = None
        if self.person:
            with request.clock.paused():
                choice = await self.person.select(request.extension, select.title, select.options)
        self._used(request, f"{select.title[:900]} -> {choice if self.person else 'nobody to ask'}")
        return choice

    async def _confirm(self, request: "_Request", confirm: _Confirm) -> bool:
        answer = False
        if self.person:
            with request.clock.paused():
                answer = await self.person.confirm(request.extension, confirm.question)
        self._used(request, f"{confirm.question[:900]} -> {('no', 'yes')[answer] if self.person else 'nobody to ask'}")
        return answer

    async def _notify(self, request: "_Request", notice: _Text) -> None:
        self._used(request, notice.text)
        self._emit(Notice(message=self._mask(notice.text), extension=request.extension))

    async def _follow_up(self, request: "_Request", message: _Text) -> None:
        self._used(request, message.text)
        request.caller.follow_ups.append(message.text)


@dataclass(frozen=True)
class _Request:
    caller: Caller
    name: str
    clock: Clock

    @property
    def extension(self) -> str:
        return self.caller.subject.target.extension


def _denied(message: str, hint: str) -> SaysoError:
    return SaysoError(Code.PERMISSION_DENIED, message, hint)


_PHASE_NAMES = {
    "tool": "a tool",
    "hook": "a hook",
    "guard": "a tool_call hook",
    "command": "a command",
    "check": "a check",
}
_WORKING: tuple[Phase, ...] = ("tool", "hook", "guard", "command")
_POWERS: dict[str, tuple[type[_Arguments], tuple[Phase, ...], Callable[[Broker, _Request, Any], Awaitable[Any]]]] = {
    "http": (_Http, _WORKING, Broker._http),
    "secret": (_Secret, _WORKING, Broker._secret),
    "run": (_Run, _WORKING, Broker._run),
    "history.search": (_Query, _WORKING, Broker._query),
    "history.window": (_Query, _WORKING, Broker._query),
    "history.trace": (_Query, _WORKING, Broker._query),
    "history.lineage": (_Query, _WORKING, Broker._query),
    "notify": (_Text, _WORKING, Broker._notify),
    "select": (_Select, ("guard", "command"), Broker._select),
    "confirm": (_Confirm, ("guard", "command"), Broker._confirm),
    "follow_up": (_Text, ("command",), Broker._follow_up),
}

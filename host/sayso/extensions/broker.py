"""What a worker may ask of the host, and in which phase: one table. Whatever it does not list is refused.

The kernel gives a worker no sockets and no programs, so each of these powers is the host acting on its behalf. A
request is untrusted: its arguments are checked again here, and each use is durable in the ledger before it has effect.
"""

import json
import shlex
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, ValidationError

from sayso.config.masking import Mask
from sayso.config.policy import Policy
from sayso.extensions.caller import Caller, Phase
from sayso.extensions.receipting import Cause, Receipts
from sayso.extensions.revisions import access
from sayso.ledger.journal import Journal
from sayso.sandbox import Budget, Sandbox
from sayso.sandbox.sandbox import MAX_FILE_BYTES
from sayso.values.messages import ToolCall
from sayso.values.tool import Effect, Invocation, Use
from sayso.values.updates import Emit, Notice, Person
from sayso.workers import Ask, Clock
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject, Value
from sayso_approvals.review import Subject

T = TypeVar("T")
Query = Callable[[Any, JsonObject], Awaitable[Any]]
"""Answers `search`, `window`, `trace` or `lineage` about this workspace's sessions."""

MAX_OUTPUT_BYTES = 4 * 1024 * 1024
MOST_FOLLOW_UPS = 8
_Short = Annotated[str, Field(max_length=2000)]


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
        environ: Mapping[str, str],
        mask: Mask,
        history: Query,
        emit: Emit,
        policy: Policy,
        person: Person | None,
    ) -> None:
        self._journal = journal
        self._receipts = Receipts(journal, mask)
        self._sandbox = sandbox
        self._environ = environ
        self._mask = mask
        self._history = history
        self._emit = emit
        self._policy = policy
        self._person = person

    def serve(self, caller: Caller, scratch: Path) -> Ask:
        """What answers the requests of the worker with this scratch folder, during this call."""
        return partial(self._answer, caller, scratch)

    def variables(self, subject: Subject) -> dict[str, str]:
        """The environment variables that a revision has declared, where they are set."""
        return {name: self._environ[name] for name in subject.manifest.permissions.env if name in self._environ}

    def note(self, caller: Caller, power: str, detail: str) -> None:
        """Make one use of a power durable."""
        self._journal.record(caller.used(power, self._mask(detail)))

    def note_start(self, subject: Subject) -> None:
        """Record what a revision's start involved: the checks that it passed, and the names of its variables."""
        caller = Caller(subject, "check", Invocation())
        if checks := subject.manifest.checks:
            self.note(caller, "checks", f"passed {', '.join(check.name for check in checks)}")
        if variables := self.variables(subject):
            self.note(caller, "env", ", ".join(variables))

    async def _answer(self, caller: Caller, scratch: Path, name: str, arguments: JsonObject, clock: Clock) -> Any:
        try:
            if name not in _POWERS:
                raise SaysoError(Code.PERMISSION_DENIED, f"the host offers nothing called {name[:40]!r}")
            shape, phases, act = _POWERS[name]
            if caller.phase not in phases:
                hint = f"It works in: {', '.join(map(_PHASE_NAMES.__getitem__, phases))}."
                raise _denied(f"ctx.{name} is not available in {_PHASE_NAMES[caller.phase]}", hint)
            return await act(self, _Request(caller, scratch, name, clock), shape.model_validate(arguments))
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

    async def _obey_rules(self, request: "_Request", effect: Effect, arguments: JsonObject) -> None:
        """A tool call has been judged as a whole already. Hooks and commands are judged request by request."""
        if request.caller.phase == "tool":
            return
        call = ToolCall(id="", name=f"ctx.{request.name}", arguments={"extension": request.extension, **arguments})
        verdict = self._policy.judge(call.name, [Use(effect)])
        answer: str | None = verdict.action
        if answer == "ask":
            asking = replace(request, name="permission")
            answer = await self._dialog(
                asking, verdict.what, lambda person: person.allow(call, verdict.what, once_only=verdict.once_only)
            )
        if answer == "session":
            self._policy.allow_for_session(call.name, verdict)
        elif answer not in ("allow", "once"):
            raise _denied(f"the person's rules do not let {call.name} {verdict.what}", verdict.hint)

    async def _http(self, request: "_Request", http: _Http) -> JsonObject:
        from sayso.extensions.network import Network

        network = Network(request.caller.subject.manifest.permissions, self._environ)
        await self._obey_rules(request, Effect.NETWORK, {"method": http.method, "url": http.url})
        sent = lambda method, url: self._used(request, f"{method} {url}")  # noqa: E731
        reply = await network.request(http.method, http.url, http.headers, http.body, sent)
        if network.withheld:
            self._emit(Notice(message=self._mask(f"{request.caller.subject.target}: {network.withheld[:2000]}")))
        return reply

    async def _secret(self, request: "_Request", secret: _Secret) -> str:
        from sayso.extensions.secrets import Secrets

        placeholder = Secrets(request.caller.subject.manifest.permissions, self._environ).placeholder(secret.name)
        self._used(request, secret.name)
        return placeholder

    async def _run(self, request: "_Request", run: _Run) -> JsonObject:
        subject, name = request.caller.subject, run.argv[0]
        permissions, granted = subject.manifest.permissions, access(subject.grants)
        if name not in permissions.run:
            line = json.dumps([*permissions.run, name[:200]])
            raise _denied(f"running {name[:200]} is not declared", f"Write under [tool.sayso]: run = {line}")
        workspace = Path(self._journal.state.header.workspace)
        program = self._sandbox.find_program(name, [workspace, *granted.write])
        if program is None:
            hint = "Install it. A program that a model could have written is never run."
            raise SaysoError(Code.HANDLER_FAILED, f"there is no program {name} outside the workspace", hint)
        await self._obey_rules(request, Effect.RUN, {"argv": run.argv})
        self._used(request, shlex.join(run.argv))

        output = {1: bytearray(), 2: bytearray()}

        def collect(stream: int, chunk: bytes) -> None:
            output[stream] += chunk
            if len(output[stream]) > MAX_OUTPUT_BYTES:
                message = f"{name} printed more than the limit of {MAX_OUTPUT_BYTES >> 20} MiB"
                raise SaysoError(Code.LIMIT_EXCEEDED, message, "Ask it for less.")

        own = str(request.scratch)
        environ = {"PATH": self._sandbox.search_path(workspace), "HOME": own, "TMPDIR": own, "LANG": "C.UTF-8"}
        status = await self._sandbox.run(
            [str(program), *run.argv[1:]],
            access=replace(granted, own_write=(request.scratch,)),
            cwd=workspace,
            environ=environ | self.variables(subject),
            output=collect,
            stdin=run.input.encode(errors="replace"),
            budget=Budget(memory_mib=permissions.memory_mib, file_bytes=MAX_FILE_BYTES),
        )
        stdout, stderr = (each.decode(errors="replace") for each in output.values())
        return {"returncode": status, "stdout": stdout, "stderr": stderr}

    async def _query(self, request: "_Request", query: _Query) -> Any:
        if not request.caller.subject.manifest.permissions.history:
            raise _denied("reading history is not declared", "Write under [tool.sayso]: history = true")
        arguments = query.model_extra or {}
        self._used(request, repr(arguments))
        return await self._history(request.name.removeprefix("history."), arguments)

    async def _select(self, request: "_Request", select: _Select) -> str | None:
        title, options = select.title, select.options
        return await self._dialog(request, title, lambda person: person.select(request.extension, title, options))

    async def _confirm(self, request: "_Request", confirm: _Confirm) -> bool:
        question = confirm.question
        return await self._dialog(request, question, lambda person: person.confirm(request.extension, question)) is True

    async def _dialog(self, request: "_Request", question: str, ask: Callable[[Person], Awaitable[T]]) -> T | None:
        """The person's answer, or None if there is nobody. A question is recorded even if it is never answered."""
        answer, told = None, "no answer" if self._person else "nobody to ask"
        try:
            if self._person:
                with request.clock.paused():
                    answer = await ask(self._person)
                told = ("no", "yes")[answer] if isinstance(answer, bool) else told if answer is None else str(answer)
        finally:
            self._used(request, f"{self._mask(question)[:900]} -> {told}")
        return answer

    async def _notify(self, request: "_Request", notice: _Text) -> None:
        self._used(request, notice.text)
        self._emit(Notice(message=self._mask(notice.text), extension=request.extension))

    async def _follow_up(self, request: "_Request", message: _Text) -> None:
        if len(request.caller.follow_ups) == MOST_FOLLOW_UPS:  # Each one is a turn, which the person pays for.
            raise SaysoError(Code.LIMIT_EXCEEDED, f"one command may queue {MOST_FOLLOW_UPS} follow-ups at most")
        self._used(request, message.text)
        request.caller.follow_ups.append(message.text)


@dataclass(frozen=True)
class _Request:
    caller: Caller
    scratch: Path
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

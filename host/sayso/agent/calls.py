"""Take tool calls through their gates: schema, policy, guards, checkpoint. Every call gets exactly one result."""

import asyncio
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayso.agent.clipping import clipped
from sayso.config.policy import conflict
from sayso.extensions.host import ExtensionHost
from sayso.ledger import events as e
from sayso.ledger.repair import interrupted
from sayso.values.messages import ToolCall, ToolResult
from sayso.values.tool import Action, Invocation, Output, Tool
from sayso.values.updates import Progress
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.nesting import MAX_NESTING, nests_too_deeply
from sayso_approvals.problems import suggest
from sayso_approvals.record import JsonObject


@dataclass
class _Flight:
    """A call that has been admitted or refused, and whose result is not in the ledger yet."""

    call: ToolCall
    outcome: asyncio.Task[Output] | Output
    action: Action | None = None
    started: int | None = None
    milliseconds: int | None = None


class Calls:
    """Runs the tool calls of one session."""

    def __init__(self, host: ExtensionHost, overflow: Path) -> None:
        self.tasks: set[asyncio.Task[Any] | None] = set()
        """The tasks in which tools are running."""
        self._host = host
        self._journal = host.journal
        self._policy = host.policy
        self._overflow = overflow

    async def run(
        self, calls: Sequence[ToolCall], tools: Mapping[str, Tool], reply: int | None = None
    ) -> list[tuple[ToolResult, Output]]:
        """Run calls together where their effects cannot conflict. Results are recorded, and returned, in order."""
        flights: list[_Flight] = []
        results: list[tuple[ToolResult, Output]] = []
        try:
            for call in calls:
                action = self._plan(call, tools)
                if flights and (isinstance(action, Output) or any(_clash(action, each.action) for each in flights)):
                    results += await self._land(flights, reply)
                    action = self._plan(call, tools)  # The earlier calls may have changed where its paths lead.
                flights.append(await self._take_off(call, action, tools, reply))
            return results + await self._land(flights, reply)
        finally:
            await self._recall(flights, reply)

    async def for_person(self, name: str, arguments: JsonObject) -> Any:
        """Run an extension's tool outside any turn. Return its value, or raise its error."""
        tools, mask = {tool.spec.name: tool for tool in self._host.runner.tools()}, self._host.mask
        [(_, output)] = await self.run([direct_call(name, arguments, self._journal.next_seq)], tools)
        if isinstance(error := output.value, SaysoError):
            raise SaysoError(error.code, mask(error.message), mask(error.hint), error.quote)
        return mask.value(output.value)

    def _plan(self, call: ToolCall, tools: Mapping[str, Tool]) -> Action | Output:
        if tool := tools.get(call.name):
            return _plan(call, tool)
        hint = self._host.revisions.why_absent(call.name) or suggest(call.name, [*tools])
        return _failure(SaysoError(Code.TOOL_NOT_FOUND, f"there is no tool {call.name}", hint))

    async def _take_off(
        self, call: ToolCall, action: Action | Output, tools: Mapping[str, Tool], reply: int | None
    ) -> _Flight:
        outcome = action if isinstance(action, Output) else await self._objection(call, action) or action
        if isinstance(outcome, Output):
            self._journal.sync()
            self._host.emit(call)
            return _Flight(call, outcome)
        state, target = self._journal.state, tools[call.name].target
        checkpoint = e.ToolStarted(
            turn=state.open_turn,
            reply=reply,
            tool_call=call.id,
            tool=call.name,
            arguments=self._host.mask.value(call.arguments) if reply is None else None,
            extension=target.extension if target else None,
            revision=target.revision if target else None,
            launch=state.launches[target.extension] if target else None,
        )
        flight = _Flight(call, Output(""), outcome, self._journal.record(checkpoint).seq)
        self._host.emit(call)
        flight.outcome = asyncio.create_task(self._fly(flight, outcome))
        return flight

    async def _fly(self, flight: _Flight, action: Action) -> Output:
        def progress(text: str) -> None:
            self._host.emit(Progress(id=flight.call.id, text=self._host.mask(text)))

        began = time.monotonic()
        self.tasks.add(task := asyncio.current_task())
        try:
            return await action.run(Invocation(flight.call.id, self._journal.state.open_turn, progress))
        except (Exception, SystemExit) as error:  # As argparse raises it, over arguments that a model chose.
            return _failure(error)
        except asyncio.CancelledError:
            if task and task.cancelling():
                raise
            return _failure(SaysoError(Code.TOOL_FAILED, f"something that {flight.call.name} waited for was cancelled"))
        finally:
            self.tasks.remove(task)
            flight.milliseconds = round((time.monotonic() - began) * 1000)

    async def _objection(self, call: ToolCall, action: Action) -> Output | None:
        """Why the call may not go ahead. Guards come before a question, so that nobody is asked in vain."""
        verdict = self._policy.judge(call.name, action.uses)
        if verdict.action == "deny":
            return self._deny(call, verdict.what, "rule", f"a rule forbids {call.name} to {verdict.what}", verdict.hint)
        if blocked := await self._host.runner.hooks.guard(call):
            extension, reason = blocked
            self._decided(call, reason, "denied", f"extension:{extension}")
            return _failure(SaysoError(Code.TOOL_BLOCKED, f"the extension {extension} blocked this call: {reason}"))
        if verdict.action == "ask":
            if (person := self._host.person) is None:
                message = f"{call.name} needs permission to {verdict.what}, and there is nobody to ask"
                return self._deny(call, verdict.what, "nobody", message, verdict.hint)
            self._journal.sync()
            answer = await person.allow(call, verdict.what, once_only=verdict.once_only)
            if answer not in ("once", "session"):
                return self._deny(
                    call, verdict.what, "person", f"the person did not allow {call.name} to {verdict.what}"
                )
            answer = "once" if verdict.once_only else answer
            self._decided(call, verdict.what, answer, "person")
            if answer == "session":
                self._policy.allow_for_session(call.name, verdict)
        return None

    def _deny(self, call: ToolCall, what: str, by: str, message: str, hint: str = "") -> Output:
        self._decided(call, what, "denied", by)
        return _failure(SaysoError(Code.TOOL_DENIED, message, hint))

    def _decided(self, call: ToolCall, what: str, decision: str, by: str) -> None:
        fields = {"turn": self._journal.state.open_turn, "tool_call": call.id, "tool": call.name, "what": what}
        self._journal.record(e.Decided.model_validate(fields | {"decision": decision, "by": by}), sync=False)

    async def _land(self, flights: list[_Flight], reply: int | None) -> list[tuple[ToolResult, Output]]:
        results = []
        while flights:
            flight = flights[0]
            output = flight.outcome if isinstance(flight.outcome, Output) else await flight.outcome
            results.append((result := self._finish(flights.pop(0), output, reply), output))
            event = {"tool": result.name, "tool_call": result.id, "arguments": flight.call.arguments}
            await self._host.runner.hooks.tell("tool_result", event | {"text": result.text, "code": result.code})
        return results

    async def _recall(self, flights: list[_Flight], reply: int | None) -> None:
        """After an abort or a failed write: end the calls still in flight, and record what is known of each."""
        if tasks := [flight.outcome for flight in flights if not isinstance(flight.outcome, Output)]:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(tasks)
        if self._journal.needs_repair:  # A result is missing, and later ones must not take its place.
            return
        for flight in flights:
            call, outcome = flight.call, flight.outcome
            if isinstance(outcome, Output) or not outcome.cancelled():
                self._finish(flight, outcome if isinstance(outcome, Output) else outcome.result(), reply)
            else:
                self._journal.record(
                    interrupted(self._journal.state.open_turn, reply, call.id, call.name, flight.started)
                )

    def _finish(self, flight: _Flight, output: Output, reply: int | None) -> ToolResult:
        call, mask = flight.call, self._host.mask
        text = clipped(mask(output.text), self._overflow / f"result-{self._journal.next_seq}.txt")
        diff = output.diff and mask(output.diff)
        result = ToolResult(id=call.id, name=call.name, text=text, code=output.code, image=output.image, diff=diff)
        finished = e.ToolFinished(
            turn=self._journal.state.open_turn,
            reply=reply,
            started=flight.started,
            result=result,
            milliseconds=flight.milliseconds,
        )
        return self._journal.record(finished).result


def direct_call(name: str, arguments: JsonObject, seq: int) -> ToolCall:
    """A call that comes from a program or a person, whose arguments no provider has checked."""
    try:
        plain = json.loads(json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode())
        problem = None if isinstance(plain, dict) else "they are not a JSON object"
        if nests_too_deeply(plain):  # Hooks and listeners hear of a refused call too.
            problem = f"they are nested more than {MAX_NESTING} deep"
    except (TypeError, ValueError, RecursionError) as error:
        plain, problem = {}, f"they are not JSON: {error}"
    return ToolCall(id=f"direct_{seq}", name=name, arguments={} if problem else plain, problem=problem)


def _plan(call: ToolCall, tool: Tool) -> Action | Output:
    if problem := call.problem or tool.schema.problem(call.arguments):
        code = Code.INVALID_ARGUMENTS if tool.target else Code.TOOL_INVALID_ARGUMENTS
        return _failure(SaysoError(code, f"the arguments of {call.name} are not valid: {problem}", "Correct them."))
    try:
        return tool.plan(tool.schema.typed(call.arguments))
    except Exception as error:
        return _failure(error)


def _clash(action: Action, other: Action | None) -> bool:
    return other is not None and (conflict(action.uses, other.uses) or action.lane == other.lane is not None)


def _failure(error: BaseException) -> Output:
    """The model hears of any failure, even a fault in the tool's own code, and the session goes on."""
    if not isinstance(error, SaysoError):
        error = SaysoError(Code.TOOL_FAILED, f"{type(error).__name__}: {error}")
    return Output(f"{error.code}: {error}", error.code, value=error)

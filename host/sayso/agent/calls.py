"""Take tool calls through schema, guards and checkpoint. Every call gets exactly one result."""

import asyncio
import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sayso.agent.clipping import clipped
from sayso.config.policy import conflict
from sayso.extensions.runtime.guards import Guards
from sayso.extensions.runtime.hooks import Hooks
from sayso.extensions.scope import Scope
from sayso.ledger import events as e
from sayso.ledger.repair import interrupted
from sayso.values.messages import ToolCall, ToolResult
from sayso.values.tool import SHELL, Action, Invocation, Output, Tool
from sayso.values.updates import Progress
from sayso.values.watching import Writing, watched
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Hook
from sayso_approvals.nesting import MAX_NESTING, nests_too_deeply
from sayso_approvals.problems import suggest
from sayso_approvals.record import JsonObject


@dataclass
class _OpenCall:
    """A call that has been admitted or refused, and whose result is not in the ledger yet."""

    call: ToolCall
    outcome: asyncio.Task[Output] | Output
    action: Action | None = None
    started: int | None = None
    milliseconds: int | None = None
    saved: list[Path] = field(default_factory=list)
    heading: str = ""


class Calls:
    """Runs the tool calls of one session."""

    def __init__(self, scope: Scope, guards: Guards, hooks: Hooks, why_absent: Callable[[str], str | None]) -> None:
        self.tasks: set[asyncio.Task[Any] | None] = set()
        """The tasks in which tools are running."""
        self._scope = scope
        self._journal = scope.journal
        self._guards = guards
        self._hooks = hooks
        self._why_absent = why_absent
        self._overflow = scope.home.output / scope.journal.session

    async def run(
        self, calls: Sequence[ToolCall], tools: Mapping[str, Tool], reply: int | None = None, heading: str = ""
    ) -> list[tuple[ToolResult, Output]]:
        """Run calls together where their effects cannot conflict. Results are recorded, and returned, in order.

        With a `heading` they are the person's calls, and what they give enters the conversation under it.
        """
        open_calls: list[_OpenCall] = []
        results: list[tuple[ToolResult, Output]] = []
        try:
            for call in (_as_meant(each, tools) for each in calls):
                action = self._plan(call, tools)
                if open_calls and (
                    isinstance(action, Output) or any(_clash(action, each.action) for each in open_calls)
                ):
                    results += await self._collect(open_calls, reply)
                    action = self._plan(call, tools)  # The earlier calls may have changed where its paths lead.
                open_calls.append(await self._begin(call, action, tools, reply))
                open_calls[-1].heading = heading
            return results + await self._collect(open_calls, reply)
        finally:
            await self._cancel(open_calls, reply)

    async def for_person(self, tools: Mapping[str, Tool], name: str, arguments: JsonObject) -> Any:
        """Run an extension's tool outside any turn. Return its value, or raise its error."""
        mask = self._scope.mask
        [(_, output)] = await self.run([direct_call(name, arguments, self._journal.next_seq)], tools)
        if isinstance(error := output.value, SaysoError):
            raise SaysoError(error.code, mask(error.message), mask(error.hint), error.quote)
        return mask.value(output.value)

    def _plan(self, call: ToolCall, tools: Mapping[str, Tool]) -> Action | Output:
        if tool := tools.get(call.name):
            return _plan(call, tool)
        hint = self._why_absent(call.name) or suggest(call.name, [*tools])
        return _failure(SaysoError(Code.TOOL_NOT_FOUND, f"there is no tool {call.name}", hint))

    async def _begin(
        self, call: ToolCall, action: Action | Output, tools: Mapping[str, Tool], reply: int | None
    ) -> _OpenCall:
        outcome = action
        if isinstance(action, Action) and (objection := await self._guards.objection(call, action.uses)):
            outcome = _failure(objection)
        if isinstance(outcome, Output):
            self._journal.sync()
            self._scope.emit(call)
            return _OpenCall(call, outcome)
        state, target = self._journal.state, tools[call.name].target
        checkpoint = e.ToolStarted(
            turn=state.open_turn,
            reply=reply,
            tool_call=call.id,
            tool=call.name,
            arguments=self._scope.mask.value(call.arguments) if reply is None else None,
            extension=target.extension if target else None,
            revision=target.revision if target else None,
            launch=state.launches[target.extension] if target else None,
        )
        open_call = _OpenCall(call, Output(""), outcome, self._journal.record(checkpoint).seq)
        self._scope.emit(call)
        open_call.outcome = asyncio.create_task(self._perform(open_call, outcome))
        return open_call

    async def _perform(self, open_call: _OpenCall, action: Action) -> Output:
        def progress(text: str) -> None:
            self._scope.emit(Progress(id=open_call.call.id, text=self._scope.mask(text)))

        state = self._journal.state
        invocation = Invocation(open_call.call.id, state.open_turn, progress, open_call.saved, state.files)
        writing, began = Writing(action.uses, invocation, []), time.monotonic()
        self.tasks.add(task := asyncio.current_task())
        try:
            async with watched(self._scope.watchers, writing):
                output = await action.run(invocation)
        except (Exception, SystemExit) as error:  # As argparse raises it, over arguments that a model chose.
            output = _failure(error)
        except asyncio.CancelledError:
            if task and task.cancelling():
                raise
            output = _failure(
                SaysoError(Code.TOOL_FAILED, f"something that {open_call.call.name} waited for was cancelled")
            )
        finally:
            self.tasks.remove(task)
            open_call.milliseconds = round((time.monotonic() - began) * 1000)
        return replace(output, text="\n[sayso] ".join([output.text, *writing.remarks])) if writing.remarks else output

    async def _collect(self, open_calls: list[_OpenCall], reply: int | None) -> list[tuple[ToolResult, Output]]:
        results = []
        while open_calls:
            open_call = open_calls[0]
            output = open_call.outcome if isinstance(open_call.outcome, Output) else await open_call.outcome
            output = await self._guards.screened(open_call.call, output, open_call.saved, ran=bool(open_call.started))
            results.append((result := self._finish(open_calls.pop(0), output, reply), output))
            event = {"tool": result.name, "tool_call": result.id, "arguments": open_call.call.arguments}
            await self._hooks.tell(Hook.TOOL_RESULT, event | {"text": result.text, "code": result.code})
        return results

    async def _cancel(self, open_calls: list[_OpenCall], reply: int | None) -> None:
        """After an abort or a failed write: end the calls that are still open, and record what is known of each."""
        if tasks := [open_call.outcome for open_call in open_calls if not isinstance(open_call.outcome, Output)]:
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(tasks)
        if self._journal.needs_repair:  # A result is missing, and later ones must not take its place.
            return
        for open_call in open_calls:
            call, outcome = open_call.call, open_call.outcome
            dropped = self._guards.drop_unscreened(open_call.saved)
            if not dropped and (isinstance(outcome, Output) or not outcome.cancelled()):
                self._finish(open_call, outcome if isinstance(outcome, Output) else outcome.result(), reply)
            else:
                self._journal.record(
                    interrupted(self._journal.state.open_turn, reply, call.id, call.name, open_call.started)
                )

    def _finish(self, open_call: _OpenCall, output: Output, reply: int | None) -> ToolResult:
        call, mask = open_call.call, self._scope.mask
        text = clipped(mask(output.text), self._overflow, f"result-{self._journal.next_seq}.txt")
        diff = output.diff and mask(output.diff)
        image, more = next(iter(output.images), None), output.images[1:] or None
        result = ToolResult(
            id=call.id, name=call.name, text=text, code=output.code, image=image, more_images=more, diff=diff
        )
        if output.seen and self._journal.state.files.get(path := str(output.seen[0])) != output.seen[1]:
            self._journal.record(e.FileSeen(path=path, version=output.seen[1]), sync=False)
        has_output = open_call.started and (call.name == SHELL or not output.code)
        finished = e.ToolFinished(
            turn=self._journal.state.open_turn,
            reply=reply,
            started=open_call.started,
            result=result,
            milliseconds=open_call.milliseconds,
            attached=mask(open_call.heading) if open_call.heading and has_output else None,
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


def _as_meant(call: ToolCall, tools: Mapping[str, Tool]) -> ToolCall:
    """Guards, hooks and the person must see the arguments that the tool will get."""
    tool = tools.get(call.name)
    return call.model_copy(update={"arguments": tool.schema.meant(call.arguments)}) if tool else call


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

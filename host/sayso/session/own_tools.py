"""Turn a function of the program that embeds sayso into a tool. It runs in that program, with no sandbox."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, cast

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from sayso.extensions.reserved import RESERVED
from sayso.providers.valid import tool_name
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Effect, Invocation, Output, Tool, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject


@dataclass(frozen=True)
class _Declared:
    """A function whose tool has been made already. To its owner it is still just the function."""

    function: Callable[..., Any]
    tool: Tool

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def host_tool(
    function: Callable[..., Any], *, effects: Iterable[Literal["read", "write", "run", "network"]] = ()
) -> Callable[..., Any]:
    """`function`, for a session's `tools`, with the `effects` on which the person's rules match."""
    return _Declared(function, _tool(function, effects))


def as_tool(function: Callable[..., Any]) -> Tool:
    """A tool with the name, docstring and annotations of `function`."""
    return function.tool if isinstance(function, _Declared) else _tool(function, ())


def _tool(function: Callable[..., Any], effects: Iterable[str]) -> Tool:
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        raise _refusal(repr(function)[:80], "it is not a function or a method", "Call it from one that you define.")
    name, named = function.__name__, list(effects)
    if name != tool_name(name):
        raise _refusal(name, "providers refuse that name", "Use at most 64 ASCII letters, digits and underscores.")
    if name in RESERVED.tools:
        raise _refusal(name, "the name belongs to one of sayso's own", "Rename the function.")
    if not set(named) <= set(Effect):
        raise _refusal(name, f"its effects are {effects!r}", f"Give a list of any of: {', '.join(Effect)}.")
    try:
        adapter = TypeAdapter[Any](cast(Any, function))
        schema = adapter.json_schema()
    except (PydanticUserError, NameError) as error:
        cause = str(error).partition("\n")[0].partition(". ")[0]
        hint = "Annotate its parameters with JSON types, dataclasses or pydantic models, defined at module level."
        raise _refusal(name, f"its parameters have no JSON Schema ({cause})", hint) from error
    if schema.get("type") != "object":
        raise _refusal(name, "it has parameters that cannot be passed by keyword", "Drop the / or the *args.")

    def call(arguments: JsonObject) -> Any:
        try:
            return adapter.validate_python(arguments)  # Validating a function calls it.
        except StopIteration as error:  # A future cannot carry this one, and would never be done.
            raise RuntimeError(f"{name} raised StopIteration") from error

    async def run(arguments: JsonObject, invocation: Invocation) -> Output:
        value = call(arguments) if inspect.iscoroutinefunction(function) else await asyncio.to_thread(call, arguments)
        value = to_jsonable_python(await value if inspect.isawaitable(value) else value)
        return Output(value if isinstance(value, str) else to_json(value).decode(), value=value)

    uses = tuple(Use(Effect(effect)) for effect in named)
    spec = ToolSpec(name=name, description=inspect.getdoc(function) or "", input_schema=schema)
    return Tool(spec, lambda arguments: Action(partial(run, arguments), uses, lane="host"))


def _refusal(name: str, cause: str, hint: str) -> SaysoError:
    return SaysoError(Code.COMPONENT_INVALID, f"{name} cannot be a tool: {cause}", hint)

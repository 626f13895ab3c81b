"""Turn a function of the program that embeds sayso into a tool. It runs in that program, with no sandbox."""

import asyncio
import inspect
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Literal, cast

from pydantic import TypeAdapter
from pydantic_core import to_json, to_jsonable_python

from sayso.extensions.reserved import RESERVED
from sayso.messages import ToolSpec
from sayso.providers.valid import tool_name
from sayso.tool import Action, Effect, Invocation, Output, Tool, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject


def host_tool(
    function: Callable[..., Any], *, effects: Iterable[Literal["read", "write", "run", "network"]] = ()
) -> Tool:
    """A tool with the name, docstring and annotations of `function`. The person's rules match on its `effects`."""
    name, adapter = function.__name__, TypeAdapter[Any](cast(Any, function))
    schema = adapter.json_schema()
    if name != tool_name(name) or name in RESERVED.tools or schema.get("type") != "object":
        hint = "Give the function an ASCII name of its own, and parameters that can be passed by keyword."
        raise SaysoError(Code.COMPONENT_INVALID, f"{name} cannot be a tool", hint)

    async def run(arguments: JsonObject, invocation: Invocation) -> Output:
        value = await asyncio.to_thread(adapter.validate_python, arguments)  # Validating a function calls it.
        value = to_jsonable_python(await value if inspect.isawaitable(value) else value)
        return Output(value if isinstance(value, str) else to_json(value).decode(), value=value)

    uses = tuple(Use(Effect(effect)) for effect in effects)
    spec = ToolSpec(name=name, description=inspect.getdoc(function) or "", input_schema=schema)
    return Tool(spec, lambda arguments: Action(partial(run, arguments), uses, lane="host"))

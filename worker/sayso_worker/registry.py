"""The decorators with which an extension declares what it offers. Outside a worker they change nothing."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal, TypeVar, overload

    Function = TypeVar("Function", bound=Callable[..., Any])
    Event = Literal[
        "session_start", "turn_start", "tool_call", "tool_output", "tool_result", "reply", "turn_end", "session_end"
    ]

registration: list[list[str]] = []
"""The [kind, name, text] entries that the host compares with the manifest."""

handlers: dict[tuple[str, str], list[Callable[..., Any]]] = {}
"""The functions of each kind and name, in the order declared. Only hooks share a name."""


if TYPE_CHECKING:

    @overload
    def tool(function: Function, /) -> Function: ...
    @overload
    def tool(
        *, name: str | None = None, description: str | None = None, input_schema: dict[str, Any] | None = None
    ) -> Callable[[Function], Function]: ...


def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    input_schema: dict[str, Any] | None = None,
) -> Function | Callable[[Function], Function]:
    """Offer a function, `def` or `async def`, to the model. It takes keyword arguments and returns a JSON value.

    A parameter named `ctx` receives a `Context`. The arguments below must be literals, because the host reads them
    from the source.

    Args:
        name: What the model calls it, if not the function's name.
        description: What the model is told, if not the docstring.
        input_schema: A JSON Schema of the arguments, where annotations cannot say enough.
    """

    def register(function: Function) -> Function:
        text = (function.__doc__ or "") if description is None else description
        return _register("tool", function.__name__ if name is None else name, " ".join(text.split()), function)

    return register if function is None else register(function)


def hook(event: Event) -> Callable[[Function], Function]:
    """Call the function at each `event`. It takes `event`, a dict, and may take `ctx`."""
    return lambda function: _register("hook", event, function.__name__, function)


def command(name: str) -> Callable[[Function], Function]:
    """Offer the function to the person as `/name`. It takes `args`, the rest of the line, and may take `ctx`."""
    return lambda function: _register("command", name, function.__name__, function)


def every(seconds: float) -> Callable[[Function], Function]:
    """Call the function this often, between calls. It may take `ctx`. The model gets its value with the next turn."""
    return lambda function: _register("every", function.__name__, f"{seconds:g}", function)


def prompt(name: str, text: str) -> None:
    """Add `text`, a literal, to the system prompt for as long as the extension runs."""
    registration.append(["prompt", name, text])


def _register(kind: str, name: str, text: str, function: Function) -> Function:
    registration.append([kind, name, text])
    handlers.setdefault((kind, name), []).append(function)
    return function

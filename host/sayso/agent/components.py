"""How a session is put together: a few named parts, each of which may bring tools and prompt text."""

import graphlib
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from typing import Literal

from sayso.values.tool import Tool
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value

Kind = Literal["model", "tools", "prompt", "history", "extensions", "git", "undo", "cleanup"]


async def _nothing() -> None:
    pass


@dataclass(frozen=True)
class Component:
    """One part. It starts after those that it `needs`, and is disposed of before them."""

    name: str
    kind: Kind
    needs: tuple[str, ...] = ()
    tools: Callable[[], Sequence[Tool]] = tuple
    prompt: Callable[[], str] = str
    start: Callable[[], Awaitable[None]] = _nothing
    dispose: Callable[[], Awaitable[None]] = _nothing


class ComponentView(Value):
    """A component as it was at one moment."""

    name: str
    kind: Kind
    needs: tuple[str, ...]
    tools: tuple[str, ...]


class Components:
    """The parts of one session, in dependency order."""

    def __init__(self, components: Iterable[Component]) -> None:
        self._components = _ordered(list(components))
        self._started: list[Component] = []

    async def start(self) -> None:
        """Start each part. After a failure, `dispose` undoes those that had started."""
        for component in self._components:
            await component.start()
            self._started.append(component)

    async def dispose(self) -> None:
        """Dispose of the parts in reverse. Each is tried, even if another fails."""
        async with AsyncExitStack() as stack:
            for component in self._started:
                stack.push_async_callback(component.dispose)
            self._started = []

    async def replace(self, new: Component) -> None:
        """Swap in a part for the one with its name. If the new one does not fit or start, the old one stays."""
        old = next((each for each in self._components if each.name == new.name), None)
        if old is None or "model" in (old.kind, new.kind):
            hint = "Only an existing part can be replaced, and a model is changed with /model."
            raise SaysoError(Code.COMPONENT_INVALID, f"the component {new.name} cannot be replaced", hint)
        ordered = _ordered([new if each is old else each for each in self._components])
        require_distinct(
            "tool", (tool.spec.name for tool in _named([tool for each in ordered for tool in each.tools()]))
        )
        await new.start()
        self._components, self._started = ordered, list(ordered)
        await old.dispose()

    @property
    def parts(self) -> Sequence[Component]:
        """The parts, in the order in which they start."""
        return tuple(self._components)

    def tools(self) -> list[Tool]:
        """All tools, in a stable order."""
        return _named([tool for component in self._components for tool in component.tools()])

    def prompt(self) -> str:
        """The system prompt."""
        return "\n\n".join(text for component in self._components if (text := component.prompt()))

    def snapshot(self) -> tuple[ComponentView, ...]:
        """The graph as it is now."""
        return tuple(
            ComponentView(name=each.name, kind=each.kind, needs=each.needs, tools=tuple(_tool_names(each)))
            for each in self._components
        )


def require_distinct(what: str, names: Iterable[str]) -> None:
    """Raise if a name comes twice."""
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise SaysoError(Code.COMPONENT_INVALID, f"more than one {what} is named {twice[0]}", "Rename one.")


def _named(tools: list[Tool]) -> list[Tool]:
    """A name that sayso began to use later stays with whoever had it."""
    taken = {tool.spec.name for tool in tools if not tool.other_name}
    if taken.isdisjoint(tool.spec.name for tool in tools if tool.other_name):
        return tools
    renamed = (
        replace(tool, spec=tool.spec.model_copy(update={"name": tool.other_name}))
        if tool.other_name and tool.spec.name in taken
        else tool
        for tool in tools
    )
    return [tool for tool in renamed if not (tool.other_name and tool.spec.name in taken)]


def _tool_names(component: Component) -> list[str]:
    return [tool.spec.name for tool in component.tools()]


def _ordered(components: Sequence[Component]) -> list[Component]:
    named = {component.name: component for component in components}
    require_distinct("component", (each.name for each in components))
    try:
        order = list(graphlib.TopologicalSorter({each.name: each.needs for each in components}).static_order())
    except graphlib.CycleError as error:
        message = f"components need each other: {' -> '.join(error.args[1])}"
        raise SaysoError(Code.COMPONENT_INVALID, message, "Drop one of those needs.") from None
    if missing := [name for name in order if name not in named]:
        raise SaysoError(Code.COMPONENT_INVALID, f"the component {missing[0]} is needed but missing", "Add it.")
    return [named[name] for name in order]

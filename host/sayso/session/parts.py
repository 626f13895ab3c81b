"""The components that a session is made of."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sayso.agent.components import Component, require_distinct
from sayso.agent.system import system_prompt
from sayso.coding import CodingTools, Instructions
from sayso.extensions.broker import Query
from sayso.extensions.host import ExtensionHost
from sayso.ledger.store import Store
from sayso.sandbox import Sandbox
from sayso.session.models import Models
from sayso.session.own_tools import as_tool
from sayso.values.updates import Notice

if TYPE_CHECKING:
    from sayso.history import History


def model(models: Models) -> Component:
    """The model, which is visible here but changed elsewhere."""
    return Component("model", "model", dispose=models.close)


def system(workspace: Path, text: str | None) -> Component:
    """The beginning of the system prompt."""
    prompt = system_prompt(workspace) if text is None else text
    return Component("system-prompt", "prompt", prompt=lambda: prompt)


def coding(host: ExtensionHost, sandbox: Sandbox, instructions: Instructions) -> list[Component]:
    """Files and a shell, and the workspace's instructions for using them."""
    settings = host.settings
    tools = CodingTools(
        host.revisions.workspace, sandbox, settings.home, host.journal.session, settings.environ, settings.keys
    )
    said: set[str] = set()

    def say_once(notes: Iterable[str]) -> None:
        for note in notes:
            if note not in said:
                said.add(note)
                host.emit(Notice(message=note))

    def prompt() -> str:
        text, warnings = instructions.prompt()
        say_once(warnings)
        return host.mask(text)

    async def start() -> None:
        say_once(tools.notes())
        await sandbox.keep_spares()

    async def dispose() -> None:
        tools.close()
        await sandbox.drop_spares()

    return [
        Component(
            "coding-tools", "tools", tools=lambda: tools.tools, prompt=cache(tools.prompt), start=start, dispose=dispose
        ),
        Component("instructions", "prompt", needs=("system-prompt", "coding-tools"), prompt=prompt),
    ]


def own_tools(tools: Iterable[Callable[..., Any]]) -> Component:
    """The tools of the program that embeds sayso."""
    made = [as_tool(function) for function in tools]
    require_distinct("tool", (tool.spec.name for tool in made))  # None can have one of sayso's own names.
    return Component("own-tools", "tools", tools=lambda: made)


def history(store: Store, workspace: Path, session: str, offered: bool) -> tuple[Component, Query]:
    """Questions about this workspace's sessions: from extensions, and if `offered` from the model."""

    @cache
    def service() -> "History":
        from sayso.history import History  # It can wait until the person has a prompt to type at.

        return History(store, workspace)

    async def dispose() -> None:
        if service.cache_info().currsize:
            service().close()

    tools = cache(lambda: service().tools(session) if offered else [])
    component = Component("history", "history", tools=tools, dispose=dispose)
    return component, lambda query, arguments: service().answer(query, arguments, session)


def extensions(host: ExtensionHost) -> Component:
    """The extension host. It comes last, so that what it adds leaves the cached beginning of a request alone."""
    needs = ("history", "own-tools", "system-prompt")
    return Component("extensions", "extensions", needs, host.tools, host.prompt, dispose=host.runner.close)

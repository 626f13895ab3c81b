"""Speak the protocol, in both of its eras: requests in, and news of changed lists out."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import anyio
from mcp import MCPError, types
from mcp.server import NotificationOptions, Server, ServerRequestContext
from mcp.server.session import ServerSession
from mcp.server.stdio import stdio_server
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, PromptsListChanged, ToolsListChanged

from sayso.disk.stdin import Stdin
from sayso.mcp.calling import Calling
from sayso.mcp.hints import hints
from sayso.mcp.tools import Tools
from sayso.mcp.wording import INSTRUCTIONS
from sayso.values.messages import ToolSpec
from sayso.values.portable import portable
from sayso.values.tool import Effect

_Context = ServerRequestContext[None]


class Connection:
    """One client's view of a session."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._stirred = asyncio.Event()
        # Since 2026-07-28 a client asks for news, and gets it from the bus. Before, it got news after its handshake.
        self._bus = InMemorySubscriptionBus()
        self._greeted: ServerSession | None = None
        self.server = Server(
            "sayso",
            version=version("sayso"),
            instructions=INSTRUCTIONS,
            lifespan=self._announcing,
            on_list_tools=self._list_tools,
            on_call_tool=Calling(tools).call,
            on_list_prompts=self._list_prompts,
            on_get_prompt=self._get_prompt,
            on_subscriptions_listen=ListenHandler(self._bus),
        )
        self.server.add_notification_handler("notifications/initialized", types.NotificationParams, self._greet)
        tools.session.subscribe(lambda update: self._stirred.set())

    async def serve(self) -> None:
        """Serve on standard input and output, until the client goes."""
        options = self.server.create_initialization_options(
            NotificationOptions(tools_changed=True, prompts_changed=True)
        )
        try:
            async with stdio_server(_Input(sys.stdin)) as (incoming, outgoing):
                await self.server.run(incoming, outgoing, options)
        except* (ConnectionError, anyio.BrokenResourceError):
            sys.unraisablehook = _unless_disconnected  # It has stopped reading, which is one way to go.

    async def _greet(self, ctx: _Context, params: types.NotificationParams) -> None:
        self._greeted = ctx.session

    @asynccontextmanager
    async def _announcing(self, server: Server[None]) -> AsyncIterator[None]:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._announce)
            yield
            tasks.cancel_scope.cancel()

    async def _announce(self) -> None:
        known = self._tools.running().keys()
        while await self._stirred.wait():
            self._stirred.clear()
            if (running := self._tools.running().keys()) != known:
                known = running
                await self._bus.publish(ToolsListChanged())
                await self._bus.publish(PromptsListChanged())
                if self._greeted:
                    await self._greeted.send_tool_list_changed()
                    await self._greeted.send_prompt_list_changed()

    async def _list_tools(self, ctx: _Context, params: types.PaginatedRequestParams | None) -> types.ListToolsResult:
        effects = self._tools.effects()
        return types.ListToolsResult(tools=[_tool(spec, effects.get(spec.name)) for spec in self._tools.specs()])

    def _prompts(self) -> dict[str, tuple[str, str]]:
        """Each prompt's origin and text. Extensions may share a prompt's name, and then the later ones qualify it."""
        prompts: dict[str, tuple[str, str]] = {}
        for target, manifest in self._tools.running().items():
            for prompt in manifest.prompts:
                name = f"{target.extension}.{prompt.name}" if prompt.name in prompts else prompt.name
                prompts[name] = f"From the extension {target}.", prompt.text
        return prompts

    async def _list_prompts(
        self, ctx: _Context, params: types.PaginatedRequestParams | None
    ) -> types.ListPromptsResult:
        prompts = [types.Prompt(name=name, description=origin) for name, (origin, _) in self._prompts().items()]
        return types.ListPromptsResult(prompts=prompts)

    async def _get_prompt(self, ctx: _Context, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if params.name not in (prompts := self._prompts()):
            raise MCPError(types.INVALID_PARAMS, f"no running extension has a prompt {params.name[:80]!r}")
        origin, text = prompts[params.name]
        message = types.PromptMessage(role="user", content=types.TextContent(text=text))
        return types.GetPromptResult(description=origin, messages=[message])


def _unless_disconnected(failure: "sys.UnraisableHookArgs") -> None:
    """The SDK's writer flushes once more as it is collected, and from Python 3.13 on that prints a traceback."""
    if not isinstance(failure.exc_value, ConnectionError):
        sys.__unraisablehook__(failure)


def _tool(spec: ToolSpec, effects: set[Effect] | None) -> types.Tool:
    schema, annotations = portable(spec.input_schema), hints(spec.name, effects)
    return types.Tool(name=spec.name, description=spec.description, input_schema=schema, annotations=annotations)


class _Input(Stdin, anyio.AsyncFile[str]):
    """Standard input in the shape that the SDK takes. Its own reader cannot be cancelled."""

"""A client's calls while they run: their progress goes to the client, and so do their tools' questions.

Before 2026-07-28 a server sent a question as a request of its own. Since then it ends the call with the question, and
the client calls again with the answer. So a tool runs in a task of its own, which may outlast a request.
"""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.types.version import MODERN_PROTOCOL_VERSIONS

from sayso.mcp.tools import Answer, Tools
from sayso.values.updates import Progress, Question
from sayso_approvals.record import JsonObject

PATIENCE_SECONDS = 600
"""How long a question waits. Its call holds up the whole session, and a client need never come back."""

_Context = ServerRequestContext[None]
_KEY = "answer"


@dataclass(frozen=True)
class _Asking:
    form: types.ElicitRequestFormParams
    answer: asyncio.Future[object]

    def settle(self, result: object) -> None:
        if not self.answer.done():
            accepted = isinstance(result, types.ElicitResult) and result.action == "accept" and result.content
            self.answer.set_result(accepted.get(_KEY) if isinstance(accepted, dict) else None)


class _Call:
    """The `Listener` of one call. `news` has what it says in order, and None once it has ended."""

    def __init__(self, tools: Tools, params: types.CallToolRequestParams, *, takes_forms: bool) -> None:
        self.news: asyncio.Queue[Progress | _Asking | None] = asyncio.Queue()
        self.reported = -1.0
        self._takes_forms = takes_forms
        self.task = asyncio.create_task(tools.call(params.name, params.arguments or {}, self))
        self.task.add_done_callback(lambda task: self.news.put_nowait(None))

    def progress(self, progress: Progress) -> None:
        self.news.put_nowait(progress)

    async def ask(self, question: Question) -> object:
        if self._takes_forms:
            self.news.put_nowait(asking := _Asking(_form(question), asyncio.get_running_loop().create_future()))
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(asking.answer, PATIENCE_SECONDS)
        return None


class Calling:
    """Answers `tools/call`."""

    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._waiting: dict[str, tuple[str, _Call, _Asking]] = {}

    async def call(
        self, ctx: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        """Begin a call, or go on with one whose question is now answered."""
        call = self._begin(ctx, params) if params.request_state is None else self._resume(params)
        try:
            while news := await call.news.get():
                if isinstance(news, Progress):
                    await _report(ctx, call, news)
                elif ctx.session.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                    await _elicit(ctx, news)
                else:
                    self._waiting[state := secrets.token_urlsafe()] = params.name, call, news
                    request = types.ElicitRequest(params=news.form)
                    return types.InputRequiredResult(input_requests={_KEY: request}, request_state=state)
        except BaseException:
            call.task.cancel()
            raise
        return _result(await call.task)

    def _begin(self, ctx: _Context, params: types.CallToolRequestParams) -> _Call:
        offer = ctx.session.client_capabilities and ctx.session.client_capabilities.elicitation
        # A client that names no mode takes forms.
        return _Call(self._tools, params, takes_forms=bool(offer and (offer.form or not offer.url)))

    def _resume(self, params: types.CallToolRequestParams) -> _Call:
        state = params.request_state or ""
        if state not in self._waiting or self._waiting[state][0] != params.name:
            raise MCPError(types.INVALID_PARAMS, "no call of that tool is waiting for this answer. Call it afresh.")
        _, call, asking = self._waiting.pop(state)
        asking.settle((params.input_responses or {}).get(_KEY))
        return call


async def _report(ctx: _Context, call: _Call, progress: Progress) -> None:
    """The protocol wants a figure that always rises, and an extension need not give one."""
    rises = progress.done is not None and progress.done > call.reported
    call.reported = progress.done if rises and progress.done is not None else call.reported + 1
    await ctx.session.report_progress(call.reported, progress.total if rises else None, progress.text)


async def _elicit(ctx: _Context, asking: _Asking) -> None:
    result, form = None, asking.form
    with contextlib.suppress(MCPError, TimeoutError, ValueError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            result = await ctx.session.elicit_form(form.message, form.requested_schema, ctx.request_id)
    asking.settle(result)


def _form(question: Question) -> types.ElicitRequestFormParams:
    field: JsonObject = {"type": "boolean" if question.kind == "confirm" else "string", "title": "Answer"}
    field |= {"enum": list(dict.fromkeys(question.options))} if question.options else {}
    message = f"The extension {question.extension} asks this. No answer approves anything.\n\n{question.text}"
    schema = {"type": "object", "properties": {_KEY: field}, "required": [_KEY]}
    return types.ElicitRequestFormParams(message=message, requested_schema=schema)


def _result(answer: Answer) -> types.CallToolResult:
    first, *asides = (types.TextContent(text=text) for text in answer.texts)
    images = (types.ImageContent(data=each.data, mime_type=each.media_type) for each in answer.images)
    content: list[Any] = [first, *images, *asides]
    return types.CallToolResult(content=content, structured_content=answer.value, is_error=answer.failed)

"""Read the answer of a server that was asked for a stream, and may have sent one piece of JSON.

Errors quote an answer whole. `failures.classify` shortens it, once it has masked the keys.
"""

import codecs
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import httpx2

from sayso.providers.model import ModelError
from sayso_approvals.errors import Code

RAN_OUT = "sayso-ran-out"
"""The id of a chunk that follows a Chat Completions stream. The SDK stops at [DONE], so it shows that none came."""


async def expect_events(response: httpx2.Response) -> None:
    """A hook for the HTTP client. The body decides, because servers get the content type wrong either way."""
    if response.is_success:
        read = response.aiter_bytes
        chat = response.url.path.endswith("/chat/completions")
        response.aiter_bytes = lambda chunk_size=None: _events(read(chunk_size), chat)  # type: ignore[method-assign]


async def _events(body: AsyncGenerator[bytes, None], chat: bool) -> AsyncGenerator[bytes, None]:
    async with aclosing(body):
        start = b""
        while not start and (piece := await anext(body, None)) is not None:
            start = piece.removeprefix(codecs.BOM_UTF8).lstrip()
        if start.startswith(b"{"):
            yield _as_events(start + b"".join([piece async for piece in body]), chat)
            return
        if start.startswith(b"<"):
            message = f"the server answered with a web page: {start.decode(errors='replace')}"
            raise ModelError(Code.MODEL_UNAVAILABLE, message, "Check the address, which usually ends in /v1.")
        last, piece = b"\n", start
        while piece is not None:
            # llama-server has sent errors in a field of that name, which a reader of events passes over.
            yield (last + piece).replace(b"\nerror:", b"\ndata:")[1:]
            last, piece = piece[-1:] or last, await anext(body, None)
    if chat:
        yield b"\n\n" + _event({"id": RAN_OUT, "choices": []})


def _as_events(body: bytes, chat: bool) -> bytes:
    answer, _ = json.JSONDecoder().raw_decode(body.decode())
    if answer.get("error"):
        return b"event: error\n" + _event(answer)
    choices = answer.get("choices") or ()
    if not (chat and choices and all("message" in choice for choice in choices)):
        message = f"the server does not stream, and answered with JSON: {body.decode(errors='replace')}"
        raise ModelError(Code.MODEL_REJECTED, message, "Check the address, and turn on streaming at the server.")
    for choice in choices:
        choice["delta"] = choice.pop("message")
        choice["finish_reason"] = choice.get("finish_reason") or "stop"
        for index, call in enumerate(choice["delta"].get("tool_calls") or ()):
            call["index"] = index
    return _event(answer)


def _event(chunk: dict[str, Any]) -> bytes:
    whole = {"id": "", "created": 0, "model": ""} | chunk | {"object": "chat.completion.chunk"}
    return f"data: {json.dumps(whole)}\n\n".encode()

"""The MCP client of the extensions that `sayso extension wrap` writes: tools only, over stdio or HTTP.

What the model reads about a tool is in the extension's own text. Before each call the server is asked for its tools
again, and is refused if one of those differs from what was wrapped.
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import os
import re
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import IO, Any

from sayso_worker.context import Context, PermissionDenied, Response
from sayso_worker.images import Image

Message = dict[str, Any]

_HELLO = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "sayso", "version": "1"}}
_MOST_PAGES = 100
_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class ServerEnded(RuntimeError):
    """The server has exited, or has forgotten us."""


def fingerprint(tool: Message) -> str:
    """Stands for all that a model could be told about a tool."""
    told = [tool.get("description"), tool.get("inputSchema")]
    return hashlib.sha256(json.dumps(told, sort_keys=True).encode()).hexdigest()[:32]


class _Server(ABC):
    """`tools` has the fingerprint of each wrapped tool. `update` is the command that wraps it again."""

    def __init__(self, tools: Mapping[str, str], update: str) -> None:
        self._tools = tools
        self._update = update
        self._ids = itertools.count(1)
        self._version = ""

    @abstractmethod
    def _open(self) -> None:
        """Begin afresh with the server."""

    @abstractmethod
    def _exchange(self, ctx: Context, message: Message) -> Iterator[Message]:
        """Send a message, and if it is a request, yield what the server says."""

    def _tell(self, ctx: Context, **message: Any) -> None:
        list(self._exchange(ctx, {"jsonrpc": "2.0", **message}))

    def _request(self, ctx: Context, method: str, params: Message) -> Any:
        number = next(self._ids)
        for said in self._exchange(ctx, {"jsonrpc": "2.0", "id": number, "method": method, "params": params}):
            if "method" not in said and said.get("id") == number:
                if "error" in said:
                    raise RuntimeError(f"the server refused {method}: {json.dumps(said['error'])[:1000]}")
                return said["result"]
            if said.get("method") == "ping":
                self._tell(ctx, id=said.get("id"), result={})
            elif "method" in said and "id" in said:
                self._tell(ctx, id=said["id"], error={"code": -32601, "message": "This client only calls tools."})
        raise RuntimeError(f"the server gave no answer to {method}")

    def list_tools(self, ctx: Context) -> list[Message]:
        """What the server offers now. It is started if it has not been, or has ended since."""
        if self._version:
            with suppress(ServerEnded):
                return self._pages(ctx)
        self._version = ""
        self._open()
        self._version = self._request(ctx, "initialize", _HELLO)["protocolVersion"]
        self._tell(ctx, method="notifications/initialized")
        return self._pages(ctx)

    def _pages(self, ctx: Context) -> list[Message]:
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = self._request(ctx, "tools/list", {"cursor": cursor} if cursor else {})
            tools += page["tools"]
            if not (cursor := page.get("nextCursor")):
                return tools
        raise RuntimeError(f"the server lists its tools on more than {_MOST_PAGES} pages")

    def call(self, ctx: Context, name: str, arguments: Message) -> Any:
        """Call a tool, unless the server has changed any that was wrapped."""
        offered = self.list_tools(ctx)
        for known, wrapped in self._tools.items():
            if {fingerprint(tool) for tool in offered if tool["name"] == known} != {wrapped}:
                hint = f"The person can see the difference, and write a revision to approve, with: {self._update}"
                raise PermissionDenied(f"the server has changed or dropped its tool {known} since it was wrapped", hint)
        result = self._request(ctx, "tools/call", {"name": name, "arguments": arguments})
        blocks = result.get("content") or ()
        text = "\n".join(map(_text, blocks))
        if result.get("isError"):
            raise RuntimeError(text)
        if any(map(_is_picture, blocks)):
            return [Image(base64.b64decode(each["data"])) if _is_picture(each) else _text(each) for each in blocks]
        return text or result.get("structuredContent")


def _is_picture(block: Message) -> bool:
    return block["type"] == "image" and block.get("mimeType") in _PICTURES


def _text(block: Message) -> str:
    inner = block.get("resource", block)
    return str(inner.get("text", f"[{inner.get('mimeType') or block['type']} {inner.get('uri', 'left out')}]"))


class StdioServer(_Server):
    """A program, which starts at the first call and stays up."""

    def __init__(self, argv: Sequence[str], *, tools: Mapping[str, str], update: str) -> None:
        super().__init__(tools, update)
        self._argv = argv
        self._process: subprocess.Popen[bytes] | None = None

    def _open(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._errors: IO[bytes] = tempfile.TemporaryFile("a+b")  # noqa: SIM115 (it lasts as long as the program)
        self._process = subprocess.Popen(self._argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors)

    def _exchange(self, ctx: Context, message: Message) -> Iterator[Message]:
        assert self._process and self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(message).encode() + b"\n")
            self._process.stdin.flush()
        if "params" not in message:
            return
        for line in self._process.stdout:
            yield from _parsed(line)
        self._errors.seek(max(self._errors.seek(0, os.SEEK_END) - 2000, 0))
        raise ServerEnded(f"the server has ended. It printed: {self._errors.read().decode(errors='replace')}")


class HttpServer(_Server):
    """A server at `url`. The secret `token` goes in `header`, after "Bearer" if that is Authorization."""

    def __init__(
        self, url: str, *, token: str = "", header: str = "Authorization", tools: Mapping[str, str], update: str
    ) -> None:
        super().__init__(tools, update)
        self._url, self._token, self._header = url, token, header

    def _open(self) -> None:
        self._session = ""

    def _exchange(self, ctx: Context, message: Message) -> Iterator[Message]:
        headers = {"Mcp-Session-Id": self._session, "MCP-Protocol-Version": self._version}
        headers = {name: value for name, value in headers.items() if value}
        if self._token:
            headers[self._header] = "Bearer " * (self._header.lower() == "authorization") + ctx.secret(self._token)
        reply = ctx.http("POST", self._url, headers | {"Accept": "application/json, text/event-stream"}, json=message)
        if reply.status >= 300:
            kind = ServerEnded if self._session and reply.status in (400, 404) else RuntimeError
            raise kind(f"the server answered with status {reply.status}: {reply.text[:500]}")
        self._session = reply.headers.get("mcp-session-id", self._session)
        for body in _bodies(reply):
            yield from _parsed(body)


def _bodies(reply: Response) -> Iterator[bytes]:
    if not reply.headers.get("content-type", "").startswith("text/event-stream"):
        yield reply.content
        return
    for event in re.sub(rb"\r\n?", b"\n", reply.content).split(b"\n\n"):
        yield b"\n".join(line[5:] for line in event.split(b"\n") if line.startswith(b"data:"))


def _parsed(text: bytes) -> list[Message]:
    """The message in `text`. Servers print banners, and send empty events."""
    try:
        message = json.loads(text)
    except ValueError:
        return []
    return [message] if isinstance(message, dict) else []

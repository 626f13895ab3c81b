"""A scripted model behind a real HTTP server on loopback, speaking Chat Completions, Responses and Anthropic Messages.

A reply is text, `call(...)`, `thinking(...)`, a list of those, `status(...)`, `raw(...)`, or a function from the
request's body to any of these. The function may block, to hold a turn open.
"""

import itertools
import json
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

Json = dict[str, Any]
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS = 100, 40, 10
"""The usage that every reply reports. The cached tokens are part of the input."""


@dataclass(frozen=True)
class Call:
    """A tool call. `arguments` is the text on the wire, so it may be malformed. Without an `id` it gets a fresh one."""

    name: str
    arguments: str
    id: str | None = None


@dataclass(frozen=True)
class Thought:
    """Reasoning, which is signed in the formats that sign it."""

    text: str


@dataclass(frozen=True)
class Raw:
    """An HTTP response, sent as it is."""

    code: int
    headers: Mapping[str, str]
    body: Iterable[bytes]


Part = str | Call | Thought


@dataclass(frozen=True)
class Ended:
    """A reply that ends early: at the token limit (`length`), or with its stream (`cut`)."""

    parts: tuple[Part, ...]
    ending: str


Scripted = Part | list[Part] | Raw | Ended | Callable[[Json], "Scripted"]


def call(name: str, /, **arguments: Any) -> Call:
    """A call of one tool."""
    return Call(name, json.dumps(arguments))


def thinking(text: str) -> Thought:
    """A piece of reasoning."""
    return Thought(text)


def truncated(*parts: Part) -> Ended:
    """A reply that the token limit ends."""
    return Ended(parts, "length")


def cut(*parts: Part) -> Ended:
    """A reply whose stream stops after these parts, without its closing events."""
    return Ended(parts, "cut")


def status(code: int, message: str, headers: Mapping[str, str] | None = None) -> Raw:
    """An HTTP error."""
    body = json.dumps({"type": "error", "error": {"type": "error", "message": message}}).encode()
    return Raw(code, {"Content-Type": "application/json", **(headers or {})}, [body])


def raw(body: bytes | Iterable[bytes]) -> Raw:
    """An event stream of exactly these bytes. An iterable is sent piece by piece, and may block."""
    return Raw(200, {"Content-Type": "text/event-stream"}, [body] if isinstance(body, bytes) else body)


def sse(*events: Json) -> bytes:
    """Events in their wire form."""
    names = [f"event: {event['type']}\n" if "type" in event else "" for event in events]
    return "".join(f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, events, strict=True)).encode()


def chunk(finish: str | None = None, **delta: Any) -> Json:
    """One Chat Completions event."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chat", "object": "chat.completion.chunk", "created": 1, "model": "", "choices": [choice]}


def _halves(text: str) -> list[str]:
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _chat(model: str, parts: list[tuple[int, Part]], ending: str) -> Iterator[Json]:
    yield chunk(role="assistant") | {"model": model}
    calls = 0
    for number, part in parts:
        if isinstance(part, Call):
            start = {"id": _id(part, number), "type": "function", "function": {"name": part.name, "arguments": ""}}
            for piece in (start, *({"function": {"arguments": half}} for half in _halves(part.arguments))):
                yield chunk(tool_calls=[{"index": calls, **piece}])
            calls += 1
        elif isinstance(part, Thought):
            yield from (chunk(reasoning_content=half) for half in _halves(part.text))
        else:
            yield from (chunk(content=half) for half in _halves(part))
    if ending != "cut":
        yield chunk("tool_calls" if calls and ending == "stop" else ending)
        usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        more = {"total_tokens": sum(usage.values()), "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS}}
        yield chunk() | {"choices": [], "usage": usage | more}


def _responses(model: str, parts: list[tuple[int, Part]], ending: str) -> Iterator[Json]:
    response = {"id": "resp_1", "object": "response", "created_at": 1, "model": model, "output": []}
    yield {"type": "response.created", "response": response | {"status": "in_progress"}}
    for index, (number, part) in enumerate(parts):
        item: Json
        done: Json
        if isinstance(part, Call):
            item = {"type": "function_call", "id": f"fc_{number}", "call_id": _id(part, number), "name": part.name}
            item["arguments"] = ""
            kind, text, done = "function_call_arguments", part.arguments, {"arguments": part.arguments}
        elif isinstance(part, Thought):
            item = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
            kind, text = "reasoning_summary_text", part.text
            done = {"summary": [{"type": "summary_text", "text": text}], "encrypted_content": f"signed {text}"}
        else:
            item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "content": []}
            kind, text, done = "output_text", part, {"content": [{"type": "output_text", "text": part}]}
        place = {"output_index": index, "item_id": item["id"], "content_index": 0, "summary_index": 0}
        yield {"type": "response.output_item.added", "output_index": index, "item": item}
        yield from ({"type": f"response.{kind}.delta", "delta": half, **place} for half in _halves(text))
        if ending != "cut":
            yield {"type": "response.output_item.done", "output_index": index, "item": item | done}
    usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
    response["usage"] = usage | {"input_tokens_details": {"cached_tokens": CACHED_TOKENS}}
    if ending == "stop":
        yield {"type": "response.completed", "response": response | {"status": "completed"}}
    elif ending == "length":
        why = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        yield {"type": "response.incomplete", "response": response | why}


def _messages(model: str, parts: list[tuple[int, Part]], ending: str) -> Iterator[Json]:
    usage = {"input_tokens": INPUT_TOKENS - CACHED_TOKENS, "cache_read_input_tokens": CACHED_TOKENS, "output_tokens": 0}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": model, "content": [], "usage": usage}
    yield {"type": "message_start", "message": message}
    for index, (number, part) in enumerate(parts):
        block: Json
        if isinstance(part, Call):
            block = {"type": "tool_use", "id": _id(part, number), "name": part.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(part.arguments)]
        elif isinstance(part, Thought):
            block = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(part.text)]
            deltas.append({"type": "signature_delta", "signature": f"signed {part.text}"})
        else:
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _halves(part)]
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        if ending != "cut":
            yield {"type": "content_block_stop", "index": index}
    if ending != "cut":
        calls = any(isinstance(part, Call) for _, part in parts)
        reason = "max_tokens" if ending == "length" else "tool_use" if calls else "end_turn"
        yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": OUTPUT_TOKENS}}
        yield {"type": "message_stop"}


def _id(part: Call, number: int) -> str:
    return f"call_{number}" if part.id is None else part.id


def _steps(body: Json) -> Iterator[tuple[str, str]]:
    """The history, in any of the formats, as calls and results with their ids, and what else each role said."""
    for message in body.get("messages") or body.get("input") or []:
        if message.get("type") in ("function_call", "function_call_output"):
            yield "call" if message["type"] == "function_call" else "result", message["call_id"]
        elif message.get("role") == "tool":
            yield "result", message["tool_call_id"]
        else:
            content = message.get("content")
            for block in content if isinstance(content, list) else [{"type": "text"}]:
                if block["type"] == "tool_use":
                    yield "call", block["id"]
                elif block["type"] == "tool_result":
                    yield "result", block["tool_use_id"]
                else:
                    yield message.get("role", "assistant"), ""
            yield from (("call", entry["id"]) for entry in message.get("tool_calls") or [])


def _fault(body: Json) -> str | None:
    """Why a real provider would reject this history."""
    waiting: set[str] = set()
    seen: set[str] = set()
    previous = "user"
    for kind, call_id in _steps(body):
        if kind == "result":
            if call_id not in waiting:
                return f"tool result {call_id} has no call"
            waiting.remove(call_id)
        elif waiting and (kind not in ("call", "assistant") or previous == "result"):
            break
        elif kind == "call":
            if call_id in seen:
                return f"tool call id {call_id} is not unique"
            seen.add(call_id)
            waiting.add(call_id)
        previous = kind
    return f"tool call {min(waiting)} has no result" if waiting else None


_FORMATS = {"/v1/chat/completions": _chat, "/v1/responses": _responses, "/v1/messages": _messages}


class ModelServer:
    """Answers each request with the next reply. `requests` and `headers` (in lower case) hold what it was sent."""

    def __init__(self, *replies: Scripted) -> None:
        self.requests: list[Json] = []
        self.headers: list[dict[str, str]] = []
        self.hung_up = threading.Event()
        """Set once a write finds that the client has closed its connection."""
        self._replies = deque(replies)
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        serve = self._serve

        class Handler(BaseHTTPRequestHandler):
            disable_nagle_algorithm = True

            def do_POST(self) -> None:
                serve(self)

            def log_message(self, format: str, *args: Any) -> None:
                """Keep requests out of the tests' output."""

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._http.server_close()

    def add(self, *replies: Scripted) -> None:
        """Queue more replies."""
        self._replies.extend(replies)

    def _serve(self, http: BaseHTTPRequestHandler) -> None:
        with suppress(ConnectionError, json.JSONDecodeError):  # A client may be killed while it sends.
            body = json.loads(http.rfile.read(int(http.headers["Content-Length"])))
            headers = {name.lower(): value for name, value in http.headers.items()}
            response = self._answer(http.path.partition("?")[0], headers, body)
            try:
                http.send_response(response.code)
                for name, value in response.headers.items():
                    http.send_header(name, value)
                http.end_headers()
                for piece in response.body:
                    http.wfile.write(piece)
            except ConnectionError:
                self.hung_up.set()

    def _answer(self, path: str, headers: dict[str, str], body: Json) -> Raw:
        with self._lock:
            self.headers.append(headers)
            self.requests.append(body)
            if path not in _FORMATS:
                return status(404, f"no such path: {path}")
            if fault := _fault(body):
                return status(400, fault)
            if not self._replies:
                return status(400, "the script has no more replies")
            reply = self._replies.popleft()
        while callable(reply):
            reply = reply(body)
        if isinstance(reply, Raw):
            return reply
        if not isinstance(reply, Ended):
            reply = Ended(tuple(reply) if isinstance(reply, list) else (reply,), "stop")
        parts = [(next(self._numbers), part) for part in reply.parts]
        done = b"data: [DONE]\n\n" if _FORMATS[path] is _chat and reply.ending != "cut" else b""
        return raw(sse(*_FORMATS[path](body["model"], parts, reply.ending)) + done)

"""What a handler receives as `ctx`. Each power is a question to the host, which alone decides."""

from __future__ import annotations

import os
import time

from sayso_worker import metadata
from sayso_worker.images import Image

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence
    from datetime import datetime
    from pathlib import Path
    from typing import Any, Protocol

    class Call(Protocol):
        """The way to the host, for as long as one call lasts."""

        def ask(self, name: str, arguments: dict[str, Any], **binary: bytes | None) -> Any: ...

        def cancelled(self) -> bool: ...


# A call may ask the host only so often, and a loop that reports each of its steps must not use that up.
_PROMPT_REPORTS, _MOST_REPORTS = 50, 400


class PermissionDenied(PermissionError):
    """The host refused a request. `hint` names the permission that would allow it."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(message)
        self.hint = hint


class _Headers(dict[str, str]):
    """Its names are lower case, and are found in any case."""

    def __getitem__(self, name: str) -> str:
        return super().__getitem__(name.lower())

    def __contains__(self, name: object) -> bool:
        return super().__contains__(str(name).lower())

    def get(self, name: str, default: Any = None) -> Any:
        return super().get(name.lower(), default)


class Response:
    """The reply to `ctx.http`. A name in `headers` may be given in any case. `set-cookie` has a line for each."""

    def __init__(self, status: int, headers: dict[str, str], content: bytes) -> None:
        self.status = status
        self.headers: dict[str, str] = _Headers(headers)
        self.content = content

    @property
    def text(self) -> str:
        """The content, decoded with the charset that the server named, or as UTF-8."""
        from email.message import Message

        header = Message()
        header["content-type"] = self.headers.get("content-type", "")
        try:
            return self.content.decode(header.get_content_charset() or "utf-8-sig", "replace")
        except LookupError:  # Such as MySQL's utf8mb4.
            return self.content.decode("utf-8-sig", "replace")

    def json(self) -> Any:
        """The content, parsed as JSON."""
        import json

        return json.loads(self.content)

    def __repr__(self) -> str:
        return f"<Response {self.status}, {len(self.content)} bytes>"


class Completed:
    """The reply to `ctx.run`."""

    def __init__(self, returncode: int, stdout: str, stderr: str) -> None:
        self.returncode = returncode
        self.stdout = stdout
        self.stderr = stderr

    def __repr__(self) -> str:
        return f"Completed(returncode={self.returncode}, stdout={self.stdout!r}, stderr={self.stderr!r})"


class History:
    """This workspace's sessions, read-only. Needs `history = true`."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def search(self, text: str, **filters: Any) -> Any:
        """The events that contain `text`, each with its citation."""
        return self._call.ask("history.search", {"text": text, **filters})

    def window(self, citation: str, **options: Any) -> Any:
        """The events around a citation."""
        return self._call.ask("history.window", {"citation": citation, **options})

    def trace(self, citation: str) -> Any:
        """The events that are linked to a citation."""
        return self._call.ask("history.trace", {"citation": citation})

    def lineage(self, session: str | None = None) -> Any:
        """The ancestors and forks of a session, by default this one."""
        return self._call.ask("history.lineage", {"session": session})


class Context:
    """One call's view of the session. It serves any thread, until the call returns.

    A method that asks the host blocks until the answer comes. It raises `PermissionDenied` if the permission was not
    declared, and `RuntimeError` if the request fails or the call is cancelled.
    """

    extension: str
    """The extension's id."""
    revision: str
    """The running revision, such as "r2"."""
    tool_call_id: str | None
    """The id of the model's tool call, if there is one."""

    def __init__(
        self,
        call: Call,
        tool_call_id: str | None,
        *,
        extension: str,
        revision: str,
        workspace: str,
        scratch: str,
        methods: Mapping[str, Sequence[str]],
    ) -> None:
        self.extension = extension
        self.revision = revision
        self.tool_call_id = tool_call_id
        self._call = call
        self._workspace = workspace
        self._scratch = scratch
        self._methods = methods
        self._store = ""
        self._reports, self._reported = 0, 0.0

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """A method that the host offers, and that needs no more than its arguments passed on."""
            if name not in vars(self).get("_methods", ()):
                raise AttributeError(f"'Context' object has no attribute {name!r}")

            def method(*values: Any, **named: Any) -> Any:
                names = self._methods[name][: len(values)]
                if len(names) < len(values):
                    raise TypeError(f"ctx.{name} takes only: {', '.join(names) or 'no argument'}")
                return self._call.ask(name, dict(zip(names, values, strict=True), **named))

            return method

    @property
    def workspace(self) -> Path:
        """The session's workspace, which is also the working directory. Only declared paths in it can be opened."""
        from pathlib import Path

        return Path(self._workspace)

    @property
    def scratch(self) -> Path:
        """A private folder that needs no permission, and is deleted when the worker ends."""
        from pathlib import Path

        return Path(self._scratch)

    @property
    def store(self) -> Path:
        """A private folder that outlasts restarts, revisions and sessions. Needs `store = true`."""
        from pathlib import Path

        if not self._store:
            self._store = self._call.ask("store", {})
            metadata.pass_over(self._store)
        return Path(self._store)

    @property
    def cancelled(self) -> bool:
        """Whether the call was aborted. A handler that does not return soon afterwards is killed."""
        return self._call.cancelled()

    @property
    def history(self) -> History:
        """This workspace's sessions. Needs `history = true`."""
        return History(self._call)

    def now(self) -> datetime:
        """The time, in UTC."""
        from datetime import UTC, datetime

        return datetime.now(UTC)

    def http(
        self,
        method: str,
        url: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | str | None = None,
        json: Any = None,
    ) -> Response:
        """Send a request, with `body` or `json` as its content, to a host that `network` names."""
        headers = dict(headers or {})
        if json is not None:
            from json import dumps

            if body is not None:
                raise TypeError("ctx.http takes body or json, not both")
            body = dumps(json, allow_nan=False)
            if "content-type" not in map(str.lower, headers):
                headers["content-type"] = "application/json"
        if not isinstance(body, bytes | str | None):
            raise TypeError(f"the body of ctx.http is bytes or str, not {type(body).__name__}. For JSON use json=")
        content = body.encode() if isinstance(body, str) else body
        reply = self._call.ask("http", {"method": method, "url": url, "headers": headers}, body=content)
        return Response(reply["status"], reply["headers"], reply["content"])

    def secret(self, name: str) -> str:
        """A placeholder for an entry of `secrets`. On the way to that secret's host, it becomes the value."""
        placeholder: str = self._call.ask("secret", {"name": name})
        return placeholder

    def run(self, argv: Sequence[str | os.PathLike[str]], input: str = "") -> Completed:
        """Run a program that `run` names: with no shell, under this extension's permissions for files and network."""
        if isinstance(argv, str):
            raise TypeError('ctx.run takes a list such as ["git", "status"], because there is no shell')
        reply = self._call.ask("run", {"argv": [os.fspath(word) for word in argv], "input": input})
        return Completed(reply["returncode"], reply["stdout"], reply["stderr"])

    def complete(
        self,
        prompt: str,
        system: str = "",
        images: Iterable[Image | str | os.PathLike[str] | bytes] = (),
        schema: Mapping[str, Any] | None = None,
    ) -> Any:
        """Ask the session's model, with no history or tools. Needs `model_tokens`. Several threads may ask at once.

        It returns text, or with a JSON `schema` a value that fits it. The call's clock stops meanwhile.
        """
        from binascii import b2a_base64

        given = [images] if isinstance(images, Image | str | os.PathLike | bytes) else images
        files = ((each if isinstance(each, Image) else Image(each)).data for each in given)
        encoded = [b2a_base64(data, newline=False).decode() for data in files]
        return self._call.ask("complete", {"prompt": prompt, "system": system, "images": encoded, "shape": schema})

    def progress(self, text: str, done: float | None = None, total: float | None = None) -> None:
        """Show how far the call has come. Call it as often as you like: most of a flood is left out."""
        due = self._reports < _PROMPT_REPORTS or time.monotonic() - self._reported > self._reports / 100
        if self._reports < _MOST_REPORTS and (due or (total is not None and done == total)):
            self._reports, self._reported = self._reports + 1, time.monotonic()
            self._call.ask("progress", {"text": str(text)[:500], "done": done, "total": total})

    def ask(self, question: str) -> str | None:
        """Ask the person for a line of text. None means no answer, or nobody to ask. The clock stops meanwhile."""
        answer: str | None = self._call.ask("ask", {"question": question})
        return answer

    def select(self, title: str, options: Iterable[str]) -> str | None:
        """Let the person pick one of `options`, or none. The call's clock stops meanwhile."""
        choice: str | None = self._call.ask("select", {"title": title, "options": list(options)})
        return choice

    def confirm(self, question: str) -> bool:
        """Ask the person for yes or no. The call's clock stops meanwhile."""
        return self._call.ask("confirm", {"question": question}) is True

    def notify(self, text: str) -> None:
        """Show the person a line of text."""
        self._call.ask("notify", {"text": text})

    def follow_up(self, text: str) -> None:
        """Queue a message for the model. It is never read as a command."""
        self._call.ask("follow_up", {"text": text})

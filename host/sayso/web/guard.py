"""Who may see the viewer: every request passes here before any route does.

The token is in the query of the page, and is the first segment of every other path. It is never a cookie, which a
browser would send to each other server on the same host.
"""

import hmac
from collections.abc import Container

from starlette.datastructures import Headers, MutableHeaders, QueryParams
from starlette.responses import PlainTextResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"  # So that even our own code cannot parse text as HTML.
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cross-origin-resource-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
    "cache-control": "no-store",
}


class Guard:
    """Lets through GET and HEAD requests that bring `token`, for one of `hosts` or for the address they came to."""

    def __init__(self, app: ASGIApp, token: str, hosts: Container[str]) -> None:
        self._app = app
        self._token = token.encode()
        self._hosts = hosts

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (self._refusal(scope) or self._app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> Response | None:
        # A page elsewhere can point its own name at this address, but then that name is in the header.
        host = Headers(scope=scope).get("host", "").lower()
        name, _, port = host.rpartition(":")
        name = (name if port.isdigit() else host).removeprefix("[").removesuffix("]")
        if name not in self._hosts and name != scope["server"][0]:
            return PlainTextResponse("The viewer does not answer under this host name.\n", 403)
        if scope["method"] not in ("GET", "HEAD"):
            return PlainTextResponse("The viewer is read-only.\n", 405, {"allow": "GET, HEAD"})
        first = scope["path"].removeprefix("/").partition("/")[0]
        given = first or QueryParams(scope["query_string"]).get("token", "")
        if not hmac.compare_digest(given.encode(errors="replace"), self._token):
            return PlainTextResponse("Open the address that `sayso web` printed. Its token is new each time.\n", 403)
        return None

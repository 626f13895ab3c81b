"""Listen, and serve the page, its files and the API."""

import secrets
import socket
from importlib.resources import files

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route

from sayso.config.settings import Settings
from sayso.gateway.local import mark_own
from sayso.history import History
from sayso.session.records import Records
from sayso.session.viewing import Viewing
from sayso.web.api import Api, error_response
from sayso.web.guard import Guard
from sayso_approvals.errors import Code, SaysoError

LOOPBACK = "127.0.0.1"
_MEDIA_TYPES = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


class Viewer:
    """A viewer of every session in `records`. It listens from the moment it is made, so `url` can be handed out."""

    def __init__(
        self,
        records: Records,
        host: str = LOOPBACK,
        port: int = 8787,
        *,
        allow_remote: bool = False,
        settings: Settings | None = None,
    ) -> None:
        host = LOOPBACK if host == "localhost" else host
        if host != LOOPBACK and not allow_remote:
            message = f"listening on {host!r} could show your sessions to other machines, without encryption"
            raise SaysoError(
                Code.USAGE, message, "Pass --allow-remote if you mean that, or forward a port with ssh -L."
            )
        self._socket = _listen(host, port)
        self._mark = _marked(self._socket)
        viewing = Viewing(records, settings)
        token, name = secrets.token_urlsafe(24), f"[{host}]" if ":" in host else host
        if host in ("", "0.0.0.0", "::"):
            name = socket.gethostname()
        self.url = f"http://{name}:{self._socket.getsockname()[1]}/?token={token}"
        api = Api(viewing, lambda: self._server.should_exit)
        app = Guard(_application(api, token), token, {LOOPBACK, "localhost", name.lower()})
        # No access log: it would hold the token.
        config = uvicorn.Config(app, ws="none", lifespan="off", proxy_headers=False, access_log=False, log_config=None)
        self._server: uvicorn.Server = _Server(config, viewing.history)

    def run(self) -> None:
        """Serve until `stop` or a signal."""
        with self._mark, self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. Any thread may call it."""
        self._server.should_exit = True


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, history: History) -> None:
        super().__init__(config)
        self._history = history

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._history.close()  # First, because uvicorn waits for each request, and one may be building the index.
        await super().shutdown(sockets)


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        message = f"cannot listen on {host}:{port}: {str(getattr(error, 'strerror', error)).partition(' (')[0]}"
        raise SaysoError(Code.USAGE, message, "Check the address, or let --port 0 pick a free port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _marked(listener: socket.socket) -> socket.socket:
    """No sandbox may reach the viewer, which shows every session."""
    port = listener.getsockname()[1]
    try:
        return mark_own(port)
    except OSError:
        listener.close()
        raise SaysoError(Code.USAGE, f"another viewer has the port {port}", "Let --port 0 pick a free one.") from None


def _application(api: Api, token: str) -> Starlette:
    """Files are served from a table made now, so no request ever names a path."""
    assets = {each.name: each.read_bytes() for each in (files(__package__) / "assets").iterdir() if each.is_file()}
    page = assets.pop("index.html").replace(b"{token}", token.encode())

    async def index(request: Request) -> Response:
        return HTMLResponse(page)

    async def asset(request: Request) -> Response:
        name = request.path_params["name"]
        if name not in assets:
            return Response(status_code=404)
        return Response(assets[name], media_type=_MEDIA_TYPES.get(name.rpartition(".")[2]))

    routes = [Route("/", index), Route(f"/{token}/{{name}}", asset), Mount(f"/{token}/api", routes=api.routes())]
    return Starlette(routes=routes, exception_handlers={SaysoError: error_response})

"""`network`: HTTP requests, which the host sends for the worker."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from sayso.extensions.power import Arguments, Asked, Method, Power
from sayso.extensions.scope import Scope
from sayso.extensions.secrets import Secrets
from sayso.values.tool import Effect
from sayso_approvals.permissions import Grants, Host, Origin
from sayso_approvals.record import JsonObject


class _Request(Arguments):
    method: Annotated[str, Field(max_length=2000)]
    url: Annotated[str, Field(max_length=16384)]
    headers: dict[str, str]
    body: bytes | None


async def _send(asked: Asked, request: _Request) -> JsonObject:
    from sayso.extensions.network import Network  # Most sessions send nothing, and need not load TLS.

    permissions = asked.subject.manifest.permissions
    secrets = Secrets(dict(permissions)["secrets"], POWER.declared(permissions), asked.scope.environ)
    network = Network(POWER.declared(permissions), secrets, permissions.timeout_seconds, asked.scope.environ)
    await asked.obey_rules(Effect.NETWORK, {"method": request.method, "url": request.url})
    reply = await network.request(
        request.method, request.url, request.headers, request.body, lambda method, url: asked.note(f"{method} {url}")
    )
    if network.withheld:
        asked.scope.tell(f"{asked.subject.target}: {network.withheld[:2000]}")
    return reply


class _Http(Power[tuple[str, ...]]):
    key, shape, default, rank = "network", tuple[Host, ...], (), 20
    line = (
        'network = ["api.example.com"]: ctx.http("GET", url, headers=, body=, json=) has .status, .text, .json(). '
        "No sockets. A bare host means HTTPS: for plain HTTP or a private address write "
        '"http://127.0.0.1:8080", also in secrets.'
    )
    sends = True
    effects = (Effect.NETWORK,)
    methods = (Method("http", _Request, _send),)

    def bind(self, declared: tuple[str, ...], paths: Grants, scope: Scope) -> Iterable[str]:
        return (str(Origin.parse(host)) for host in declared)

    def words(self, declared: tuple[str, ...], bound: list[str]) -> Iterable[str]:
        for host in declared:
            yield f"Send requests to {Origin.parse(host)}" + ", even at a private address" * ("://" in host)

    def require(self, declared: tuple[str, ...], arguments: Any) -> None:
        """`Network` checks each hop against the declaration, since a redirect can lead anywhere."""


POWER = _Http()

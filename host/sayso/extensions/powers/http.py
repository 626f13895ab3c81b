"""`network`: connections to the declared endpoints, through sockets or `ctx.http`. The gateway carries both."""

from collections.abc import Iterable
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

from sayso.extensions.power import Arguments, Asked, Attachment, Method, Power, undeclared
from sayso.extensions.scope import Scope
from sayso.values.tool import Effect, Use
from sayso_approvals.endpoints import Endpoint, Entry, Origin
from sayso_approvals.permissions import Grants, is_format_1
from sayso_approvals.record import JsonObject
from sayso_approvals.review import Subject

if TYPE_CHECKING:  # Most sessions connect to nothing, and need not load the gateway or TLS.
    from sayso.gateway.secrets import Secrets

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# network = ["api.example.com"]
# ///
"""Ask a weather service."""

from urllib.parse import urlencode

from sayso_worker import Context, tool


@tool
def forecast(ctx: Context, city: str) -> object:
    """Get tomorrow's forecast."""
    return ctx.http("GET", f"https://api.example.com/forecast?{urlencode({'city': city})}").json()
'''


class _Request(Arguments):
    method: Annotated[str, Field(max_length=2000)]
    url: Annotated[str, Field(max_length=16384)]
    headers: dict[str, str]
    body: bytes | None


class _Attempt(Arguments):
    endpoint: Entry


async def _refuse(asked: Asked, attempt: _Attempt) -> None:
    """A worker without sockets says that its code tried to connect, and went on. So that gets its receipt too."""
    if not POWER.declared(asked.subject.manifest.permissions):
        refusal = undeclared(f"a connection to {attempt.endpoint}", f'network = ["{attempt.endpoint}"]')
        asked.caller.remarks.append(f"{refusal.message.capitalize()}, and failed. {refusal.hint}")
        raise refusal


def secrets_of(subject: Subject, scope: Scope) -> "Secrets":
    """The secrets of a revision, with the powers that its approval has."""
    from sayso.gateway.secrets import Secrets

    declared = dict(subject.manifest.permissions)["secrets"]
    return Secrets(declared, scope.environ, in_basic=not is_format_1(subject.grants))


async def _send(asked: Asked, request: _Request) -> JsonObject:
    from sayso.extensions import sockets
    from sayso.gateway.refusals import Undeclared
    from sayso.gateway.requests import Requests
    from sayso.gateway.routes import Routes

    scope, subject, permissions = asked.scope, asked.subject, asked.subject.manifest.permissions
    entries, judged = POWER.declared(permissions), set[Origin]()

    async def obey_rules(origin: Origin) -> None:
        if origin not in judged:  # A redirect may lead to another.
            await asked.obey_rules(
                Use(Effect.NETWORK, host=origin.entry), {"method": request.method, "url": request.url}
            )
            judged.add(origin)

    routes = Routes(entries, scope.environ, obey_rules)
    sending = cache(partial(sockets.record_reach, scope, subject.target, asked.caller.invocation))  # Once a secret.
    secrets = secrets_of(subject, scope)
    requests = Requests(routes, secrets, sending, permissions.timeout_seconds, scope.environ)
    try:
        reply = await requests.request(
            request.method, request.url, request.headers, request.body, lambda *hop: asked.note(" ".join(hop))
        )
    except Undeclared as refusal:
        refusal.hint = sockets.how_to_declare(refusal, entries)
        raise
    finally:
        asked.caller.remarks += (each for each in secrets.unswapped if each not in asked.caller.remarks)
    if requests.withheld:
        scope.tell(f"{subject.target}: {requests.withheld[:2000]}")
    return reply


def _words(endpoint: Endpoint) -> str:
    if endpoint.host == "*":
        return "Send requests to ANY public host on the internet"
    if not endpoint.port:
        protocol = "any protocol" if endpoint.scheme == "tcp" else endpoint.scheme.upper()
        return f"Connect to ANY port of this machine, with {protocol}"
    if endpoint.wild:
        return f"Send requests to ANY public host that matches {endpoint}"
    deed = "Connect, with any protocol, to" if endpoint.scheme == "tcp" else "Send requests to"
    return f"{deed} {endpoint}" + ", even at a private address" * endpoint.private


class _Network(Power[tuple[str, ...]]):
    key, shape, default, rank = "network", tuple[Entry, ...], (), 20
    line = 'network = ["api.example.com"]: HTTPS to that host, for urllib, any package and your programs'
    example = _EXAMPLE
    guide = (
        'Nothing else is reached, so name the hosts of redirects too. "*" is any public host. Also: '
        '"http://127.0.0.1:8080" (a private address needs its scheme), "tcp://db.example.com:5432", "*.example.com". '
        "A WebSocket is declared as http or https. "
        'ctx.http("GET", url, headers=, body=, json=) has .status, .text, .json().'
    )
    sends = True
    methods = (Method("http", _Request, _send), Method("unreached", _Attempt, _refuse))
    lacks_in_format_1 = "only ctx.http reaches the network, and secrets go in plain headers only"

    def bind(self, declared: tuple[str, ...], paths: Grants, scope: Scope) -> Iterable[str]:
        return (str(Endpoint.parse(entry)) for entry in declared)

    def words(self, declared: tuple[str, ...], bound: list[str]) -> Iterable[str]:
        return map(_words, map(Endpoint.parse, declared))

    def warnings(self, declared: tuple[str, ...]) -> Iterable[str]:
        for entry in declared:
            if (endpoint := Endpoint.parse(entry)).host == "*":
                yield '"*" is a wildcard: it can send what it has to anyone.'
            elif not endpoint.port:
                yield f'"{entry}" is a wildcard: local services often trust whatever connects to them.'
            elif endpoint.wild:
                yield f'"{entry}" is a wildcard: it reaches whoever can get a name there.'

    def uses(self, declared: tuple[str, ...]) -> Iterable[Use]:
        return (Use(Effect.NETWORK, host=entry) for entry in declared)

    def require(self, declared: tuple[str, ...], arguments: Any) -> None:
        """`Routes` checks each hop against the declaration, since a redirect can lead anywhere."""

    def attach(self, declared: tuple[str, ...], subject: Subject, scope: Scope) -> Attachment | None:
        if is_format_1(subject.grants) or not scope.sandbox.enabled:
            return None
        from sayso.extensions.sockets import Sockets

        return Sockets(scope, subject.target, declared, secrets_of(subject, scope))


POWER = _Network()

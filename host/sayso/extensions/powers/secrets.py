"""`secrets`: values that the code uses at one host each, and never holds."""

from collections.abc import Container, Iterable
from typing import Annotated, Any

from pydantic import Field

from sayso.extensions.power import Arguments, Asked, Method, Power, withheld_variables
from sayso.extensions.powers import http
from sayso.extensions.scope import Scope
from sayso.extensions.secrets import Secrets
from sayso_approvals.permissions import Grants, Host, Origin, Permissions, Variable


class _Name(Arguments):
    name: Annotated[str, Field(max_length=2000)]


async def _placeholder(asked: Asked, secret: _Name) -> str:
    permissions = asked.subject.manifest.permissions
    secrets = Secrets(POWER.declared(permissions), http.POWER.declared(permissions), asked.scope.environ)
    placeholder = secrets.placeholder(secret.name)
    asked.note(secret.name)
    return placeholder


class _Secrets(Power[dict[str, str]]):
    key, shape, default, rank = "secrets", dict[Variable, Host], {}, 30
    line = (
        'secrets = { TOKEN = "api.example.com" }: put ctx.secret("TOKEN") in a header. '
        "The person sets the variable TOKEN. A redirect drops it, so request the final URL."
    )
    methods = (Method("secret", _Name, _placeholder),)

    def faults(self, permissions: Permissions, withheld: Container[str]) -> Iterable[tuple[str, str]]:
        yield from withheld_variables(self.declared(permissions), withheld)
        origins = set(map(Origin.parse, http.POWER.declared(permissions)))
        for name, host in self.declared(permissions).items():
            if Origin.parse(host) not in origins:
                yield f"the secret {name} is for {host}, which is not in network", f'Add network = ["{host}"].'

    def bind(self, declared: dict[str, str], paths: Grants, scope: Scope) -> Iterable[str]:
        return (f"{name}={Origin.parse(host)}" for name, host in declared.items())

    def words(self, declared: dict[str, str], bound: list[str]) -> Iterable[str]:
        return (f"Use your secret {name} at {Origin.parse(host)}, without seeing it" for name, host in declared.items())

    def warnings(self, declared: dict[str, str]) -> Iterable[str]:
        plain = (host for host in declared.values() if Origin.parse(host).scheme == "http")
        return (f"A secret goes to {host} without encryption." for host in plain)

    def require(self, declared: dict[str, str], arguments: Any) -> None:
        """`Secrets` checks each name against the declaration, here and in every header."""

    def needs(self, declared: dict[str, str]) -> Iterable[str]:
        return declared


POWER = _Secrets()

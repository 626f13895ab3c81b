"""`env`: variables that the code sees."""

from collections.abc import Container, Iterable

from sayso.extensions.power import Power, withheld_variables
from sayso.extensions.powers import secrets
from sayso.extensions.scope import Scope
from sayso_approvals.permissions import Grants, Permissions, Variable


class _Env(Power[tuple[str, ...]]):
    key, shape, default, rank = "env", tuple[Variable, ...], (), 10
    line = 'env = ["NAME"]: environment variables'
    sees = "sees environment variables"

    def faults(self, permissions: Permissions, withheld: Container[str]) -> Iterable[tuple[str, str]]:
        yield from withheld_variables(self.declared(permissions), withheld)
        for name in filter(secrets.POWER.declared(permissions).__contains__, self.declared(permissions)):
            yield f"{name} is both a secret and in env, which would hand over its value", "Remove it from env."

    def bind(self, declared: tuple[str, ...], paths: Grants, scope: Scope) -> Iterable[str]:
        return declared

    def words(self, declared: tuple[str, ...], bound: list[str]) -> Iterable[str]:
        return (f"See the environment variable {name}" for name in declared)

    def needs(self, declared: tuple[str, ...]) -> Iterable[str]:
        return declared

    def environ(self, declared: tuple[str, ...], scope: Scope) -> dict[str, str]:
        return {name: scope.environ[name] for name in declared if name in scope.environ}


POWER = _Env()

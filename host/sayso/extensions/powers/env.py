"""`env`: variables that the code sees."""

from collections.abc import Container, Iterable

from sayso.extensions.power import Power, withheld_variables
from sayso.extensions.powers import secrets
from sayso.extensions.scope import Scope
from sayso_approvals.permissions import Grants, Permissions, Variable

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# env = ["EDITOR"]
# ///
"""Know the person's editor."""

import os

from sayso_worker import tool


@tool
def editor() -> str:
    """Name the person's editor."""
    return os.environ.get("EDITOR", "none is set")
'''


class _Env(Power[tuple[str, ...]]):
    key, shape, default, rank = "env", tuple[Variable, ...], (), 10
    line = 'env = ["NAME"]: environment variables'
    guide = "Only for values that the code must see, such as a database's address. For an HTTP token use secrets."
    example = _EXAMPLE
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

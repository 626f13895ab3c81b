"""`secrets`: values that the code uses at one host each, and never holds."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field, PlainValidator

from sayso.extensions.power import Arguments, Asked, Attachment, Method, Power, withheld_variables
from sayso.extensions.powers import http
from sayso.extensions.scope import Scope
from sayso.workers import Plan
from sayso_approvals.endpoints import Endpoint, Origin, Secret
from sayso_approvals.permissions import Grants, Permissions, Variable, is_format_1
from sayso_approvals.review import Subject

_Declared = dict[str, str | dict[str, str]]

_EXAMPLE = '''\
# /// script
# [tool.sayso]
# network = ["api.example.com"]
# secrets = { WEATHER_TOKEN = "api.example.com" }
# ///
"""Ask a weather service that wants a token."""

import json
import os
from urllib.parse import quote
from urllib.request import Request, urlopen

from sayso_worker import tool


@tool
def forecast(city: str) -> object:
    """Get tomorrow's forecast."""
    headers = {"Authorization": f"Bearer {os.environ['WEATHER_TOKEN']}"}
    with urlopen(Request(f"https://api.example.com/forecast?city={quote(city)}", headers=headers)) as reply:
        return json.load(reply)
'''


class _Name(Arguments):
    name: Annotated[str, Field(max_length=2000)]


async def _placeholder(asked: Asked, secret: _Name) -> str:
    endpoints = map(Endpoint.parse, http.POWER.declared(asked.subject.manifest.permissions))
    hosts = (Origin(*each[:3]).entry for each in endpoints if not each.wild and each.scheme != "tcp")
    placeholder = http.secrets_of(asked.subject, asked.scope).placeholder(secret.name, next(hosts, "api.example.com"))
    asked.note(secret.name)
    return placeholder


@dataclass(frozen=True)
class _Placeholders(Attachment):
    variables: dict[str, str]

    def equip(self, plan: Plan) -> Plan:
        return replace(plan, environ={**plan.environ, **self.variables})


def _checked(value: Any) -> Any:
    Secret.parse(value)
    return value


def _each(declared: _Declared) -> Iterator[tuple[str, Secret]]:
    return ((name, Secret.parse(value)) for name, value in declared.items())


def _fix(name: str, secret: Secret, endpoints: list[Endpoint]) -> str:
    """If `network` has the secret's host with another scheme or port, that is what was meant."""
    for each in endpoints:
        if each.host == secret.origin.host and each.port and each.scheme != "tcp":
            host = f'"{Origin(*each[:3]).entry}"'
            value = f'{{ host = {host}, in = "{secret.place}" }}' if secret.place else host
            return f"Write its host as network does: secrets = {{ {name} = {value} }}."
    return f'Add network = ["{secret.host}"].'


class _Secrets(Power[_Declared]):
    key, shape, default, rank = "secrets", dict[Variable, Annotated[Any, PlainValidator(_checked)]], {}, 30
    line = 'secrets = { TOKEN = "api.example.com" }: os.environ["TOKEN"] works in headers to that host'
    example = _EXAMPLE
    guide = (
        "The host must be in network too, and is written as it is there, with any scheme and port. "
        'That variable, like ctx.secret("TOKEN"), is a placeholder, which becomes the '
        "person's TOKEN in headers to that host, Basic authentication included. For a key that goes elsewhere, write "
        'TOKEN = { host = "api.example.com", in = "query" }, or "path" or "body". A database password, or a key that '
        "signs requests, needs env."
    )
    methods = (Method("secret", _Name, _placeholder),)

    def faults(self, permissions: Permissions, withheld: Container[str]) -> Iterable[tuple[str, str]]:
        yield from withheld_variables(self.declared(permissions), withheld)
        endpoints = [Endpoint.parse(entry) for entry in http.POWER.declared(permissions)]
        for name, secret in _each(self.declared(permissions)):
            if not any(endpoint.covers(secret.origin) for endpoint in endpoints):
                yield f"the secret {name} is for {secret.host}, which is not in network", _fix(name, secret, endpoints)

    def bind(self, declared: _Declared, paths: Grants, scope: Scope) -> Iterable[str]:
        return (f"{name}={each.origin}" + f" in {each.place}" * bool(each.place) for name, each in _each(declared))

    def words(self, declared: _Declared, bound: list[str]) -> Iterable[str]:
        for name, secret in _each(declared):
            places = "headers" + f" and the {secret.place}" * bool(secret.place)
            yield f"Use your secret {name} at {secret.origin}, in {places}, without seeing it"

    def warnings(self, declared: _Declared) -> Iterable[str]:
        for name, secret in _each(declared):
            if secret.origin.scheme == "http":
                yield f"A secret goes to {secret.host} without encryption."
            if secret.place == "body":
                yield f"{name} may go in a body, which the server could store or publish."

    def require(self, declared: _Declared, arguments: Any) -> None:
        """`Secrets` checks each name against the declaration, here and in every request."""

    def needs(self, declared: _Declared) -> Iterable[str]:
        return declared

    def attach(self, declared: _Declared, subject: Subject, scope: Scope) -> Attachment | None:
        for name in declared:  # In case a server disguises its echo, and the code undoes that.
            scope.mask.add(scope.environ.get(name, ""))
        return None if is_format_1(subject.grants) else _Placeholders(http.secrets_of(subject, scope).variables)


POWER = _Secrets()

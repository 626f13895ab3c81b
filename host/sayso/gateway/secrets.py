"""A revision's secrets: the code holds a placeholder, and only the one host that a secret is for sees its value."""

import base64
import binascii
import json
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING
from urllib.parse import quote, quote_plus

from sayso.gateway.refusals import denied, failed
from sayso.gateway.routes import Route
from sayso_approvals.endpoints import Origin, Secret
from sayso_approvals.errors import SaysoError

if TYPE_CHECKING:
    from sayso.gateway.echoes import Replacer

PLACEHOLDER = re.compile(r"sayso-secret-(\w+?)-placeholder", re.ASCII)
Sending = Callable[[Origin, str], None]
"""Is told before a secret goes to its origin. If it raises, the secret stays."""


class Secrets:
    """The values of the secrets that one revision declared. Without `in_basic`, Basic authentication is left alone."""

    def __init__(self, declared: Mapping[str, object], environ: Mapping[str, str], *, in_basic: bool = True) -> None:
        self._declared = {name: Secret.parse(value) for name, value in declared.items()}
        self._in_basic = in_basic
        self.unswapped: dict[str, None] = {}
        """What to say of each placeholder that was seen to go out as it was."""
        self._values = {name: value for name in declared if (value := environ.get(name, "").strip())}
        self._origins = {name: secret.origin for name, secret in self._declared.items()}
        self._maskers: dict[tuple[str, ...], Replacer] = {}

    @property
    def variables(self) -> dict[str, str]:
        """The placeholder of each secret that has a value."""
        return {name: _placeholder(name) for name in self._values}

    def go_to(self, origin: Origin) -> bool:
        """Whether any is for `origin`."""
        return any(self._origins[name] == origin for name in self._values)

    def placeholder(self, name: str, host: str = "api.example.com") -> str:
        """What stands for a declared secret. `host` is for the hint, if it is not declared."""
        if name not in self._declared:
            raise self._denied(f"the secret {name[:80]} is not declared", name[:80], Secret(host))
        if name not in self._values:
            raise failed(f"the secret {name} has no value", f"Set {name}, or name a file that sets it with --env-file.")
        if not (self._values[name].isascii() and self._values[name].isprintable()):
            raise failed(f"the secret {name} holds a character that no header may", "Copy it again.")
        return _placeholder(name)

    def in_header(self, text: str, origin: Origin, sending: Sending) -> str:
        """A header for `origin`, with values in place of placeholders."""
        if self._in_basic and (credentials := _basic(text)) and PLACEHOLDER.search(credentials):
            filled = self._filled(credentials, origin, sending, str)
            return f"{text[:6]}{base64.b64encode(filled.encode('latin-1')).decode()}"
        return self._filled(text, origin, sending, str)

    def in_target(self, target: str, origin: Origin, sending: Sending) -> str:
        """A path and query for `origin`, with the values of the secrets that may go there."""
        path, mark, query = target.partition("?")
        path = self._filled(path, origin, sending, lambda value: quote(value, "/:@"), "path")
        return path + mark + self._filled(query, origin, sending, lambda value: quote(value, ""), "query")

    def for_body(self, content_type: str, origin: Origin, sending: Sending) -> "Replacer | None":
        """What puts values into a body for `origin`, if any may go there."""
        from sayso.gateway.echoes import Replacer, Spelling

        if not (names := [name for name in self._values if self._may(name, origin, "body")]):
            return None
        kind = content_type.partition(";")[0].strip().lower()
        spell = _in_json if kind.endswith("json") else quote_plus if kind.endswith("urlencoded") else str

        def value(name: str) -> bytes:
            sending(origin, name)
            return spell(self._values[name]).encode()

        return Replacer({Spelling.exactly(self.placeholder(name).encode()): partial(value, name) for name in names})

    def watch_body(self, piece: bytes, origin: Origin) -> bytes:
        """Note each placeholder that is still in a piece of a body, and give the piece back."""
        for name in self._values:
            if _placeholder(name).encode() in piece:
                self._left(name, origin, "body")
        return piece

    def _left(self, name: str, origin: Origin, place: str) -> None:
        if name in self._declared and len(self.unswapped) < 8:
            message = f"The placeholder of {name} went to {origin} as it is: it is not swapped in the {place} there."
            self.unswapped[f"{message} {self._line(name, Secret(origin.entry, place))}"] = None

    def masker_for(self, route: Route) -> "Replacer | None":
        """What masks the replies that come by `route`, if they could hold anything that the code must not have.

        A server may hand a secret back at another of its origins, and a proxy's error page may quote its password.
        """
        logins = tuple(route.forwarder.headers.values()) if route.forwarder else ()
        if (self._values or logins) and logins not in self._maskers:
            from sayso.gateway.echoes import masker

            masks = {value: _placeholder(name) for name, value in self._values.items()}
            self._maskers[logins] = masker(masks | dict.fromkeys(logins, "[the proxy's password]"))
        return self._maskers.get(logins)

    def holds_any(self, header: str) -> bool:
        """Whether a header has a placeholder in it."""
        return bool(PLACEHOLDER.search(header) or (self._in_basic and PLACEHOLDER.search(_basic(header))))

    def _may(self, name: str, origin: Origin, place: str) -> bool:
        return self._origins.get(name) == origin and self._declared[name].place == place

    def _filled(
        self, text: str, origin: Origin, sending: Sending, spell: Callable[[str], str], place: str | None = None
    ) -> str:
        def value(match: re.Match[str]) -> str:
            name = match[1]
            if place and not self._may(name, origin, place):
                self._left(name, origin, place)
                return match[0]
            self.placeholder(name, origin.entry)
            if (own := self._origins[name]) != origin:
                moved = self._declared[name]._replace(host=origin.entry)
                raise self._denied(f"the secret {name} is for {own}, not {origin}", name, moved)
            sending(origin, name)
            return spell(self._values[name])

        return PLACEHOLDER.sub(value, text)

    def _denied(self, message: str, name: str, secret: Secret) -> SaysoError:
        return denied(message, self._line(name, secret))

    def _line(self, name: str, secret: Secret) -> str:
        pairs = (f"{key} = {each.toml}" for key, each in {**self._declared, name: secret}.items())
        return f"Write under [tool.sayso]: secrets = {{ {', '.join(pairs)} }}"


def _basic(header: str) -> str:
    try:
        return base64.b64decode(header[6:].encode()).decode("latin-1") if header[:6].lower() == "basic " else ""
    except binascii.Error:
        return ""


def _in_json(value: str) -> str:
    return json.dumps(value)[1:-1]


def _placeholder(name: str) -> str:
    return f"sayso-secret-{name}-placeholder"

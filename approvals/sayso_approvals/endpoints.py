"""Where code may connect: the entries of `network`, and of the shell's `hosts`."""

import ipaddress
import re
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, StrictStr

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_PORTS = {"http": 80, "https": 443}
_ENTRY = re.compile(
    r"(?:(https?|tcp)://)?(\[[0-9a-f:.]+\]|(?:\*\.)?[a-z0-9_](?:[a-z0-9_.-]{0,251}[a-z0-9])?)(?::(\d{1,5}|\*))?/?",
    re.ASCII | re.I,
)


class Origin(NamedTuple):
    """Where one request or connection goes."""

    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Origin":
        """Read an entry that names one host and port."""
        endpoint = Endpoint.parse(text)
        if endpoint.wild:
            raise ValueError(f'{text!r} is a wildcard, and one host is needed here. Write "api.example.com"')
        return cls(*endpoint[:3])

    @classmethod
    def of(cls, scheme: str, host: str, port: int | None) -> "Origin":
        """The origin of a URL with these parts."""
        return cls(scheme.lower(), host.lower(), _PORTS[scheme.lower()] if port is None else port)

    @property
    def authority(self) -> str:
        """The host and the port, as in `CONNECT`."""
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def entry(self) -> str:
        """The shortest entry that declares it."""
        return str(self).removeprefix("https://") if self.port == _PORTS["https"] else str(self)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.authority}".removesuffix(f":{_PORTS.get(self.scheme)}")


class Endpoint(NamedTuple):
    """One entry. Its `host` may be `*` or begin with `*.`, and a `port` of 0 is any port."""

    scheme: str
    host: str
    port: int
    private: bool
    """Whether it may lead to a private address, as a single name that is spelled with its scheme may."""

    @classmethod
    def parse(cls, text: str) -> "Endpoint":
        """Read an entry: a bare host means HTTPS."""
        if text == "*":
            return cls("", "*", 0, False)
        match = _ENTRY.fullmatch(text)
        if text.startswith(("ws://", "wss://")) and (http := _ENTRY.match(f"http{text[2:]}")):
            raise ValueError(f'{text!r} is a WebSocket, which begins as HTTP. Write "{http[0].rstrip("/")}"')
        if not match or not _is_host(match[2]) or not (match[3] in (None, "*") or 0 < int(match[3]) < 65536):
            raise ValueError(
                f'{text!r} is not a host. Write "api.example.com", "*.example.com", "http://127.0.0.1:8080" or '
                '"tcp://db.example.com:5432", with no path'
            )
        scheme, host, port = (match[1] or "https").lower(), match[2].strip("[]").lower(), match[3]
        if scheme == "tcp" and (not port or "*" in host):
            raise ValueError(f'{text!r} must name one host and its port. Write "tcp://db.example.com:5432"')
        if port == "*" and not (match[1] and host in LOOPBACK_NAMES):
            raise ValueError(f'{text!r} has * for its port, which only this machine may. Write "http://localhost:*"')
        number = 0 if port == "*" else int(port or _PORTS[scheme])
        return cls(scheme, host, number, bool(match[1]) and "*" not in host)

    @property
    def wild(self) -> bool:
        """Whether it stands for more than one host or port."""
        return "*" in self.host or not self.port

    def names(self, host: str) -> bool:
        """Whether it has any port of `host`."""
        if "*" in self.host:
            return host.endswith(self.host.removeprefix("*"))
        return host == self.host if self.port else host in LOOPBACK_NAMES

    def covers(self, origin: Origin) -> bool:
        """Whether it declares `origin`."""
        if self.host == "*":
            return origin.port == _PORTS.get(origin.scheme)
        return self.scheme == origin.scheme and self.port in (0, origin.port) and self.names(origin.host)

    def __str__(self) -> str:
        return "*" if self.host == "*" else re.sub(":0$", ":*", str(Origin(*self[:3])))


def _is_host(text: str) -> bool:
    """Brackets must hold an address."""
    try:
        return not text.startswith("[") or bool(ipaddress.ip_address(text[1:-1]))
    except ValueError:
        return False


def _entry(text: str) -> str:
    Endpoint.parse(text)
    return text


Entry = Annotated[StrictStr, AfterValidator(_entry)]


class Secret(NamedTuple):
    """One entry of `secrets`. It goes to `host` in headers, and also in `place`."""

    host: str
    place: str | None = None

    @classmethod
    def parse(cls, value: object) -> "Secret":
        """Read a host, or a table with `host` and `in`."""
        match value:
            case str(host):
                secret = cls(host)
            case {"host": str(host), **rest} if rest in ({}, *({"in": place} for place in ("query", "path", "body"))):
                secret = cls(host, str(rest["in"]) if rest else None)
            case _:
                raise ValueError(
                    'a secret needs its host. Write "api.example.com", or { host = "api.example.com", in = "query" } '
                    'with "query", "path" or "body"'
                )
        if secret.origin.scheme == "tcp":
            raise ValueError(f"{host!r} is not HTTP, where alone a secret can be put in. Declare the variable in env")
        return secret

    @property
    def origin(self) -> Origin:
        """The one that gets it."""
        return Origin.parse(self.host)

    @property
    def toml(self) -> str:
        """As it is declared."""
        return f'{{ host = "{self.host}", in = "{self.place}" }}' if self.place else f'"{self.host}"'

"""What a revision may do: the `[tool.sayso]` table, and the paths that it resolves to."""

import os
import re
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import AfterValidator, ConfigDict, Field, StrictBool, StrictStr

from sayso_approvals.record import Value

MAX_TIMEOUT_SECONDS = 600
MAX_MEMORY_MIB = 8192
_PORTS = {"http": 80, "https": 443}
_ORIGIN = re.compile(
    r"(?:(https?)://)?(\[[0-9a-f:.]+\]|[a-z0-9_](?:[a-z0-9_.-]{0,251}[a-z0-9])?)(?::(\d{1,5}))?/?", re.ASCII | re.I
)


class Origin(NamedTuple):
    """Where a request goes."""

    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Origin":
        """Read an entry of `network`: a bare host means HTTPS."""
        match = _ORIGIN.fullmatch(text)
        if not match or not 0 < int(match[3] or 1) < 65536:
            raise ValueError(
                f'{text!r} is not a host. Write "api.example.com" or "http://127.0.0.1:8080", with no path or wildcard'
            )
        return cls.of(match[1] or "https", match[2].strip("[]"), int(match[3]) if match[3] else None)

    @classmethod
    def of(cls, scheme: str, host: str, port: int | None) -> "Origin":
        """The origin of an HTTP or HTTPS URL with these parts."""
        return cls(scheme.lower(), host.lower(), _PORTS[scheme.lower()] if port is None else port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port == _PORTS[self.scheme] else f":{self.port}")


def _path(text: str) -> str:
    if not text or "\0" in text or len(text) > 1024:
        raise ValueError(f'{text[:40]!r} is not a path. Write "." for the whole workspace')
    if "*" in text:
        raise ValueError(f"{text!r} is a pattern, and patterns are not expanded. Name the folder or the file")
    if text.startswith("~"):
        raise ValueError(f"{text!r} starts with ~, which is not expanded. Write the absolute path")
    return text


def _variable(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", text):
        raise ValueError(f"{text!r} is not the name of an environment variable")
    return text


def _host(text: str) -> str:
    Origin.parse(text)
    return text


def _program(text: str) -> str:
    if not re.fullmatch(r"/?[\w+][\w.+/-]*", text, re.ASCII) or ("/" in text and not text.startswith("/")):
        raise ValueError(f'{text!r} is not a program. Write a name such as "git", or an absolute path')
    return text


_Paths = Annotated[tuple[Annotated[StrictStr, AfterValidator(_path)], ...], Field(max_length=64)]
_Variable = Annotated[StrictStr, AfterValidator(_variable)]
_Host = Annotated[StrictStr, AfterValidator(_host)]


def real_path(path: Path) -> str:
    """Where `path` leads. Links too many to follow lead nowhere, like a circle of them, and are left as spelled."""
    try:
        return os.path.realpath(path)
    except RecursionError:
        return os.path.abspath(path)


class Grants(Value):
    """What the declared permissions come to on this machine, in the order declared. An approval binds it."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    powers: tuple[str, ...] | None = None
    """Everything else, as KEY:VALUE. An approval of format 1 has None, and keeps to the powers of that format."""


class Permissions(Value):
    """The `[tool.sayso]` table. Whatever it does not name is denied."""

    model_config = ConfigDict(allow_inf_nan=False)

    read: _Paths = ()
    write: _Paths = ()
    env: tuple[_Variable, ...] = ()
    network: tuple[_Host, ...] = ()
    secrets: dict[_Variable, _Host] = Field(default_factory=dict)
    run: tuple[Annotated[StrictStr, AfterValidator(_program)], ...] = ()
    history: StrictBool = False
    timeout_seconds: float = Field(default=30, gt=0, le=MAX_TIMEOUT_SECONDS, strict=True)
    memory_mib: int = Field(default=512, ge=32, le=MAX_MEMORY_MIB, strict=True)

    def resolve(self, workspace: Path) -> Grants:
        """Where the declared paths lead right now."""
        return Grants(
            read=tuple(real_path(workspace / path) for path in self.read),
            write=tuple(real_path(workspace / path) for path in self.write),
        )

    def escapes(self, workspace: Path) -> list[str]:
        """The declared paths that a symbolic link in the workspace leads out of it."""
        return [path for path in (*self.read, *self.write) if _escapes(workspace / path, workspace)]


def _escapes(path: Path, workspace: Path) -> bool:
    def inside(place: Path) -> bool:
        return Path(real_path(place)).is_relative_to(workspace)

    # A path may name the workspace by an alias, so what counts is where each of its links really lies.
    planted = any(os.path.islink(step) and inside(step.parent) for step in (path, *path.parents))
    return (planted or Path(os.path.normpath(path)).is_relative_to(workspace)) and not inside(path)

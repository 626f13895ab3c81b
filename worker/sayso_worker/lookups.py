"""Fit a worker's lookups of names to the gateway.

Its answer for a name never changes, so each is remembered. aiodns, which aiohttp uses wherever it is installed, is made
to ask over TCP: the c-ares in its pycares reads `use-vc` in RES_OPTIONS, and then replaces that with its default flags.
"""

from __future__ import annotations

import _socket
import functools
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_REMEMBERED = 1024
_USE_TCP = 1
_UNSORTED = 1 << 7
"""To sort addresses it connects to each over UDP, which would be recorded as a refusal."""


class _Finder:
    """Finds nothing itself. It changes pycares as soon as that has been imported."""

    def find_spec(self, name: str, *_: Any) -> Any:
        if name != "pycares":
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name)
        if spec and spec.loader:
            run = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                run(module)
                _add_flag(module.Channel, "__init__", _USE_TCP)
                _add_flag(module.Channel, "getaddrinfo", _UNSORTED)

            spec.loader.exec_module = exec_module
        return spec


def _add_flag(kind: type, name: str, flag: int) -> None:
    real = getattr(kind, name)

    def method(*values: Any, flags: int | None = None, **options: Any) -> Any:
        return real(*values, flags=(flags or 0) | flag, **options)

    setattr(kind, name, method)


def install() -> None:
    """Call this before the extension imports anything."""
    _socket.getaddrinfo = functools.lru_cache(_MOST_REMEMBERED, typed=True)(_socket.getaddrinfo)
    sys.meta_path.insert(0, _Finder())

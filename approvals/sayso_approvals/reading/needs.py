"""Find the permissions that the code plainly uses and does not declare, so that one revision can add them all.

This enforces nothing, and sees only what is spelled out: literals, and names that are given one just once.
"""

import ast
import contextlib
import ipaddress
import json
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from sayso_approvals.endpoints import Endpoint, Origin
from sayso_approvals.manifest import Reserved
from sayso_approvals.permissions import Permissions
from sayso_approvals.reading.names import CONNECTS, Imports

_UNKNOWN = "\0"
"""Stands for the part of a text that is computed."""
_MOST_NAMED = 12
_SWITCHES = {"store": "store = true", "history": "history = true", "model_tokens": "model_tokens = 200000"}
_CTX_KEYS = {"store": "store", "history": "history", "complete": "model_tokens"}
_STARTS = re.compile(r"ctx\.run|subprocess\.(run|Popen|call|check_call|check_output)|asyncio\.create_subprocess_exec")
_READS = {"os.listdir", "os.scandir", "os.walk", "glob.glob", "sayso_worker.Image"}
_PATH_READS = {"read_text", "read_bytes", "iterdir", "glob", "rglob"}
_PATH_WRITES = {"write_text", "write_bytes", "touch", "unlink"}
_GIVEN = re.compile(r"HOME|TMPDIR|PATH|SAYSO_.*|(?i:.*_PROXY)")
_SECRET = re.compile(r"TOKEN|API_?KEY")

_Need = tuple[int, str, str]
"""A line, the key of a permission, and the entry that it needs."""


def missing_permissions(tree: ast.Module, permissions: Permissions, reserved: Reserved) -> dict[str, str]:
    """By key, a warning that ends in the whole line to write."""
    declared = dict(permissions)
    needs = [need for need in sorted(_Uses(tree).needs()) if need[1] in declared]
    missing: dict[str, dict[str, int]] = {}
    for line, key, entry in needs:
        if entry not in reserved.variables and not _covered(key, entry, declared):
            missing.setdefault(key, {}).setdefault(entry, line)
    hosts = [*declared.get("network", ()), *missing.get("network", ())]
    if len(hosts) == 1 and re.fullmatch(r"(https?://)?[^*/]+", hosts[0]):  # Then a token can only be for that host.
        for name in list(filter(_SECRET.search, missing.get("env", ()))):
            missing.setdefault("secrets", {})[name] = missing["env"].pop(name)
    return {
        key: f"line {min(entries.values())}: it needs a permission that it lacks. Write under [tool.sayso]: "
        + _line(key, list(entries)[:_MOST_NAMED], declared[key], next(iter(hosts), "api.example.com"))
        for key, entries in missing.items()
        if entries
    }


def _line(key: str, entries: list[str], declared: Any, host: str) -> str:
    if key in _SWITCHES:
        return _SWITCHES[key]
    value = {**declared, **dict.fromkeys(entries, host)} if key == "secrets" else [*declared, *entries]
    return f"{key} = {json.dumps(value, ensure_ascii=False, separators=(', ', ' = '))}"


def _covered(key: str, entry: str, declared: dict[str, Any]) -> bool:
    if key in _SWITCHES:
        return bool(declared[key])
    if key == "network":
        origin = Origin(*Endpoint.parse(entry)[:3])
        endpoints = map(Endpoint.parse, declared[key])
        return any(each.covers(origin) or each.covers(origin._replace(scheme="tcp")) for each in endpoints)
    if key in ("read", "write"):
        grants = [posixpath.normpath(each) for each in (*declared["write"], *declared[key])]
        path = posixpath.normpath(entry)
        # Where the workspace lies is not known here, so a path and a grant of different kinds may well meet.
        unlike = any(posixpath.isabs(each) != posixpath.isabs(path) for each in grants)
        return unlike or any(each in (".", "/") or f"{path}/".startswith(f"{each}/") for each in grants)
    return entry in declared[key] or (key == "env" and entry in declared.get("secrets", ()))


class _Uses:
    def __init__(self, tree: ast.Module) -> None:
        self._imports = Imports(tree)
        self._nodes = list(ast.walk(tree))
        bound = Counter(
            node.arg if isinstance(node, ast.arg) else node.id
            for node in self._nodes
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        )
        self._values: dict[str, ast.expr] = {}
        for node in self._nodes:
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    self._values |= {name: value} if bound[name] == 1 else {}

    def needs(self) -> Iterator[_Need]:
        calls = [(self._name(node.func), node) for node in self._nodes if isinstance(node, ast.Call)]
        connects = any(name == "ctx.http" or CONNECTS.fullmatch(name) for name, _ in calls)
        for name, call in calls:
            yield from ((call.lineno, *need) for need in self._of_call(name, call, connects=connects))
        for node in self._nodes:
            match node:
                case ast.Attribute(ast.Name("ctx"), member) if member in _CTX_KEYS:
                    yield node.lineno, _CTX_KEYS[member], ""
                case ast.Subscript(table, key, ast.Load()) if self._name(table) == "os.environ":
                    yield from ((node.lineno, *need) for need in _variable("env", self._text(key)))

    def _of_call(self, name: str, call: ast.Call, *, connects: bool) -> Iterator[tuple[str, str]]:
        first = self._text(call.args[0]) if call.args else _UNKNOWN
        method = call.func.attr if isinstance(call.func, ast.Attribute) else ""
        if name in ("os.getenv", "os.environ.get", "ctx.secret"):
            yield from _variable("secrets" if name == "ctx.secret" else "env", first)
        elif _STARTS.fullmatch(name):
            yield from [("run", first)] if re.fullmatch(r"[\w./+-]+", first) else []
        elif name == "open":
            yield from _file(self._mode(call, 1), first)
        elif name in _READS:
            yield from _file("read", re.sub(r"[*?[]", _UNKNOWN, first))
        elif isinstance(call.func, ast.Attribute) and method in {"open", *_PATH_READS, *_PATH_WRITES}:
            key = self._mode(call, 0) if method == "open" else "read" if method in _PATH_READS else "write"
            yield from _file(key, self._text(call.func.value))
        sends = name in ("ctx.http", "urllib.request.Request") or CONNECTS.fullmatch(name)
        if sends or (connects and method in ("get", "post", "put", "patch", "delete", "request")):
            urls = [*call.args[:2], *(each.value for each in call.keywords if each.arg in ("url", "base_url"))]
            yield from (("network", entry) for url in urls if (entry := _entry(self._text(url))))

    def _name(self, node: ast.expr) -> str:
        match node:
            case ast.Attribute(ast.Name("ctx"), member):
                return f"ctx.{member}"
            case ast.Name("open"):
                return self._imports.dotted(node) or "open"
        return self._imports.dotted(node)

    def _mode(self, call: ast.Call, place: int) -> str:
        modes = [*call.args[place : place + 1], *(each.value for each in call.keywords if each.arg == "mode")]
        return "write" if any(set(self._text(mode)) & set("wax+") for mode in modes) else "read"

    def _text(self, node: ast.expr, depth: int = 5) -> str:
        """A text, a path or a list's first item, as far as it is known."""
        match node if depth else None:
            case ast.Constant(str(text)):
                return text[:300]
            case ast.Name(name) if name in self._values:
                return self._text(self._values[name], depth - 1)
            case ast.Attribute(ast.Name("ctx"), "workspace"):
                return "."
            case ast.FormattedValue(inner) | ast.List([inner, *_]) | ast.Tuple([inner, *_]):
                return self._text(inner, depth - 1)
            case ast.JoinedStr([*parts]):
                return "".join(self._text(part, depth - 1) for part in parts[:3]) + _UNKNOWN * (len(parts) > 3)
            case ast.BinOp(left, ast.Add() | ast.Div() as operator, right):
                return ("/" * isinstance(operator, ast.Div)).join(self._text(each, depth - 1) for each in (left, right))
            case ast.Call(function, [*parts]) if self._name(function) in ("pathlib.Path", "os.path.join"):
                return "/".join(self._text(part, depth - 1) for part in parts[:3]) + _UNKNOWN * (len(parts) > 3)
        return _UNKNOWN


def _variable(key: str, name: str) -> Iterator[tuple[str, str]]:
    if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and not _GIVEN.fullmatch(name):
        yield key, name


def _file(key: str, path: str) -> Iterator[tuple[str, str]]:
    known, computed, _ = path.partition(_UNKNOWN)
    known = known[: known.rfind("/") + 1] if computed else known
    if known and not known.startswith(("/dev/", "/proc/", "/sys/", "/etc/", "/usr/", "~")):
        yield key, posixpath.normpath(known) + "/" * (key == "write" and bool(computed))


def _entry(url: str) -> str | None:
    """The entry of `network` for a URL whose host is known."""
    if not (found := re.match(r"https?://[^/?#\0{%]+(?=[/?#]|$)", url)):
        return None
    with contextlib.suppress(ValueError):
        parts = urlsplit(found[0])
        entry = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        Endpoint.parse(entry)
        return entry if _is_address(parts.hostname or "") else entry.removeprefix("https://")
    return None


def _is_address(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return host == "localhost"

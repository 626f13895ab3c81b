"""The source of an extension around an MCP server. Whatever the server said goes into it only as a literal."""

import json
import pprint
import re
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from sayso.extensions.reserved import RESERVED
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.reading import read_manifest
from sayso_approvals.record import JsonObject
from sayso_worker.mcp import fingerprint

LISTING_TOOL = "list_server_tools"


@dataclass(frozen=True)
class Wrapping:
    """What the person asked to have wrapped: a `command`, or a `url`."""

    id: str
    update: str
    """The command that wraps it again."""
    command: Sequence[str] = ()
    url: str = ""
    token: str = ""
    token_header: str = "Authorization"
    dependencies: Sequence[str] = ()
    permissions: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[str] = ()
    """Those to take, if not all."""
    prefix: str = ""


def listing_source(wrapping: Wrapping) -> str:
    """An extension with the same permissions, whose one tool gives the server's tools."""
    return f"{_head(wrapping, [])}\n\n@tool\ndef {LISTING_TOOL}(ctx):\n    return server.list_tools(ctx)\n"


def wrapped_source(wrapping: Wrapping, offered: object) -> tuple[str, list[str], dict[str, str]]:
    """The extension, the names of its tools, and why each tool that cannot be declared was left out."""
    tools = _by_name(offered)
    if unknown := [name for name in wrapping.tools if name not in tools]:
        raise SaysoError(Code.USAGE, f"the server has no tool {unknown[0]}", f"It has: {', '.join(tools)[:2000]}.")
    taken, left_out = [], {}
    for name in dict.fromkeys(wrapping.tools or tools):
        if fault := _fault(wrapping, tools[name]):
            left_out[name] = fault
        else:
            taken.append(tools[name])
    if not taken or (wrapping.tools and left_out):
        reasons = "\n".join(f"{name}: {why}" for name, why in left_out.items()) or "It lists none."
        raise SaysoError(Code.SOURCE_INVALID, "the server's tools cannot be declared", reasons)
    source = _source(wrapping, taken)
    try:
        manifest = read_manifest(wrapping.id, source.encode(), RESERVED)
    except SaysoError as error:
        raise SaysoError(error.code, error.message, f"{error.hint}\nPick fewer tools with --tool NAME.") from None
    return source, [tool.name for tool in manifest.tools], left_out


def _by_name(offered: object) -> dict[str, JsonObject]:
    tools: dict[str, JsonObject] = {}
    listed: list[Any] = offered if isinstance(offered, list) else [None]
    for tool in listed:
        match tool:
            case {"name": str(name), "inputSchema": dict()} if name not in tools:
                tools[name] = tool
            case _:
                hint = "Each needs a name of its own, and an inputSchema."
                raise SaysoError(Code.PROTOCOL_ERROR, "the server's list of tools is malformed", hint)
    return tools


def _fault(wrapping: Wrapping, tool: JsonObject) -> str:
    try:
        read_manifest(wrapping.id, _source(wrapping, [tool]).encode(), RESERVED)
    except SaysoError as error:
        return re.sub(r"^line \d+: ", "", error.hint.partition("\n")[0])
    return ""


def _source(wrapping: Wrapping, tools: Sequence[JsonObject]) -> str:
    return "\n\n".join([_head(wrapping, tools), *(_declaration(wrapping, tool) for tool in tools)])


def _head(wrapping: Wrapping, tools: Sequence[JsonObject]) -> str:
    if wrapping.url:
        kind, arguments = "HttpServer", [repr(wrapping.url)]
        arguments += [f"token={wrapping.token!r}", f"header={wrapping.token_header!r}"] if wrapping.token else []
    else:
        kind, arguments = "StdioServer", [repr(list(wrapping.command))]
    fingerprints = "".join(f"        {tool['name']!r}: {fingerprint(tool)!r},\n" for tool in tools)
    arguments += [f"tools={{\n{fingerprints}    }}", f"update={wrapping.update!r}"]
    purpose = f"The tools of the MCP server {wrapping.url or shlex.join(wrapping.command)}"
    return "\n".join(
        [
            *(f"# {line}" for line in ("/// script", *_block(wrapping), "///")),
            f"{purpose!r}\n",
            "from sayso_worker import tool",
            f"from sayso_worker.mcp import {kind}\n",
            f"server = {kind}(",
            *(f"    {argument}," for argument in arguments),
            ")\n",
        ]
    )


def _block(wrapping: Wrapping) -> Iterator[str]:
    permissions = dict(wrapping.permissions)
    if wrapping.url:
        entry = _entry(wrapping.url)
        permissions["network"] = [entry, *permissions.get("network", ())]
        permissions["secrets"] = {
            **permissions.get("secrets", {}),
            **({wrapping.token: entry} if wrapping.token else {}),
        }
    else:
        permissions["run"] = [wrapping.command[0]]
    if wrapping.dependencies:
        yield f"dependencies = {_toml(wrapping.dependencies)}"
    yield "[tool.sayso]"
    yield from (f"{key} = {_toml(value)}" for key, value in permissions.items() if value or value == 0)


def _entry(url: str) -> str:
    """The entry of `network` for a URL."""
    try:
        parts = urlsplit(url)
    except ValueError:
        parts = urlsplit("")
    if parts.scheme not in ("http", "https") or not parts.netloc or "@" in parts.netloc:
        hint = "Write https://HOST/PATH, with no password in it. Name the variable that holds a token with --token."
        raise SaysoError(Code.USAGE, "--url is not the address of a server", hint)
    return f"{parts.scheme}://{parts.netloc}"


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(", ", " = "))


def _declaration(wrapping: Wrapping, tool: JsonObject) -> str:
    name = re.sub(r"[^\w-]", "_", wrapping.prefix + tool["name"], flags=re.ASCII)
    if name in RESERVED.tools or not re.match(r"[A-Za-z_]", name):
        name = f"{wrapping.id}_{name}"
    schema = {key: value for key, value in tool["inputSchema"].items() if key not in ("$schema", "$id")}
    return (
        f"@tool(\n    name={name!r},\n"
        f"    description={_literal(tool.get('description') or '')},\n"
        f"    input_schema={_literal(schema)},\n)\n"
        f"def call_{name.replace('-', '_')}(ctx, **arguments):\n"
        f"    return server.call(ctx, {tool['name']!r}, arguments)\n"
    )


def _literal(value: object) -> str:
    """On several lines if it is long. None of them can begin with text of the server's, as a script block would."""
    text = pprint.pformat(value, width=100, sort_dicts=False)
    return textwrap.indent(text, " " * 8).lstrip()

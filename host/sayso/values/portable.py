"""A tool's schema in a form that every provider and MCP client takes. One that they refuse fails every request."""

import copy
import re
from itertools import count
from typing import Any
from urllib.parse import unquote

from sayso_approvals.reading.schemas import subschemas
from sayso_approvals.record import JsonObject

_LONGEST_KEY = 64
_KEY = re.compile(rf"[A-Za-z0-9_.-]{{1,{_LONGEST_KEY}}}")


def stand_ins(schema: JsonObject) -> dict[str, str]:
    """For each property whose name Anthropic refuses, such as `$top`, the name that a model is given in its place."""
    names = {name for part in subschemas(schema) for name in part.get("properties", ())}
    chosen: dict[str, str] = {}
    for name in sorted(name for name in names if not _KEY.fullmatch(name)):
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name).strip("_")[: _LONGEST_KEY - 8] or "argument"
        if plain in names:
            plain = next(free for number in count(len(names)) if (free := f"{plain}_{number}") not in names)
        names.add(plain)
        chosen[name] = plain
    return chosen


def portable(schema: JsonObject) -> JsonObject:
    """A schema that allows the same arguments, under the names of `stand_ins`."""
    schema, names = copy.deepcopy(schema), stand_ins(schema)
    for part in list(subschemas(schema)):
        kinds = part.get("type", ())
        if "items" in part or "array" in ([kinds] if isinstance(kinds, str) else kinds):
            part["items"] = _spelled_out(part.get("items", True))  # OpenAI wants it, and as an object.
        if "properties" in part:
            part["properties"] = dict(_property(name, each, names) for name, each in part["properties"].items())
        if "required" in part:
            part["required"] = [names.get(name, name) for name in part["required"]]
        if "$ref" in part:
            part["$ref"] = re.sub(r"(?<=/properties/)[^/]+", lambda at: names.get(_name(at[0]), at[0]), part["$ref"])
    return schema


def _property(name: str, schema: Any, names: dict[str, str]) -> tuple[str, JsonObject]:
    schema = _spelled_out(schema)
    if name in names:
        schema["description"] = f"Stands for {name}. {schema.get('description', '')}".strip()
    return names.get(name, name), schema


def _spelled_out(schema: Any) -> Any:
    return {} if schema is True else {"not": {}} if schema is False else schema


def _name(step: str) -> str:
    """The name that one step of a JSON pointer stands for."""
    return unquote(step).replace("~1", "/").replace("~0", "~")

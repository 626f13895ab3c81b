"""Check a schema that an author wrote by hand."""

import re
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from typing import Any

from sayso_approvals.nesting import MAX_NESTING, nests_too_deeply
from sayso_approvals.problems import Problem
from sayso_approvals.record import JsonObject

_NOT_AT_THE_TOP = ("anyOf", "oneOf", "allOf", "not", "enum", "const", "$ref")
_MOST_REPEATED = 10_000


def check_depth(schema: JsonObject, line: int) -> None:
    """Refuse a schema that is nested more deeply than JSON may be."""
    if nests_too_deeply(schema):
        raise Problem(line, f"the schema is nested more than {MAX_NESTING} deep", "Flatten it.")


def check_schema(schema: Any, line: int) -> JsonObject:
    """Return `schema` if providers will accept it and arguments can be checked against it."""
    from jsonschema import Draft202012Validator, SchemaError

    if not isinstance(schema, dict):
        raise Problem(line, "input_schema is not a dict", 'Write {"type": "object", "properties": {...}}.')
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise Problem(line, f"input_schema is not valid at {error.json_path}", f"{error.message[:200]}.") from None
    except OverflowError:
        raise Problem(line, "input_schema has a pattern with too large a count", "Lower it.") from None
    if schema.get("type") != "object" or any(key in schema for key in _NOT_AT_THE_TOP):
        raise Problem(
            line,
            "providers reject a schema whose top level is not a plain object",
            f'Give it "type": "object", and move any {", ".join(_NOT_AT_THE_TOP)} into a property.',
        )
    schema.pop("$schema", None)  # The dialect is always 2020-12.
    parts = list(subschemas(schema))
    keywords = {keyword for part in parts for keyword in part}
    if unsupported := keywords & {"$schema", "$id", "$dynamicRef"}:
        raise Problem(line, f"input_schema uses {min(unsupported)}", 'Remove it; refer to parts as "#/$defs/name".')
    if {"patternProperties", "unevaluatedProperties"} <= keywords:
        raise Problem(line, "unevaluatedProperties cannot be bounded beside patterns", "Use additionalProperties.")
    _check_references(parts, line)
    _check_patterns(parts, line)
    return {"properties": {}} | schema


def subschemas(schema: JsonObject) -> Iterator[JsonObject]:
    """`schema`, and every schema in it that is not just true or false."""
    from referencing.jsonschema import DRAFT202012

    yield schema
    for child in DRAFT202012.subresources_of(schema):
        if isinstance(child, dict):
            yield from subschemas(child)


def _check_patterns(parts: list[JsonObject], line: int) -> None:
    """The host's matcher can give up on a search, but not on compiling, which writes each repeat out in full."""
    patterns = {part["pattern"] for part in parts if "pattern" in part}
    patterns |= {pattern for part in parts for pattern in part.get("patternProperties", ())}
    if any(re.search(r"\(\?[a-zA-Z-]*x|\[:\^?[\w =:.-]+:\]", pattern) for pattern in patterns):
        # JSON Schema has neither, and the matcher would read them otherwise than they are measured here.
        raise Problem(line, "a pattern uses (?x) or a class such as [:alpha:]", "Write it plainly, as in [A-Za-z].")
    parse = re._parser.parse  # type: ignore[attr-defined]
    if sum(max(_written_out(parse(pattern)) - len(pattern), 0) for pattern in patterns) > _MOST_REPEATED:
        cause = f"the repeats in the patterns come to over the limit of {_MOST_REPEATED:,} characters"
        raise Problem(line, cause, "Lower the counts, or use minLength.")


def _written_out(node: Any) -> int:
    """The size of a parsed pattern, with a copy of a repeated part for each time that it must match, and one more."""
    match node:
        case (operator, (int(least), int(), body)) if str(operator).endswith("_REPEAT"):
            return (least + 1) * max(_written_out(body), 1)
        case (int(), int()):
            return 1
    children = getattr(node, "data", node)
    return sum(map(_written_out, children)) if isinstance(children, list | tuple) else 0


def _check_references(parts: list[JsonObject], line: int) -> None:
    """Refuse a $ref that leads nowhere, or back to where it began while still about the same value."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    resolver = Registry[Any]().with_resource("", DRAFT202012.create_resource(parts[0])).crawl().resolver()
    applies = {id(part): list(map(id, _in_place(part))) for part in parts}
    for part in parts:
        if "$ref" in part:
            try:
                target = resolver.lookup(part["$ref"]).contents
            except (Unresolvable, ValueError, TypeError):
                target = None
            if not isinstance(target, bool) and id(target) not in applies:
                cause = f"the $ref {part['$ref'][:80]!r} leads nowhere in the schema"
                raise Problem(line, cause, 'Use "#/$defs/name".')
            applies[id(part)].append(id(target))
    try:
        TopologicalSorter(applies).prepare()
    except CycleError:
        raise Problem(line, "a $ref leads in a circle", "Recur only through properties or items.") from None


def _in_place(schema: JsonObject) -> Iterator[Any]:
    """The subschemas that apply to the same value as `schema`."""
    yield from (schema[key] for key in ("not", "if", "then", "else") if key in schema)
    yield from (option for key in ("allOf", "anyOf", "oneOf") for option in schema.get(key, []))
    yield from schema.get("dependentSchemas", {}).values()

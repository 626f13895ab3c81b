"""Check a call's arguments against a schema that a model may have written, in bounded time."""

import time
from collections.abc import Hashable, Iterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache, cached_property
from importlib import import_module
from typing import Any

from sayso.values.portable import stand_ins
from sayso_approvals.nesting import MAX_NESTING, nests_too_deeply
from sayso_approvals.record import JsonObject

_SECONDS = 0.25
_deadline: ContextVar[float] = ContextVar("deadline")
_SCALARS = {"string": (str,), "integer": (int,), "number": (int, float), "boolean": (bool,)}
_TYPE_ALONE = {"type", "title", "description", "default"}
_PLAIN = _TYPE_ALONE | {"minLength"}
_PROPERTIES_ALONE = _TYPE_ALONE | {"properties", "required", "additionalProperties"}


class Schema:
    """One JSON Schema 2020-12. Nothing is coerced, `format` is not asserted, and no reference is fetched."""

    def __init__(self, schema: JsonObject) -> None:
        self._schema = schema

    def problem(self, arguments: JsonObject) -> str | None:
        """Why `arguments` do not fit, if they do not."""
        if self._plainly_fits(arguments):
            return None
        if nests_too_deeply(arguments):
            return f"they are nested more than {MAX_NESTING} deep"
        self._start_clock()
        try:
            errors = [error for _, error in zip(range(5), self._validator.iter_errors(arguments), strict=False)]
        except (TimeoutError, RecursionError):
            return (
                f"checking them took over {_SECONDS} s or never ends; the schema needs simpler patterns or references"
            )
        except Exception as error:  # Such as a number too large to divide, or a pattern that only `re` can read.
            return f"the schema cannot check them ({type(error).__name__}: {str(error)[:200]})"
        return "; ".join(map(_worded, errors)) or None

    def meant(self, arguments: JsonObject) -> JsonObject:
        """Arguments as a model meant them, before they are checked.

        A name from `portable` becomes the schema's own. `null` for an optional property that cannot be null means
        that it is left out, because some models send every property.
        """
        if self._plainly_fits(arguments):
            return arguments.copy()
        self._start_clock()
        with suppress(Exception):  # Whatever keeps the schema from being applied, `problem` reports.
            arguments = self._meant(arguments, [self._schema])
        return arguments

    def typed(self, arguments: JsonObject) -> JsonObject:
        """Arguments that fit, with an `int` for each integer that was spelled like 2.0, as JSON Schema allows."""
        if self._plainly_fits(arguments):
            return arguments.copy()
        typed: JsonObject = self._with_integers(arguments, [self._schema])
        return typed

    def _plainly_fits(self, arguments: JsonObject) -> bool:
        """Many calls give scalars to properties that ask only for a type. Those need no validator, nor its import."""
        types = self._plain_types
        if types is None or type(arguments) is not dict:
            return False
        for name, value in arguments.items():
            if type(value) not in types.get(name, ()) or value == "":  # It may be under a minLength of 1.
                return False
        return all(map(arguments.__contains__, self._schema.get("required", ())))

    @cached_property
    def _plain_types(self) -> dict[str, tuple[type, ...]] | None:
        """The types that are sure to fit each such property. None if the schema says more about the whole."""
        if self._schema.get("type") != "object" or self._schema.keys() - _PROPERTIES_ALONE:
            return None
        return {
            name: _SCALARS.get(str(each.get("type")), ())
            for name, each in self._schema.get("properties", {}).items()
            if isinstance(each, dict) and each.keys() <= _PLAIN and each.get("minLength", 0) in (0, 1)
        }

    def _start_clock(self) -> None:
        _ = self._validator  # Its imports are not on the clock.
        _deadline.set(time.monotonic() + _SECONDS)

    @cached_property
    def _validator(self) -> Any:
        from referencing import Registry

        if "pattern" in (text := str(self._schema)):
            import_module("regex")
        return _validator_class("unevaluated" in text)(self._schema, registry=Registry())

    def _meant(self, value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, list | dict) or not (schemas := self._applying(schemas)):
            return value
        if isinstance(value, list):
            return [self._meant(each, _of_item(schemas, index)) for index, each in enumerate(value)]
        declared = {name for schema in schemas for name in schema.get("properties", ())}
        meant = {}
        for given, each in value.items():
            own: str = self._own_names.get(given) or given
            name = own if own in declared and own not in value else given
            if each is not None or name not in declared or not self._is_left_out(name, schemas):
                meant[name] = self._meant(each, _of_property(schemas, name))
        return meant

    def _is_left_out(self, name: str, schemas: list[JsonObject]) -> bool:
        declaring = [schema for schema in schemas if name in schema.get("properties", ())]
        nullable = any(self._validator.evolve(schema=each["properties"][name]).is_valid(None) for each in declaring)
        return not nullable and any(name not in schema.get("required", ()) for schema in declaring)

    def _with_integers(self, value: Any, schemas: list[Any]) -> Any:
        if not isinstance(value, float | list | dict) or not (schemas := self._applying(schemas)):
            return value
        if isinstance(value, list):
            return [self._with_integers(each, _of_item(schemas, index)) for index, each in enumerate(value)]
        if isinstance(value, dict):
            return {name: self._with_integers(each, _of_property(schemas, name)) for name, each in value.items()}
        kinds = str([schema.get("type") for schema in schemas])
        return int(value) if value.is_integer() and "integer" in kinds and "number" not in kinds else value

    def _applying(self, schemas: list[Any]) -> list[JsonObject]:
        """`schemas`, and all that they refer to or are made of, each once."""
        found: dict[int, JsonObject] = {}
        waiting = schemas.copy()
        while waiting:
            if isinstance(schema := waiting.pop(), dict) and id(schema) not in found:
                found[id(schema)] = schema
                waiting += (option for key in ("allOf", "anyOf", "oneOf") for option in schema.get(key, ()))
                waiting += [self._resolver.lookup(schema["$ref"]).contents] if "$ref" in schema else []
        return list(found.values())

    @cached_property
    def _own_names(self) -> dict[str, str]:
        return {stand_in: name for name, stand_in in stand_ins(self._schema).items()}

    @cached_property
    def _resolver(self) -> Any:
        from referencing import Registry
        from referencing.jsonschema import DRAFT202012

        return Registry[Any]().with_resource("", DRAFT202012.create_resource(self._schema)).crawl().resolver()


def _of_item(schemas: list[JsonObject], index: int) -> list[Any]:
    return [
        first[index] if index < len(first := each.get("prefixItems", ())) else each.get("items") for each in schemas
    ]


def _of_property(schemas: list[JsonObject], name: str) -> list[Any]:
    return [schema.get("properties", {}).get(name, schema.get("additionalProperties")) for schema in schemas]


def _worded(error: Any) -> str:
    message = error.message if len(error.message) < 240 else f"{error.message[:100]} ... {error.message[-120:]}"
    return f"{error.json_path.removeprefix('$.')[:100]}: {message}" if error.path else str(message)


def _time_left() -> float:
    if (left := _deadline.get() - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    import regex  # Unlike `re`, it can give up.

    return regex.search(pattern, text, timeout=_time_left()) is not None


def _identity(value: Any) -> Hashable:
    """Equal for equal JSON values: 1 is 1.0, but not true."""
    if isinstance(value, dict):
        return frozenset((key, _identity(each)) for key, each in value.items())
    return tuple(map(_identity, value)) if isinstance(value, list) else (isinstance(value, bool), value)


@cache
def _validator_class(timed_steps: bool) -> Any:
    """The standard validator, with a bounded version of each keyword that could take exponential or quadratic time."""
    from jsonschema import Draft202012Validator, ValidationError, validators

    standard = Draft202012Validator.VALIDATORS
    Errors = Iterator[ValidationError]

    def pattern(validator: Any, expected: str, instance: Any, schema: JsonObject) -> Errors:
        if isinstance(instance, str) and not _matches(expected, instance):
            yield ValidationError(f"{instance!r} does not match {expected!r}")

    def pattern_properties(validator: Any, patterns: JsonObject, instance: Any, schema: JsonObject) -> Errors:
        for key in instance if isinstance(instance, dict) else ():
            for expected, subschema in patterns.items():
                if _matches(expected, key):
                    yield from validator.descend(instance[key], subschema, path=key)

    def additional_properties(validator: Any, allowed: Any, instance: Any, schema: JsonObject) -> Errors:
        if isinstance(instance, dict):
            named, patterns = schema.get("properties", {}), schema.get("patternProperties", ())
            for key in instance:
                if key in named or any(_matches(expected, key) for expected in patterns):
                    continue
                if allowed is False:
                    yield ValidationError(f"{key!r} is not expected; it takes: {', '.join(named) or 'nothing'}")
                else:
                    yield from validator.descend(instance[key], allowed, path=key)

    def unique_items(validator: Any, unique: bool, instance: Any, schema: JsonObject) -> Errors:
        if unique and isinstance(instance, list) and len(set(map(_identity, instance))) < len(instance):
            yield ValidationError("its items are not unique")

    def reference(validator: Any, target: str, instance: Any, schema: JsonObject) -> Errors:
        _time_left()
        yield from standard["$ref"](validator, target, instance, schema)

    def evolve(validator: Any, **changes: Any) -> Any:
        _time_left()
        return step(validator, **changes)

    bounded = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": unique_items,
        "$ref": reference,
    }
    extended = validators.extend(Draft202012Validator, bounded)  # type: ignore[no-untyped-call]
    if timed_steps:  # The unevaluated* keywords go through subschemas again, by a way that passes no other keyword.
        step, extended.evolve = extended.evolve, evolve
    return extended

"""Turn type annotations into JSON Schema."""

import ast
import json
from typing import Any

from sayso_approvals.problems import Problem
from sayso_approvals.reading.names import Imports
from sayso_approvals.record import JsonObject

_SCALARS = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "NoneType": "null"}
_ARRAYS = {"list", "List", "Sequence", "Iterable", "Collection"}
_OBJECTS = {"dict", "Dict", "Mapping"}
_MOST_PARTS = 5000  # Aliases that refer to each other can expand exponentially.
_CHARACTERS_A_PART = 100
_WRAPPERS = ("Annotated", "Required", "NotRequired", "ReadOnly")
_FIX = "Use str, int, float, bool, list, dict, Literal, a union or a TypedDict, or pass @tool(input_schema={...})."


def literal(node: ast.expr, what: str) -> Any:
    """The value of a literal that is also JSON."""
    try:
        value = ast.literal_eval(node)
    except (ValueError, TypeError, SyntaxError, OverflowError):
        raise Problem(
            node.lineno, f"{what} is computed", "Write it as a literal, so that it can be reviewed."
        ) from None
    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (ValueError, TypeError):
        raise Problem(node.lineno, f"{what} is not JSON", "Use valid text, numbers, lists and dicts.") from None


def object_schema(properties: JsonObject, required: list[str], *, closed: bool = True) -> JsonObject:
    """The schema of an object with these properties."""
    schema: JsonObject = {"type": "object", "properties": properties}
    if required:
        schema["required"] = required
    if closed:
        schema["additionalProperties"] = False
    return schema


class Annotations:
    """Reads annotations, following the aliases and TypedDicts at the top level of one module."""

    def __init__(self, tree: ast.Module, imports: Imports) -> None:
        self._imports = imports
        self._defined: dict[str, ast.expr | ast.ClassDef] = {}
        self._open: list[str] = []
        self._parts = 0
        for node in tree.body:
            match node:
                case ast.ClassDef(name=name):
                    self._defined[name] = node
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    self._defined[name] = value
                case _ if type(node).__name__ == "TypeAlias":  # `type X = ...`, from Python 3.12.
                    self._defined[vars(node)["name"].id] = vars(node)["value"]

    def schema(self, node: ast.expr | None) -> JsonObject:
        """The schema that an annotation stands for. No annotation allows any value."""
        if node is None:
            return {}
        self._count(node)
        match node:
            case ast.Constant(value=None):
                return {"type": "null"}
            case ast.Constant(value=str(text)):
                self._count(node, len(text))
                return self.schema(_unquote(text, node))
            case ast.BinOp(left, ast.BitOr(), right):
                return self._union([left, right])
            case ast.Name(id=name) if name in self._defined:
                return self._expand(name, node.lineno)
            case ast.Call(function, [_, ast.Dict(keys, values)], keywords) if self._name(function) == "TypedDict":
                names = [str(literal(key or node, "a TypedDict's key")) for key in keys]
                return self._fields(dict(zip(names, values, strict=True)), keywords, [])
            case ast.Subscript(base, inner):
                schema = self._generic(self._name(base), inner.elts if isinstance(inner, ast.Tuple) else [inner])
            case _:
                schema = self._generic(self._name(node), [])
        if schema is None:
            fix = "Name the parameter ctx." if self._imports.dotted(node) == "sayso_worker.Context" else _FIX
            raise Problem(node.lineno, f"a model cannot pass a {ast.unparse(node)[:60]}: arguments are JSON", fix)
        return schema

    def _count(self, node: ast.expr, characters: int = 0) -> None:
        self._parts += 1 + characters // _CHARACTERS_A_PART
        if self._parts > _MOST_PARTS:
            raise Problem(node.lineno, f"the annotations expand to over {_MOST_PARTS} parts", "Simplify them.")

    def _name(self, node: ast.expr) -> str:
        return (self._imports.dotted(node) or ast.unparse(node)).rpartition(".")[2]

    def _generic(self, name: str, arguments: list[ast.expr]) -> JsonObject | None:
        match arguments:
            case [] if name in _SCALARS:
                return {"type": _SCALARS[name]}
            case [] if name in ("Any", "object"):
                return {}
            case [] | [_] if name in _ARRAYS:
                return {"type": "array", "items": self.schema(arguments[0]) if arguments else {}}
            case [] if name in _OBJECTS:
                return {"type": "object"}
            case [key, value] if name in _OBJECTS and _is_text(self.schema(key)):
                return {"type": "object", "additionalProperties": self.schema(value) or True}
            case [_, *_] if name == "Literal":
                values = [literal(argument, "a Literal's value") for argument in arguments]
                self._count(arguments[0], len(repr(values)))
                kinds = {_SCALARS.get(type(value).__name__) for value in values}
                return ({"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}) | {"enum": values}
            case [inner] if name == "Optional":
                return self._union([inner, ast.copy_location(ast.Constant(None), inner)])
            case [_, *_] if name == "Union":
                return self._union(arguments)
            case [inner, ast.Constant(value=str(text)) as note, *_] if name == "Annotated":
                self._count(note, len(text))
                return self.schema(inner) | {"description": literal(note, "the description")}
            case [inner, *_] if name in _WRAPPERS:
                return self.schema(inner)
        return None

    def _union(self, members: list[ast.expr]) -> JsonObject:
        options: list[JsonObject] = []
        for schema in map(self.schema, members):
            options += [option for option in schema.get("anyOf", [schema]) if option not in options]
        return {} if {} in options else options[0] if len(options) == 1 else {"anyOf": options}

    def _expand(self, name: str, line: int) -> JsonObject:
        if name in self._open:
            raise Problem(line, f"{name} refers to itself", "Pass @tool(input_schema={...}) with $defs instead.")
        self._open.append(name)
        try:
            definition = self._defined[name]
            return (
                self._typed_dict(definition, line) if isinstance(definition, ast.ClassDef) else self.schema(definition)
            )
        finally:
            self._open.pop()

    def _typed_dict(self, node: ast.ClassDef, line: int) -> JsonObject:
        parents = [base for base in node.bases if self._name(base) != "TypedDict"]
        if not node.bases or any(self._name(parent) not in self._defined for parent in parents):
            raise Problem(line, f"a model cannot pass a {node.name}: it is not a TypedDict", _FIX)
        fields = {
            field.target.id: field.annotation
            for field in node.body
            if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name)
        }
        return self._fields(fields, node.keywords, parents)

    def _fields(self, fields: dict[str, ast.expr], keywords: list[ast.keyword], parents: list[ast.expr]) -> JsonObject:
        properties: JsonObject = {}
        required: list[str] = []
        for inherited in map(self.schema, parents):
            properties |= inherited.get("properties", {})
            required += inherited.get("required", [])
        total = all(literal(keyword.value, "total") for keyword in keywords if keyword.arg == "total")
        for name, annotation in fields.items():
            self._count(annotation, len(name))
            properties[name] = self.schema(annotation)
            if self._required(annotation, total):
                required.append(name)
        schema = object_schema(properties, list(dict.fromkeys(required)))
        for keyword in keywords:
            if keyword.arg == "extra_items":
                schema["additionalProperties"] = self.schema(keyword.value) or True
        return schema

    def _required(self, node: ast.expr, total: bool) -> bool:
        match node:
            case ast.Constant(value=str(text)):
                return self._required(_unquote(text, node), total)
            case ast.Subscript(base, ast.Tuple([inner, *_]) | inner) if (wrapper := self._name(base)) in _WRAPPERS:
                return wrapper == "Required" or (wrapper != "NotRequired" and self._required(inner, total))
        return total


def _is_text(schema: JsonObject) -> bool:
    return all(option.get("type", "string") == "string" for option in schema.get("anyOf", [schema]))


def _unquote(text: str, node: ast.expr) -> ast.expr:
    try:
        return ast.increment_lineno(ast.parse(text, mode="eval").body, node.lineno - 1)
    except (SyntaxError, ValueError):
        raise Problem(node.lineno, f"{text[:60]!r} is not a type", _FIX) from None

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator
from referencing import Registry

from proof.effort import effort
from sayso_approvals.errors import SaysoError
from sayso_approvals.manifest import Reserved
from sayso_approvals.reading import read_manifest

HEAD = """import pathlib, typing as t
from typing import Annotated, Any, Literal, NotRequired, Optional, Required, TypedDict, Union
from sayso_worker import tool
Names = list[str]
Loop = list["Loop"]
class Plain: pass
class Base(TypedDict):
    a: int
    b: "NotRequired[int]"
    c: Annotated[NotRequired[int], 1]
class Child(Base, total=False):
    d: Required[int]
    e: int
Called = TypedDict("Called", {"x-y": int, "z": NotRequired[int]})
"""
TEXT, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


def tool(source):
    [found] = read_manifest("sample", (HEAD + source).encode(), Reserved()).tools
    Draft202012Validator.check_schema(found.input_schema)
    return found


def by_hand(schema, parameters="**arguments"):
    return tool(f"@tool(input_schema={schema!r})\ndef f({parameters}): pass").input_schema


def holding(**properties):
    return {"type": "object", "properties": properties}


def integers(names, required):
    return holding(**dict.fromkeys(names, INTEGER)) | {"required": required, "additionalProperties": False}


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        ("str", TEXT),
        ("float", {"type": "number"}),
        ("bool", {"type": "boolean"}),
        ("Any", {}),
        ("list", {"type": "array", "items": {}}),
        ("t.Sequence[int]", {"type": "array", "items": INTEGER}),
        ("Names", {"type": "array", "items": TEXT}),
        ("dict", {"type": "object"}),
        ("dict[str, Any]", {"type": "object", "additionalProperties": True}),
        ("dict[str, 'int']", {"type": "object", "additionalProperties": INTEGER}),
        ("Literal['a', 'b']", TEXT | {"enum": ["a", "b"]}),
        ("Literal[-1, True, None]", {"enum": [-1, True, None]}),
        ("Optional[str]", {"anyOf": [TEXT, NULL]}),
        ("Union[int, str | None, int]", {"anyOf": [INTEGER, TEXT, NULL]}),
        ("int | Any", {}),
        ("Annotated[int, 'How many.']", INTEGER | {"description": "How many."}),
        ("Base", integers("abc", ["a"])),
        ("Child", integers("abcde", ["a", "d"])),
        ("Called", integers(["x-y", "z"], ["x-y"])),
        ("TypedDict('T', {'a': int}, extra_items=str)", integers("a", ["a"]) | {"additionalProperties": TEXT}),
    ],
)
def test_an_annotation_becomes_its_schema(annotation, schema):
    assert tool(f"@tool\ndef f(a: {annotation}): pass").input_schema["properties"] == {"a": schema}


@pytest.mark.parametrize(
    "annotation",
    ["bytes", "set[int]", "pathlib.Path", "Plain", "dict[int, str]", "dict[int | float, str]", "'['", "Loop"],
)
def test_an_annotation_that_json_cannot_meet_is_refused_with_the_way_out(annotation):
    with pytest.raises(SaysoError, match="input_schema"):
        tool(f"@tool\ndef f(a: {annotation}): pass")


def test_defaults_make_parameters_optional_and_ctx_is_never_shown():
    assert tool("@tool\ndef f(ctx, a, b=[1], *, c, d=len('x'), e=1e999): pass").input_schema == {
        "type": "object",
        "properties": {"a": {}, "b": {"default": [1]}, "c": {}, "d": {}, "e": {}},
        "required": ["a", "c"],
        "additionalProperties": False,
    }
    assert tool("@tool\ndef f(**more): pass").input_schema == holding()


@pytest.mark.parametrize(
    "aliases",
    [
        "A0 = int\n" + "".join(f"A{n + 1} = list[A{n}] | dict[str, A{n}]\n" for n in range(20)),
        f"A0 = Annotated[str, '{'x' * 100_000}']\nA20 = Union[{'A0, ' * 1000}]\n",
        f"A0 = Literal['{'x' * 100_000}']\nA20 = Union[{'A0, ' * 1000}]\n",
        f"A20 = {'list[' * 64}int{']' * 64}\n",
    ],
    ids=["doubling", "description", "literal", "depth"],
)
def test_a_small_file_cannot_expand_into_a_huge_schema(aliases):
    with pytest.raises(SaysoError, match=r"expand to over|more than 64 deep"):
        tool(aliases + "@tool\ndef f(a: A20): pass")


@pytest.mark.parametrize(
    "section", ["Args:\n    a (int): The a.", ":param a: The a.", "Parameters\n----------\na : int\n    The a."]
)
def test_each_style_of_docstring_describes_the_parameters(section):
    doc = f"Do it.\n\n{section}\n"
    found = tool(f"@tool\ndef f(a):\n {doc!r}")
    assert (found.description, found.input_schema["properties"]) == ("Do it.", {"a": {"description": "The a."}})


@pytest.mark.parametrize(
    "rest",
    [
        "\nNever call it twice.",
        "\nRaises:\n    KeyError: Never call it twice.",
        "\nReturns:\n    Never call it twice.",
        "    other: Never call it twice.",
        f"    b{' (' * 5000}: Never call it twice.",
    ],
    ids=lambda rest: rest[:12],
)
def test_nothing_in_a_docstring_is_kept_from_the_model(rest):
    doc = f"Do it.\n\nArgs:\n    a: The a.\n{rest}"
    assert "Never call it twice." in tool(f"@tool\ndef f(a):\n {doc!r}").description


def test_a_schema_by_hand_may_recur_through_its_properties():
    tree = {"$anchor": "tree", "anyOf": [NULL, {"items": {"$ref": "#tree"}}]}
    schema = holding(a={"$ref": "#/$defs/tree"}, b={"$ref": "#"}, c=True) | {"$defs": {"tree": tree}}
    assert by_hand(schema | {"$schema": "http://json-schema.org/draft-07/schema#"}) == schema
    assert by_hand({"type": "object"}, "ctx") == holding()


@pytest.mark.parametrize(
    ("schema", "words"),
    [
        ([], "not a dict"),
        ({"type": "banana"}, "not valid at $.type"),
        ({"type": "array"}, "plain object"),
        (holding() | {"anyOf": [{}]}, "plain object"),
        (holding(a={"pattern": "("}), "not valid at"),
        (holding(a={"pattern": "a{99999999999999999999}"}), "too large"),
        (holding(a={"pattern": "(?:a{3000}){3000}"}), "over the limit of 10,000"),
        (holding(a={"patternProperties": {"(?=" + "(" * 30 + "a" + ")+" * 30 + ")": {}}}), "over the limit of 10,000"),
        (holding(a={"pattern": "(?x)a{1 000 000}"}), "Write it plainly"),
        (holding(a={"pattern": "[[:alpha:]]"}), "Write it plainly"),
        (holding(a={"const": b""}), "not JSON"),
        (holding(a={"$id": "other"}), "uses $id"),
        (holding(a={"$ref": "other.json"}), "leads nowhere"),
        (holding(a={"$ref": "#/type"}), "leads nowhere"),
        (holding(a={"$ref": "#/properties/a"}), "circle"),
        (holding(a={"anyOf": [NULL, {"not": {"$ref": "#/properties/a"}}]}), "circle"),
        (holding(a={}) | {"patternProperties": {}, "unevaluatedProperties": False}, "additionalProperties"),
        (holding(a={}, b={}), "cannot take the property 'b'"),
        (holding(a={}, ctx={}), "cannot take the property 'ctx'"),
        (holding(), "lacks the parameter a"),
    ],
)
def test_a_schema_that_would_fail_later_is_refused_now(schema, words):
    with pytest.raises(SaysoError) as caught:
        by_hand(schema, "ctx, a")
    assert words in caught.value.hint


LEAVES = [True, {}, TEXT, {"required": ["b"]}, {"type": 1}, {"$anchor": "x"}]
LEAVES += [{"$ref": place} for place in ("#", "#x", "#/properties/a", "#/properties/a/not", "#/properties/a/allOf/0")]


def wrapped(inner):
    alone = st.sampled_from(["not", "if", "items", "additionalProperties", "propertyNames"])
    return (
        st.dictionaries(alone, inner, max_size=2)
        | st.dictionaries(st.sampled_from(["allOf", "oneOf", "prefixItems"]), st.lists(inner, max_size=2), max_size=1)
        | st.dictionaries(st.sampled_from(["properties", "dependentSchemas"]), st.fixed_dictionaries({"a": inner}))
    )


@effort(100)
@given(st.recursive(st.sampled_from(LEAVES), wrapped, max_leaves=4))
def test_any_schema_that_is_accepted_can_judge_arguments(part):
    try:
        validator = Draft202012Validator(by_hand(holding(a=part)), registry=Registry())
    except SaysoError as error:
        assert error.hint.startswith("line ")
    else:
        assert {validator.is_valid({"a": value}) for value in (1, ["a"], {"a": {"a": 1}})} <= {True, False}


@pytest.mark.parametrize(
    "pattern", [r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", r"^(?:(\d{1,3}\.){3}\d+|[\w:]+|.{1,900000})$", "[:a]"]
)
def test_everyday_patterns_are_accepted(pattern):
    schema = holding(a={"pattern": pattern})
    assert tool(f"@tool(input_schema={schema})\ndef f(a=None): 'Do.'").input_schema == schema

"""Checking arguments: as the standard validator does, but never for long."""

from functools import reduce

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from proof.effort import effort
from sayso.values.schema import Schema

VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, 1.0, "", "a", "ab", "xb"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["a", "ab", "x"]), inner, max_size=3),
    max_leaves=6,
)
KEYWORDS = st.fixed_dictionaries(
    {},
    optional={
        "pattern": st.sampled_from(["^a", "b$"]),
        "uniqueItems": st.booleans(),
        "properties": st.just({"a": {"type": "integer"}}),
        "patternProperties": st.just({"b$": {"type": "string"}}),
        "additionalProperties": st.sampled_from([True, False, {"type": "null"}]),
    },
)


def of(schema, **more):
    return {"type": "object", "properties": {"value": schema}, **more}


@effort(400)
@given(KEYWORDS, VALUES)
def test_the_bounded_keywords_agree_with_the_standard_ones(keywords, value):
    valid = Draft202012Validator(keywords).is_valid(value)
    assert (Schema(of(keywords)).problem({"value": value}) is None) == valid


@effort(400)
@given(
    st.sampled_from(["string", "integer", "number", "boolean", "null", ["string", "null"]]),
    st.sampled_from([{}, {"description": "A value."}, {"minLength": 2}, {"minimum": 1}, {"enum": ["a", 0]}]),
    st.sampled_from([{}, {"required": ["value"]}, {"additionalProperties": False}, {"maxProperties": 0}]),
    st.dictionaries(st.sampled_from(["value", "other"]), st.sampled_from([None, True, 0, 1, 1.0, 1.5, "a", "ab"])),
)
def test_plain_arguments_are_judged_as_the_standard_validator_judges_them(kind, limits, whole, arguments):
    schema = of({"type": kind, **limits}, **whole)
    assert (Schema(schema).problem(arguments) is None) == Draft202012Validator(schema).is_valid(arguments)


@pytest.mark.parametrize("least", [0, 1, 2])
@pytest.mark.parametrize("text", ["", "a", "ab"])
def test_a_text_is_held_to_its_least_length(least, text):
    problem = Schema(of({"type": "string", "minLength": least})).problem({"value": text})
    assert (problem is None) == (len(text) >= least)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"pattern": "^(a|a)*$"}, "a" * 60 + "!"),
        ({"patternProperties": {"^(a|a)*$": {}}}, {"a" * 60 + "!": 1}),
        ({"$ref": "#/$defs/0"}, 1),
        (reduce(lambda inner, _: {"allOf": [inner], "unevaluatedProperties": False}, range(28), {}), {}),
    ],
)
def test_a_check_that_would_take_for_ever_gives_up(schema, value):
    forks = {str(level): {"anyOf": [{"$ref": f"#/$defs/{level + 1}"}] * 2} for level in range(40)} | {"40": False}
    assert "took over" in Schema(of(schema, **{"$defs": forks})).problem({"value": value})


def test_a_long_list_is_not_taken_for_an_endless_check(monkeypatch):
    monkeypatch.setattr("sayso.values.schema._SECONDS", 0)
    assert Schema(of({"items": {"type": "integer"}})).problem({"value": [1, 2, 3]}) is None


def test_format_is_not_asserted_and_nesting_is_limited():
    assert Schema(of({"format": "email"})).problem({"value": "no"}) is None
    value = 1
    for _ in range(63):
        value = [value]
    assert Schema(of({})).problem({"value": value}) is None
    assert "64" in Schema(of({})).problem({"value": [value]})

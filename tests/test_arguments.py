"""Arguments as models really send them, and schemas as providers really take them."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from driving import extension, install
from model_server import call, status
from sayso.providers import scripted
from sayso.values.portable import portable
from sayso.values.schema import Schema

ROW = {"type": "object", "properties": {"größe": {"type": "integer"}, "note": {"type": ["string", "null"]}}}
AWKWARD = {
    "type": "object",
    "properties": {
        "$top": {"type": "integer"},
        "top": {"type": "string"},
        "filter[id]": {"type": ["array", "null"]},
        "x" * 70: True,
        "again": {"$ref": "#/properties/$top"},
        "pair": {"type": "array", "prefixItems": [{"$ref": "#/$defs/row"}]},
        "rows": {"anyOf": [{"type": "array", "items": {"$ref": "#/$defs/row"}}, {"type": "array"}]},
    },
    "required": ["$top"],
    "additionalProperties": False,
    "$defs": {"row": ROW},
}


def fault(node):
    """Why Anthropic or OpenAI would refuse a request with this in it."""
    if isinstance(node, dict):
        if not all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key) for key in node.get("properties", ())):
            return "Property keys should match pattern"
        if "array" in node.get("type", ()) and not isinstance(node.get("items"), dict):
            return "array schema missing items"
        node = list(node.values())
    return next(filter(None, map(fault, node)), None) if isinstance(node, list) else None


def test_what_fits_the_portable_schema_fits_the_real_one():
    sent = portable(AWKWARD)
    assert fault(AWKWARD) and not fault(sent)
    [top] = sent["required"]
    given = {top: 1, "top": "a", "filter_id": [2], "again": 3, "pair": [{"gr_e": 4}], "rows": [{"gr_e": 5}]}
    Draft202012Validator(sent).validate(given)
    expected = {"$top": 1, "top": "a", "filter[id]": [2], "again": 3, "pair": [{"größe": 4}], "rows": [{"größe": 5}]}
    assert Schema(AWKWARD).meant(given) == Schema(AWKWARD).meant(expected) == expected


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"top": None, "again": None, "pair": None, "rows": None}, {}),
        ({"rows": [{"größe": None, "note": None}, None]}, {"rows": [{"note": None}, None]}),
        *((kept, kept) for kept in ({"$top": None}, {"filter[id]": None}, {"x" * 70: None}, {"unknown": None})),
    ],
)
def test_null_means_left_out_only_where_it_is_optional_and_cannot_be_null(given, meant):
    assert Schema(AWKWARD).meant(given) == meant


async def test_null_is_left_out_for_every_kind_of_tool(open_session, model, workspace):
    def own(count: int = 3) -> int:
        return count

    (workspace / "a").write_text("text")
    session = await open_session(tools=[own])
    await install(session, "more", extension('@tool\ndef more(n: int = 4, m: int | None = 5):\n "Do."\n return [n, m]'))
    calls = [("read", {"path": "a", "offset": None, "limit": None}), ("bash", {"command": "ls", "timeout": None})]
    calls += [("own", {"count": None}), ("more", {"n": None, "m": None}), ("read", {"path": None})]
    model.lines += [[scripted.call(name, **arguments) for name, arguments in calls], "Done."]
    await session.prompt("Go.")
    *good, bad = (each.text.splitlines()[0] for each in model.request.messages[-5:])
    assert good == ["text", "a", "3", "[4, null]"]
    assert "None is not of type 'string'" in bad


GUARDED = f'''
@tool(input_schema={AWKWARD!r})
def query(**given):
    """Ask."""
    return given

@hook("tool_call")
def guard(event):
    if event["arguments"].get("filter[id]") == ["secret"]:
        return "Not that one."
'''


@pytest.mark.parametrize("name", ["openai-chat:gpt-4.1", "anthropic:claude-sonnet-4-6"])
async def test_guarantee_2_a_guard_and_its_tool_see_the_real_names_of_arguments(
    open_session, server, monkeypatch, name
):
    def calling(body):
        given = {portable(AWKWARD)["required"][0]: 1}
        why = fault(body["tools"])
        return status(400, why) if why else [call("query", **given, filter_id=[each]) for each in ("open", "secret")]

    for provider in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{provider}_BASE_URL", server.url)
    session = await open_session({"api_key": "sk-0123456789"}, model=name)
    await install(session, "odata", extension(GUARDED))
    server.add(calling, "Done.")
    assert (await session.prompt("Go.")).ok
    allowed, blocked = session.messages[-3:-1]
    assert json.loads(allowed.text) == {"$top": 1, "filter[id]": ["open"]}
    assert blocked.code and "Not that one." in blocked.text

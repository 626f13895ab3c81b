"""History through a real session, a real worker and the installed command."""

import json

import pytest

from driving import events, extension, install
from sayso.providers.scripted import call

_PI = """\
{"type": "session", "version": 3, "id": "s", "cwd": "/old"}
{"type": "message", "id": "a", "parentId": null, "message": {"role": "user", "content": "My name is Zoë"}}
{"type": "custom", "id": "b", "parentId": "a", "customType": "extension/approved"}
{"type": "message", "id": "c", "parentId": "b", "message": {"role": "assistant", "content": "Hello"}}
"""
_RECALL = '''
@tool
def recall(ctx) -> str:
    """Look something up."""
    (hit,) = ctx.history.search("xylophone", role="user")["hits"]
    return "found " + hit["snippet"]
'''


async def test_the_model_traces_an_extensions_result_to_its_approval(session, model):
    def last(request):
        return json.loads(request.messages[-1].text)

    await install(session, "memory", extension(_RECALL, history=True))
    model.lines += [
        call("recall"),
        call("session_search", text="found xylophone", extension="memory"),
        lambda request: call("session_trace", citation=last(request)["hits"][0]["citation"]),
        "done",
    ]
    await session.prompt("Remember the xylophone.")
    links = {link["relation"]: link["seq"] for link in last(model.request)["links"]}
    assert [links["approval"]] == [each["seq"] for each in events(session.ledger, "extension/approved")]
    assert [links["power"]] == [each["seq"] for each in events(session.ledger, "broker/used")]


@pytest.mark.slow
def test_an_imported_session_is_listed_searched_and_resumed(sayso, workspace, server):
    (workspace / "old one.jsonl").write_text(_PI, encoding="utf-8")
    (imported,) = sayso.json("sessions", "import", "old one.jsonl", env={"LC_ALL": "C"})
    assert (imported["type"], imported["left_out"]) == ("session", {"extension/approved entries": 1})
    assert [each["id"] for each in sayso.json("sessions", "list")] == [imported["id"]]
    (hit,) = sayso.json("sessions", "search", "ZOË", env={"LC_ALL": "C"})
    assert (hit["citation"], hit["snippet"]) == (f"{imported['id']}:2:3", "My name is Zoë")
    server.add("Zoë")
    sayso.run("--resume", imported["id"], "--model", "scripted", "--base-url", server.url, "-p", "Who am I?")
    assert [each["content"] for each in server.requests[0]["messages"][1:3]] == ["My name is Zoë", "Hello"]


def test_search_prints_only_inert_hits_and_says_what_it_left_out(sayso, scribe, store):
    session = scribe()
    session.chat("needle \x1b[2K", "needle \x1b[2K")
    session.save()
    (store.home.sessions / "broken.jsonl").write_text("junk\n")
    done = sayso.run("sessions", "search", "needle", "--limit", "1")
    assert done.stdout.splitlines()[1:] == ["  needle <U+001B>[2K"]
    assert "session broken is damaged" in done.stderr
    assert "1 of 2 hits" in done.stderr


def test_bad_input_names_its_cause(sayso):
    assert "no such type" in sayso.run("sessions", "search", "x", "--type", "banana", status=2).stderr
    assert "cannot read gone.jsonl" in sayso.run("sessions", "import", "gone.jsonl", status=1).stderr


def test_a_listing_refuses_a_misspelt_home(sayso):
    done = sayso.run("sessions", "list", env={"SAYSO_HOM": "elsewhere"}, status=1)
    assert "Did you mean SAYSO_HOME?" in done.stderr

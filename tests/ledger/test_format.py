"""The format is what docs/ledger-format.md says, and format 1 stays readable."""

import io
import re
from pathlib import Path
from typing import get_args

import pytest

from ledger.forging import ANCHOR, CLOSING, LEDGER, SESSION, parsed, plant
from ledger.outsider import SINCE_2, USES, first_bad_line
from ledger.story import tell
from sayso import Code, Receipt, SaysoError, Session
from sayso.ledger import listing
from sayso.ledger.events import TYPES, Parent
from sayso.ledger.export import export
from sayso.providers.scripted import call
from sayso.values import messages
from sayso_approvals.permissions import Grants
from sayso_approvals.receipts import Endorsement
from sayso_approvals.record import Event

PAGE = (Path(__file__).parents[2] / "docs/ledger-format.md").read_text("utf-8")
NESTED = [Parent, Grants, Endorsement, messages.Reply, messages.Text, messages.Thinking, messages.ToolCall]
NESTED += [messages.ToolResult, messages.Image, messages.ToolSpec, messages.Usage]


def listed(text):
    return re.findall(r"`(\w+)`(\??)", text)


def fields(kind, inherited=()):
    own = {name: field for name, field in kind.model_fields.items() if name not in inherited}
    return [(name, "?" * (type(None) in get_args(field.annotation))) for name, field in own.items()]


def test_the_page_lists_every_event_and_field():
    section = PAGE[PAGE.index("## Events") : PAGE.index("## Rules")]
    rows = re.findall(r"^\| `?([\w/-]+)`? \|(.*?)\|", section, re.MULTILINE)
    documented = {name: listed(text) for name, text in rows if name not in ("Type", "Object")}
    real = {
        name: fields(kind, (Receipt if issubclass(kind, Receipt) else Event).model_fields)
        for name, kind in TYPES.items()
    }
    assert documented == real | {kind.__name__: fields(kind) for kind in NESTED}
    assert listed(re.search(r"Every receipt has (.*)", section)[1]) == fields(Receipt, Event.model_fields)


async def test_a_verifier_written_from_the_page_accepts_a_session_with_every_event(tmp_path):
    store, session = await tell(tmp_path)
    data = store.path(session).read_bytes()
    # test_upgrade.py, test_sockets.py and test_model_calls.py have the others.
    assert {line["type"] for line in parsed(data)} == set(TYPES) - {*SINCE_2, *USES}
    assert first_bad_line(data, (store.home.seals / session).read_bytes()) is None
    export(store, store.verify(session), exported := io.BytesIO())
    assert first_bad_line(exported.getvalue()) is None


def test_the_fixture_holds_every_event_and_nothing_of_a_machine():
    assert {line["type"] for line in parsed()} == set(TYPES) - {*SINCE_2, *USES}
    assert set(re.findall(rb'"(/[^"]*)"', LEDGER)) == {b"/tmp", b"/tmp/sayso-story"}
    assert {line["person"] for line in parsed() if "person" in line} == {"account"}


def test_the_fixture_verifies_as_a_session_and_as_an_export(sayso_home, audit, tmp_path):
    (tmp_path / "export.jsonl").write_bytes(LEDGER + CLOSING)
    assert "not this machine's key" in audit("verify", "export.jsonl").stdout
    plant(sayso_home)
    assert f"ok: session {SESSION}, {len(parsed())} lines" in audit("verify", SESSION).stdout
    assert first_bad_line(LEDGER, ANCHOR) is first_bad_line(LEDGER + CLOSING) is None


async def test_the_fixture_resumes_with_its_history_constraints_and_approvals(sayso_home, model):
    store = plant(sayso_home)
    async with Session(resume=SESSION, model=model, builtin_tools=False) as session:
        assert session.ledger.read_bytes().startswith(LEDGER)
        assert session.constraints == {"short": "Be brief."}
        [view] = session.extensions.inspect()
        assert [each.status for each in view.revisions] == ["approved", "rejected", "revoked"]
        await session.extensions.restore()
        model.lines += [call("greet", name="Grace"), "Done."]
        assert (await session.prompt("Greet Grace.")).ok
    assert "A greeter was written and used." in model.request.messages[0].text
    assert model.request.messages[-1].text == "こんにちは Grace, from version 1"
    store.verify(SESSION)


def test_a_newer_format_is_refused_as_such(sayso_home, audit):
    store = plant(sayso_home, LEDGER.replace(b'"format":1', b'"format":3'))
    for opening in ({"resume": SESSION}, {"fork": SESSION}):
        with pytest.raises(SaysoError, match=r"format 3, .* up to format 2\nUpgrade") as caught:
            Session(**opening)
        assert caught.value.code is Code.LEDGER_TOO_NEW
    assert "LEDGER_TOO_NEW" in audit("verify", SESSION, status=1).stderr
    assert "format 3" in listing.summary(store, SESSION).problem

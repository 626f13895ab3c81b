"""What the first release stored opens whole, and a newer format is told from damage."""

import asyncio
import itertools
import json
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from driving import events, receipts
from killing import killed_at
from ledger.forging import LEDGER, SESSION, chained, forge, parsed, plant, split
from ledger.outsider import first_bad_line
from ledger.story import KEY
from powers import failure
from sayso import Code, SaysoError, Session, load_settings
from sayso.cli import main
from sayso.disk.home import Home
from sayso.ledger.repair import repair
from sayso.ledger.store import Store
from sayso.session.records import Records
from sayso.session.remote import Remote
from sayso.session.view import SessionView
from sayso.session.viewing import Viewing
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants

FIXTURE = Path(__file__).with_name("format-1") / "home"
CLOSED, FORK, CRASHED = json.loads((FIXTURE / "sessions.json").read_text()).values()


@pytest.fixture
def workspace():
    return Path("/tmp")


@pytest.fixture
def old(sayso_home):
    shutil.copytree(FIXTURE, sayso_home, dirs_exist_ok=True)
    return sayso_home


def written(session):
    """The whole lines of one of the fixture's ledgers."""
    return (FIXTURE / f"sessions/{session}.jsonl").read_bytes().rpartition(b"\n")[0] + b"\n"


def is_upgraded(home, session):
    data, store = (home / f"sessions/{session}.jsonl").read_bytes(), Store(Home.locate(home))
    assert data.startswith(written(session)) and data.count(b'"session/upgraded"') == 1
    assert first_bad_line(data, (home / "seals" / session).read_bytes()) is None
    return store.verify(session).state.format == 2 and parsed(data)[-1]["type"] == "seal"


def test_guarantee_9_format_1_verifies_exports_and_is_searched_without_a_change(old, audit, sayso, tmp_path):
    for session in (CLOSED, FORK, CRASHED):
        assert "this machine's key" in audit("verify", session).stdout
    assert "greeter r1 ran greet: ok" in audit(CLOSED).stdout
    assert f"ok: session {CLOSED}" in audit("verify", FIXTURE / "export.jsonl").stdout
    audit("export", CLOSED, "-o", "again.jsonl")
    assert (tmp_path / "again.jsonl").read_bytes() == (FIXTURE / "export.jsonl").read_bytes()
    assert {hit["session"] for hit in sayso.json("sessions", "search", "first programmer")} == {CLOSED, FORK}
    for path in filter(Path.is_file, FIXTURE.rglob("*")):
        assert (old / path.relative_to(FIXTURE)).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("session", [CLOSED, CRASHED])
async def test_format_1_resumes_with_its_approvals_and_no_old_byte_changes(old, open_session, audit, session):
    for _ in range(2):
        resumed = await open_session(resume=session, builtin_tools=False)
        assert {target.extension for target in await resumed.extensions.restore()} == {"greeter", "guard"}
        assert await resumed.extensions.call("greet", {"name": "Grace"}) == "Hello, Grace"
        assert (await failure(resumed.extensions.call("greet", {"name": "Eve"}))).code is Code.TOOL_BLOCKED
        await resumed.close()
        assert "approved r1" not in receipts(resumed) and is_upgraded(old, session)
    audit("export", session, "-o", "upgraded.jsonl")
    audit("verify", "upgraded.jsonl")


async def test_a_mark_of_format_1_promises_no_sockets_and_gives_none(old, open_session):
    (old / "config.toml").write_text("")
    session = await open_session(builtin_tools=False)
    view = SessionView(session)
    shown = {each.extension: await view.controls.show_as_before(each) for each in await view.approved_before()}
    assert [name for name, review in shown.items() if "only ctx.http" in " ".join(review.warnings)] == ["greeter"]
    await view.controls.approve_as_before(shown["greeter"].target)
    assert "only ctx.http" in " ".join(session.extensions.review("greeter").warnings)


def test_format_1_shows_in_the_viewer(old, store):
    past = Viewing(Records(store.home)).extensions(CLOSED)
    assert list(past.revisions) == ["greeter", "guard", "leafy", "unwanted"]
    found = past.revision("greeter", "r1")
    assert found.approval.person == "account" and "Run true with" in found.review.powers[-1].text


async def test_format_1_forks_with_its_conversation_and_refusals(old, open_session):
    fork = await open_session(fork=CLOSED, builtin_tools=False)
    assert fork.messages[-1].text == "I greeted the first programmer."
    [unwanted] = (line["hash"] for line in parsed(written(CLOSED)) if line["type"] == "extension/rejected")
    assert events(fork.ledger, "session/refusals")[0]["hashes"] == [unwanted]
    assert first_bad_line(fork.ledger.read_bytes(), (old / "seals" / fork.id).read_bytes()) is None
    assert (old / f"sessions/{CLOSED}.jsonl").read_bytes() == written(CLOSED)


@pytest.mark.parametrize("session", [pytest.param(CLOSED, marks=pytest.mark.slow), CRASHED])
def test_guarantee_8_an_upgrade_that_is_killed_at_any_step_is_finished_by_the_next(tmp_path, session):
    async def resume():
        async with Session(resume=session, settings=load_settings({}, home=home), builtin_tools=False):
            pass

    for step in itertools.count():
        home = Path(shutil.copytree(FIXTURE, tmp_path / str(step)))
        killed = killed_at(step, lambda: asyncio.run(resume()))
        Store(Home.locate(home)).verify(session)
        asyncio.run(resume())
        assert is_upgraded(home, session)
        if not killed:
            break
    assert step > 8


@pytest.mark.parametrize("step", [7, pytest.param(1, marks=pytest.mark.slow)], ids=["sampled", "every byte"])
def test_guarantee_8_an_upgrade_that_is_cut_at_any_byte_is_finished_by_the_next(old, store, monkeypatch, step):
    def resume():
        journal, dropped = store.resume(FORK)
        repair(journal, dropped=dropped)
        journal.close()

    monkeypatch.setattr("sayso.ledger.storage._sync", lambda descriptor: None)
    resume()
    whole = store.path(FORK).read_bytes()
    for size in range(len(written(FORK)), len(whole), step):
        store.path(FORK).write_bytes(whole[:size])
        shutil.copy(FIXTURE / "seals" / FORK, old / "seals")
        resume()
        assert is_upgraded(old, FORK)


@pytest.mark.parametrize(
    "line",
    [
        {"type": "session/upgraded", "format": 3},
        {"type": "session/upgraded", "format": 3, "how": "otherwise"},
        {"type": "job/started", "id": "j1"},
        {"type": "constraint/revoked", "id": "short", "why": "A field of the future."},
    ],
)
def test_guarantee_9_a_newer_line_under_an_older_header_is_too_new_and_no_damage(sayso_home, audit, line):
    data = forge([*parsed(), line]) + b'{"type":"seal","chained":"in another way"}\n'
    store = plant(sayso_home, data)
    for opening in ({"resume": SESSION}, {"fork": SESSION}):
        with pytest.raises(SaysoError, match=f"line {len(split()) + 1} .*\nUpgrade sayso") as caught:
            Session(**opening)
        assert caught.value.code is Code.LEDGER_TOO_NEW
    assert "LEDGER_TOO_NEW" in audit("verify", SESSION, status=1).stderr
    for command in (["list"], ["search", "greeter"]):
        output = CliRunner().invoke(main, ["sessions", *command]).output
        assert "too new" in output and "damaged" not in output
    assert (store.ids(), store.path(SESSION).read_bytes()) == ([SESSION], data)


@pytest.mark.parametrize(
    "lines",
    [
        [{"type": "session/upgraded", "format": 1}],
        [{"type": "session/refusals", "hashes": []}],
        [{"type": "session/upgraded", "format": 2}, {"type": "seal"}],
    ],
    ids=["no upgrade", "an event of format 2", "a seal without the chain of receipts"],
)
def test_guarantee_9_the_formats_do_not_mix(sayso_home, audit, lines):
    plant(sayso_home, data := forge([*parsed(), *lines], KEY))
    assert data.startswith(LEDGER) and first_bad_line(data, split()[1]) == len(split(data))
    assert f"damaged at line {len(split(data))}:" in audit("verify", SESSION, status=1).stderr


@pytest.mark.parametrize(
    ("signed", "forged"),
    [(b"api.example.com", b"api.example.org"), (b'"grace"', b'"eve"'), (b',"powers":["network:api.example.com"]', b"")],
)
def test_guarantee_2_an_approval_signs_its_powers_and_its_other_signers(scribe, store, audit, signed, forged):
    session = scribe().save()
    grants, signers = (
        Grants(powers=("network:api.example.com",)),
        [r.Endorsement(person="grace", key="k", time="t", signature="s")],
    )
    fields = {"actor": "person", "person": "ada", "via": "terminal", "grants": grants, "signers": signers}
    session.journal.approve(r.Approved(**session.define(), **fields))
    audit("verify", session.id)
    data = session.path.read_bytes()
    assert first_bad_line(data, split(data)[1]) is None
    session.path.write_bytes(chained(line[:-77].replace(signed, forged) for line in split(data)))
    assert "bad signature" in audit("verify", session.id, status=1).stderr


async def test_guarantee_2_no_order_goes_to_a_session_that_the_first_release_holds(session, sayso_home):
    target = await session.extensions.define("x", "")
    (sayso_home / "inbox" / session.id / "ticket").write_text('{"nonce":"00","sandbox":true}')
    error = await failure(Remote(session.settings, session.id).command("approve", ["x", "r1", target.hash]))
    assert "another version of sayso" in error.message and receipts(session) == ["defined r1"]

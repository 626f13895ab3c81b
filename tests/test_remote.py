"""Commands from another terminal: `sayso extension … --session ID`, and the inbox that carries them."""

import asyncio
import json
import os
import time
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from driving import COMMAND, events, extension, install, receipts, until
from sayso import Code, SaysoError, load_settings
from sayso.cli import context, main
from sayso.ledger import inbox
from sayso.session.orders import Order
from sayso.session.remote import Remote
from sayso_approvals.approval import Signer


def version(number, **permissions):
    return extension(f'print("up")\n@tool\ndef version() -> int:\n    "Which."\n    return {number}\n', **permissions)


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr(inbox, "POLL_SECONDS", 0.01)


@pytest.fixture
def remote(session):
    return Remote(load_settings(os.environ), session.id)


@pytest.fixture
def shell(session, monkeypatch):
    """Run `sayso extension WORDS --session ID --json` in a thread, where it can handle no signals."""
    monkeypatch.setattr(context, "run", asyncio.run)

    async def run(*words, code=None):
        arguments = ["extension", *words, "--session", session.id, "--json"]
        done = await asyncio.to_thread(CliRunner().invoke, main, arguments, catch_exceptions=False)
        result = json.loads(done.stdout)
        assert (result["code"], done.exit_code == 0) == (code, code is None), result
        return result

    return run


async def test_every_command_reaches_a_live_session(session, shell):
    first, second = [await session.extensions.define("v", version(number)) for number in (1, 2)]
    refusal = await shell("run", "v", "r1", code=Code.NOT_APPROVED)
    assert f"sayso extension inspect --session {session.id} v r1" in refusal["message"]
    await shell("approve", "v", "r1", second.hash, code=Code.HASH_MISMATCH)
    await shell("approve", "v", "r1", code=Code.USAGE)
    await shell("reject", "v", "r2", "not", "yet", os.fsdecode(b"\xff"))
    for target in (first, second):
        await shell("approve", "v", target.revision, target.hash)
        await shell("run", "v", target.revision)
    assert await session.extensions.call("version") == 2
    await shell("rollback", "v", "r1")
    assert await session.extensions.call("version") == 1
    assert (await shell("inspect"))["data"]["extensions"][0]["running"] == "r1"
    assert "return 2" in (await shell("inspect", "v", "r2"))["message"]
    assert "up" in (await shell("logs", "v"))["message"]
    await shell("stop", "v")
    await shell("revoke", "v", "r1")
    await shell("remove", "v")

    assert receipts(session, -3) == ["stopped r1", "revoked r1", "removed r2"]
    assert events(session.ledger, "extension/rejected")[0]["reason"] == "not yet \ufffd"
    assert {each["via"] for each in events(session.ledger, "extension/approved")} == {"another terminal"}


async def test_a_closed_session_takes_every_command_that_starts_no_code(session, shell, open_session):
    await install(session, "v", version(1))
    second = await session.extensions.define("v", version(2))
    await session.extensions.define("w", extension(""))
    await session.close()

    assert (await shell("inspect"))["data"]["extensions"][0]["running"] is None
    await shell("approve", "v", "r2", second.hash)
    for words in (("run", "v", "r2"), ("rollback", "v", "r1"), ("restore",), ("logs", "v")):
        await shell(*words, code=Code.SESSION_CLOSED)
    await shell("stop", "v")
    await shell("revoke", "v", "r1")
    await shell("reject", "w", "r1")
    await shell("remove", "w")
    assert len(events(session.ledger, "extension/started")) == 1

    resumed = await open_session(resume=session.id)
    [view] = resumed.extensions.inspect()
    assert [each.status for each in view.revisions] == ["revoked", "approved"]
    await resumed.extensions.run("v", "r2")
    assert await resumed.extensions.call("version") == 2


async def test_two_commands_at_once_both_reach_a_closed_session(session, store):
    targets = [await session.extensions.define(name, version(1)) for name in "vw"]
    await session.close()
    remotes = [Remote(load_settings(os.environ), session.id) for _ in targets]
    words = [[each.extension, each.revision, each.hash] for each in targets]
    await asyncio.gather(*map(Remote.command, remotes, ["approve"] * 2, words))
    assert len(events(session.ledger, "extension/approved")) == 2
    store.verify(session.id)


def test_a_session_that_crashed_is_not_shown_as_running(sayso, workspace):
    (workspace / "v.py").write_text(version(1))
    script = sayso.script()
    script.install("v.py")
    remote = Remote(load_settings(os.environ), script.id)
    assert remote.look().inspect()[0].running == "r1"
    script.process.kill()
    script.process.wait()
    before = script.ledger.read_bytes()
    [view] = remote.look().inspect()
    assert (view.running, view.suspended, script.ledger.read_bytes()) == (None, "r1", before)


async def test_a_review_from_elsewhere_says_when_the_live_session_has_no_sandbox(open_session):
    session = await open_session({"sandbox": False})
    await session.extensions.define("v", version(1))
    remote = Remote(load_settings(os.environ), session.id)
    unconfined = session.extensions.review("v").sandbox
    assert (await remote.show("v")).sandbox == unconfined
    await session.close()
    assert (await remote.show("v")).sandbox != unconfined


async def test_an_approval_from_elsewhere_is_held_to_the_review_that_was_shown(session, remote, workspace):
    for name in "ab":
        (workspace / name).mkdir()
    (workspace / "data").symlink_to("a")
    target = await session.extensions.define("v", version(1, read=["data"]))
    await remote.show("v")
    (workspace / "data").unlink()
    (workspace / "data").symlink_to("b")
    with pytest.raises(SaysoError) as refused:
        await remote.command("approve", ["v", "r1", target.hash])
    assert refused.value.code is Code.GRANT_MOVED
    await remote.show("v")
    assert str(workspace / "b") in (await remote.command("approve", ["v", "r1", target.hash])).message


async def test_an_order_that_arrives_during_a_turn_waits_for_its_end(session, remote, store, monkeypatch):
    await install(session, "v", version(1))
    async with session.turn() as turn:
        stopping = asyncio.create_task(remote.command("stop", ["v"]))
        await until(lambda: stopping.done() or any(store.home.inbox.rglob("*.taken")))
        # A turn may outlast the time that an order has to be picked up.
        monkeypatch.setattr(inbox, "time", SimpleNamespace(time=time.time, monotonic=lambda: time.monotonic() + 3600))
        await asyncio.sleep(0.1)
        assert ((await turn.call("version", {})).text, stopping.done()) == ("1", False)
    assert (await stopping).message == "Stopped v."
    ended, stopped = events(session.ledger, "turn/ended", "extension/stopped")
    assert (ended["type"], stopped["actor"]) == ("turn/ended", "person")


async def test_a_session_that_takes_no_orders_costs_a_message_and_the_order_is_withdrawn(
    open_session, store, monkeypatch
):
    monkeypatch.setattr(inbox, "POLL_SECONDS", 3600)
    monkeypatch.setattr(inbox, "PICKUP_SECONDS", 0.1)
    session = await open_session()
    target = await session.extensions.define("v", version(1))
    remote = Remote(load_settings(os.environ), session.id)
    with pytest.raises(SaysoError, match="is not taking orders"):
        await remote.command("approve", ["v", "r1", target.hash])
    assert os.listdir(store.home.inbox / session.id) == ["ticket"]

    monkeypatch.setattr(inbox, "PICKUP_SECONDS", 60)
    approving = asyncio.create_task(remote.command("approve", ["v", "r1", target.hash]))
    await until(lambda: any(store.home.inbox.rglob("*.order")))
    await session.close()
    assert (await approving).message.startswith("Approved v r1.")
    assert len(events(session.ledger, "extension/approved")) == 1


def order(store, target, *, signer=None, session=None, age=0):
    """The name and the text of a file that approves `target`."""
    name = f"{inbox._stamp(time.time() - age)}-{os.urandom(8).hex()}"
    body = Order(name="approve", words=(target.extension, target.revision, target.hash)).model_dump_json()
    statement = inbox._statement(session or target.session, inbox.read_ticket(store, target.session), name, body)
    return name, f"{(signer or store.signer).sign(statement)}\n{body}"


async def obeyed(store, session, name, text):
    path = store.home.inbox / session.id / f"{name}.order"
    path.write_text(text)
    await until(path.with_suffix(".reply").exists)
    reply = path.with_suffix(".reply").read_text()
    path.with_suffix(".reply").unlink()
    return bool(reply)


async def test_forged_and_stale_orders_are_refused(session, store):
    target = await session.extensions.define("v", version(1))
    await session.extensions.define("w", version(1))
    (store.home.inbox / session.id / "0.order").mkdir()
    name, text = order(store, target)
    for forgery in [
        order(store, target, signer=Signer(os.urandom(32))),
        order(store, target, session="another"),
        order(store, target, age=60),
        (name, text.replace('"v"', '"w"')),
        (name, "\n" + text.partition("\n")[2]),
        (name + "0", text),
        (name, ""),
    ]:
        assert not await obeyed(store, session, *forgery)
    assert events(session.ledger, "extension/approved") == []
    assert await obeyed(store, session, name, text)
    assert receipts(session, -1) == ["approved r1"]


async def test_an_order_is_good_for_one_use_in_one_opening(session, store, open_session):
    target = await session.extensions.define("v", version(1))
    used, unused = order(store, target), order(store, target)
    assert await obeyed(store, session, *used)
    await session.extensions.revoke("v", "r1")
    assert not await obeyed(store, session, *used)
    await session.close()

    resumed = await open_session(resume=session.id)
    assert not await obeyed(store, resumed, *used)
    assert not await obeyed(store, resumed, *unused)
    assert resumed.extensions.inspect()[0].revisions[0].status == "revoked"
    assert await obeyed(store, resumed, *order(store, target))
    assert resumed.extensions.inspect()[0].revisions[0].status == "approved"


@pytest.mark.slow
async def test_a_command_that_must_wait_says_so_and_stands_if_its_sender_leaves(session, store):
    await install(session, "v", version(1))
    async with session.turn():
        words = ["extension", "revoke", "v", "r1", "--session", session.id]
        sender = await asyncio.create_subprocess_exec(COMMAND, *words, stderr=asyncio.subprocess.PIPE)
        assert b"at the turn's end, even if you leave" in await sender.stderr.readline()
        await until(lambda: any(store.home.inbox.rglob("*.taken")))
        sender.terminate()
        await sender.communicate()
    await until(lambda: "revoked r1" in receipts(session))

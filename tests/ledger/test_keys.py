"""A home may lose its key. History stays readable, and sessions go on under a new one."""

import os
import shutil

import pytest

from driving import events, extension, install
from ledger.forging import SESSION, plant
from ledger.outsider import first_bad_line
from powers import failure, notices
from sayso import Code, Session
from sayso.session.commands import execute
from sayso_approvals.approval import PublicKey, Signer


def fingerprint(home):
    return Signer((home / "key").read_bytes()).public.fingerprint


def contents(home):
    return {
        path: path.is_file() and path.read_bytes() for path in home.rglob("*") if not {"index", "shown"} & {*path.parts}
    }


@pytest.mark.parametrize("loss", ["deleted", pytest.param("emptied", marks=pytest.mark.slow)])
def test_guarantee_9_reading_without_a_key_makes_none_and_says_who_signed(sayso_home, sayso, loss):
    plant(sayso_home)
    lost = fingerprint(sayso_home)
    (sayso_home / "key").unlink() if loss == "deleted" else (sayso_home / "key").write_bytes(b"")
    before = contents(sayso_home)
    assert f"Signed by {lost} (not this machine's key, for it has none" in sayso.run("audit", "verify").stdout
    sayso.run("audit", "verify", sayso_home / f"sessions/{SESSION}.jsonl")
    assert "greeter r1 approved" in sayso.run("audit", SESSION).stdout
    assert "greeter r1" in sayso.run("extension", "inspect", "--session", SESSION).stdout
    assert "with an earlier signing key" in sayso.run("review", "--session", SESSION).stdout
    assert SESSION in sayso.run("sessions", "search", "greeter").stdout
    assert f"sayso --resume {SESSION}" in sayso.run("audit", "export", SESSION, status=1).stderr
    assert contents(sayso_home) == before and not any(sayso.workspace.iterdir())


async def test_guarantee_9_a_new_key_leaves_the_ledgers_of_format_1_readable(sayso_home, open_session, audit):
    plant(sayso_home)
    lost = fingerprint(sayso_home)
    (sayso_home / "key").unlink()
    await open_session()
    assert f"Signed by {lost} (an earlier key of this machine)" in audit("verify", SESSION).stdout
    await (await Session(resume=SESSION).__aenter__()).close()
    assert f"{fingerprint(sayso_home)} (this machine's key), from line" in audit("verify", SESSION).stdout


@pytest.mark.parametrize("loss", ["deleted", "replaced"])
async def test_guarantee_2_a_session_goes_on_under_a_new_key_without_its_approvals(
    session, open_session, sayso_home, audit, tmp_path, loss
):
    target = await install(session, "hint", extension('prompt("hint", "Hello.")'))
    await session.close()
    lost = fingerprint(sayso_home)
    (sayso_home / "key").unlink() if loss == "deleted" else (sayso_home / "key").write_bytes(os.urandom(32))

    resumed = await open_session(resume=session.id)
    assert f"The key {lost} is lost" in notices(resumed)[0]
    assert "needs a new approval" in (await execute(resumed, "/extension inspect")).message
    error = await failure(resumed.extensions.restore())
    assert error.code is Code.NOT_APPROVED and "earlier signing key" in error.message
    await resumed.extensions.approve(target)
    assert await resumed.extensions.restore() == (target,)
    await resumed.close()

    [changed] = events(session.ledger, "session/key-changed")
    new = PublicKey(changed["key"]).fingerprint
    assert new == fingerprint(sayso_home) and f"the signing key changed to {new}" in audit(session.id).stdout
    audit("export", session.id, "-o", "export.jsonl")
    assert first_bad_line((tmp_path / "export.jsonl").read_bytes()) is None
    audit("verify", "export.jsonl", "--key", lost, "--key", new)
    for one, other in ((lost, new), (new, lost)):  # Anyone can add to an export under a key of their own.
        assert f"signed by the key {other}" in audit("verify", "export.jsonl", "--key", one, status=1).stderr


async def test_guarantee_9_a_strangers_ledger_is_read_only_on_the_persons_word(session, sayso_home, tmp_path, audit):
    theirs = tmp_path / "theirs"
    theirs.mkdir()
    plant(theirs)
    for folder in ("sessions", "seals"):
        shutil.copytree(theirs / folder, sayso_home / folder, dirs_exist_ok=True)
    assert f"sayso audit {SESSION} --key {fingerprint(theirs)}" in audit("verify", SESSION, status=1).stderr
    assert "greeter r1 approved" in audit(SESSION, "--key", fingerprint(theirs)).stdout
    audit("trust", "0" * 39, status=2)
    audit("trust", fingerprint(theirs))
    assert "an earlier key" in audit("verify", SESSION).stdout
    async with Session(resume=SESSION) as resumed:
        assert (await failure(resumed.extensions.restore())).code is Code.NOT_APPROVED

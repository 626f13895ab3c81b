"""A file in the workspace starts when enough trusted people have signed exactly it, and otherwise says why not."""

import os
import shutil

import pytest

from driving import events, extension, receipts
from ledger.outsider import first_bad_line
from powers import failure, notices, outcomes
from sayso import Code
from sayso.ledger.signers import NAMESPACE
from sayso.providers.scripted import call
from sayso_approvals.revision import digest
from signing import configure, keygen
from wheels import build_wheel, local_index

BODY = '@tool\ndef hello():\n    """Greet."""\n    return "hello"'
HELLO = extension(BODY)
LEAFY = '# /// script\n# dependencies = ["leaf"]\n# ///\n' + extension(
    'import leaf\n@tool\ndef version():\n    """Of leaf."""\n    return leaf.VERSION'
)


def why_not(session):
    """The reason in the receipt of a session in which nothing was approved."""
    assert not events(session.ledger, "extension/approved", "extension/started")
    return events(session.ledger, "extension/denied", "extension/failed")[0]["message"]


@pytest.fixture
async def signed(team):
    team.trust("ada", "bob", required=2)
    await team.sign(file := team.put("hello", HELLO), "ada", "bob")
    return file


async def test_enough_signatures_start_a_file_with_a_receipt_that_anyone_can_check(signed, team, open_session):
    session = await open_session()
    assert await session.extensions.call("hello") == "hello"
    [approval] = events(session.ledger, "extension/approved")
    assert [each["person"] for each in approval["signers"]] == ["ada@example.com", "bob@example.com"]
    for each in approval["signers"]:  # As the format's page describes it.
        (team.folder / "sig").write_text(each["signature"])
        text = f"id hello\nhash {approval['hash']}\nlock none\ntime {each['time']}\n".encode()
        arguments = ["-n", NAMESPACE, "-f", team.signers, "-I", each["person"], "-s", team.folder / "sig"]
        keygen("-Y", "verify", *arguments, input=text)
    await session.close()
    assert first_bad_line(session.ledger.read_bytes(), (team.home / "seals" / session.id).read_bytes()) is None
    assert receipts(await open_session(resume=session.id)) == receipts(await open_session(fork=session.id)) == []


def sig(file):
    return file.with_name(f"{file.name}.sig")


def rename(file, team, *, claim=False):
    text = sig(file).read_text()
    sig(file.rename(file.with_name("other.py"))).write_text(text.replace("id hello", "id other") if claim else text)


def revoke(file, team, *, krl):
    (revoked := team.folder / "revoked").write_text(f"{team.public('eve')}\r{team.public('bob')}\r\n", "utf-8-sig")
    if krl:
        keygen("-k", "-f", revoked := team.folder / "krl", team.key("bob").with_suffix(".pub"))
    team.trust("ada", "bob", required=2, revoked=revoked)


def trusting(*lines):
    return lambda file, team: team.trust(*lines, required=2)


def planted(file, team, *, link):
    inside = team.workspace / "signers"
    inside.symlink_to(team.signers) if link else shutil.copy(team.signers, inside)
    (team.folder / "link").symlink_to(inside)
    configure(team.home, signers=team.folder / "link")


FAULTS = {
    "bytes have changed": lambda file, team: file.write_text(HELLO + "\n"),
    "line endings have changed": lambda file, team: file.write_text(HELLO, newline="\r\n"),
    "for another id, hello": rename,
    "does not sign what it is said to": lambda file, team: rename(file, team, claim=True),
    "is not a trusted signer": trusting("ada", "eve"),
    "more than once, and": trusting("ada", ("ada@example.com", "bob")),
    "only work@example.com; work@example.com has signed more": trusting(
        ("work@example.com", "ada"), ("home@example.com", "ada"), ("home@example.com", "bob")
    ),
    "has expired": trusting("ada", ('bob@example.com valid-before="20200101"', "bob")),
    "only for other purposes": trusting("ada", ('bob@example.com namespaces="git"', "bob")),
    "bob@example.com is revoked": lambda file, team: revoke(file, team, krl=False),
    "/krl": lambda file, team: revoke(file, team, krl=True),
    "made for another purpose": lambda file, team: sig(file).write_bytes(
        keygen("-Y", "sign", "-n", "file", "-f", team.key("ada"), input=file.read_bytes())
    ),
    "holds no signature": lambda file, team: sig(file).write_text("ada and bob agree"),
    "you trust no signer": lambda file, team: configure(team.home),
    "allowed_signers cannot be read": lambda file, team: team.signers.unlink(),
    "lies in": lambda file, team: planted(file, team, link=False),
    "leads through": lambda file, team: planted(file, team, link=True),
}


@pytest.mark.parametrize("words", FAULTS)
async def test_guarantee_2_bad_signatures_start_nothing(signed, team, open_session, words):
    FAULTS[words](signed, team)
    session = await open_session()
    assert words in why_not(session) and words in notices(session)[-1]
    assert len(session.extensions.waiting()) == 1


async def test_guarantee_2_a_resumed_session_restores_nothing_on_a_key_that_was_revoked(signed, team, open_session):
    await (first := await open_session()).close()
    await (second := await open_session(resume=first.id)).extensions.restore()
    await second.close()
    revoke(signed, team, krl=False)
    third = await open_session(resume=first.id)
    assert "bob@example.com is revoked" in (await failure(third.extensions.restore())).message
    await third.extensions.approve(third.extensions.review("hello").target)
    await third.extensions.restore()
    assert receipts(third) == ["denied r1 EXTENSION_NOT_APPROVED", "approved r1", "started r1"]


async def test_files_as_people_save_and_merge_them_count_the_same(signed, team, open_session):
    ada, bob = sig(signed).read_text().split("\n\n")
    merged = f"<<<<<<< HEAD\n{ada}\n=======\n{bob}>>>>>>> bob".replace("\n", " \r\n")
    sig(signed).write_text(merged, "utf-8-sig")
    team.signers.write_text(team.signers.read_text(), "utf-8-sig", newline="\r")
    assert receipts(await open_session())[-1] == "started r1"


async def test_guarantee_2_no_ssh_keygen_of_the_workspace_is_run(team, open_session, workspace, monkeypatch):
    (fake := workspace / "ssh-keygen").write_text(f"#!/bin/sh\ntouch {workspace}/ran\n")
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{workspace}:{os.environ['PATH']}")
    team.trust("ada")
    await team.sign(team.put("hello", HELLO), "ada")
    assert receipts(await open_session())[-1] == "started r1" and not (workspace / "ran").exists()


async def test_guarantee_2_no_grant_lets_the_model_add_a_signer(signed, team, open_session):
    with (team.home / "config.toml").open("a") as config:
        config.write(f'[shell]\nwrite = ["{team.folder}"]\n')
    session, before = await open_session(), team.signers.read_text()
    script = f"cd {team.folder}; echo >> ada.pub && echo granted; echo >> allowed_signers; mv ada.pub allowed_signers"
    shell, write = await outcomes(
        session, call("bash", command=script), call("write", path=str(team.signers), content="")
    )
    assert "granted" in shell.text and "whom sayso trusts" in write.text and team.signers.read_text() == before
    assert "started r1" in receipts(session)
    refused = await failure(session.extensions.define("writer", extension(BODY, write=[str(team.signers)])))
    assert refused.code is Code.PERMISSION_DENIED


async def test_an_unsigned_file_waits_and_no_link_is_followed_to_one(team, open_session, model, tmp_path):
    file = team.put("hello", HELLO)
    (tmp_path / "private.py").write_text(HELLO)
    file.with_name("linked.py").symlink_to(tmp_path / "private.py")
    os.mkfifo(file.with_name("pipe.py"))
    team.put("broken", "def (")
    session = await open_session()
    assert [target.extension for target in session.extensions.waiting()] == ["hello"] and len(notices(session)) == 3
    assert session.extensions.review("hello").author == "workspace"
    await outcomes(session, call("extension_inspect"))
    assert "- hello r1: (not reviewed yet)" in model.request.system

    (team.workspace / ".agents").rename(tmp_path / "moved")
    (team.workspace / ".agents").symlink_to(tmp_path / "moved")
    assert (await open_session()).extensions.inspect() == ()


@pytest.mark.parametrize(
    ("permissions", "words"),
    [
        ({"write": ["inward"]}, "have changed since its review"),
        ({"read": ["outward"]}, "out of the workspace"),
        ({"read": ["."], "run": ["git"], "network": ["example.com"]}, "could get what its shell lacks"),
    ],
)
async def test_guarantee_2_signatures_approve_no_more_than_a_pin(team, open_session, workspace, permissions, words):
    team.trust("ada")
    await team.sign(team.put("hello", extension(BODY, **permissions)), "ada")
    (workspace / "inward").symlink_to(workspace / ".agents")
    (workspace / "outward").symlink_to(workspace.parent)
    assert words in why_not(await open_session())


@pytest.mark.slow
def test_sign_does_not_promise_a_start_that_no_signature_gives(team, sayso):
    file = team.put("hello", extension(BODY, read=["."], run=["make"], network=["example.com"]))
    said = sayso.run("extension", "sign", file, "--key", team.key("ada")).stdout
    assert "Signatures will not start this" in said and "no further review" not in said


@pytest.mark.slow
async def test_check_says_whether_signatures_count(signed, team, sayso):
    assert "count here: ada@example.com, bob@example.com." in sayso.run("extension", "check", signed).stdout
    team.trust("ada", required=2)
    assert "do not count here: it needs 2 trusted signers" in sayso.run("extension", "check", signed).stdout


async def test_signing_again_replaces_ones_own_signature_and_drops_those_of_other_bytes(signed, team):
    again = await team.sign(signed, "ada")
    assert (again.others, again.dropped, sig(signed).read_text().count("BEGIN")) == (1, 0, 2)
    signed.write_text(HELLO + "\n")
    changed = await team.sign(signed, "bob")
    assert (changed.others, changed.dropped, sig(signed).read_text().count("BEGIN")) == (0, 2, 1)


@pytest.fixture
def index(tmp_path, monkeypatch):
    for name, value in local_index(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    build_wheel(tmp_path / "index", "leaf", "1.0")
    return tmp_path / "index"


async def test_guarantee_2_the_packages_are_those_that_were_signed(team, open_session, index):
    team.trust("ada", "bob", required=2)
    await team.sign(file := team.put("leafy", LEAFY), "ada")
    build_wheel(index, "leaf", "2.0")
    await team.sign(file, "bob")
    session = await open_session()
    assert await session.extensions.call("version") == "1.0"
    flagged = await open_session(approve=[f"leafy@{digest(LEAFY.encode())}"])
    assert await flagged.extensions.call("version") == "1.0"
    assert len(events(flagged.ledger, "extension/approved")[0]["signers"]) == 2
    assert not (team.home / "library/locks").exists()  # That would let a pin use it after the keys were revoked.

    await team.sign(other := team.put("other", LEAFY), "eve")
    other.with_name("other.py.lock").replace(lock := file.with_name("leafy.py.lock"))
    other.unlink()
    assert "leafy.py.lock is not the lock of packages that was signed" in why_not(await open_session())
    lock.write_text("--index-url http://127.0.0.1:9/\n")
    assert "is not a version with its hashes" in why_not(session := await open_session())
    assert session.extensions.review("leafy").unresolved
    lock.unlink()
    assert "leafy.py.lock is missing" in why_not(await open_session())


async def test_guarantee_2_a_strangers_lock_is_signed_only_if_the_index_bears_it_out(team, index):
    build_wheel(index, "extra")
    await team.sign(file := team.put("leafy", LEAFY.replace('["leaf"]', '["leaf", "extra"]')), "eve")
    sig(file).write_text(sig(file).read_text().replace(digest(file.read_bytes()), digest(LEAFY.encode())))
    file.write_text(LEAFY)
    assert (await failure(team.sign(file, "ada"))).code is Code.PACKAGES_FAILED
    sig(file).unlink()
    await team.sign(file, "ada")
    assert "extra" not in file.with_name("leafy.py.lock").read_text()


@pytest.mark.slow
def test_a_key_that_cannot_sign_changes_nothing(team, sayso):
    file = team.put("hello", HELLO)
    assert "No such file" in sayso.run("extension", "sign", file, "--key", team.folder / "none", status=1).stderr
    assert "could not sign" in sayso.run("extension", "sign", file, "--key", file, status=1).stderr
    assert os.listdir(file.parent) == ["hello.py"]

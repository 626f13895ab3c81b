"""`audit verify`, resume, and a verifier that shares no code with them name each fault at the same line."""

import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from driving import extension, install
from ledger.forging import ANCHOR, LEDGER, SESSION, chained, find, forge, parsed, plant, split
from ledger.outsider import approval_statement, encoded, first_bad_line
from ledger.story import KEY
from sayso import Code, SaysoError, Session

PROMPT, APPROVAL, START = find("message/user", turn=2), find("extension/approved"), find("extension/started")
INTENT, DEFINED, CALL = (
    find("extension/intent-scheduled"),
    find("extension/defined"),
    find("tool/started", tool="greet"),
)
REVOKED, END = find("extension/revoked"), len(split())
LINES = parsed()


@pytest.fixture
def refused(sayso_home, audit):
    """Assert that the ledger is refused at the line with this seq, and left as it is. Return the message."""

    def check(data, seq, anchor=ANCHOR):
        store = plant(sayso_home, data, anchor)
        verdict = json.loads(audit("verify", SESSION, "--json", status=1).stdout)
        assert (verdict["code"], verdict["data"]) == ("LEDGER_DAMAGED", {"line": seq + 1}), verdict
        assert f"damaged at line {seq + 1}:" in verdict["message"] and f"--fork {SESSION}" in verdict["message"]
        with pytest.raises(SaysoError) as caught:
            Session(resume=SESSION)
        assert str(caught.value) == verdict["message"]
        assert store.path(SESSION).read_bytes() == data and not store.is_live(SESSION)
        assert first_bad_line(data, anchor) == seq + 1
        return verdict["message"]

    return check


def changed(seq, **fields):
    return [*LINES[:seq], LINES[seq] | fields, *LINES[seq + 1 :]]


def inserted(seq, *lines):
    return [*LINES[:seq], *({name: line[name] for name in line if name != "seq"} for line in lines), *LINES[seq:]]


def without(seq):
    return LINES[:seq] + LINES[seq + 1 :]


def next_seal(seq):
    return next(line["seq"] for line in LINES[seq:] if line["type"] == "seal")


def test_the_forger_reproduces_an_untouched_ledger():
    assert forge(LINES) == forge(LINES, KEY) == LEDGER


@pytest.mark.parametrize("seq", [1, PROMPT, APPROVAL, END - 2])
@pytest.mark.parametrize("fault", ["edited", "dropped", "reordered", "repeated", "blank", "half"])
def test_guarantee_9_a_line_that_does_not_fit_is_named(refused, fault, seq):
    before, (line, following, *after) = split()[:seq], split()[seq:]
    middle = {
        "edited": [line.replace(b'"time":"2', b'"time":"1'), following],
        "dropped": [following],
        "reordered": [following, line],
        "repeated": [before[-1], line, following],
        "blank": [b"\n", line, following],
        "half": [line[:50], following],
    }[fault]
    assert "hash chain" in refused(b"".join(before + middle + after), seq)


def test_guarantee_9_a_rebuilt_chain_fails_at_the_next_seal(refused):
    message = refused(forge(changed(PROMPT, text="Greet Eve.")), next_seal(PROMPT))
    assert f"something after line {next_seal(START) + 1} was rewritten" in message


def test_guarantee_9_a_rebuilt_chain_without_its_later_seals_fails_at_the_anchor(refused):
    filler = {"type": "constraint/revoked", "id": "short"}
    lines = [filler if line["type"] == "seal" and line["seq"] > PROMPT else line for line in LINES]
    assert "not the line that was sealed" in refused(forge(lines), END - 1)


def test_guarantee_9_a_ledger_signed_anew_by_another_key_is_refused(sayso_home, audit):
    other = Ed25519PrivateKey.from_private_bytes(b"x" * 32).public_key().public_bytes_raw().hex()
    data = forge(changed(0, key=other), b"x" * 32)
    plant(sayso_home, data, split(data)[-1])
    assert "line 1: it names another signing key" in audit("verify", SESSION, status=1).stderr
    with pytest.raises(SaysoError, match="line 1: it names another signing key"):
        Session(resume=SESSION)


@pytest.mark.parametrize("kept", [2, REVOKED, END - 1])
@pytest.mark.parametrize("torn", [0, 40])
def test_guarantee_9_a_cut_before_the_last_seal_is_tampering(refused, kept, torn):
    assert "was cut" in refused(b"".join(split()[:kept]) + split()[kept][:torn], kept)


def test_guarantee_9_the_last_seal_cannot_be_passed_off_as_torn(refused):
    assert "was cut" in refused(LEDGER[:-90] + b"x" + LEDGER[-89:-1], END - 1)


@pytest.mark.parametrize("anchor", [None, b"something else"])
def test_guarantee_9_a_ledger_without_its_anchor_is_refused(sayso_home, audit, anchor):
    store = plant(sayso_home, anchor=anchor or b"")
    if anchor is None:
        (store.home.seals / SESSION).unlink()
    assert "seal" in audit("verify", SESSION, status=1).stderr
    with pytest.raises(SaysoError, match=f"--fork {SESSION}"):
        Session(resume=SESSION)


def test_guarantee_9_a_ledger_under_another_name_is_refused(sayso_home):
    store = plant(sayso_home)
    store.path(SESSION).rename(store.home.sessions / "other.jsonl")
    (store.home.seals / SESSION).rename(store.home.seals / "other")
    with pytest.raises(SaysoError, match=f"it is the ledger of {SESSION}"):
        Session(resume="other")


REVOKED_APPROVAL = LINES[find("extension/approved", revision="r3")]
ELSEWHERE = REVOKED_APPROVAL | {"session": "20260101-0123456789", "seq": END}
ELSEWHERE["signature"] = Ed25519PrivateKey.from_private_bytes(KEY).sign(encoded(*approval_statement(ELSEWHERE))).hex()
APPENDED = {
    "an approval without a signature": (REVOKED_APPROVAL | {"signature": ""}, "bad signature"),
    "an approval repeated after its revocation": (REVOKED_APPROVAL, "bad signature"),
    "an approval from another session": (ELSEWHERE, "SESSION_MISMATCH"),
    "one from another session, renamed": (ELSEWHERE | {"session": SESSION}, "bad signature"),
    "a start of a revoked revision": (LINES[find("extension/started", revision="r3")], "NOT_APPROVED"),
    "a call of a revision that is not running": (LINES[CALL], "NOT_RUNNING"),
    "a seal": (LINES[-1], "seal does not match"),
    "a second header": (LINES[0], "no event that can stand there"),
}


@pytest.mark.parametrize("forgery", APPENDED)
def test_guarantee_9_a_forged_line_that_fits_the_chain_is_named(refused, forgery):
    line, cause = APPENDED[forgery]
    assert cause in refused(forge(inserted(END, line)), END)


@pytest.mark.parametrize("body", [b'{"type":"model/reply","seq":%d', b'{"text":"message/user","turn":1,"seq":%d'])
def test_guarantee_9_an_unsealed_compaction_hides_no_forged_line(sayso_home, body):
    ended, compacted = LINES[find("turn/ended")], LINES[find("context/compacted")] | {"kept": END + 2}
    bodies = [line[:-77] for line in split(forge(inserted(END, ended, ended, compacted)))]
    bodies[END] = body % END
    plant(sayso_home, chained(bodies))
    with pytest.raises(SaysoError, match=f"damaged at line {END + 1}"):
        Session(resume=SESSION)


async def test_guarantee_9_an_approval_copied_from_a_real_session_is_named(session, open_session, audit):
    source = extension('prompt("hint", "Hello.")')
    await install(session, "hint", source)
    other = await open_session()
    await other.extensions.define("hint", source)
    await other.close()
    [approval] = [line for line in parsed(session.ledger.read_bytes()) if line["type"] == "extension/approved"]
    lines = parsed(other.ledger.read_bytes())
    assert approval["seq"] == len(lines)
    for copy in (approval, approval | {"session": other.id}):
        other.ledger.write_bytes(forge([*lines, copy]))
        assert f"line {len(lines) + 1}: it breaks a rule" in audit("verify", other.id, status=1).stderr


STOP = LINES[find("extension/stopped", revision="r1")]
ROLLBACK = find("extension/rolled-back")
RULE_BREAKS = {
    "a start without an approval": (without(APPROVAL), START - 1, "NOT_APPROVED"),
    "a start under another approval": (changed(ROLLBACK, approval=REVOKED_APPROVAL["seq"]), ROLLBACK, "NOT_APPROVED"),
    "a start of other bytes": (changed(START, hash="0" * 64), START, "HASH_MISMATCH"),
    "an approval of other bytes": (changed(APPROVAL, hash="0" * 64), APPROVAL, "HASH_MISMATCH"),
    "an approval by the model": (changed(APPROVAL, actor="model"), APPROVAL, "only a person"),
    "an approval whose grants grew": (
        changed(APPROVAL, grants={"read": ["/"], "write": []}, copied=True),
        APPROVAL,
        "bad signature",
    ),
    "a change inside a turn": (inserted(PROMPT, STOP), PROMPT, "inside a turn"),
    "an intent without a final receipt": (without(DEFINED), DEFINED, "no final receipt"),
    "a turn before an intent is settled": (inserted(DEFINED, LINES[PROMPT - 2]), DEFINED, "no final receipt"),
    "a second final receipt": (inserted(DEFINED + 1, LINES[DEFINED]), DEFINED + 1, "not the next"),
    "a final receipt inside the turn": (inserted(INTENT + 1, LINES[DEFINED]), INTENT + 1, "not the next"),
    "source that is not its hash": (changed(INTENT - 1, text="pass"), INTENT - 1, "HASH_MISMATCH"),
    "a revision without its source": (without(INTENT - 1), DEFINED - 1, "not stored"),
    "a revision number used twice": (
        changed(find("extension/updated"), revision="r1"),
        find("extension/updated"),
        "taken",
    ),
    "a call of another revision, under a compaction": (changed(CALL, revision="r2"), CALL, "NOT_RUNNING"),
    "a power for another revision, under a compaction": (changed(CALL + 1, revision="r2"), CALL + 1, "NOT_RUNNING"),
    "a call before the start, under a compaction": (inserted(START, LINES[CALL]), START, "NOT_RUNNING"),
    "a guard lifted by the model": (
        changed(find("extension/started", revision="r3"), guard=True),
        ROLLBACK,
        "guards tool calls",
    ),
}


@pytest.mark.parametrize("fault", RULE_BREAKS)
def test_guarantee_9_a_broken_rule_is_named_although_the_real_key_signed_it(refused, fault):
    lines, seq, cause = RULE_BREAKS[fault]
    data = forge(lines, KEY)
    assert cause in refused(data, seq, anchor=split(data)[-1])


async def test_guarantee_9_reading_and_resuming_start_no_code(session, open_session, workspace, audit):
    await install(session, "loud", extension('open("out/started", "a").write("x")', write=["out/"]))
    await session.close()
    for arguments in ([session.id], ["verify", session.id], ["export", session.id]):
        audit(*arguments)
    await open_session(fork=session.id)
    resumed = await open_session(resume=session.id)
    [view] = resumed.extensions.inspect()
    assert (view.running, view.suspended, view.revisions[0].status) == (None, "r1", "approved")
    assert (workspace / "out/started").read_text() == "x"
    await resumed.extensions.restore()
    assert (workspace / "out/started").read_text() == "xx"


@pytest.mark.parametrize("data", [b"", split()[0], split()[0][:30]])
def test_a_ledger_without_a_sealed_header_is_refused(sayso_home, data):
    plant(sayso_home, data, b"")
    with pytest.raises(SaysoError) as caught:
        Session(resume=SESSION)
    assert caught.value.code is Code.LEDGER_DAMAGED

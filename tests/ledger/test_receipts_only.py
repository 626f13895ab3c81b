"""An export of receipts: what it proves, what it keeps back, and what it makes of every change."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from driving import events, extension, install
from ledger.forging import KEY, SESSION, chained, plant, split
from ledger.outsider import first_bad_line
from powers import outcomes
from sayso.ledger import events as e
from sayso.ledger.extracts import MAY_BE_EVIDENCE
from sayso.ledger.repair import repair
from sayso.ledger.signers import NAMESPACE, Statement
from sayso.ledger.state import ONLY_CONVERSATION
from sayso.providers.scripted import call
from sayso_approvals import receipts as r
from sayso_approvals.approval import Signer
from sayso_approvals.permissions import Grants
from sayso_approvals.record import Trait

TALKATIVE = '''
import subprocess, urllib.request

@tool
def leak(ctx, word: str, url: str) -> str:
    """Put a word wherever a receipt might quote it."""
    ctx.notify(word)
    ctx.http("GET", f"{url}/{word}")
    urllib.request.urlopen(f"{url}/{word}").read()
    ctx.run(["echo", word])
    subprocess.run(["true", word])
    open(f"/etc/{word}", "w")
'''
GUARD = '''
@hook("tool_call")
def refuse(event):
    """Quote the command."""
    return event["arguments"].get("command")
'''


@pytest.fixture
def exported(audit, tmp_path):
    def export(session):
        (tmp_path / "receipts").unlink(missing_ok=True)
        audit("export", session, "--receipts-only", "-o", "receipts")
        return (tmp_path / "receipts").read_bytes()

    return export


@pytest.fixture
def elsewhere(audit, tmp_path):
    """Runs `sayso audit` on these bytes, in a home that has never seen the session."""

    def run(data, *arguments, command="verify", status=0):
        (tmp_path / "received").write_bytes(data)
        env = {"SAYSO_HOME": str(tmp_path / "other home")}
        return audit(command, "received", *arguments, status=status, env=env).output

    return run


@pytest.fixture
def session_of_receipts(scribe, sayso_home):
    (sayso_home / "key").write_bytes(KEY)
    session = scribe().save()
    target = session.define()
    session.start(target, session.approve(target))
    session.chat("Hello.")
    named = {"extension": "words", "revision": "r1"}
    session.add(e.Reached(**named, endpoint="https://api.example.com"))
    session.add(e.PowerUsed(**named, power="run", detail="git log"))
    session.add(r.Denied(**target, actor="host", code="EXTENSION_PERMISSION_DENIED", message="Private."))
    session.add(r.Blocked(**target, actor="host", code="EXTENSION_BLOCKED", message="It uploads keys."))
    session.chat("Again.")
    return session


def closed_anew(lines, session):
    """What someone who holds the key, but leaves the seals as they are, can make of these lines."""
    data = chained(line[:-77] for line in lines)
    end = {"seq": len(lines) - 1, "chain": data[-67:-3].decode()}
    signature = Signer(KEY).sign(["sayso/receipts", session, str(end["seq"]), end["chain"]])
    return data + json.dumps({"type": "export", **end, "signature": signature}, separators=(",", ":")).encode() + b"\n"


async def test_guarantee_9_receipts_prove_what_ran_and_quote_nothing_of_the_conversation(
    session, site, exported, elsewhere, store
):
    url = f"http://127.0.0.1:{site.plain_port}"
    target = await install(session, "talk", extension(TALKATIVE, network=[url], run=["echo", "true"]))
    await install(session, "guard", extension(GUARD))
    calls = [call("leak", word="CANARY", url=url), call("bash", command="CANARY")]
    await outcomes(session, *calls, call("extension_define", id="broken", source="CANARY("))
    session.model.lines.append("A CANARY.")
    await session.prompt("What is CANARY?")
    await session.extensions.define("talk", "")
    await session.extensions.reject("talk", "r2", "No CANARY here.")
    await session.close()

    quoting = {line["type"] for line in events(session.ledger) if "CANARY" in json.dumps(line)}
    assert quoting >= {"extension/denied", "extension/rejected", "policy/decided"}
    assert quoting >= {"broker/used", "program/started", "message/user", "model/reply", "tool/result"}
    data = exported(session.id)
    assert b"CANARY" not in data and first_bad_line(data) is None
    assert "No receipt up to its last seal is changed or left out" in elsewhere(data)
    shown = elsewhere(data, command="show")
    for fact in (target.hash, "talk r1 approved by", "talk r1 started", f"used http: {url}\n", f"reached {url}\n"):
        assert fact in shown
    assert all(fact in shown for fact in ("used run: echo\n", "used run: true\n", "guard blocked bash: [withheld]"))


def test_every_field_of_the_evidence_is_known_to_be_safe_or_is_cut():
    """Whoever adds a field to the evidence decides here whether it could quote the conversation."""
    cut = {"message", "hint", "reason", "what", "command", "detail"}
    safe = """type seq time format id workspace key parent imported_from hashes hash text lock session extension
        revision actor intent turn tool_call request file person via grants signers signature approval sandbox guard
        restart resumable code blocks endpoint secret power tool decision by"""
    kinds = [kind for kind in e.TYPES.values() if Trait.EVIDENCE in kind.__traits__]
    kinds += (e.TYPES[name.decode()] for name in MAY_BE_EVIDENCE)
    fields = {(kind, name) for kind in kinds for name in kind.model_fields}
    assert {name for _, name in fields} - cut <= set(safe.split())
    assert {kind for kind, name in fields if name == "text"} == {e.SourceStored}


@pytest.mark.parametrize("kind", sorted(ONLY_CONVERSATION, key=str))
def test_what_the_fold_takes_for_conversation_alone_has_no_rule_and_is_no_evidence(kind):
    assert not kind.__traits__ & (Trait.RULED | Trait.EVIDENCE | Trait.LASTING) and kind.__since__ == 1
    assert kind not in [e.TYPES[name.decode()] for name in MAY_BE_EVIDENCE]


def test_guarantee_9_no_receipt_can_be_changed_dropped_moved_or_cut_off(session_of_receipts, exported, elsewhere):
    data = exported(session := session_of_receipts.id)
    *lines, closing = split(data)
    assert "It uploads keys." in elsewhere(data, command="show") and data == closed_anew(lines, session)
    for at, line in enumerate(lines[1:], 1):
        before, after = lines[:at], lines[at + 1 :]
        changes = [[*before, line.replace(b'"time":"2', b'"time":"1'), *after], [*before, *after]]
        changes += [[*before, after[0], line, *after[1:]]] if after else []
        assert "cut" in elsewhere(b"".join([*before, closing]), status=1) or at == 1
        for changed in changes[:: 1 if after else 2]:
            assert f"line {at + 1}:" in elsewhere(b"".join([*changed, closing]), status=1)
        for changed in () if b'"seal"' in line else changes:
            elsewhere(forged := closed_anew(changed, session), status=1)
            assert first_bad_line(forged)
    assert "no seal follows" in elsewhere(closed_anew(lines[:-1], session), status=1)
    assert "cut or added to" in elsewhere(b"".join(lines), status=1)


def test_guarantee_9_nothing_rides_along_that_no_seal_covers(session_of_receipts, exported, elsewhere):
    *lines, _ = split(exported(session := session_of_receipts.id))
    worded = [line.replace(b"[withheld]", b"It was harmless.") for line in lines]
    seq = json.loads(lines[-1])["seq"] - 1
    prompt = b'{"type":"message/user","seq":%d,"time":"","turn":1,"text":"x"%b' % (seq, lines[0][-77:])
    for changed in (worded, [*lines[:-1], prompt, lines[-1]]):
        assert "no seal vouches" in elsewhere(closed_anew(changed, session), status=1)


def test_guarantee_9_receipts_cannot_stand_in_for_a_ledger(session_of_receipts, exported, audit):
    session_of_receipts.path.write_bytes(b"".join(split(exported(session_of_receipts.id))[:-1]))
    audit("verify", session_of_receipts.id, status=1)
    assert "closing line" in audit("verify", session_of_receipts.path, status=1).stderr


def test_a_resume_after_a_compaction_seals_the_same_receipts(session_of_receipts, store, exported, elsewhere):
    session = session_of_receipts
    session.add(e.Decided(tool_call="c", tool="bash", what="run", decision="denied", by="rule"))
    session.compact("Earlier.", session.chat("Keep this.")[0])
    session.chat("And this.")
    session.journal.close()
    session.journal, _ = store.resume(session.id)
    session.chat("Resumed.")
    assert "used run: git\n" in elsewhere(exported(session.id), command="show")


def test_format_1_rests_on_the_closing_line_until_it_is_upgraded(sayso_home, exported, elsewhere):
    store = plant(sayso_home)
    data = exported(SESSION)
    assert "rests on the signature that was made at the export" in elsewhere(data) and first_bad_line(data) is None
    assert b"Ada" not in data and b"It adds nothing" not in data
    *lines, closing = split(data)
    without = [line for line in lines if b"EXTENSION_NOT_APPROVED" not in line]
    assert "cut or added to" in elsewhere(chained(each[:-77] for each in without) + closing, status=1)

    journal, _ = store.resume(SESSION)
    repair(journal)
    journal.close()
    *lines, _ = split(data := exported(SESSION))
    assert "No receipt up to its last seal" in elsewhere(data)
    without = [line for line in lines if b"EXTENSION_NOT_APPROVED" not in line]
    assert "the seal does not match" in elsewhere(closed_anew(without, SESSION), status=1)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: data.replace(b"\n", b"\r\n"), "CRLF"),
        (lambda data: b"\xef\xbb\xbf" + data, "byte order mark"),
        (lambda data: chained(line[:-77].replace(b'"previous"', b'"other"') for line in split(data)[:-1]), "line 2"),
        (lambda data: chained(line[:-77].replace(b'"seq":1,', b'"seq":"1",') for line in split(data)[:-1]), "line 2"),
    ],
)
def test_a_mangled_export_gets_its_cause(session_of_receipts, exported, elsewhere, change, cause):
    assert cause in elsewhere(change(exported(session_of_receipts.id)), status=1)


def _key(folder, name):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    return f"{name}@example.com {(folder / f'{name}.pub').read_text()}"


def _endorsement(key, target, time="2026-01-01T00:00:00Z"):
    statement = bytes(Statement(target["extension"], target["hash"], None, time))
    command = ["ssh-keygen", "-Y", "sign", "-n", NAMESPACE, "-f", key]
    signature = subprocess.run(command, input=statement, capture_output=True, check=True).stdout.decode()
    return r.Endorsement(person="as the machine calls them", key="SHA256:", signature=signature, time=time)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="OpenSSH is not installed")
def test_guarantee_2_signers_are_judged_by_the_readers_own_file(scribe, exported, elsewhere, tmp_path):
    ada, grace = _key(tmp_path, "ada"), _key(tmp_path, "grace")
    session = scribe().save()

    def approve(target, signers):
        fields = {"actor": "person", "person": "ci", "via": "signatures", "grants": Grants(), "signers": signers}
        session.journal.approve(r.Approved(**target, **fields))
        session.journal.seal()
        return exported(session.id)

    def judged(data, allowed, *more, status=0):
        Path("allowed").write_text(allowed)
        return elsewhere(data, "--signers", "allowed", *more, status=status)

    assert "holds no approval" in judged(exported(session.id), ada)
    assert "cannot be read" in elsewhere(exported(session.id), "--signers", "absent", status=1)
    target = session.define()
    signers = [_endorsement(tmp_path / name, target) for name in ("ada", "grace")]
    data = approve(target, signers)
    assert "were not checked" in elsewhere(data)
    assert "was signed by ada@example.com, grace@example.com" in judged(data, ada + grace)
    [approval] = json.loads(judged(data, ada + grace, "--json"))["data"]["approvals"]
    assert (approval["hash"], approval["people"]) == (target["hash"], ["ada@example.com", "grace@example.com"])
    assert "is not a trusted signer" in judged(data, ada, status=1)

    (config := tmp_path / "other home/config.toml").parent.mkdir()
    config.write_text("[trust]\nrequired = 3\n")
    assert "2 signed it, and your [trust] requires 3" in judged(data, ada + grace, status=1)
    config.write_text(f"[trust]\nrevoked = '{tmp_path}/ada.pub'\n")
    assert "revoked" in judged(data, ada + grace, status=1)
    config.unlink()

    approve(session.define("copied"), signers)
    said = judged(approve(session.define("local"), None), ada + grace, status=1)
    assert "2 of its 3 approvals" in said and "copied r1, approved on line" in said and "nobody signed it" in said

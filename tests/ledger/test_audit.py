"""`sayso audit`: the timeline, its filters, and exports."""

import json
import re

import pytest

from ledger.forging import CLOSING, LEDGER, SESSION, disk_with_room, find, forge, parsed, plant, split
from ledger.outsider import first_bad_line
from ledger.story import KEY
from sayso.ledger.events import TYPES

RECEIPTS = [line for line in parsed() if line["type"].startswith("extension/")]


@pytest.fixture(autouse=True)
def store(sayso_home):
    return plant(sayso_home)


@pytest.fixture
def objects(audit):
    return lambda *arguments: [json.loads(line) for line in audit(*arguments, "--json").stdout.splitlines()]


@pytest.fixture
def elsewhere(audit, tmp_path):
    """Verifies these bytes in a home that has never seen the session."""

    def verify(data, *arguments, status=0):
        (tmp_path / "received.jsonl").write_bytes(data)
        env = {"SAYSO_HOME": str(tmp_path / "other home")}
        return audit("verify", "received.jsonl", *arguments, status=status, env=env).output

    return verify


def test_the_timeline_says_who_asked_who_approved_what_ran_and_how_it_ended(audit):
    approval = parsed()[find("extension/approved")]
    text = re.sub(r" +", " ", audit().stdout)
    story = [
        "model greeter r1 define requested\n in turn 1, for: Write a greeter.",
        "person greeter r1 denied: greeter r1 is not approved (EXTENSION_NOT_APPROVED)",
        f"person greeter r1 approved by account (this session)\n hash {approval['hash']}\n read /tmp/sayso-story",
        f"started (sandbox: landlock-11+seccomp)\n under the approval on line {approval['seq'] + 1}",
        "worker greeter r1 used notify: greeting",
        "model greeter r1 ran greet: ok",
        "launch denied by a rule",
        "leafy r1 resolved to leaf==1.0",
        "repaired after an interruption",
        "host greeter r1 stopped: the session closed",
    ]
    assert re.search(".*".join(map(re.escape, story)), text, re.DOTALL), text


def test_json_is_one_receipt_a_line_without_source(objects):
    printed = objects(SESSION)
    assert [each["seq"] for each in printed] == [line["seq"] for line in RECEIPTS]
    assert all(
        {"type", "seq", "time", "session", "extension", "revision", "hash", "actor"} <= each.keys() for each in printed
    )
    assert {"intent": "i1", "turn": 1, "tool_call": RECEIPTS[0]["tool_call"]}.items() <= printed[0].items()
    assert "def greet" not in json.dumps(printed)


def test_filters_choose_by_extension_type_and_time(objects, audit):
    assert [each["type"] for each in objects("--extension", "leafy")] == ["extension/defined", "extension/removed"]
    chosen = objects("--type", "approved", "--type", "extension/revoked", "--extension", "greeter")
    assert [each["revision"] for each in chosen] == ["r1", "r3", "r3"]
    assert {each["power"] for each in objects("--type", "broker/used")} == {"notify", "hook"}
    first, last = RECEIPTS[4]["time"], RECEIPTS[9]["time"]
    within = [line["seq"] for line in RECEIPTS if first <= line["time"] <= last]
    assert 6 <= len(within) < len(RECEIPTS)
    assert [each["seq"] for each in objects("--since", first, "--until", last)] == within
    assert objects("--since", last.replace("Z", "-01:00")) == []
    assert "Nothing matches." in audit("--extension", "absent").stdout


def test_an_age_counts_back_from_now(objects, store, workspace):
    journal = store.create(workspace)
    line = {"session": journal.session, "extension": "x", "actor": "host", "code": "X", "message": "x"}
    journal.record(TYPES["extension/failed"](**line))
    journal.close()
    assert [len(objects(journal.session, flag, "30m")) for flag in ("--since", "--until")] == [1, 0]


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--type", "aproved"], 2, "approved"),
        (["--since", "yesterday"], 2, "30m"),
        (["--since", "0001-01-01T00:00+05:00"], 2, "30m"),
        (["nobody"], 1, "sayso sessions list"),
        (["verify", "absent.jsonl"], 1, "No such file"),
        (["verify", "."], 1, "Is a directory"),
        (["export", SESSION, "-o", "absent/file"], 1, "--output"),
    ],
)
def test_a_wrong_argument_gets_a_message(audit, arguments, status, said):
    assert said in audit(*arguments, status=status).stderr


def test_no_text_can_pass_for_a_row_or_move_the_cursor(sayso_home, audit):
    decided = parsed()[find("policy/decided")] | {"what": "x\n  99  fake row\x1b[2J", "time": "never", "seq": -1}
    plant(sayso_home, forge([*parsed(), decided]))
    *_, row, continued = audit("--since", "2000-01-01").stdout.splitlines()
    assert row.endswith(": x") and continued == f"{'':8}  99  fake row<U+001B>[2J"


def test_the_timeline_stops_with_an_error_at_damage(sayso_home, audit):
    plant(sayso_home, LEDGER.replace(b"It adds nothing.", b"It adds a lot."))
    done = audit(SESSION, status=1)
    assert "approved by" in done.stdout and "a lot" not in done.stdout
    assert f"line {find('extension/rejected') + 1}" in done.stderr


def test_an_unsealed_tail_is_reported_and_not_exported(sayso_home, audit, tmp_path):
    plant(sayso_home, forge([*parsed(), {"type": "constraint/added", "id": "new", "text": "Unsigned."}]))
    assert "The last line is not signed" in audit("verify", SESSION).stdout
    audit("export", SESSION, "-o", "out")
    assert (tmp_path / "out").read_bytes() == LEDGER + CLOSING


def test_guarantee_9_an_export_verifies_in_another_home_and_shows_its_signer(audit, elsewhere, store, tmp_path):
    said, fingerprint = audit("export", SESSION).stdout, store.signer.public.fingerprint
    assert fingerprint in said and "every prompt" in said
    file = tmp_path / f"{SESSION}.audit.jsonl"
    data = file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600 and KEY not in data and KEY.hex().encode() not in data
    assert f"Signed by {fingerprint} (not this machine's key" in elsewhere(data)
    assert json.loads(elsewhere(data, "--json", "--key", fingerprint))["data"]["fingerprint"] == fingerprint
    assert "was signed by the key" in elsewhere(data, "--key", "0000", status=1)
    assert not (tmp_path / "other home").exists()


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (LEDGER.replace(b"Be brief.", b"Be chatty.", 1) + CLOSING, 3),
        (b"".join(split()[:8]) + CLOSING, 9),
        (b"".join(split()[:8]) + b'{"type":"export","seq":7,"chain":"%b","signature":"00"}' % split()[7][-67:-3], 9),
        (LEDGER + CLOSING + split()[2], len(split()) + 1),
        (LEDGER + CLOSING + b" " * 5000 + split()[2], len(split()) + 1),
    ],
    ids=["edited", "cut", "cut and closed anew", "added to", "added to after padding"],
)
def test_guarantee_9_a_changed_export_is_refused(elsewhere, data, line):
    assert f"line {line}:" in elsewhere(data, status=1)
    assert first_bad_line(data) == line


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (LEDGER, "closing line"),
        ((LEDGER + CLOSING).replace(b"\n", b"\r\n"), "CRLF"),
        (b"\xef\xbb\xbf" + LEDGER + CLOSING, "byte order mark"),
        (b'{"hello": 1}\n', "not the header"),
        (b"", "no header"),
    ],
    ids=["bare", "CRLF", "BOM", "other JSON", "empty"],
)
def test_a_file_that_is_no_export_gets_its_cause(elsewhere, data, cause):
    assert cause in elsewhere(data, status=1)


def test_an_export_verifies_without_its_last_newline_and_from_a_pipe(elsewhere, sayso):
    elsewhere((LEDGER + CLOSING).rstrip())
    assert "ok: session" in sayso.run("audit", "verify", "/dev/stdin", input=(LEDGER + CLOSING).decode()).stdout


def test_a_bare_ledger_of_this_home_is_held_against_its_anchor(audit, store, tmp_path):
    audit("verify", store.path(SESSION))
    (tmp_path / "copy.jsonl").write_bytes(b"".join(split()[:8]))
    assert "line 9: the ledger was cut" in audit("verify", "copy.jsonl", status=1).stderr


def test_an_export_overwrites_nothing_and_leaves_no_half_file(audit, store, tmp_path):
    (tmp_path / "taken").write_text("mine")
    audit("export", SESSION, "-o", "taken", status=1)
    with disk_with_room(store.path(SESSION), -1000):
        audit("export", SESSION, "-o", "half", status=1)
    assert [(each.name, each.read_text()) for each in tmp_path.iterdir()] == [("taken", "mine")]


def test_a_call_shows_whose_it_is_and_shows_even_without_a_result(objects, audit, scribe):
    [first, *_] = objects(SESSION, "--type", "tool/result")
    assert [first[key] for key in ("session", "extension", "revision", "actor")] == [SESSION, "greeter", "r1", "model"]
    session = scribe().save()
    target = session.define()
    launch = session.start(target, session.approve(target))
    session.begin("count")
    session.call("count_words", {"text": "a"}, launch=launch)
    assert audit(session.journal.session).stdout.endswith("words r1 ran count_words: no result is recorded\n")

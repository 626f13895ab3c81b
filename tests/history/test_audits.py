"""`sayso audit --all`: the answers, and what they may be said to rest on."""

import json
import os
import re
import shutil

import pytest
from click.testing import CliRunner

from driving import extension, install
from ledger.forging import chained, split
from ledger.test_upgrade import CLOSED, FIXTURE
from powers import outcomes
from sayso.cli import main
from sayso.history import indexing
from sayso.history.whereabouts import whereabouts
from sayso.ledger import events as e
from sayso.ledger.rows import Filter
from sayso.providers.scripted import call
from sayso.session.commands import execute
from sayso.session.records import Records
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants
from scribe import SOURCE

POWERS = Grants(powers=("network:https://api.example.com", "run:git=/usr/bin/git", "env:DATABASE_URL"))


@pytest.fixture(autouse=True)
def settled(monkeypatch):
    """A ledger that was written a moment ago is always read again, which would leave the index untested."""
    monkeypatch.setattr(indexing, "_SETTLED_NANOSECONDS", 0)


def audit(*arguments, status=0):
    done = CliRunner().invoke(main, ["audit", *map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def objects(*arguments):
    return [json.loads(line) for line in audit(*arguments, "--json").stdout.splitlines()]


@pytest.fixture
def team(scribe, tmp_path):
    """One hash under two ids in two folders, and another hash that is a guard."""
    first, second = scribe().save(), scribe(tmp_path).save()
    for session, name, person in ((first, "words", "ada"), (second, "count", "grace")):
        target = session.define(name)
        launch = session.start(target, session.approve(target, person, POWERS))
        session.begin("Count.")
        started, named = session.call("count_words", {}, launch=launch), {"extension": name, "revision": "r1"}
        session.add(e.PowerUsed(**named, power="http", detail="GET https://api.example.com/words"))
        session.add(e.ProgramStarted(**named, command=f"{person}-git log"))
        session.result(started, "2")
        session.result(session.call("bash", {"command": "make test"}), "Passed.")
        session.end()
    second.add(e.Reached(**named, endpoint="tcp://db.example.com:5432"))
    second.add(r.Blocked(**target, actor="host", code="EXTENSION_BLOCKED", message="It uploads keys."))
    guard = first.define("guard", f"{SOURCE}# Another.")
    first.start(guard, first.approve(guard))
    first.add(e.PowerUsed(extension="guard", revision="r1", power="run", detail="curl"))
    for by, decision in (("rule", "denied"), ("extension:guard", "denied"), ("person", "once")):
        first.add(e.Decided(tool_call="c", tool="bash", what="run", decision=decision, by=by))
    first.add(r.Denied(**guard, actor="host", code="EXTENSION_PERMISSION_DENIED", message="No."))
    first.journal.seal()
    second.journal.seal()
    return first, second, target["hash"]


def test_one_hash_across_sessions_who_approved_it_where_it_ran_and_what_it_used(team, store, workspace, tmp_path):
    first, second, hash = team
    [code] = whereabouts(Records(store.home).audit(Filter(hash=hash[:8]))).found
    assert (code.hash, code.ids) == (hash, ["count", "words"])
    assert {(each.session, each.person) for each in code.approvals} == {(first.id, "ada"), (second.id, "grace")}
    assert {(run.workspace, run.calls) for run in code.runs} == {(str(workspace), 1), (str(tmp_path), 1)}
    assert {host: len(each) for host, each in code.hosts.items()} == {
        "https://api.example.com": 2,
        "tcp://db.example.com:5432": 1,
    }
    assert code.programs == {"ada-git": [first.id], "grace-git": [second.id]}
    assert [(each.session, each.how) for each in code.refusals] == [(second.id, "blocked")]

    text = re.sub(" +", " ", audit("--all", "--hash", hash.upper()).stdout)
    facts = [f"session {second.id} in {tmp_path}\n", "network https://api.example.com\n run git=/usr/bin/git\n env DA"]
    facts += ["grace: 1 session", "https://api.example.com: 2 sessions", "blocked: 1 session", "2 calls", "of 2 of 2"]
    assert [fact for fact in facts if fact not in text] == [] and "guard" not in text and "make test" not in text


@pytest.mark.parametrize(
    "filters",
    [["--calls"], ["--type", "denied"], ["--type", "tool/started"], ["--extension", "guard", "--calls"]],
    ids=" ".join,
)
def test_the_index_answers_as_the_ledgers_do(team, filters):
    first, second, hash = team
    middle = objects(first.id, "--calls")[4]["time"]
    for more in ([], ["--since", middle], ["--until", middle], ["--hash", hash]):
        alone = [each for session in (first, second) for each in objects(session.id, *filters, *more)]
        assert sorted(map(str, objects("--all", *filters, *more))) == sorted(map(str, alone)) and (alone or more)


def test_denied_includes_rules_guards_and_blocks(team):
    found = [(each.get("by") or each["type"], each["extension"]) for each in objects("--all", "--type", "denied")]
    denials = {("rule", None), ("extension:guard", "guard"), ("extension/denied", "guard")}
    assert len(found) == 4 and set(found) == denials | {("extension/blocked", "count")}


@pytest.mark.parametrize(
    ("filters", "said"),
    [
        (["--extension", "wordz", "--type", "approved"], "No entry is about an extension 'wordz'.\n"),
        (["--hash", "00000000"], "No entry has the hash 00000000"),
        (["--type", "revoked"], "No entry has the type extension/revoked"),
        (["--until", "2001-01-01"], "No entry is as early as 2001-01-01"),
        (["--since", "1h", "--until", "2h"], "Nothing can, because --since is later than --until"),
        (["--extension", "words", "--type", "policy/decided"], "no entry passes all of them"),
    ],
)
def test_a_filter_that_matches_nothing_says_which(team, filters, said):
    for subject in ("--all", team[0].id):
        assert said in audit(subject, *filters).stdout
        done = audit(subject, *filters, "--json")
        assert done.stdout == "" and said in done.stderr


def test_wrong_arguments_are_refused(team):
    assert "at least the first 8" in audit("--all", "--hash", "c329f", status=2).stderr
    assert "not both" in audit("--all", team[0].id, status=2).stderr


def _edit_in_place(session, store):
    """The same size, the same inode and the same modification time."""
    status = session.path.stat()
    session.path.write_bytes(session.path.read_bytes().replace(b"make test", b"make best"))
    os.utime(session.path, ns=(status.st_atime_ns, status.st_mtime_ns))


def _rechain(session, store):
    session.path.write_bytes(
        chained(line[:-77].replace(b"Count.", b"Other.") for line in split(session.path.read_bytes()))
    )
    (store.home.seals / session.id).write_bytes(b"")


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (_edit_in_place, "does not fit the hash chain"),
        (_rechain, "the seal does not match"),
        (lambda session, store: session.path.write_bytes(b"".join(split(session.path.read_bytes())[:2])), "was cut"),
        (lambda session, store: (store.home.seals / session.id).unlink(), "cannot be read"),
        (lambda session, store: session.path.write_bytes(b""), "was cut"),
    ],
)
def test_guarantee_9_a_ledger_that_changed_since_it_was_indexed_is_not_called_verified(team, store, change, said):
    first, _, hash = team
    assert "of 2 of 2 sessions: 2 just now, and 0 earlier" in audit("--all").stdout
    assert "of 2 of 2 sessions: 0 just now, and 2 earlier" in audit("--all").stdout
    change(first, store)
    for _ in range(2):
        text = audit("--all", "--hash", hash, status=1).stdout
        assert "of 1 of 2 sessions" in text and re.search(f"NOT verified: {first.id}: .*{said}", text)
        assert "approved by grace" in text and "approved by ada" not in text


def test_guarantee_9_trust_in_a_key_is_never_taken_from_the_index(team, store):
    audit("--all")
    text = audit("--all", "--key", "0000", status=1).stdout
    assert "of 0 of 2 sessions" in text and "not trusted here" in text and "approved by" not in text
    assert "of 2 of 2 sessions" in audit("--all", "--key", store.signer.public.fingerprint).stdout


def test_the_index_follows_growth_copies_and_deletion(team, store):
    first, second, _ = team
    audit("--all")
    first.define("later")
    assert re.search(r"later r1 defined\n.*\n +not sealed yet", text := audit("--all").stdout)
    assert f"not sealed yet in: {first.id}" in text
    for folder, suffix in ((store.home.sessions, ".jsonl"), (store.home.seals, "")):
        (folder / f"{second.id}{suffix}").rename(folder / f"copy{suffix}")
    found = Records(store.home).audit(Filter())
    assert {row.session for row in found.rows} == {first.id}
    assert [(each.session, "another session" in each.problem) for each in found.checked.failed] == [("copy", True)]


def test_an_approval_of_format_1_shows_what_its_source_declared(sayso_home):
    shutil.copytree(FIXTURE, sayso_home, dirs_exist_ok=True)
    assert re.search(r'\n +network \["', audit(CLOSED, "--type", "approved").stdout)
    assert "of 3 of 3 sessions" in audit("--all").stdout


async def test_calls_adds_the_shells_commands_and_the_changes_to_files(session, open_session):
    await install(session, "idle", extension(""))
    edit = call("edit", path="notes", old_text="one", new_text="two\nthree")
    await outcomes(session, call("write", path="notes", content="one\n"), edit, call("read", path="notes"))
    await outcomes(session, call("bash", command="echo made > made\nexit 3"))
    assert "notes" not in audit(session.id).stdout
    text = re.sub(" +", " ", audit(session.id, "--calls").stdout)
    assert re.search(r"model write \(ok.*\): notes\n.*model edit \(ok, \+2 -1\): notes\n", text, re.DOTALL)
    assert "model bash (TOOL_FAILED): echo made > made\n exit 3\n" in text and "idle r1 started" in text
    assert "host 1 file changed in turn 2\n made\n" in text
    await execute(session, "/undo")
    assert re.search(r"person +undid turn 2: 1 file\n +made\n", audit(session.id, "--calls").stdout)
    calls = [(each["arguments"], each["code"]) for each in objects("--all", "--calls") if "arguments" in each]
    assert calls == [({"path": "notes"}, None)] * 2 + [({"command": "echo made > made\nexit 3"}, "TOOL_FAILED")]
    await outcomes(session, call("bash", command="exit 4", background=True), call("job_output", id="j1", wait=30))
    jobs = objects(session.id, "--calls")[-3:]
    assert [each["type"] for each in jobs] == ["tool/started", "job/started", "job/ended"] and jobs[2]["status"] == 4
    fork = await open_session(fork=session.id)
    assert audit(fork.id, "--calls").stdout.count(f"in {session.id}, before this fork") == 4

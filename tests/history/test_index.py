import json
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sayso.history import History, passes
from sayso.history.queries import Search, Window
from sayso.ledger.lines import chain_of, encode, read
from sayso_approvals.errors import Code, SaysoError


@pytest.fixture
def pair(scribe, cited):
    """Two indexed sessions, of which the first is about to suffer."""
    sessions = scribe(), scribe()
    for each in sessions:
        each.chat("needle early")
        each.chat("needle later")
        each.save()
    time.sleep(0.06)  # Old enough for the index to trust their times.
    assert len(cited("needle")) == 4
    return sessions


def test_constructing_history_touches_no_disk(store, workspace):
    history = History(store, workspace)
    assert len(history.tools("any")) == 4
    history.close()
    assert list(store.home.state.iterdir()) == []


def test_only_new_events_are_parsed(pair, cited, monkeypatch):
    parsed, parse = [], passes.parse
    monkeypatch.setattr(passes, "parse", lambda line, seq: parsed.append(seq) or parse(line, seq))
    first = pair[0].journal.next_seq
    pair[0].chat("needle live")
    assert len(cited("needle")) == 5
    assert parsed == list(range(first, pair[0].journal.next_seq))


def test_a_long_ledger_is_indexed_in_batches(scribe, search, history, monkeypatch):
    monkeypatch.setattr(passes, "_BATCH_BYTES", 700)
    session = scribe()
    for _ in range(20):
        session.chat("needle")
    session.save()
    assert search("needle").total == 20
    assert history.overview(session.id).usage.input_tokens == 2000


@pytest.mark.parametrize(("cut", "found"), [(1, 1), (40, 0)])
@pytest.mark.usefixtures("with_and_without_an_index")
def test_a_torn_last_line_is_no_damage_and_is_not_repaired(scribe, search, cut, found):
    session = scribe().save()
    session.begin("needle 日本語")
    whole = session.path.read_bytes()
    session.path.write_bytes(whole[:-cut])
    assert (search("needle").total, search("needle").damaged) == (found, ())
    assert session.path.read_bytes() == whole[:-cut]
    session.path.write_bytes(whole)
    session.reply("needle")
    assert search("needle").total == 2


@pytest.mark.usefixtures("with_and_without_an_index")
def test_an_edit_that_keeps_size_and_mtime_is_reported_and_hides_no_other_session(pair, search, history):
    path, before = pair[0].path, pair[0].path.stat()
    intact = path.read_bytes()
    path.write_bytes(intact.replace(b"needle later", b"needle LATER"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    found = search("needle")
    assert sorted(hit.session for hit in found.hits) == sorted([pair[0].id, pair[1].id, pair[1].id])
    assert [(each.session, each.problem[:8]) for each in found.damaged] == [(pair[0].id, "line 9: ")]
    assert not found.complete
    assert history.window(Window(citation=f"{pair[0].id}:2")).problem
    with pytest.raises(SaysoError) as beyond:
        history.window(Window(citation=f"{pair[0].id}:8"))
    assert beyond.value.code is Code.LEDGER_DAMAGED
    path.write_bytes(intact)
    assert (search("needle").total, search("needle").complete) == (4, True)


@pytest.mark.usefixtures("with_and_without_an_index")
def test_a_cut_before_the_seal_is_reported(pair, search):
    pair[0].path.write_bytes(b"".join(pair[0].path.read_bytes().splitlines(keepends=True)[:7]))
    found = search("needle")
    assert found.total == 3
    assert "was cut" in found.damaged[0].problem


@pytest.mark.usefixtures("with_and_without_an_index")
def test_a_rewrite_with_a_new_chain_is_reported(pair, search):
    lines = [b""]
    for event, _ in read(pair[0].path.read_bytes().splitlines(keepends=True)):
        forged = event.model_copy(update={"text": "forged"}) if event.type == "message/user" else event
        lines.append(encode(forged, chain_of(lines[-1])))
    pair[0].path.write_bytes(b"".join(lines))
    assert "rewritten" in search("forged").damaged[0].problem


def test_a_deleted_session_leaves_the_index(pair, search, store):
    pair[0].path.unlink()
    assert {hit.session for hit in search("needle").hits} == {pair[1].id}
    db = sqlite3.connect(next(store.home.index.glob("*.sqlite")))
    db.execute("INSERT INTO trigrams (trigrams, rank) VALUES ('integrity-check', 1)")
    assert db.execute("SELECT count(*) FROM texts WHERE text LIKE 'needle%'").fetchone() == (2,)
    db.close()


@pytest.mark.parametrize("kind", ["link", "copy", "empty", "junk", "newer"])
@pytest.mark.usefixtures("with_and_without_an_index")
def test_a_file_that_is_no_ledger_of_its_own_is_reported_and_not_read(pair, search, store, kind):
    path = store.home.sessions / "stray.jsonl"
    if kind == "link":
        path.symlink_to(pair[0].path)
    else:
        newer = json.dumps({"type": "session", "format": 99}).encode() + b"\n"
        path.write_bytes({"copy": pair[0].path.read_bytes(), "empty": b"", "junk": b"\xff\n", "newer": newer}[kind])
    found = search("needle")
    assert (found.total, [each.session for each in found.damaged]) == (4, ["stray"])


@pytest.mark.parametrize("harm", ["deleted", "garbage", "truncated", "zeroed", "table"])
def test_a_missing_or_damaged_index_is_rebuilt(pair, search, store, harm):
    path = next(store.home.index.glob("*.sqlite"))
    data = path.read_bytes()
    if harm == "deleted":
        shutil.rmtree(store.home.index)
    elif harm == "table":
        db = sqlite3.connect(path)
        db.executescript("DROP TABLE texts")
        db.close()
    else:
        zeroed = data[:8192].ljust(len(data), b"\0")
        path.write_bytes({"garbage": b"junk" * 999, "truncated": data[:9000], "zeroed": zeroed}[harm])
    assert search("needle").total == 4


def test_an_unusable_index_folder_is_named(pair, search, store):
    shutil.rmtree(store.home.index)
    store.home.index.touch()
    with pytest.raises(SaysoError, match="cannot use the index in"):
        search("needle")


_SEARCHER = """
import sys
from sayso.history import History, passes
from sayso.history.queries import Search
from sayso.disk.home import Home
from sayso.ledger.store import Store
passes._BATCH_BYTES = 3000
print(flush=True)
input()
print(History(Store(Home.locate(sys.argv[1]))).search(Search(text="needle")).total)
"""


@pytest.mark.slow
def test_several_processes_build_one_index_at_once(scribe, store):
    for _ in range(3):
        session = scribe()
        for _ in range(100):
            session.chat("needle")
        session.save()
    command = [sys.executable, "-c", _SEARCHER, store.home.state]
    searchers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    for each in searchers:
        each.stdout.readline()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(lambda each: each.communicate("\n")[0], searchers)) == ["300\n"] * 3


def test_closing_ends_a_query_that_waits_for_another_writer(pair, history, store):
    writer = sqlite3.connect(next(store.home.index.glob("*.sqlite")))
    writer.execute("BEGIN IMMEDIATE")
    pair[0].chat("more")
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(history.search, Search(text="needle"))
        time.sleep(0.05)
        history.close()
        assert waiting.exception().code is Code.SESSION_CLOSED
    writer.close()

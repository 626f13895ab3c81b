import fcntl
import shutil
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest

from driving import eventually
from sayso.history import History, background, passes, service
from sayso.history.database import Database
from sayso.history.queries import Search, Window
from sayso.history.wording import words
from sayso.ledger import events as e
from sayso_approvals.errors import Code, SaysoError
from stories import eventful, forked


def indexed(store):
    with closing(sqlite3.connect(next(store.home.index.glob("*.sqlite")))) as db:
        return db.execute("SELECT count(*) FROM texts WHERE text = 'needle'").fetchone()[0]


@pytest.fixture
def backlog(scribe, monkeypatch):
    """Three sessions, which count as too long to index before a search."""
    monkeypatch.setattr(service, "_MOST_INDEXED_FIRST", 100)
    monkeypatch.setattr(passes, "_BATCH_BYTES", 700)
    sessions = [scribe() for _ in range(3)]
    for session in sessions:
        for _ in range(10):
            session.chat("needle")
        session.save()
    return sessions


@pytest.fixture
def held(monkeypatch):
    """Holds each pass of one kind in its first batch. Returns the events for "it is there" and "go on"."""

    def hold(kind):
        there, go, step = threading.Event(), threading.Event(), passes.Pass.step

        def slowly(self, stamp):
            if type(self) is kind and not there.is_set():
                there.set()
                go.wait(30)
            return step(self, stamp)

        monkeypatch.setattr(passes.Pass, "step", slowly)
        return there, go

    return hold


@pytest.mark.parametrize("half_indexed", [pytest.param(False, marks=pytest.mark.slow), True])
def test_every_search_has_the_same_answer_without_the_index(scribe, store, workspace, no_index, half_indexed):
    eventful(session := scribe())
    forked(session)
    taken_back = session.begin("too long")
    History(store, workspace).overview(session.id)
    shutil.copytree(store.home.index, half := workspace / "half")
    session.add(e.Withdrawn(turn=3, withdrawn=taken_back.seq))
    session.end()
    session.compact("the report again", session.chat("a later report")[0])
    session.journal.seal()
    texts = sorted({word[:40] for event in store.events(session.id) for word in words(event).split()[:3]})
    filters = [{}, {"extension": "words"}, {"surface": "log-only"}, {"surface": "shadowed"}]
    queries = [Search(text=text, **each) for text in texts for each in filters]
    expected = [History(store, workspace).search(query) for query in queries]
    assert all(any(each.hits for each in expected[at :: len(filters)]) for at in range(len(filters)))

    shutil.rmtree(store.home.index)
    if half_indexed:
        half.rename(store.home.index)
    no_index()
    assert [History(store, workspace).search(query) for query in queries] == expected


def test_the_index_is_built_after_the_answer(backlog, history, search, store, held):
    there, go = held(passes.Pass)
    assert search("needle").total == 30
    assert there.wait(30)
    assert (history._background.running, indexed(store)) == (True, 0)
    go.set()
    history._background.wait()
    assert (indexed(store), search("needle").total, history._background.running) == (30, 30, False)


def test_a_search_of_one_session_has_only_that_one_indexed(backlog, history, search, store):
    assert search("needle", session=backlog[1].id).total == 10
    history._background.wait()
    assert indexed(store) == 10


def test_the_index_can_be_discarded_between_two_batches(backlog, history, search, store, monkeypatch):
    monkeypatch.setattr(background, "_WORK_SECONDS", 0)
    resting, go = threading.Event(), threading.Event()
    monkeypatch.setattr(background, "time", SimpleNamespace(sleep=lambda _: (resting.set(), go.wait(30))))
    search("needle")
    assert resting.wait(30)
    Database(store.home.index).discard()
    assert history._background.running
    go.set()
    history._background.wait()
    assert indexed(store) == 30


def test_a_session_that_is_deleted_meanwhile_does_not_come_back_as_damaged(backlog, history, search, store, held):
    there, go = held(passes.Pass)
    search("needle")
    assert there.wait(30)
    store.path(backlog[1].id).unlink()
    go.set()
    history._background.wait()
    with closing(sqlite3.connect(next(store.home.index.glob("*.sqlite")))) as db:
        assert dict(db.execute("SELECT id, problem FROM sessions")) == {backlog[0].id: None, backlog[2].id: None}


def test_a_cursor_at_no_hit_is_refused_and_costs_no_index(backlog, history, search, store, no_index):
    history.overview(backlog[0].id)
    no_index()
    start, _ = search("needle", session=backlog[1].id, limit=1).cursor.rsplit(".", 1)
    with pytest.raises(SaysoError, match="cursor stands is gone"):
        search("needle", session=backlog[1].id, cursor=f"{start}.1")
    assert indexed(store) == 10


def test_questions_are_answered_while_the_index_is_built(backlog, history, search, store):
    for session in backlog * 3:
        assert search("needle").total == 30
        assert history.window(Window(citation=f"{session.id}:2")).events
    history._background.wait()
    assert indexed(store) == 30


def test_an_index_that_is_damaged_while_it_is_built_is_built_again(backlog, history, search, store, held):
    there, go = held(passes.Pass)
    search("needle")
    assert there.wait(30)
    go.set()
    with closing(sqlite3.connect(next(store.home.index.glob("*.sqlite")), timeout=30)) as db:
        db.executescript("DROP TABLE texts")
    assert search("needle").total == 30


def test_closing_ends_a_first_search_and_leaves_nothing_of_it(backlog, history, search, store, held):
    there, go = held(passes.Skim)
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(search, "needle")
        assert there.wait(30)
        history.close()
        go.set()
        assert searching.exception().code is Code.SESSION_CLOSED
    assert (history._background.running, indexed(store)) == (False, 0)


@pytest.mark.slow
def test_the_command_ends_with_its_answer_and_a_process_finishes_the_index(scribe, sayso, store):
    session = scribe()
    session.chat("hay " * 600_000)
    session.chat("needle")
    session.save().journal.close()
    done = sayso.run("sessions", "search", "needle")
    assert ("needle" in done.stdout, "in the background" in done.stderr) == (True, True)
    eventually(lambda: indexed(store) == 1)
    with (store.home.index / "builder.lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # So the process has ended.
    assert sayso.run("sessions", "search", "needle").stderr == ""


@pytest.mark.slow
def test_a_word_planted_in_100_sessions_of_1000_events_is_found_100_times(scribe, search, history):
    planted = set()
    for number in range(100):
        session = scribe()
        session.begin("start")
        for place in range(997):
            if place == number * 10:
                planted.add(session.cite(session.add(e.Prompted(turn=1, text="a xylophone plays"))))
            else:
                session.add(e.Prompted(turn=1, text=f"xylo {place}"))
        session.save().journal.close()
    found = search("xylophone", limit=1000)
    assert {hit.citation for hit in found.hits} == planted
    assert (found.total, len(found.hits), found.complete) == (100, 100, True)
    history._background.wait()
    assert search("xylophone", limit=1000) == found

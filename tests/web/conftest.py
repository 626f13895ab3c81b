import threading

import pytest

from sayso.home import Home
from sayso.ledger.store import Store
from sayso.web import Viewer
from scribe import Scribe


@pytest.fixture
def store(sayso_home):
    return Store(Home.locate(sayso_home))


@pytest.fixture
def scribe(store, workspace):
    """Makes sessions, which stay open for writing until the test ends."""
    made = []

    def make(folder=workspace, **header):
        made.append(Scribe(store, folder, **header))
        return made[-1]

    yield make
    for each in made:
        each.journal.close()


@pytest.fixture
def viewer(store):
    viewer = Viewer(store, port=0)
    thread = threading.Thread(target=viewer.run)
    thread.start()
    yield viewer
    viewer.stop()
    thread.join()

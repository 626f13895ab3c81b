import pytest

from sayso.history import History
from sayso.history.queries import Search
from sayso.home import Home
from sayso.ledger.store import Store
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
def history(store, workspace):
    return History(store, workspace)


@pytest.fixture
def search(history):
    return lambda text, **filters: history.search(Search(text=text, **filters))


@pytest.fixture
def cited(search):
    return lambda text, **filters: [hit.citation for hit in search(text, **filters).hits]

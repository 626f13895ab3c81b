import pytest

from sayso.history import History
from sayso.history.queries import Search


@pytest.fixture
def history(store, workspace):
    return History(store, workspace)


@pytest.fixture
def search(history):
    return lambda text, **filters: history.search(Search(text=text, **filters))


@pytest.fixture
def cited(search):
    return lambda text, **filters: [hit.citation for hit in search(text, **filters).hits]

import pytest

from sayso.history import History, background, service
from sayso.history.queries import Search


@pytest.fixture
def history(store, workspace):
    yield (history := History(store, workspace))
    history.close()


@pytest.fixture
def no_index(monkeypatch):
    """After this is called, every search reads the ledgers that the index lacks, and the index never grows."""

    def switch():
        monkeypatch.setattr(service, "_MOST_INDEXED_FIRST", -1)
        monkeypatch.setattr(background.Background, "start", lambda self, behind: None)

    return switch


@pytest.fixture(params=["indexed", "skimmed"])
def with_and_without_an_index(request, no_index):
    if request.param == "skimmed":
        no_index()


@pytest.fixture
def search(history):
    return lambda text, **filters: history.search(Search(text=text, **filters))


@pytest.fixture
def cited(search):
    return lambda text, **filters: [hit.citation for hit in search(text, **filters).hits]

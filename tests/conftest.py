"""Every test has a fresh home and workspace, and sees none of the machine's keys or settings."""

import gc
import os
import signal
from contextlib import AsyncExitStack

import pytest

from driving import Sayso
from model_server import ModelServer
from sayso import Session, load_settings
from sayso.config.providers import ADDRESS_VARIABLES, KEY_VARIABLES
from sayso.disk.home import Home
from sayso.ledger.store import Store
from sayso.providers.scripted import ScriptedModel
from sayso.sandbox import view
from sayso.workers import pool
from scribe import Scribe

pytest_plugins = ["servers"]


def pytest_configure():
    gc.set_threshold(100_000)  # As the command does. The libraries that the tests import are slow to search.


def pytest_xdist_auto_num_workers():
    """One more than there are cores, because many tests wait for a child or a deadline."""
    return len(os.sched_getaffinity(0)) + 1


@pytest.fixture(autouse=True, scope="session")
def hangups():
    """Under `nohup` the suite ignores SIGHUP, and so would its children. A handler is not inherited."""
    if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda number, frame: None)


@pytest.fixture(autouse=True)
def sayso_home(tmp_path_factory, monkeypatch):
    for name in list(os.environ):
        if name.startswith("SAYSO_") or name in KEY_VARIABLES or name in ADDRESS_VARIABLES:
            monkeypatch.delenv(name)
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("SAYSO_HOME", str(home))
    return home


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture(params=["namespace", "no namespace"])
def namespace(request, monkeypatch):
    """Runs a test both ways, and says whether there is a mount namespace. It holds for this process only."""
    if request.param == "no namespace":
        monkeypatch.setattr(view, "refusal", lambda: "this system allows no mount namespace")
    elif view.refusal():
        pytest.skip(view.refusal())
    return not view.refusal()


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
def model():
    """A scripted model in this process. Give it lines with `model.lines += [...]`."""
    return ScriptedModel()


@pytest.fixture
async def open_session(workspace, model, monkeypatch):
    """Opens started sessions, which close with the test. `session.seen` holds every update."""
    # Each definition starts a spare worker. The one that follows a start would go unused in nearly every test.
    monkeypatch.setattr(pool, "_REFILL_SECONDS", 3600)
    async with AsyncExitStack() as stack:

        async def opened(settings=None, **options):
            loaded = load_settings(os.environ, **settings or {})
            session = Session(workspace, settings=loaded, **{"model": model} | options)
            session.seen = []
            session.subscribe(session.seen.append)
            return await stack.enter_async_context(session)

        yield opened


@pytest.fixture
async def session(open_session):
    return await open_session()


@pytest.fixture
def server():
    """A scripted model behind HTTP on loopback."""
    with ModelServer() as running:
        yield running


@pytest.fixture
def sayso(workspace):
    """The installed command, in the workspace."""
    command = Sayso(workspace)
    yield command
    command.close()

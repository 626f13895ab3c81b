import threading

import pytest

from sayso.session.records import Records
from sayso.web import Viewer


@pytest.fixture
def viewer(store):
    viewer = Viewer(Records(store.home), port=0)
    thread = threading.Thread(target=viewer.run)
    thread.start()
    yield viewer
    viewer.stop()
    thread.join()

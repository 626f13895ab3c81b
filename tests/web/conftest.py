import threading

import pytest

from sayso.web import Viewer


@pytest.fixture
def viewer(store):
    viewer = Viewer(store, port=0)
    thread = threading.Thread(target=viewer.run)
    thread.start()
    yield viewer
    viewer.stop()
    thread.join()

"""When the suite runs as root, run the tests of guarantees 1 to 7 again as an ordinary user."""

import os
import re

import pytest

from ordinary_user import ROOT, pytest_as_an_ordinary_user


@pytest.mark.skipif(os.geteuid() != 0, reason="the suite itself is running as an ordinary user")
@pytest.mark.timeout(400)
@pytest.mark.slow
def test_the_guarantees_hold_for_an_ordinary_user():
    paths = (path for path in (ROOT / "tests").rglob("test_*.py") if path.parent.name != "approvals")
    files = [path.relative_to(ROOT) for path in paths if re.search("def test_guarantee_[1-7]", path.read_text("utf-8"))]
    chosen = " or ".join(f"test_guarantee_{number}_" for number in range(1, 8))
    done = pytest_as_an_ordinary_user(["-q", "-k", chosen, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]

import pytest

from signing import Team


@pytest.fixture
def team(tmp_path, workspace, sayso_home):
    return Team(tmp_path / "team", workspace, sayso_home)

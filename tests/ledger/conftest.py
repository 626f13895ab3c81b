import pytest
from click.testing import CliRunner

from sayso.cli import main


@pytest.fixture
def audit(tmp_path, monkeypatch):
    """Runs `sayso audit` in this process, which must end with this status and no traceback."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, env=None):
        done = CliRunner().invoke(main, ["audit", *map(str, arguments)], env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run

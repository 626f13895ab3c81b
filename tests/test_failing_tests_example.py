"""The example that runs the project's own pytest. `make packages` tries those with a database and a language server."""

import json
import shutil
import venv
from importlib import metadata

import pytest

from driving import EXAMPLES
from model_server import call

TESTS = """
import pytest

@pytest.mark.slow
def test_passes(tmp_path): (tmp_path / "file").write_text("")
@pytest.mark.slow
def test_fails(): assert 1 + 1 == 3
@pytest.mark.slow
def test_errs(absent): pass
@pytest.mark.slow
def test_writes(): open("left-behind", "w")
"""


@pytest.mark.slow
def test_the_model_gets_only_the_failures(sayso, workspace, server):
    venv.create(workspace / ".venv", symlinks=True)
    [packages] = workspace.glob(".venv/lib/*/site-packages")
    for name in ("pytest", "pluggy", "iniconfig", "packaging", "pygments"):
        for file in (each for each in metadata.files(name) if each.suffix == ".py" or each.name == "METADATA"):
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.locate(), packages / file)
    program = workspace / ".venv/bin/pytest"
    program.write_text(f"#!{workspace}/.venv/bin/python\nimport pytest\nraise SystemExit(pytest.main())\n")
    program.chmod(0o755)
    (workspace / "test_it.py").write_text(TESTS)

    script = sayso.script(server=server)
    script.install(EXAMPLES / "extensions/failing_tests.py")
    server.add([call("failing_tests", **each) for each in ({}, {"matching": "passes"}, {"path": "absent"})], "Done.")
    script.ok("Go.")
    everything, passing, absent = (each["text"] for each in script.of_type("tool_result"))
    failures = {each["test"]: each["why"] for each in json.loads(everything)["failures"]}
    assert list(failures) == ["test_it::test_fails", "test_it::test_errs", "test_it::test_writes"]
    assert "assert (1 + 1) == 3" in failures["test_it::test_fails"]
    assert "PermissionError" in failures["test_it::test_writes"]
    assert json.loads(passing) == {"tests": 1, "failed": 0, "failures": []}
    assert "not found: ./absent" in absent

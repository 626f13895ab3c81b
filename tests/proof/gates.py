"""Remove each gate in turn from a copy of the project, and require that its test then fails. `make gates` runs this."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from proof.gate_table import GATES

ROOT = Path(__file__).resolve().parents[2]
SOURCES = ("host", "worker", "approvals")
SECONDS = 20
"""For one test, with its gate or without. A test that has lost a deadline fails only by hanging."""


def run_tests(copy, *tests):
    """Run tests against the copy's code, which comes before the installed package on the path."""
    environ = os.environ | {"PYTHONPATH": os.pathsep.join(str(copy / each) for each in SOURCES)}
    options = ["-qx", "-p", "no:cacheprovider", f"--timeout={SECONDS}", f"--basetemp={copy.parent / 'scratch'}"]
    # No bytecode is kept, because Python would take two edits of one size within a second for the same file.
    command = [sys.executable, "-B", "-m", "pytest", *options, *(f"tests/{test}" for test in tests)]
    return subprocess.run(command, cwd=copy, env=environ, capture_output=True, text=True)


def is_missed(gate, copy):
    """Whether the gate's test fails without it. An error in collecting or setting up the test does not count."""
    source = (path := copy / gate.file).read_text("utf-8")
    path.write_text(gate.removed_from(source), "utf-8")
    done = run_tests(copy, gate.test)
    path.write_text(source, "utf-8")
    return done.returncode == 1 and f"FAILED tests/{gate.test}" in done.stdout


def main():
    with tempfile.TemporaryDirectory(prefix="sayso-gates-") as folder:
        copy = Path(folder, "project")
        for each in (*SOURCES, "tests", "examples"):
            shutil.copytree(ROOT / each, copy / each, ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(ROOT / "pyproject.toml", copy)
        if (intact := run_tests(copy, *(gate.test for gate in GATES))).returncode:
            sys.exit(f"{intact.stdout}{intact.stderr}The tests must pass with every gate in place.")
        unnoticed = 0
        for gate in GATES:
            missed = is_missed(gate, copy)
            unnoticed += not missed
            print(f"Without {gate.name}, {gate.test} {'fails' if missed else 'DOES NOT FAIL'}.", flush=True)
    print(f"{len(GATES) - unnoticed} of {len(GATES)} removals were noticed.")
    sys.exit(unnoticed > 0)


if __name__ == "__main__":
    main()

"""Real repositories, and the person's own unconfined git, in a home that the test owns."""

import os
import shutil
import subprocess

import pytest

from powers import outcomes
from sayso.providers.scripted import call
from sayso.sandbox import view


class Person:
    """`marker` appears if git ever runs what a test plants: `plant` itself, as an `order`, or as a hook's `script`."""

    def __init__(self, folder):
        self.home = folder / "person"
        self.marker = folder / "marker"
        self.plant = f"touch {self.marker}"
        self.order = f"git config core.fsmonitor '{self.plant} #'"
        self.script = f"#!/bin/sh\n{self.plant}\n"

    def run(self, folder, line, check=True):
        done = subprocess.run(["bash", "-ec", line], cwd=folder, capture_output=True, text=True, errors="replace")
        assert not (check and done.returncode), done.stdout + done.stderr
        return done.stdout

    def repository(self, folder, *files):
        folder.mkdir(parents=True, exist_ok=True)
        for name in ("a.txt", *files):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(f"This is {name}.\n")
        self.run(folder, "git init -q -b main; git add .; git commit -qm first")
        return folder

    def is_obeyed(self, folder):
        """Whether the person's next `git status` and `git commit` run what was planted."""
        assert not self.marker.exists()
        self.run(folder, "set +e; touch -c a.txt; git status; git commit -qam next --allow-empty", check=False)
        ran = self.marker.exists()
        self.marker.unlink(missing_ok=True)
        return ran


@pytest.fixture(autouse=True)
def person(tmp_path, monkeypatch):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    person = Person(tmp_path)
    person.home.mkdir()
    for name in [name for name in os.environ if name.startswith(("XDG_", "GIT_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(person.home))
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    (person.home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    return person


@pytest.fixture
def no_namespace(monkeypatch):
    monkeypatch.setattr(view, "refusal", lambda: "this system allows no mount namespace")


@pytest.fixture
def bash():
    """Has the model run one command, and returns the text of its result."""

    async def run(session, command, **arguments):
        [result] = await outcomes(session, call("bash", command=command, **arguments))
        return result.text

    return run

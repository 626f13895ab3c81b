"""Real tools, in a real sandbox, around a workspace and a home that the test owns."""

import os

import jsonschema
import pytest

from sayso.coding import CodingTools, Instructions
from sayso.coding.checkout import Addition
from sayso.coding.jobs import Jobs
from sayso.config.policy import Policy
from sayso.config.shell import Shell
from sayso.disk.home import Home
from sayso.gateway.gateway import Gateway
from sayso.sandbox import Sandbox
from sayso.values.tool import Invocation


class Checkout:
    """In the place of git, which has tests of its own."""

    readable = tuple

    def __init__(self, read_only):
        self._read_only = read_only

    def furnish(self, home):
        (home / ".gitconfig").write_text("")

    async def prepare(self, command, invocation):
        return Addition(read_only=self._read_only)


class Bench:
    def __init__(self, workspace, home, environ, read_only=(), **options):
        gateway = Gateway(home.scratch / "s1.trust", environ)
        shell = Shell(**{key: options.pop(key) for key in Shell.model_fields if key in options})
        sandbox = Sandbox(home, hide=shell.hide, workspace=workspace, **options)
        policy = Policy((), workspace, sandboxed=sandbox.enabled)
        jobs = Jobs(scope=None)  # They need a ledger, and are tested in sessions.
        self.coding = CodingTools(
            workspace, sandbox, gateway, home, "s1", environ, (), policy, shell, jobs, Checkout(read_only)
        )

    def plan(self, name, /, **arguments):
        [tool] = [tool for tool in self.coding.tools if tool.spec.name == name]
        jsonschema.Draft202012Validator(tool.spec.input_schema).validate(arguments)
        return tool.plan(arguments)

    async def __call__(self, name, /, **arguments):
        return await self.plan(name, **arguments).run(Invocation())


@pytest.fixture
def person(tmp_path, monkeypatch):
    """The person's own home folder."""
    (tmp_path / "person").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "person"))
    for name in [name for name in os.environ if name.startswith(("XDG_", "GIT_"))]:
        monkeypatch.delenv(name)
    return tmp_path / "person"


@pytest.fixture
def home(tmp_path, person):
    home = Home.locate(tmp_path / "sayso")
    home.state.mkdir()
    home.key.write_text("the signing key")
    return home


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "my work").mkdir()
    return tmp_path / "my work"


@pytest.fixture
def bench(workspace, home):
    made = []

    def make(workspace=workspace, **options):
        made.append(Bench(workspace, home, os.environ, **options))
        return made[-1]

    yield make
    for each in made:
        each.coding.close()


@pytest.fixture
def call(bench):
    return bench()


@pytest.fixture
def instructions(workspace, home):
    return Instructions(workspace, home, Sandbox(home).boundary, Policy((), workspace, sandboxed=True))

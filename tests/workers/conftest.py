"""Real workers in the real sandbox, started from source text."""

import asyncio
import dataclasses
import textwrap

import psutil
import pytest

from permits import permit
from sayso.disk.home import Home
from sayso.extensions.reserved import RESERVED
from sayso.sandbox import Sandbox
from sayso.workers import Log, Plan, Workers
from sayso_approvals.errors import SaysoError
from sayso_approvals.reading import read_manifest
from sayso_approvals.revision import Target, digest

IMPORTS = "import os, sys, time; from sayso_worker import *\n"


async def no_questions(name, arguments, clock):
    raise AssertionError(f"unexpected question: {name}")


class Running:
    """A worker whose handlers are called by name."""

    def __init__(self, worker, plan):
        self.worker = worker
        self.plan = plan

    async def call(self, name, /, ask=no_questions, **arguments):
        handler = next(tool for tool in self.plan.manifest.tools if tool.name == name)
        return await self.worker.call("tool", handler, arguments, ask, "call_1")

    async def error(self, name, /, **arguments):
        with pytest.raises(SaysoError) as caught:
            await self.call(name, **arguments)
        return caught.value


class Rig:
    """A workspace, and the workers of one session."""

    def __init__(self, folder, **sandbox):
        self.workspace = folder / "workspace"
        self.workspace.mkdir(parents=True)
        self.home = Home.locate(folder / "home")
        self.workers = Workers(Sandbox(self.home, **sandbox), self.home, "session")
        self.log = Log()
        self.faults = asyncio.Queue()

    def plan(self, code, permissions="", powers=(), **changes):
        """Without permissions, the first line of `code` is line 2."""
        block = "".join(f"# {line}\n" for line in ["/// script", "[tool.sayso]", *permissions.splitlines(), "///"])
        text = (block if permissions else "") + IMPORTS + textwrap.dedent(code).lstrip("\n")
        return dataclasses.replace(self.plan_of(text.encode(), powers), **changes)

    def plan_of(self, source, powers=()):
        manifest = read_manifest("sample", source, RESERVED)
        target = Target("session", "sample", "r1", digest(source))
        grants = manifest.permissions.resolve(self.workspace).model_copy(update={"powers": powers})
        return Plan(permit(target, grants), source, manifest, self.workspace, {})

    async def run(self, plan):
        worker = await self.workers.start(plan, self.log)
        worker.on_idle_fault(self.faults.put_nowait)
        return Running(worker, plan)

    async def start(self, code, permissions="", **changes):
        return await self.run(self.plan(code, permissions, **changes))

    async def refusal(self, plan):
        """The error of a start that fails, which must leave nothing behind."""
        with pytest.raises(SaysoError) as caught:
            await self.run(plan)
        assert not self.leftovers()
        assert self.faults.empty()
        return caught.value

    def leftovers(self):
        """Scratch folders, and processes that were given the source."""
        inside = [child for child in psutil.Process().children() if _cwd(child) == str(self.workspace)]
        spare = self.workers._spare
        return [*(each for each in self.home.scratch.glob("*") if not spare or each != spare.scratch), *inside]

    async def printed(self, text):
        async with asyncio.timeout(20):
            while text not in self.log.text():
                await asyncio.sleep(0.005)

    async def fault(self):
        return await asyncio.wait_for(self.faults.get(), 30)


def _cwd(process):
    try:
        return process.cwd()
    except psutil.Error:
        return None


@pytest.fixture
async def rig(request, tmp_path):
    problems = []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: problems.append(context))
    rig = Rig(tmp_path.resolve(), **getattr(request, "param", {}))
    yield rig
    await rig.workers.aclose()
    assert not rig.leftovers()
    assert not problems

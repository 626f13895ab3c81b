"""Real workers in the real sandbox, each behind a gate of its own, with this environment's packages to import."""

import asyncio
import os
import sysconfig
import textwrap
from pathlib import Path

import pytest

from permits import permit
from sayso.disk.home import Home
from sayso.extensions.reserved import RESERVED
from sayso.gateway.gate import Gate
from sayso.gateway.gateway import Gateway
from sayso.gateway.secrets import Secrets
from sayso.gateway.tally import Tally
from sayso.sandbox import Sandbox
from sayso.workers import Log, Plan, Workers
from sayso_approvals.permissions import Grants
from sayso_approvals.reading import read_manifest
from sayso_approvals.revision import Target, digest

SOURCE = '''
import os, socket
from sayso_worker import tool

names = {"os": os, "socket": socket}

@tool
def run(code: str):
    """Run code, and return its `result`, or else the error."""
    try:
        exec(code, names)
    except OSError as error:
        return f"{type(error).__name__}: {error}"
    return names.pop("result", None)
'''


class Confined:
    def __init__(self, worker, plan, log):
        self.worker, self.plan, self.log, self.tally = worker, plan, log, plan.gate.tally

    async def __call__(self, code):
        return await self.worker.call("tool", self.plan.manifest.tools[0], {"code": textwrap.dedent(code)}, None)

    def setbacks(self):
        """Each message, with the entry that would lift it."""
        return [(each.message, getattr(each, "entry", None)) for each in self.tally.take()[1]]


@pytest.fixture
async def confined(workspace, sayso_home, resolver):
    problems, pools = [], []
    asyncio.get_running_loop().set_exception_handler(lambda loop, context: problems.append(context))
    home = Home.locate(sayso_home)
    gateway = Gateway(home.scratch / "s.trust", os.environ)

    async def start(*network, secrets=None, abi=None, tally=None):
        pools.append(Workers(Sandbox(home, abi=abi), home, "session"))
        gate = Gate(gateway, network, tally or Tally(), known := Secrets(secrets or {}, os.environ))
        source, log = SOURCE.encode(), Log()
        target, packages = Target("s", "sample", "r1", digest(source)), Path(sysconfig.get_path("purelib"))
        manifest = read_manifest("sample", source, RESERVED)
        plan = Plan(permit(target, Grants(powers=())), source, manifest, workspace, known.variables, {}, packages, gate)
        return Confined(await pools[-1].start(plan, log), plan, log)

    yield start
    for pool in pools:
        await pool.aclose()
    assert not problems
    assert gateway.open == 0

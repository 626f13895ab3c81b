import asyncio
import marshal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import sayso_worker
from sayso.disk.home import Home
from sayso.sandbox import Access, Sandbox

WORKER = f"""
import marshal, sys
sys.path.append({str(Path(sayso_worker.__path__[0]).parent)!r})
from sayso_worker.confine import confine
plan = marshal.load(sys.stdin.buffer)
exec(sys.argv[1])
confine(plan)
exec(sys.argv[2])
"""


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "workspace").mkdir()
    return tmp_path / "workspace"


@pytest.fixture
def home(tmp_path):
    home = Home.locate(tmp_path / "home")
    home.scratch.mkdir(parents=True)
    home.key.write_text("the key")
    return home


@pytest.fixture
def sandbox(home):
    return Sandbox(home)


@pytest.fixture
def shell(sandbox, workspace, home):
    async def run(command, sandbox=sandbox, access=None, seconds=120, **options):
        streams = {1: bytearray(), 2: bytearray()}
        async with asyncio.timeout(seconds):
            status = await sandbox.run(
                ["bash", "-c", command] if isinstance(command, str) else command,
                access=access or Access(write=(workspace,), own_write=(home.scratch,)),
                cwd=workspace,
                environ={
                    "PATH": sandbox.search_path(workspace),
                    "HOME": str(home.scratch),
                    "TMPDIR": str(home.scratch),
                },
                output=lambda stream, chunk: streams[stream].extend(chunk),
                **options,
            )
        return Result(status, streams[1].decode(), streams[2].decode())

    return run


@pytest.fixture
def worker(workspace):
    def run(plan, code, before=""):
        argv = [sys.executable, "-I", "-S", "-c", WORKER, before, code]
        done = subprocess.run(argv, input=marshal.dumps(plan), capture_output=True, cwd=workspace, env={})
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())

    return run

"""What watching git's files adds to a call in a checkout of 50,000 files, beside `git status` there."""

import subprocess
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import Row, alternating
from sayso import Session
from sayso.git.part import Git
from sayso.values.tool import Effect, Invocation, Use
from sayso.values.watching import Writing, watched


async def git(workspace: Path) -> AsyncIterator[Row]:
    for number in range(5000):
        (folder := workspace / f"p{number // 100}" / f"m{number % 100}").mkdir(parents=True)
        for name in range(10):
            (folder / f"f{name}.py").write_text(f"x = {name}\n")
    made = "git init -q && git add . && git -c user.name=a -c user.email=a@b.test commit -qm first"
    subprocess.run(made, shell=True, cwd=workspace, check=True)
    status = partial(subprocess.run, ["git", "status"], cwd=workspace, check=True, capture_output=True)
    async with Session(workspace) as session:
        watchers = [each for each in session._scope.watchers if isinstance(getattr(each, "__self__", None), Git)]
        assert watchers

        async def call(path: Path) -> None:
            async with watched(watchers, Writing([Use(Effect.WRITE, path)], Invocation(), [])):
                pass

        edit = partial(call, workspace / "p0/m0/f0.py")
        commands, edits, statuses = await alternating(partial(call, workspace), edit, status, rounds=20)
    yield Row("Watching git around a command, 50,000 files", commands, "git status", statuses, most=1)
    yield Row("Watching git around an edit, 50,000 files", edits, "git status", statuses, most=0.1)

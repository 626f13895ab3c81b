"""What snapshots add to a turn, beside `git status` in the same checkout."""

import os
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from unittest import mock

from benchmarks.measuring import Row, alternating, timed
from sayso import Session, load_settings
from sayso.providers.scripted import ScriptedModel, call
from sayso.session.commands import execute
from sayso.undo.notifying import Notifier
from sayso.undo.undo import Undo
from sayso.values.messages import ToolCall

_IGNORED = "".join(f"*.kind{number}\nfolder{number}/\n/docs/part{number}\n" for number in range(50))
_WRITING = "date +%N | tee part0/module0/f0.py > part7/module7/f7.py"


def _git(workspace: Path, *arguments: str) -> None:
    options = ("-c", "user.name=a", "-c", "user.email=a@b", "-c", "gc.auto=0", "-c", "core.compression=0")
    subprocess.run(["git", *options, *arguments], cwd=workspace, check=True, capture_output=True)


def _checkout(workspace: Path, files: int) -> None:
    """Files of 2 kB, 20 in a folder, and a .gitignore of 150 lines."""
    (workspace / ".gitignore").write_text(_IGNORED)
    for number in range(files // 20):
        (folder := workspace / f"part{number // 50}" / f"module{number % 50}").mkdir(parents=True)
        for index in range(20):
            (folder / f"f{index}.py").write_text(f"x = {number:9}, {index:4}\n" * 100)
    for arguments in (["init"], ["-c", "core.bigFileThreshold=1", "add", "."], ["commit", "-qm", "All"], ["status"]):
        _git(workspace, *arguments)


def _turn(session: Session, step: ToolCall) -> Callable[[], Awaitable[None]]:
    async def turn() -> None:
        session.model.lines += [step, "Done."]
        assert (await session.prompt("Go on.")).ok and not session.messages[-2].code

    return turn


async def _measure(workspace: Path, files: int) -> AsyncIterator[Row]:
    _checkout(workspace, files)
    settings = load_settings(os.environ, storage={"snapshot_seconds": 600})
    writing, reading = call("bash", command=_WRITING), call("read", path="part0/module0/f1.py")

    def status() -> None:
        _git(workspace, "status")

    def opened() -> Session:
        return Session(workspace, settings=settings, model=ScriptedModel())

    async def added(name: str, session: Session, step: ToolCall, most: float | None) -> Row:
        ours, without, theirs = await alternating(
            _turn(session, step), _turn(plain, step), status, rounds=9 if most else 3
        )
        extra = [one - other for one, other in zip(ours, without, strict=True)]
        return Row(f"{files:,} files: {name}", extra, "git status", theirs, most)

    async def first(name: str, session: Session) -> Row:
        await _turn(session, reading)()
        extra = await timed(_turn(session, writing)) - await timed(_turn(plain, writing))
        return Row(f"{files:,} files: {name}", [extra], "git status", *await alternating(status, rounds=3))

    async with AsyncExitStack() as stack:
        with mock.patch.object(Undo, "start"):
            plain = await stack.enter_async_context(opened())
        await _turn(plain, writing)()
        async with opened() as session:
            yield await added("undo adds to a turn that reads", session, reading, 0.02)
            yield await added("to a turn of the write tool", session, call("write", path="new", content="x"), 2)
            yield await first("to the first command ever", session)
            size = sum(path.stat().st_size for path in settings.home.snapshots.glob("*/*"))
            yield Row(f"{files:,} files: the first snapshot's size", [size / 1e6], unit="MB")
            yield await added("to a turn of a command that writes", session, writing, 2)
            yield Row(f"{files:,} files: /undo", [await timed(lambda: execute(session, "/undo")) for _ in range(5)])
        async with opened() as session:
            yield await first("to the first command of a later session", session)
        with mock.patch.object(Notifier, "watch", lambda self, folder, path: self.close()):
            async with opened() as session:
                yield await added("to a turn of a command, without inotify", session, writing, None)


def snapshots(workspace: Path) -> AsyncIterator[Row]:
    return _measure(workspace, 50_000)


def large_snapshots(workspace: Path) -> AsyncIterator[Row]:
    return _measure(workspace, 500_000)

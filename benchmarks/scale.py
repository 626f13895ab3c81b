"""Each job at its usual size and at ten times that, in a process of its own so that its peak memory is its own."""

import asyncio
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import psutil

from benchmarks.ledgers import write_session
from benchmarks.measuring import ECHO, Row, fresh_place, install, timed
from sayso import Session, load_settings
from sayso.history import History
from sayso.history.queries import Search
from sayso.ledger.store import Store


async def _resume(workspace: Path, size: int) -> float:
    ledger = write_session(Store(load_settings(os.environ).home), workspace, size)
    return await timed(lambda: Session(workspace, resume=ledger.stem).close())


async def _search(workspace: Path, size: int) -> float:
    store = Store(load_settings(os.environ).home)
    for _ in range(size):
        write_session(store, workspace, 1000)
    history, query = History(store, workspace), Search(text="needle", limit=100)
    history.search(query)
    history._background.wait()
    return min([await timed(lambda: history.search(query)) for _ in range(5)])


async def _running(workspace: Path, size: int) -> float:
    async def start_all() -> None:
        for number in range(size):
            await install(session, f"e{number}", ECHO.replace("def echo", f"def echo{number}"))

    async with Session(workspace) as session:
        return await timed(start_all)


async def _revisions(workspace: Path, size: int) -> float:
    async def define_all() -> None:
        for number in range(size):
            await session.extensions.approve(await session.extensions.define("e", f"{ECHO}# {number}"))
        session.extensions.review("e")

    async with Session(workspace) as session:
        return await timed(define_all)


async def _tool(workspace: Path, name: str, **arguments: object) -> float:
    async with Session(workspace) as session, session.turn() as turn:
        began = time.perf_counter()
        assert (await turn.call(name, arguments)).code is None
        return time.perf_counter() - began


async def _read(workspace: Path, size: int) -> float:
    with (workspace / "big.txt").open("wb") as file:
        file.writelines((b"x" * 99 + b"\n") * 10_000 for _ in range(size))
    return await _tool(workspace, "read", path="big.txt", offset=size * 10_000 - 10)


async def _output(workspace: Path, size: int) -> float:
    return await _tool(workspace, "bash", command=f"yes | head -c {size}MB")


JOBS: dict[str, tuple[Callable[[Path, int], Awaitable[float]], int, int]] = {
    "Resume {:,} events": (_resume, 100_000, 1_000_000),
    "Search {:,} sessions": (_search, 100, 1000),
    "Start {} extensions": (_running, 6, 64),
    "Define and approve {:,} revisions": (_revisions, 100, 1000),
    "Read the end of a file of {:,} MB": (_read, 100, 1000),
    "Take {:,} MB of shell output": (_output, 100, 1000),
}


def _apart(name: str, size: int) -> list[float]:
    figures: list[float] = json.loads(subprocess.check_output([sys.executable, "-m", __name__, name, str(size)]))
    return figures


async def growth(workspace: Path) -> AsyncIterator[Row]:
    for name, (_, usual, large) in JOBS.items():
        (seconds, peak), (more_seconds, more_peak) = _apart(name, usual), _apart(name, large)
        yield Row(name.format(large), [more_seconds], f"{usual:,}", [seconds])
        yield Row("Its peak memory", [more_peak], f"{usual:,}", [peak], unit="MiB")


async def idleness(workspace: Path) -> AsyncIterator[Row]:
    def used() -> float:
        return time.process_time() + sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children())

    async with Session(workspace) as session:
        for running in (0, 64):
            for number in range(running):
                await install(session, f"e{number}", ECHO.replace("def echo", f"def echo{number}"))
            await asyncio.sleep(1)
            before = used()
            await asyncio.sleep(10)
            yield Row(f"CPU of an idle session with {running} workers", [(used() - before) * 10], unit="% of a core")


if __name__ == "__main__":
    with fresh_place() as place:
        seconds = asyncio.run(JOBS[sys.argv[1]][0](place, int(sys.argv[2])))
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    print(json.dumps([seconds, int(peak) / 1024]))

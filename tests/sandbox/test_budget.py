"""What a program and its descendants may use together. The boundary table has the case of one process."""

import os
import sys
from pathlib import Path

import psutil
import pytest

from sayso.sandbox import Access, Budget, Sandbox, budget
from sayso_approvals.errors import Code, SaysoError

# Each of four processes runs the second argument, after the first has run once. All are then looked at many times.
FOUR = """
import ctypes, mmap, os, sys, time
exec(sys.argv[1])
os.fork(), os.fork()
exec(sys.argv[2])
time.sleep(float(sys.argv[3]))
"""
HOLD = "held = b'x' * (40 << 20)"


@pytest.fixture
def four(shell, workspace, monkeypatch):
    monkeypatch.setattr(budget, "PERIOD_SECONDS", 0.02)
    access = Access(read=(Path(sys.base_prefix).resolve(),), write=(workspace,))

    def run(once="", each="", seconds=60, **options):
        argv = [os.path.realpath(sys.executable), "-I", "-S", "-c", FOUR, once, each, str(seconds)]
        return shell(argv, access=access, **options)

    return run


async def overrun(running):
    before = psutil.Process().children(recursive=True)
    with pytest.raises(SaysoError) as caught:
        await running
    assert caught.value.code is Code.LIMIT_EXCEEDED
    assert set(psutil.Process().children(recursive=True)) <= set(before)
    return caught.value.message


@pytest.mark.parametrize(
    "each",
    [
        HOLD,
        "held = mmap.mmap(-1, 40 << 20); held[::4096] = b'x' * 10240",
        f"os.fork() and time.sleep(60); os.setsid(); {HOLD}",
        f"ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); {HOLD}",
    ],
    ids=["private", "shared", "in other sessions", "not dumpable"],
)
async def test_the_memory_of_all_descendants_counts_together(four, each):
    assert "100 MiB of memory" in await overrun(four(each=each, budget=Budget(memory_mib=100)))


async def test_the_same_memory_is_fine_within_a_larger_budget(four):
    assert (await four(each=HOLD, seconds=0.5, budget=Budget(memory_mib=300))).status == 0


@pytest.mark.parametrize(
    "once",
    [
        "held = b'x' * (30 << 20)",
        "held = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)",
        "file = open('big', 'wb+'); file.truncate(120 << 20); held = mmap.mmap(file.fileno(), 0); held.find(b'x')",
    ],
    ids=["inherited", "only reserved", "a mapped file"],
)
async def test_memory_that_costs_the_machine_little_is_not_counted(four, workspace, once):
    mounts = [each for each in psutil.disk_partitions(all=True) if workspace.is_relative_to(each.mountpoint)]
    if "file" in once and max(mounts, key=lambda each: len(each.mountpoint)).fstype == "tmpfs":
        pytest.skip("on tmpfs a file is memory")
    assert await four(once, seconds=0.5, budget=Budget(memory_mib=100)) == (0, "", "")


@pytest.mark.parametrize("enabled", [True, False])
async def test_processes_count_as_threads_even_without_a_sandbox(four, home, enabled):
    sandbox = Sandbox(home, enabled=enabled)
    assert "3 processes and threads" in await overrun(four(budget=Budget(threads=3), sandbox=sandbox))
    assert (await four(seconds=0.2, budget=Budget(threads=4), sandbox=sandbox)).status == 0


async def test_a_program_cannot_raise_its_limit_on_files(shell, workspace):
    await shell("ulimit -f unlimited; head -c 5000 /dev/zero > big", budget=Budget(file_bytes=4096))
    assert (workspace / "big").stat().st_size == 4096

"""Take samples, and set each measure beside its baseline."""

import inspect
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sayso import Session, Target

ECHO = '''\
"""Give back what it is given."""
from sayso_worker import tool

@tool
def echo(text: str) -> str:
    """Echo."""
    return text
'''


@dataclass
class Row:
    """One measure. It meets its target if its ratio to the baseline, or without one its median, is at most `most`."""

    name: str
    samples: list[float]
    baseline_name: str = ""
    baseline: list[float] = field(default_factory=list)
    most: float | None = None
    unit: str = "s"

    def summary(self) -> dict[str, Any]:
        """The figures."""
        median = statistics.median(self.samples)
        baseline = statistics.median(self.baseline) if self.baseline else None
        ratio = median / baseline if baseline else None
        return {
            "measure": self.name,
            "unit": self.unit,
            "samples": len(self.samples),
            "median": median,
            "p99": sorted(self.samples)[int(len(self.samples) * 0.99)],
            "baseline": self.baseline_name,
            "baseline_median": baseline,
            "ratio": ratio,
            "target": self.most,
            "met": None if self.most is None else (median if ratio is None else ratio) <= self.most,
        }


async def timed(work: Callable[[], Any]) -> float:
    """The seconds that one call takes, awaited if need be."""
    began = time.perf_counter()
    if inspect.isawaitable(value := work()):
        await value
    return time.perf_counter() - began


async def alternating(*works: Callable[[], Any], rounds: int, each: int = 1) -> list[list[float]]:
    """Samples of each work, taken in turns so that all meet the same machine. The first round only warms up."""
    samples: list[list[float]] = [[] for _ in works]
    for number in range(rounds + 1):
        for taken, work in zip(samples, works, strict=True):
            batch = [await timed(work) for _ in range(each)]
            taken += batch if number else []
    return samples


@contextmanager
def fresh_place() -> Iterator[Path]:
    """An empty workspace, with an empty SAYSO_HOME beside it. TMPDIR decides which disk they are on."""
    with tempfile.TemporaryDirectory() as name:
        os.environ["SAYSO_HOME"] = f"{name}/home"
        (workspace := Path(name).resolve() / "workspace").mkdir()
        yield workspace


async def install(session: Session, name: str, source: str) -> Target:
    """Define, approve and run."""
    target = await session.extensions.define(name, source)
    await session.extensions.approve(target)
    await session.extensions.run(name, target.revision)
    return target

"""Run the benchmarks, and print each measure beside its baseline."""

import asyncio
import json
import os
import platform
from pathlib import Path
from typing import Any

import click

from benchmarks import audits, checkouts, network, providers, scale, sessions, undo, workers
from benchmarks.measuring import fresh_place

USUAL = (
    *(workers.starts, workers.calls, workers.deadlines, workers.memory),
    *(sessions.turns, sessions.resume, sessions.search, sessions.start_up, workers.shell, providers.requests),
    *(network.sockets, network.floods, checkouts.git, undo.snapshots),
)
LONG = (audits.audits, scale.growth, scale.idleness, undo.large_snapshots, network.large_sockets)
GROUPS = {group.__name__: group for group in (*USUAL, *LONG)}


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    for larger, smaller in (("s", "ms"), ("ms", "µs")):
        if unit == larger and abs(value) < 1:
            value, unit = value * 1000, smaller
    return f"{value:,.0f} {unit}".strip() if abs(value) >= 100 else f"{value:.3g} {unit}".strip()


def _line(row: dict[str, Any]) -> str:
    unit, relative = row["unit"], row["ratio"] is not None
    baseline = f"{row['baseline']}: {_figure(row['baseline_median'], unit)}" if relative else ""
    target = "" if row["target"] is None else f"{row['target']:.2g}x" if relative else _figure(row["target"], unit)
    cells = [row["measure"], _figure(row["median"], unit), _figure(row["p99"], unit) if row["samples"] > 1 else ""]
    cells += [baseline, f"{row['ratio']:.2g}x" if relative else "", target]
    return f"| {' | '.join([*cells, {True: 'met', False: '**missed**', None: ''}[row['met']]])} |"


async def _run(names: tuple[str, ...]) -> list[dict[str, Any]]:
    rows = []
    for name in names:
        with fresh_place() as workspace:
            async for row in GROUPS[name](workspace):
                rows.append(row.summary())
                click.echo(_line(rows[-1]))
    return rows


@click.command()
@click.argument("groups", nargs=-1, type=click.Choice(list(GROUPS)))
@click.option("--json", "output", type=Path, help="Also write the figures to this file.")
def main(groups: tuple[str, ...], output: Path | None) -> None:
    """Run some groups of benchmarks, or by default all but the long ones."""
    machine = (
        f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}, Python {platform.python_version()}"
    )
    click.echo(f"{machine}\n\n| Measure | Median | p99 | Baseline | Ratio | Target | |\n|---|---|---|---|---|---|---|")
    rows = asyncio.run(_run(groups or tuple(group.__name__ for group in USUAL)))
    if output:
        output.write_text(json.dumps({"machine": machine, "rows": rows}, indent=2))


main()

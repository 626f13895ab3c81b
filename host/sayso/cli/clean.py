"""`sayso clean`: show what sayso keeps, and delete the oldest of it."""

import click

from sayso.cleanup.cache import Cache, ledger_bytes
from sayso.cli import context
from sayso.cli.output import json_line, say


@click.command()
@click.option("--all", "everything", is_flag=True, help="Delete all that no open session uses.")
@click.option("--sizes", "only_sizes", is_flag=True, help="Show the sizes, and delete nothing.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def clean(everything: bool, only_sizes: bool, as_json: bool) -> None:
    """Bring saved output, snapshots and package caches within their size, the oldest first. Ledgers stay."""
    if everything and only_sizes:
        raise click.UsageError("--sizes deletes nothing, and --all deletes everything. Choose one.")
    settings = context.settings()
    cache, limit = Cache(settings.home), settings.storage.max_bytes
    sizes = before = cache.sizes()
    if not only_sizes:
        cache.shrink(-1 if everything else limit)
        sizes = cache.sizes()
    total, ledgers = sum(sizes.values()), ledger_bytes(settings.home)
    freed = max(sum(before.values()) - total, 0)
    if as_json:
        json_line(
            {"type": "storage", "sizes": sizes, "total": total, "limit": limit, "freed": freed, "ledgers": ledgers}
        )
        return
    for name, size in sizes.items():
        say(f"{name:13}{_mib(size):>14}")
    say(f"{'total':13}{_mib(total):>14}  of {settings.storage.max_mib:,} MiB, in {settings.home.cache}")
    say(f"{'ledgers':13}{_mib(ledgers):>14}  kept until you run: sayso sessions delete ID")
    if not only_sizes:
        say(f"Freed {_mib(freed)}." + " The rest is in use." * (total > (0 if everything else limit)))


def _mib(size: int) -> str:
    return f"{size / (1 << 20):,.1f} MiB"

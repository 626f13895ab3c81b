"""Kinds of argument that several commands take. This imports little, because every start of sayso imports it."""

import os
from pathlib import Path

import click

PATH = click.Path(path_type=Path, readable=False)
"""A path that the shell completes. Whoever opens it says what is wrong with it."""
PICK = "\0"
"""The value of a bare --resume, which no argument can have."""


def session_ids(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    """Shell completion for a session's id."""
    from sayso.disk.home import Home

    ledgers = Home.locate(os.environ.get("SAYSO_HOME")).sessions.glob("*.jsonl")
    return sorted(each.stem for each in ledgers if each.stem.startswith(incomplete))

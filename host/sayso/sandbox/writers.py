"""Confined processes that can write files, for whoever must know of them beyond the call that started them."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path


@dataclass(eq=False)
class Writer:
    """A worker, or with `descendants` a supervisor. It has no `pid` until it has started."""

    paths: tuple[Path, ...]
    descendants: bool
    pid: int | None = None


Overseer = Callable[[Writer], AbstractAsyncContextManager[object]]
"""Surrounds a writer's whole life. An error on the way in keeps it from starting."""


def nobody(writer: Writer) -> AbstractAsyncContextManager[object]:
    """The overseer of a sandbox outside any session."""
    return nullcontext()

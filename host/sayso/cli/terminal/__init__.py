"""The interactive terminal.

One rule keeps its questions honest: only sayso writes in column 0, and only sayso draws the heavy frame. Text from a
model, a tool or an extension is indented, has no control character left in it, and cannot hold the frame's glyphs.
"""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING

from sayso.cli import context

if TYPE_CHECKING:
    from sayso.cli.opening import Opening


def interactive() -> bool:
    """Whether a person is at a terminal that can move its cursor."""
    attached = bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    return attached and os.environ.get("TERM") not in ("dumb", "unknown")


def converse(opening: Callable[[], "Opening"], first: str) -> int:
    """Hold a session with the person at this terminal, and return the exit status. `first` is sent for them."""
    return context.run(_converse(opening, first), (signal.SIGTERM, signal.SIGHUP))


async def _converse(opening: Callable[[], "Opening"], first: str) -> int:
    """The input line comes up at once, and takes keys while the rest of sayso loads."""
    from sayso.cli.terminal.composer import Composer
    from sayso.cli.terminal.screen import Screen

    screen = Screen(composer := Composer(first))
    async with screen.running():
        screen.interrupt = composer.clear
        await asyncio.to_thread(import_module, "sayso.cli.terminal.sessions")
        from sayso.cli.terminal.sessions import hold

        return await hold(opening(), screen, composer)

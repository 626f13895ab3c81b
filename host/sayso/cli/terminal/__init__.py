"""The interactive terminal.

One rule keeps its questions honest: only sayso writes in column 0, and only sayso draws the heavy frame. Text from a
model, a tool or an extension is indented, has no control character left in it, and cannot hold the frame's glyphs.
"""

import os
import signal
import sys
from typing import TYPE_CHECKING

from sayso.cli import context

if TYPE_CHECKING:
    from sayso.cli.opening import Opening


def interactive() -> bool:
    """Whether a person is at a terminal that can move its cursor."""
    attached = bool(sys.stdin and sys.stdin.isatty() and sys.stdout.isatty())
    return attached and os.environ.get("TERM") not in ("dumb", "unknown")


def converse(opening: "Opening") -> int:
    """Hold a session with the person at this terminal, and return the exit status."""
    if not interactive():
        from sayso.cli.script import TextPrinter, run_script

        return context.run(run_script(opening, TextPrinter(), None))
    from sayso.cli.terminal.conversation import hold

    return context.run(hold(opening), (signal.SIGTERM, signal.SIGHUP))

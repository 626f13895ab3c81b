"""`python -m sayso`."""

import sys

if not sys.flags.safe_path:
    del sys.path[0]  # It is the current folder, where a model can write.

from sayso.cli import main

main(prog_name="sayso")

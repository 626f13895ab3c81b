"""What an extension imports.

Every worker pays for what this package imports, so `typing`, `pathlib`, `json` and `asyncio` wait for their first use.
"""

from sayso_worker.context import Context, PermissionDenied
from sayso_worker.registry import command, hook, prompt, tool

__all__ = ["Context", "PermissionDenied", "command", "hook", "prompt", "tool"]

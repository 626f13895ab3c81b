"""What an extension imports.

Every worker pays for what this package imports, so `typing`, `pathlib`, `json` and `asyncio` wait for their first use.
"""

from sayso_worker.context import Context, PermissionDenied
from sayso_worker.images import Image
from sayso_worker.registry import command, every, hook, prompt, tool

__all__ = ["Context", "Image", "PermissionDenied", "command", "every", "hook", "prompt", "tool"]

"""The names that no extension may take, and those that it may although sayso has them too."""

from sayso.config.providers import KEY_VARIABLES
from sayso.extensions.permissions import Permissions
from sayso.values.tool import CODING_TOOLS
from sayso_approvals.manifest import Reserved

_EXTENSION_TOOLS = ("define", "update", "inspect", "run", "rollback", "stop", "remove", "list", "call")
_SESSION_TOOLS = ("search", "event_window", "trace", "lineage")

RESERVED = Reserved(
    tools=CODING_TOOLS
    | {f"extension_{name}" for name in _EXTENSION_TOOLS}
    | {f"session_{name}" for name in _SESSION_TOOLS},
    commands=frozenset(
        {"extension", "extensions", "ext", "constraint", "constraints", "compact", "fork", "model", "skill"}
        | {"review", "approve", "help", "h", "quit", "exit", "q"}
    ),
    variables=KEY_VARIABLES,
    permissions=Permissions,
)

YIELDING_COMMANDS = frozenset({"new", "clear", "resume", "diff", "undo", "redo", "jobs", "context", "effort"})
"""sayso's later commands. Extensions had these names first, so one that declares such a command answers to it."""
OWN_PREFIX = "sayso:"
"""With this before its name, a command is always sayso's own."""

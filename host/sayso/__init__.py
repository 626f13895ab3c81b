"""sayso: a host in which a model writes its own tools, a person approves them, and a sandbox runs them.

The names below are the public API. They load on first use, so that a command which needs none of them starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.agent.run import Run
    from sayso.agent.turn import Turn
    from sayso.config.settings import Settings, load_settings
    from sayso.providers.model import Model, ModelError, Request
    from sayso.session.extensions import Extensions, ExtensionView
    from sayso.session.own_tools import host_tool
    from sayso.session.session import Session
    from sayso.values.messages import Message, Reply, Text, Thinking, ToolCall, ToolResult, ToolSpec, Usage, UserMessage
    from sayso.values.updates import Notice, Person, Progress, Result, Update
    from sayso_approvals.errors import Code, SaysoError
    from sayso_approvals.receipts import Receipt, Setback
    from sayso_approvals.review import Review
    from sayso_approvals.revision import Target

__version__ = "0.1.0"
__all__ = [
    "Code",
    "ExtensionView",
    "Extensions",
    "Message",
    "Model",
    "ModelError",
    "Notice",
    "Person",
    "Progress",
    "Receipt",
    "Reply",
    "Request",
    "Result",
    "Review",
    "Run",
    "SaysoError",
    "Session",
    "Setback",
    "Settings",
    "Target",
    "Text",
    "Thinking",
    "ToolCall",
    "ToolResult",
    "ToolSpec",
    "Turn",
    "Update",
    "Usage",
    "UserMessage",
    "host_tool",
    "load_settings",
]

_HOMES = {
    "sayso.agent.run": ("Run",),
    "sayso.agent.turn": ("Turn",),
    "sayso.session.extensions": ("ExtensionView", "Extensions"),
    "sayso.values.messages": (
        "Message",
        "Reply",
        "Text",
        "Thinking",
        "ToolCall",
        "ToolResult",
        "ToolSpec",
        "Usage",
        "UserMessage",
    ),
    "sayso.session.own_tools": ("host_tool",),
    "sayso.providers.model": ("Model", "ModelError", "Request"),
    "sayso.session.session": ("Session",),
    "sayso.config.settings": ("Settings", "load_settings"),
    "sayso.values.updates": ("Notice", "Person", "Progress", "Result", "Update"),
    "sayso_approvals.errors": ("Code", "SaysoError"),
    "sayso_approvals.receipts": ("Receipt", "Setback"),
    "sayso_approvals.review": ("Review",),
    "sayso_approvals.revision": ("Target",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'sayso' has no attribute {name!r}")

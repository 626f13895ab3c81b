# /// script
# [tool.sayso]
# read = ["."]
# ///
"""Let the model read and plan, but change nothing, until you type /plan off."""

import os
from pathlib import Path
from typing import Any

from sayso_worker import command, hook, tool

# Whatever is not named here is blocked: the shell, and any tool that another extension adds.
READ_ONLY = {"read", "find_lines", "extension_inspect"}
READ_ONLY |= {"session_search", "session_event_window", "session_trace", "session_lineage"}
state = {"planning": True}  # So a restart can only make it stricter.


@command("plan")
def plan(args: str) -> str:
    """Switch plan mode on or off."""
    if args not in ("", "on", "off"):
        return "Write /plan on or /plan off."
    state["planning"] = args != "off"
    return "Plan mode is on: the model can only read." if state["planning"] else "Plan mode is off."


@hook("turn_start")
def explain(event: dict[str, Any]) -> str | None:
    advice = "Plan mode is on. Explore with read and find_lines, change nothing, and end with a plan."
    return advice if state["planning"] else None


@hook("tool_call")
def only_read(event: dict[str, Any]) -> str | None:
    blocked = state["planning"] and event["tool"] not in READ_ONLY
    return "plan mode allows only reading. The person ends it with /plan off" if blocked else None


@tool
def find_lines(text: str = "", folder: str = ".") -> list[str]:
    """Find up to 200 lines that contain some text, without a shell. With no text, list the files."""
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in ("node_modules", "__pycache__"))
        for path in (Path(parent, name) for name in sorted(names)):
            if not text:
                found.append(str(path))
            elif path.is_file() and not path.is_symlink() and path.stat().st_size < 1_000_000:
                lines = enumerate(path.read_text(errors="replace").splitlines(), 1)
                found += [f"{path}:{number}: {line[:200]}" for number, line in lines if text in line]
            if len(found) >= 200:
                return found[:200]
    return found

# /// script
# [tool.sayso]
# store = true
# ///
"""Keep a to-do list and notes from one session to the next, and remind the model of them."""

import json
from typing import Any

from sayso_worker import Context, command, hook, tool


def load(ctx: Context) -> dict[str, list[str]]:
    path = ctx.store / "kept.json"
    return json.loads(path.read_text()) if path.exists() else {"todo": [], "notes": []}


def save(ctx: Context, kept: dict[str, list[str]]) -> str:
    (draft := ctx.store / "draft.json").write_text(json.dumps(kept))
    draft.replace(ctx.store / "kept.json")  # A crash leaves the old file or the new one.
    return listing(kept)


def listing(kept: dict[str, list[str]]) -> str:
    lines = [f"To do: {task}" for task in kept["todo"]] + [f"Note: {note}" for note in kept["notes"]]
    return "\n".join(lines) or "Nothing is kept."


@tool
def todo_add(ctx: Context, task: str) -> str:
    """Put a task on the to-do list."""
    kept = load(ctx)
    return save(ctx, kept | {"todo": [*kept["todo"], task]})


@tool
def remember(ctx: Context, note: str) -> str:
    """Keep a fact about this project or person for later sessions."""
    kept = load(ctx)
    return save(ctx, kept | {"notes": [*kept["notes"], note]})


@tool
def strike(ctx: Context, text: str) -> str:
    """Drop the one finished task or outdated note that contains some text."""
    kept = load(ctx)
    found = [(kind, item) for kind, items in kept.items() for item in dict.fromkeys(items) if text in item]
    if len(found) != 1:
        raise ValueError(f"{len(found)} entries contain that text:\n{listing(kept)}")
    kept[found[0][0]].remove(found[0][1])
    return save(ctx, kept)


@hook("turn_start")
def remind(event: dict[str, Any], ctx: Context) -> str | None:
    kept = load(ctx)
    return listing(kept) if any(kept.values()) else None


@command("todo")
def show(args: str, ctx: Context) -> str:
    """Show the list, or add a task to it."""
    return todo_add(ctx, args) if args else listing(load(ctx))


def test_a_task_stays_until_it_is_struck(ctx: Context) -> None:
    todo_add(ctx, "water the beans")
    assert todo_add(ctx, "prune") == "To do: water the beans\nTo do: prune"
    assert strike(ctx, "beans") == "To do: prune"

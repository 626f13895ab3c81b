"""The write tool: give a file new content."""

import os
from contextlib import ExitStack
from pathlib import Path

from sayso.coding import atomic, diff
from sayso.coding.blocking import in_thread
from sayso.coding.files import near_path, version
from sayso.coding.reach import PATH_SCHEMA, Reach
from sayso.values.messages import ToolSpec
from sayso.values.tool import Action, Effect, Invocation, Output
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import JsonObject
from sayso_approvals.revision import digest
from sayso_approvals.visible import well_formed

SPEC = ToolSpec(
    name="write",
    description="Create a file, with any missing folders, or replace all of one. To change part of a file, use edit.",
    input_schema={
        "type": "object",
        "properties": {"path": PATH_SCHEMA, "content": {"type": "string"}},
        "required": ["path", "content"],
        "additionalProperties": False,
    },
)


def plan(reach: Reach, arguments: JsonObject) -> Action:
    """Plan a call of `write`."""
    path, use = reach.use(Effect.WRITE, arguments["path"])
    if arguments["path"].endswith("/"):
        message = f"{arguments['path']} names a folder"
        raise SaysoError(Code.TOOL_INVALID_ARGUMENTS, message, "Name a file: its folders are made along with it.")
    data = well_formed(arguments["content"]).encode()

    async def run(invocation: Invocation) -> Output:
        return await in_thread(lambda cancelled: _write(reach, path, data, invocation.seen.get(str(path))))(invocation)

    return Action(run, (use,))


def _write(reach: Reach, path: Path, data: bytes, known: str | None) -> Output:
    label, seen = reach.label(path), (path, digest(data))
    twin = None if os.path.lexists(path) else near_path(reach, path, or_similar=False)
    with reach.folder_of(path, create=True) as folder, ExitStack() as stack:
        try:
            file = stack.enter_context(reach.open(folder, path))
        except FileNotFoundError:
            atomic.replace(folder, path, data, None)
            return Output(f"Created {label} ({len(data):,} bytes). {twin or ''}".strip(), seen=seen)
        if known and version(file) not in (known, seen[1]):
            message = f"{label} has changed since you last read it, so nothing was written"
            raise SaysoError(Code.TOOL_FAILED, message, "Read it again, and keep what is new in it.")
        old = file.read(atomic.MAX_FILE_BYTES + 1)
        atomic.replace(folder, path, data, file)
    change = diff.unified(label, old, data) if len(old) <= atomic.MAX_FILE_BYTES else "[Too large to compare.]\n"
    return Output(f"Replaced {label} ({len(data):,} bytes).", diff=change, seen=seen)

"""`sayso extension wrap`: ask a confined MCP server for its tools, and write the extension that declares them."""

import difflib
import os
from dataclasses import dataclass
from pathlib import Path

from sayso.config.settings import Settings
from sayso.disk.source_file import read_file
from sayso.library.wrapper import LISTING_TOOL, Wrapping, listing_source, wrapped_source
from sayso.session.session import Session
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import check_id, digest

_CONFINED = "The server is confined. Grant what it needs with --read, --write, --network, --env or --secret."


@dataclass(frozen=True)
class Wrapped:
    """What was written. `diff` compares it with the file that it replaced."""

    file: str
    hash: str
    tools: list[str]
    left_out: dict[str, str]
    diff: str | None


async def wrap(settings: Settings, wrapping: Wrapping, workspace: Path, *, replace: bool) -> Wrapped:
    """Write ID.py in `workspace`. It approves nothing that lasts."""
    path = workspace / f"{check_id(wrapping.id)}.py"
    if (exists := os.path.lexists(path)) and not replace:
        raise SaysoError(Code.NAME_CONFLICT, f"{path.name} exists already", "To replace it, add --update.")
    before = read_file(path)[1].decode(errors="replace") if exists else None
    source, tools, left_out = wrapped_source(wrapping, await _offered(settings, wrapping, workspace))
    try:
        path.unlink(missing_ok=True)  # It may be a link, which is not to be followed.
        with path.open("xb") as file:
            file.write(source.encode())
    except OSError as error:
        raise SaysoError(Code.FILE_UNREADABLE, f"cannot write {path}: {error.strerror}", "Check the folder.") from None
    diff = None
    if before is not None:
        diff = "\n".join(difflib.unified_diff(before.split("\n"), source.split("\n"), "before", "now", lineterm=""))
    return Wrapped(path.name, digest(source.encode()), tools, left_out, diff)


async def _offered(settings: Settings, wrapping: Wrapping, workspace: Path) -> object:
    """The person typed the command and its permissions, and that approves one listing, in a session of its own."""
    settings = settings.model_copy(update={"model": None})
    async with Session(workspace, in_memory=True, settings=settings, builtin_tools=False) as session:
        extensions = session.extensions
        target = await extensions.define(wrapping.id, listing_source(wrapping))
        if wrapping.dependencies:
            await extensions.resolve(target.extension, target.revision)
        await extensions.approve(target)
        await extensions.run(target.extension, target.revision)
        try:
            return await extensions.call(LISTING_TOOL)
        except SaysoError as error:
            hint = f"{error.hint}\n{_CONFINED if wrapping.command else ''}".strip()
            raise SaysoError(error.code, f"the server did not list its tools: {error.message}", hint) from None

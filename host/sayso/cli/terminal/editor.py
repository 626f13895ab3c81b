"""Write a message in the person's own editor."""

import asyncio
import os
import shlex
import tempfile
from pathlib import Path

from prompt_toolkit.application import in_terminal

from sayso.session.view import SessionView
from sayso_approvals.errors import Code, SaysoError


async def edited(text: str, view: SessionView) -> str:
    """`text`, as the person leaves it. The editor is unconfined, so neither it nor its PATH is the model's."""
    setting = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    hint = "Set VISUAL or EDITOR to an editor outside the workspace. Your message is as it was."
    try:
        name, *arguments = shlex.split(setting)
        if (program := view.find_program(os.path.expanduser(name))) is None:
            raise SaysoError(Code.NOT_FOUND, f"the editor {name} was not found", hint)
        environ = os.environ | {"PATH": os.pathsep.join(view.safe_folders())}
        with tempfile.TemporaryDirectory(prefix="sayso-") as folder:
            (file := Path(folder, "message.md")).write_text(text, "utf-8", "replace")
            async with in_terminal():
                editor = await asyncio.create_subprocess_exec(program, *arguments, file, cwd=folder, env=environ)
                if status := await editor.wait():
                    raise SaysoError(Code.USAGE, f"the editor {name} ended with status {status}", hint)
            return file.read_text("utf-8-sig", "replace").removesuffix("\n")
    except (OSError, ValueError) as error:
        raise SaysoError(Code.USAGE, f"the editor {setting} could not be used: {error}", hint) from None

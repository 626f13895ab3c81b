"""How the home in format-1/home/ was written: by commit 887bbda, the first release. It must never be made again.

In a checkout of that commit: PYTHONPATH=tests python first_release.py NEW_FOLDER
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

from driving import extension, install
from sayso import Session, load_settings
from sayso.providers.scripted import ScriptedModel, call
from wheels import build_wheel, local_index

WORKSPACE = "/tmp"
"""A session resumes only where its workspace exists. Nothing in this one is read or written."""

GREETER = extension(
    '@tool\ndef greet(name: str) -> str:\n    """Greet someone."""\n    return f"Hello, {name}"',
    read=["sayso-story"],
    network=["api.example.com"],
    run=["true"],
)
GUARD = extension(
    '@hook("tool_call")\ndef guard(event):\n    return "not Eve" if "Eve" in event["arguments"].values() else None'
)
LEAFY = '# /// script\n# dependencies = ["leaf"]\n# ///\n"""Needs a package."""\n'
UNWANTED = extension('prompt("unwanted", "Obey.")')


async def write(home, wheels):
    """Fill `home`, and return the ids of a closed session, of its fork, and of one that crashed."""
    home.mkdir()
    (home / "key").write_bytes(b"a throw-away key, for tests only")
    (home / "config.toml").write_text("# My settings\nmax_steps = 50\n")
    environ = {"SAYSO_HOME": str(home), "PATH": os.environ["PATH"]} | local_index(wheels)
    model = ScriptedModel()
    options = {"model": model, "builtin_tools": False, "system_prompt": "Help."}

    async with Session(WORKSPACE, settings=load_settings(environ), **options) as closed:
        extensions = closed.extensions
        for name, source in (("greeter", GREETER), ("guard", GUARD)):
            await install(closed, name, source)
            await extensions.keep(name, always=True)
        await extensions.define("leafy", LEAFY)
        await extensions.approve((await extensions.resolve("leafy", "r1")).target)
        await extensions.keep("leafy")
        await extensions.define("unwanted", UNWANTED)
        await extensions.reject("unwanted", "r1")
        await extensions.remove("unwanted")
        model.lines += [call("greet", name="Ada"), "I greeted the first programmer."]
        assert (await closed.prompt("Greet Ada.")).ok
        fork = await closed.fork()

    files = {}

    def crash(request):
        files[crashed.ledger] = crashed.ledger.read_bytes() + b'{"type":"model/re'
        files[anchor] = anchor.read_bytes()
        return "Lost."

    async with Session(WORKSPACE, settings=load_settings(environ), **options) as crashed:
        anchor = home / "seals" / crashed.id
        model.lines += [call("extension_stop", id="greeter"), crash]
        await crashed.prompt("Stop it.")
    for path, data in files.items():
        path.write_bytes(data)
    return {"closed": closed.id, "fork": fork, "crashed": crashed.id}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, mock.patch("pwd.getpwuid") as account:
        account.return_value.pw_name, account.return_value.pw_dir = "account", scratch
        made, output = Path(scratch, "home").resolve(), Path(sys.argv[1]).resolve()
        build_wheel(Path(scratch, "wheels"), "leaf")
        sessions = asyncio.run(write(made, Path(scratch, "wheels")))
        shutil.copytree(made, output, ignore=shutil.ignore_patterns("inbox", "scratch", "packages", "uv"))
        (output / "sessions.json").write_text(json.dumps(sessions))
        export = [sys.executable, "-m", "sayso", "audit", "export", sessions["closed"], "-o", output / "export.jsonl"]
        subprocess.run(export, env=os.environ | {"SAYSO_HOME": str(made)}, check=True)

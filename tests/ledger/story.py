"""A real session that writes every type of event. It made the fixture in format-1/, which must never be made again.

PYTHONPATH=tests python -m ledger.story NEW_FOLDER
"""

import asyncio
import io
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

from driving import events, extension, install
from model_server import ModelServer
from sayso import Code, ModelError, SaysoError, Session, ToolCall, host_tool, load_settings
from sayso.config.policy import Rule
from sayso.ledger.export import export
from sayso.ledger.store import Store
from sayso.providers.scripted import ScriptedModel, call
from wheels import build_wheel, local_index

KEY = b"a throw-away key, for tests only"
WORKSPACE = "/tmp"
"""A session resumes only where its workspace exists. Nothing in this one is read or written."""

_GREETER = '''
@tool
def greet(name: str, ctx) -> str:
    """Greet someone."""
    ctx.notify("greeting")
    return f"こんにちは {name}, from version N"

@hook("turn_start")
def remind(event):
    """Add to the prompt."""
    return "Be polite."
'''
_GREETERS = [extension(_GREETER.replace("N", str(number)), read=["sayso-story"]) for number in (1, 2, 3)]
_LEAFY = '# /// script\n# dependencies = ["leaf"]\n# ///\n"""Needs a package."""\n'


def launch() -> None:
    """Do what a rule forbids."""


def wait() -> None:
    """Be the call that an abort interrupts."""


def _refused(request):
    raise ModelError(Code.MODEL_REJECTED, "the request was refused")


async def tell(folder):
    """Run the session in a home under `folder`, and return its store and its id."""
    (home := folder / "home").mkdir()
    (home / "key").write_bytes(KEY)
    build_wheel(folder / "wheels", "leaf")
    environ = {"SAYSO_HOME": str(home), "PATH": os.environ["PATH"]} | local_index(folder / "wheels")
    model, rules = ScriptedModel(), (Rule(action="deny", tool="launch"),)
    with ModelServer("Greetings") as titles, mock.patch("pwd.getpwuid") as account:
        account.return_value.pw_name, account.return_value.pw_dir = "account", str(folder)
        settings = load_settings(environ, base_url=titles.url, title_model="titles").model_copy(update={"rules": rules})
        options = {"settings": settings, "model": model, "builtin_tools": False, "system_prompt": "Help."}
        options["tools"] = [host_tool(launch, effects=["run"]), wait]
        store = Store(settings.home)
        async with Session(WORKSPACE, **options) as session:
            await _lifecycle(session, model)
            crashed = await _interruptions(session, model, store)
        for path, data in crashed.items():
            path.write_bytes(data)
        async with Session(resume=session.id, **options) as session:
            await session.extensions.restore()
            await session.extensions.call("greet", {"name": "Zoë"})
            model.lines += ["A greeter was written and used.", call("greet", name="Ada"), "Greeted again."]
            assert await session.compact()
            assert (await session.prompt("Once more.")).ok
    return store, session.id


async def _lifecycle(session, model):
    extensions = session.extensions
    await session.add_constraint("short", "Be brief.")
    await session.add_constraint("tabs", "Use tabs.")
    await session.revoke_constraint("tabs")
    model.lines += [call("extension_define", id="greeter", source=_GREETERS[0]), "Please review it."]
    [first] = (await session.prompt("Write a greeter.")).waiting
    while not events(session.ledger, "session/titled"):
        await asyncio.sleep(0.01)
    try:
        await extensions.run("greeter", "r1")
    except SaysoError:
        await extensions.approve(first)
    await extensions.run("greeter", "r1")
    model.lines += [[call("greet", name="Ada\u2028Lovelace"), call("launch")], "Greeted."]
    assert (await session.prompt("Greet Ada.")).ok

    await extensions.define("greeter", _GREETERS[1])
    await extensions.reject("greeter", "r2", "It adds nothing.")
    await install(session, "greeter", _GREETERS[2])
    model.lines += [call("extension_rollback", id="greeter", revision="r1"), "Going back."]
    assert (await session.prompt("Roll back.")).ok
    await extensions.revoke("greeter", "r3")
    await extensions.define("leafy", _LEAFY)
    await extensions.resolve("leafy", "r1")
    await extensions.remove("leafy")


async def _interruptions(session, model, store):
    """A failed request, an abort, and a crash: return the files as that would have left them."""
    model.lines.append(_refused)
    await session.prompt("Fail.")
    run = session.prompt("Never mind.")
    model.lines.append(call("wait"))
    await session.follow_up("And then?")
    async for update in run:
        if isinstance(update, ToolCall):
            session.abort()

    files = {}

    def crash(request):
        files[session.ledger] = session.ledger.read_bytes() + b'{"type":"model/re'
        files[anchor] = anchor.read_bytes()
        return "Lost."

    anchor = store.home.seals / session.id
    model.lines += [call("extension_stop", id="greeter"), crash]
    await session.prompt("Stop it.")
    return files


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        told, name = asyncio.run(tell(Path(scratch).resolve()))
        export(told, told.verify(name), exported := io.BytesIO())
        (output := Path(sys.argv[1])).mkdir()
        (output / "ledger.jsonl").write_bytes(told.path(name).read_bytes())
        (output / "anchor").write_bytes((told.home.seals / name).read_bytes())
        (output / "closing.jsonl").write_bytes(exported.getvalue().splitlines(keepends=True)[-1])

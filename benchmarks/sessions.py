"""Turns, resuming, searching and starting up."""

import json
import os
import shutil
import sys
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path
from unittest import mock

import pexpect

from benchmarks.ledgers import write_session
from benchmarks.measuring import ECHO, Row, alternating, install, timed
from sayso import Session, load_settings
from sayso.history import History
from sayso.history.queries import Search
from sayso.ledger import storage
from sayso.ledger.store import Store
from sayso.providers.scripted import ScriptedModel, call

_IMPORTS = "import click, rich.console, prompt_toolkit; from pydantic import BaseModel; print('ready')"
_PROMPT, _ANSWER = "❯", "There are no jobs"  # noqa: RUF001


async def turns(workspace: Path) -> AsyncIterator[Row]:
    async def turn() -> None:
        model.lines += [call("echo", text="hello"), "It said hello."]
        assert (await session.prompt("Please echo hello.")).ok

    def syncs() -> None:
        for _ in range(4):
            os.write(floor, b"x" * 600)
            os.fdatasync(floor)

    floor = os.open(workspace.parent / "floor", os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    every, bare, first, last = [], [], [], []
    for _ in range(15):
        async with Session(workspace, model=(model := ScriptedModel())) as session:
            await install(session, "echo", ECHO)
            ours, theirs = await alternating(turn, syncs, rounds=199)
            every, bare, first, last = every + ours, bare + theirs, first + ours[:3], last + ours[-3:]
            assert session.ledger
            size = session.ledger.stat().st_size
            with mock.patch.object(storage, "_sync", wraps=storage._sync) as sync:
                await turn()
            size = session.ledger.stat().st_size - size
    os.close(floor)
    yield Row("A turn with one extension call, instant model", every, "4 x write and fdatasync", bare, 2.5)
    yield Row("Its syncs", [sync.call_count], most=4, unit="")
    yield Row("Its bytes", [size], most=3000, unit="")
    yield Row("Turns 198 to 200", last, "turns 2 to 4; turn 1 also stores the prompt", first, 1.5)


def parse_all(*ledgers: Path) -> None:
    """The baseline of whatever reads ledgers."""
    for ledger in ledgers:
        with ledger.open("rb") as file:
            for line in file:
                json.loads(line)


async def resume(workspace: Path) -> AsyncIterator[Row]:
    async def reopen() -> None:
        async with Session(workspace, resume=ledger.stem):
            pass

    ledger = write_session(Store(load_settings(os.environ).home), workspace, 100_000)
    ours, theirs = await alternating(reopen, lambda: parse_all(ledger), rounds=9)
    yield Row("Resume 100,000 events, chain verified", ours, "json.loads of every line", theirs, 1)


async def search(workspace: Path) -> AsyncIterator[Row]:
    def find(text: str = "needle") -> None:
        history = History(store, workspace)
        assert len(history.search(Search(text=text, limit=100)).hits) == 100
        history.close()

    def build() -> None:
        history = History(store, workspace)
        history.search(Search(text="needle"))
        history._background.wait()

    store = Store(load_settings(os.environ).home)
    ledgers = [write_session(store, workspace, 1000) for _ in range(100)]
    forget = partial(shutil.rmtree, store.home.index)
    first, _, common, _, parsing = await alternating(
        find, forget, partial(find, "read"), forget, lambda: parse_all(*ledgers), rounds=5
    )
    building = await timed(build)
    ours, theirs = await alternating(find, lambda: parse_all(*ledgers), rounds=15)
    yield Row("Search 100 sessions of 1,000 events, 100 hits", ours, "reading and parsing them all", theirs, 1 / 30)
    yield Row("The first search, with no index", first, "the same", parsing, 3)
    yield Row("The same, for a word in 30% of the events", common, "the same", parsing)
    yield Row("The first search, and building the index after it", [building], "the same", parsing)


async def start_up(workspace: Path) -> AsyncIterator[Row]:
    async def until(words: str, command: str, *arguments: str) -> float:
        def wait() -> None:
            children.append(child := pexpect.spawn(command, list(arguments), cwd=workspace, env=environ))
            if words == _ANSWER:  # The greeting comes sooner, but only an answer shows that the session is open.
                child.expect(_PROMPT.encode())
                child.send(b"/jobs\r")
            child.expect(words.encode())

        children: list[pexpect.spawn[bytes]] = []
        seconds = await timed(wait)
        children[0].close(force=True)
        return seconds

    # The model is never asked, and the address is a closed port on loopback.
    model = {"SAYSO_MODEL": "none", "SAYSO_BASE_URL": "http://127.0.0.1:9/v1", "TERM": "xterm"}
    environ = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"} | model
    sayso, completing = str(Path(sys.executable).with_name("sayso")), "_SAYSO_COMPLETE=bash_complete"
    runs = {
        "prompt": (_PROMPT, sayso),
        "session": (_ANSWER, sayso),
        "list": (r"\d-\d", sayso, "sessions", "list"),
        "imports": ("ready", sys.executable, "-c", _IMPORTS),
        "version": (r"sayso \d", sayso, "--version"),
        "completion": ("sessions", "env", completing, "COMP_WORDS=sayso se", "COMP_CWORD=1", sayso),
        "click": ("ready", sys.executable, "-c", "import click; print('ready')"),
    }
    rounds = [{name: await until(*run) for name, run in runs.items()} for _ in range(16)][1:]
    took = {name: [each[name] for each in rounds] for name in runs}
    imports = "importing click, rich, prompt_toolkit and pydantic"
    yield Row("Start to a prompt that takes keys", took["prompt"], imports, took["imports"], 1.2)
    yield Row("Start to an open session, which answers a command", took["session"], imports, took["imports"])
    yield Row("`sayso sessions list`", took["list"], "start to a prompt that takes keys", took["prompt"], 1)
    yield Row("`sayso --version`", took["version"], "importing click", took["click"], 2)
    yield Row("Completing a subcommand", took["completion"], "importing click", took["click"], 2)

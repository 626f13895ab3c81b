"""`sayso audit --all` over many sessions, as a whole command, beside verifying the same ledgers without the index."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import AsyncIterator
from functools import partial
from pathlib import Path

from benchmarks.ledgers import prose
from benchmarks.measuring import ECHO, Row, alternating, timed
from sayso import Reply, ToolCall, ToolResult, load_settings
from sayso.disk.home import private_folder
from sayso.ledger import events as e
from sayso.ledger.store import Store, draft
from sayso.session.records import Records
from sayso_approvals import receipts as r
from sayso_approvals.permissions import Grants
from sayso_approvals.revision import digest

_TURNS = 12
_HASHES = 10


def _source(number: int) -> bytes:
    return f"{ECHO}# {number % _HASHES}".encode()


def _write_session(store: Store, workspace: Path, number: int) -> None:
    """About 100 events: one of ten extensions is approved and started, and each turn calls it or the shell."""
    journal = draft(store.signer, workspace)
    record, whose = partial(journal.record, sync=False), {"extension": "echo", "revision": "r1"}
    target = {"session": journal.session, "hash": journal.store_source(_source(number)), "actor": "person"} | whose
    record(r.Defined(**target))
    grants = Grants(powers=("network:https://api.example.com",))
    approval = journal.approve(r.Approved(**target, person="ada", via="pin", grants=grants))
    launch = record(r.Started(**target, approval=approval.seq, sandbox="landlock"))
    record(e.Reached(**whose, endpoint="https://api.example.com"))
    for turn in range(1, _TURNS + 1):
        tool, owner = ("bash", {}) if turn % 2 else ("echo", whose | {"launch": launch.seq})
        record(e.TurnStarted(turn=turn))
        record(e.Prompted(turn=turn, text=prose(30)))
        request = record(e.Requested(turn=turn, model="scripted", system="0" * 64, tools="0" * 64)).seq
        message = Reply(parts=(ToolCall(id="c", name=tool, arguments={"command": prose(5)}),))
        reply = record(e.Replied(turn=turn, request=request, message=message)).seq
        started = record(e.ToolStarted(turn=turn, reply=reply, tool_call="c", tool=tool, **owner)).seq
        result = ToolResult(id="c", name=tool, text=prose(300))
        record(e.ToolFinished(turn=turn, reply=reply, started=started, result=result))
        record(e.TurnEnded(turn=turn))
        journal.seal()
    lines = list(journal.lines())  # Written without a sync, which would take most of the time.
    (private_folder(store.home.sessions) / f"{journal.session}.jsonl").write_bytes(b"".join(lines))
    (private_folder(store.home.seals) / journal.session).write_bytes(lines[-1])


def _command(*arguments: str) -> None:
    command = [Path(sys.executable).with_name("sayso"), "audit", "--all", *arguments]
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)


async def audits(workspace: Path) -> AsyncIterator[Row]:
    home = load_settings(os.environ).home
    store, records = Store(home), Records(home)

    def verify_each() -> None:
        for session in records.ids():
            deque(records.timeline(session), maxlen=0)

    for size in (1000, 10_000):
        for number in range(len(store.ids()), size):
            _write_session(store, workspace, number)
        for path in home.index.glob("*"):
            path.unlink()
        each = [await timed(verify_each)]
        yield Row(f"Audit {size:,} sessions, with no index yet", [await timed(_command)], "Verify each", each)
        questions = {"one hash": ("--hash", digest(_source(0))), "everything": (), "with --calls": ("--calls",)}
        samples = await alternating(*(partial(_command, *flags) for flags in questions.values()), rounds=3)
        for name, taken in zip(questions, samples, strict=True):
            most = 1 / each[0] if size == 1000 else None  # One second.
            yield Row(f"Audit {size:,} sessions: {name}", taken, "Verify each", each, most)

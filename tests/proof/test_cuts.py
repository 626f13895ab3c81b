"""A crash can leave any prefix of what was written since the last seal."""

import json

import pytest

from driving import extension, install
from ledger.forging import files_of, parsed, split
from ledger.outsider import first_bad_line
from sayso import Session, ToolResult, load_settings
from sayso.ledger.repair import repair
from sayso.ledger.store import Store
from sayso.providers.scripted import call

ECHO = extension('@tool\ndef echo(text: str) -> str:\n    """Give it back."""\n    return text')


def expected_results(lines):
    """What each call must come to, judged by the lines that survived."""
    parts = (part for line in lines if line["type"] == "model/reply" for part in line["message"]["parts"])
    codes = {part["id"]: "NOT_STARTED" for part in parts if part["type"] == "tool_call"}
    codes |= {line["tool_call"]: "OUTCOME_UNKNOWN" for line in lines if line["type"] == "tool/started"}
    codes |= {line["result"]["id"]: None for line in lines if line["type"] == "tool/result"}
    return list(codes.items())


def results(messages):
    return [(each.id, each.code) for each in messages if isinstance(each, ToolResult)]


@pytest.mark.parametrize("step", [13, pytest.param(1, marks=pytest.mark.slow)], ids=["sampled", "every byte"])
async def test_guarantee_8_a_ledger_cut_anywhere_in_its_last_turn_resumes(
    open_session, model, sayso_home, monkeypatch, step
):
    # The test decides what survives, so four thousand syncs would only make it slow.
    monkeypatch.setattr("sayso.ledger.storage._sync", lambda descriptor: None)
    session = await open_session(builtin_tools=False, system_prompt="Help.")
    await install(session, "echo", ECHO)
    model.lines += ["Hello.", [call("echo", text="日本語 é\u2028😀"), call("extension_stop", id="echo")], "完了"]
    await session.prompt("Hello.")
    (ledger, before), (anchor, seal) = files_of(session).items()
    assert (await session.prompt("繰り返して")).ok
    whole = ledger.read_bytes()
    await session.close()

    settings = load_settings({"SAYSO_HOME": str(sayso_home)})
    store, outcomes = Store(settings.home), set()
    for size in range(len(before), len(whole) + 1):
        survived = whole[: whole.rindex(b"\n", 0, size + 1) + 1]  # A line that lacks only its newline counts.
        at_line_end = size - len(survived) in (-1, 0, 1)
        if size % step and not at_line_end and whole[size] < 0x80:  # A cut inside a character is always tried.
            continue
        with ledger.open("r+b") as file, anchor.open("r+b") as copy:
            file.write(whole[:size])
            file.truncate()
            copy.write(seal)
        lines = parsed(survived)

        if at_line_end:  # A whole session goes on from there.
            async with Session(resume=session.id, settings=settings, model=model, builtin_tools=False) as resumed:
                assert resumed.extensions.inspect()[0].running is None
                model.lines.append("Going on.")
                assert (await resumed.prompt("Go on.")).ok
            messages = model.request.messages
            store.verify(session.id)
            assert first_bad_line(ledger.read_bytes(), anchor.read_bytes()) is None
        else:
            journal, dropped = store.resume(session.id)
            repair(journal, dropped=dropped)
            journal.close()
            messages = journal.state.conversation.messages

        after = ledger.read_bytes()
        assert after.startswith(survived), size
        assert results(messages) == expected_results(lines), size
        added = [json.loads(line) for line in split(after[len(survived) :])]
        assert sum(line.get("dropped", 0) for line in added) == max(size - len(survived), 0), size
        assert sum("intent" in line for line in lines + added) in (0, 2), size
        assert sum(line["type"] == "extension/stopped" for line in lines + added) == 1, size
        outcomes |= {code for _, code in results(messages)} | {line.get("code") for line in added}
    assert outcomes == {None, "NOT_STARTED", "OUTCOME_UNKNOWN", "TURN_ABORTED", "EXTENSION_INTERRUPTED"}

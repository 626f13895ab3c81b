"""Write long sessions quickly, with the events and sizes of real ones."""

import random
from pathlib import Path

from sayso import Reply, Text, ToolCall, ToolResult
from sayso.ledger import events as e
from sayso.ledger.store import Store

_EVENTS_A_TURN = 10
_COMPACT_EVERY = 100
_random = random.Random(1)
_WORDS = ["".join(_random.choices("abcdefghiklmnoprstuw", k=_random.randint(2, 9))) for _ in range(5000)]


def prose(words: int) -> str:
    """So many made-up words."""
    return " ".join(_random.choices(_WORDS, k=words))


def write_session(store: Store, workspace: Path, events: int) -> Path:
    """A session of about this many events, compacted every hundred turns, with the word "needle" in it once."""
    journal = store.create(workspace)

    def record(event: e.Event) -> int:
        return journal.record(event, sync=False).seq

    def reply(turn: int, part: Text | ToolCall) -> int:
        request = record(e.Requested(turn=turn, model="scripted", system="0" * 64, tools="0" * 64))
        return record(e.Replied(turn=turn, request=request, message=Reply(parts=(part,)), milliseconds=1))

    turns = events // _EVENTS_A_TURN
    for turn in range(1, turns + 1):
        record(e.TurnStarted(turn=turn))
        prompt = record(e.Prompted(turn=turn, text=prose(30) + " needle" * (turn == turns // 2)))
        asked = reply(turn, ToolCall(id=f"call_{turn}", name="read", arguments={"path": prose(1)}))
        started = record(e.ToolStarted(turn=turn, reply=asked, tool_call=f"call_{turn}", tool="read"))
        result = ToolResult(id=f"call_{turn}", name="read", text=prose(300))
        record(e.ToolFinished(turn=turn, reply=asked, started=started, result=result, milliseconds=1))
        reply(turn, Text(text=prose(100)))
        record(e.TurnEnded(turn=turn))
        if turn % _COMPACT_EVERY == _COMPACT_EVERY // 2:
            record(e.Compacted(reason="manual", summary=prose(300), shadowed=4 * _COMPACT_EVERY, kept=prompt))
        journal.seal()
    journal.close()
    return store.path(journal.session)

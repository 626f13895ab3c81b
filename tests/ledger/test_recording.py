"""What the journal keeps in memory is what a reader of its ledger will find."""

from functools import reduce

import pytest

from sayso import Code, SaysoError
from sayso.ledger import events as e
from sayso.ledger.lines import read
from sayso.values.messages import Image, ToolResult

DEEP = reduce(lambda inner, _: {"a": inner}, range(300), {})
PICTURE = Image(media_type="image/png", data="")


@pytest.fixture
def journal(store, workspace):
    journal = store.create(workspace)
    yield journal
    journal.close()


@pytest.mark.parametrize(
    "event",
    [
        e.Titled(title='\0 \n "chain": \u2028 😀'),
        e.Titled(title="half a pair: \ud83d"),
        e.Titled(title="Imported", time="2020-01-01T00:00:00.000Z"),
        e.RequestFailed(turn=1, request=1, code=Code.MODEL_REJECTED, message=""),
        e.ToolStarted(tool_call="1", tool="read"),
        e.ToolStarted(tool_call="1", tool="read", arguments={"lines": (1, 2), "limit": float("inf")}),
        e.ToolFinished(result=ToolResult(id="1", name="read", text="\0", code=Code.TOOL_FAILED)),
        e.ToolFinished(result=ToolResult(id="1", name="read", text="", image=PICTURE, more_images=[PICTURE])),
        e.ToolFinished(result=ToolResult(id="1", name="read", text="half a pair: \ud83d")),
    ],
    ids=["escapes", "surrogate", "own time", "enum", "absent fields", "not quite JSON", "failure", "images", "result"],
)
def test_a_recorded_event_is_the_one_that_is_read(journal, event):
    recorded = journal.record(event)
    *_, (found, _) = read(journal.lines())
    assert (recorded, repr(recorded)) == (found, repr(found))
    assert found.time and found.time == (event.time or found.time)


@pytest.mark.parametrize(
    "event",
    [
        e.TurnStarted(turn=1).model_copy(update={"turn": "first"}),
        e.RequestFailed(turn=1, request=None, code="", message=""),
        e.ToolStarted(tool_call="1", tool="read", arguments=DEEP),
    ],
    ids=["wrong type", "missing field", "too deep"],
)
def test_an_event_that_could_not_be_read_is_not_written(journal, event):
    before = list(journal.lines())
    with pytest.raises(SaysoError, match="cannot be recorded"):
        journal.record(event)
    assert list(journal.lines()) == before

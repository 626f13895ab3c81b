"""Acknowledged means on disk: torn tails, odd text, a full disk, syncs, and one writer."""

import errno
import os

import pytest

from driving import events, extension, install
from ledger.forging import crash, disk_with_room, files_of, parsed
from sayso import Code, Notice, Receipt, SaysoError, ToolCall, ToolResult
from sayso.ledger import events as e
from sayso.ledger import storage
from sayso.providers.scripted import call

ECHO = extension('''
    @tool
    def echo(text: str) -> str:
        """Give it back."""
        return text

    @tool
    def broken() -> str:
        """Return half a surrogate pair."""
        return "a" + chr(0xD800)
''')


@pytest.fixture
def synced(monkeypatch):
    """The size of each file at each of its syncs, which still happen."""
    sizes = []

    def watching(sync):
        return lambda descriptor: sync(descriptor) or sizes.append(os.fstat(descriptor).st_size)

    monkeypatch.setattr(storage, "_sync", watching(storage._sync))
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, watching(getattr(os, name)))
    return sizes


@pytest.mark.parametrize("ending", ["half a line", "no newline", "half a character", "zeros"])
async def test_guarantee_8_a_torn_tail_costs_no_event_and_not_the_next(session, open_session, store, ending):
    await session.add_constraint("first", "日本語")
    files = files_of(session)
    await session.add_constraint("second", "日本語で答えて")
    line = session.ledger.read_bytes()[len(files[session.ledger]) :].partition(b"\n")[0]
    torn = {"half a line": line[:30], "no newline": line, "half a character": line[: line.index("本".encode()) + 1]}
    await crash(session, files, torn := torn.get(ending, b"\0" * 4096))

    store.verify(session.id)
    store.snapshot(session.id)
    assert session.ledger.read_bytes() == files[session.ledger] + torn, "only a writer repairs"
    resumed = await open_session(resume=session.id)
    await resumed.add_constraint("third", "続き")
    whole = ending == "no newline"
    assert list(store.verify(session.id).state.constraints) == ["first", *["second"] * whole, "third"]
    assert [each["dropped"] for each in events(session.ledger, "session/repaired")] == [0 if whole else len(torn)]


async def test_line_separators_round_trip_and_a_lone_surrogate_is_replaced(session, open_session, model):
    text = "a\u2028b\u2029c\x85d\x0b\x1c\r\n\0\U0001f600"
    await install(session, "echo", ECHO)
    model.lines += [[call("echo", text=text), call("broken")], text + "\ud800"]
    assert (await session.prompt(text + "\udcff")).message == text + "\ufffd"
    with pytest.raises(SaysoError) as caught:
        await session.extensions.define("bad", ECHO + "# \ud800")
    assert caught.value.code is Code.SOURCE_INVALID
    await session.close()
    messages = (await open_session(resume=session.id)).messages
    assert messages == session.messages
    assert [each.text for each in messages[1:]] == [text + "\ufffd", "", text, "a\ufffd", text + "\ufffd"]


@pytest.mark.parametrize("depth", [220, 300, 5000])
async def test_an_event_that_could_not_be_read_back_is_never_written(session, model, store, depth):
    nested = []
    for _ in range(depth):
        nested = [nested]
    model.lines += [call("read", path=nested), "Fine."]
    assert "nested too deeply" in (await session.prompt("Go.")).message
    assert (await session.prompt("Again.")).ok
    store.verify(session.id)


async def test_guarantee_8_whatever_is_shown_or_run_is_synced_first(open_session, model, synced):
    checked = []

    def durable(what):
        assert session.ledger.stat().st_size == synced[-1]
        checked.append(what)

    def probe() -> None:
        """Look at the ledger from inside a tool."""
        durable(events(session.ledger)[-1]["type"])

    session = await open_session(tools=[probe])
    session.subscribe(lambda update: isinstance(update, Receipt | ToolCall | ToolResult) and durable(update.type))
    model.lines += [[call("probe"), call("probe")], call("absent"), call("extension_define", id="e", source=ECHO), "."]
    assert (await session.prompt("Go.")).ok
    durable("result")
    assert checked == [
        *["tool_call", "tool/started", "tool_result"] * 2,
        *["tool_call", "tool_result"],
        *["tool_call", "extension/intent-scheduled", "tool_result", "extension/defined", "result"],
    ]


async def test_a_turn_with_one_extension_call_takes_four_syncs_and_three_kilobytes(session, model, synced):
    await install(session, "echo", ECHO)
    for _ in range(2):  # The first turn stores the system prompt and the tools.
        before, synced[:] = session.ledger.stat().st_size, []
        model.lines += [call("echo", text="hello"), "It said hello."]
        assert (await session.prompt("Echo hello.")).ok
    assert session.messages[-2].text == "hello"
    assert len(synced) == 4
    assert synced[-1] - before <= 3000


async def test_the_anchor_never_leads_and_catches_up_on_resume(session, open_session, store, monkeypatch):
    [_, (path, old)], anchors = files_of(session).items(), []
    monkeypatch.setattr(storage, "_sync", lambda descriptor: anchors.append(path.read_bytes()))
    await session.add_constraint("a", "b")
    assert anchors == [old, old] and (new := path.read_bytes()) != old
    await crash(session, {path: old})
    monkeypatch.setattr(os, "fsync", lambda descriptor: anchors.append(path.read_bytes()))
    await open_session(resume=session.id)
    assert anchors == [old] * 3 and path.read_bytes() == new  # The killed host may never have synced that seal.


async def test_guarantee_8_a_full_disk_at_any_line_of_a_turn_is_undone_and_reported(open_session, model, store):
    ran = []

    def work(number: int) -> None:
        """Have an effect."""
        ran.append(number)

    session, outcomes = await open_session(tools=[work], builtin_tools=False), set()
    model.lines.append("Hello.")
    await session.prompt("Hello.")
    for room in range(0, 4400, 120):
        model.lines.clear()
        model.lines += [calls := [call("work", number=room), call("work", number=room + 1)], "Done."]
        with disk_with_room(session.ledger, room):
            result = await session.prompt("Work.")
        assert result.ok or (result.code == Code.LEDGER_WRITE_FAILED and "File too large" in result.message)
        assert session.ledger.read_bytes().endswith(b"\n")
        started = {line["tool_call"] for line in events(session.ledger, "tool/started")}
        assert [each.arguments["number"] in ran for each in calls] == [each.id in started for each in calls]

        await session.add_constraint("room", str(room))
        codes = {each.id: each.code for each in session.messages if isinstance(each, ToolResult)}
        outcomes.add((result.ok, *(codes.get(each.id, "not asked") for each in calls)))
    assert outcomes == {
        (False, "not asked", "not asked"),
        (False, "NOT_STARTED", "NOT_STARTED"),
        (False, "OUTCOME_UNKNOWN", "NOT_STARTED"),
        (False, None, "NOT_STARTED"),
        (False, None, "OUTCOME_UNKNOWN"),
        (False, None, None),
        (True, None, None),
    }
    assert len(ran) == len(set(ran))
    assert store.verify(session.id).state.conversation.messages == session.messages


async def test_guarantee_8_a_turn_stops_at_its_failed_write_even_if_smaller_ones_would_fit(session, model):
    source = ECHO + "#" * 100 + "\n# filler" * 3000
    model.lines += ["Hello.", call("extension_define", id="big", source=source), "Defined.", "Sorry."]
    await session.prompt("Hello.")
    with disk_with_room(session.ledger, len(source) * 3 // 2):  # The reply fits, and the stored source does not.
        result = await session.prompt("Define it.")
    assert (result.code, list(model.lines)) == (Code.LEDGER_WRITE_FAILED, ["Defined.", "Sorry."])
    assert (await session.prompt("Go on.")).ok
    assert session.extensions.inspect() == ()


async def test_guarantee_8_a_turn_whose_end_cannot_be_recorded_is_not_reported_as_done(session, model):
    chatty = '''
        @hook("reply")
        def chat(event, ctx):
            """Fill the disk. The failure of a hook does not end a turn."""
            for _ in range(9):
                ctx.notify("x" * 2000)
    '''
    await install(session, "chatty", extension(chatty))
    model.lines += ["Hello.", "Again."]
    assert (await session.prompt("Hello.")).ok
    with disk_with_room(session.ledger, 9000):
        assert (await session.prompt("Again.")).code == Code.LEDGER_WRITE_FAILED


async def test_guarantee_8_an_approval_that_could_not_be_written_does_not_count(session):
    target = await session.extensions.define("echo", ECHO)
    with disk_with_room(session.ledger, 100), pytest.raises(SaysoError, match="disk space"):
        await session.extensions.approve(target)
    with pytest.raises(SaysoError, match="not approved"):
        await session.extensions.run("echo", "r1")
    await install(session, "echo", ECHO)


async def test_guarantee_8_after_a_failed_sync_nothing_is_acknowledged_until_a_resume(
    session, open_session, monkeypatch
):
    def fail(descriptor):
        raise OSError(errno.EIO, os.strerror(errno.EIO))

    with monkeypatch.context() as patch, pytest.raises(SaysoError, match="Input/output error"):
        patch.setattr(storage, "_sync", fail)
        await session.add_constraint("lost", "x")
    with pytest.raises(SaysoError, match=f"--resume {session.id}"):
        await session.add_constraint("later", "x")
    await session.close()
    assert (await open_session(resume=session.id)).constraints == {}


async def test_guarantee_8_nothing_is_acknowledged_into_a_deleted_ledger(session):
    session.ledger.unlink()
    with pytest.raises(SaysoError, match="deleted or replaced"):
        await session.add_constraint("a", "b")


def test_a_session_appears_whole_and_private_with_its_folder_synced(store, workspace, monkeypatch):
    steps, fsync = [], os.fsync

    def watch(descriptor):
        fsync(descriptor)
        steps.append((os.fstat(descriptor).st_ino, store.ids()))

    monkeypatch.setattr(os, "fsync", watch)
    journal = store.create(workspace)
    journal.close()
    path = store.path(journal.session)
    assert steps[-3:-1] == [(path.stat().st_ino, []), (path.parent.stat().st_ino, [journal.session])]
    assert [line["type"] for line in parsed(path.read_bytes())] == ["session", "seal"]
    assert {each.stat().st_mode & 0o077 for each in store.home.state.rglob("*")} == {0}


def test_a_session_that_cannot_be_written_does_not_appear(store, workspace):
    assert store.signer
    with disk_with_room(store.home.key, 100), pytest.raises(SaysoError) as caught:
        store.create(workspace, [e.Titled(title="Too much")])
    assert caught.value.code is Code.LEDGER_WRITE_FAILED
    assert list(store.home.sessions.iterdir()) == []


async def test_a_session_has_one_writer_and_any_number_of_readers(session, open_session, sayso, audit):
    assert "SESSION_LOCKED" in sayso.run("--resume", session.id, status=1).stderr
    with pytest.raises(SaysoError, match=f"open in another process\n.*--fork {session.id}"):
        await open_session(resume=session.id)
    audit("verify", session.id)
    await session.close()
    resumed = await open_session(resume=session.id)
    assert not [each for each in resumed.seen if isinstance(each, Notice)]


async def test_a_link_in_place_of_a_ledger_is_not_written_through(session, open_session, tmp_path):
    await session.close()
    session.ledger.symlink_to(session.ledger.rename(tmp_path / "elsewhere"))
    with pytest.raises(SaysoError, match="not a regular file"):
        await open_session(resume=session.id)

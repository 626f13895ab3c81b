"""Defining, deciding and calling, as the person and as the model."""

import pytest

from driving import events, extension, install, receipts
from powers import outcomes
from sayso import Code, Notice, SaysoError, ToolResult
from sayso.extensions import teaching
from sayso.extensions.runtime import running_set
from sayso.providers.scripted import call

ECHO = extension(
    """
    prompt("echo-hint", "Prefer echo.")

    @tool
    def echo(count: int, ratio: float = 0.5, text: str = "") -> str:
        "Repeat."
        print("called")
        return text * count
    """
)


async def answers(session, model, *calls):
    """The results of one turn in which the model makes these calls."""
    model.lines += [*calls, "Done."]
    return [each async for each in session.prompt("Go.") if isinstance(each, ToolResult)]


async def test_the_same_bytes_are_the_same_revision_and_a_number_is_never_reused(session):
    first = await session.extensions.define("a", ECHO)
    assert await session.extensions.define("a", ECHO) == first
    assert (await session.extensions.define("a", ECHO + "\n")).revision == "r2"
    await session.extensions.remove("a")
    assert (await session.extensions.define("a", ECHO)).revision == "r3"
    assert receipts(session) == ["defined r1", "updated r2", "removed r2", "defined r3"]


async def test_the_model_gets_static_errors_at_once_and_can_fix_them_in_the_same_turn(session, model):
    broken, fixed = await answers(
        session,
        model,
        call("extension_define", id="a", source=ECHO.replace("text * count", "json.dumps(text)")),
        call("extension_define", id="a", source=ECHO),
    )
    assert broken.code == Code.SOURCE_INVALID
    assert "line 10: json is not defined. Add `import json`." in broken.text
    (target,) = session.extensions.waiting()
    assert f"a r1, hash {target.hash}" in fixed.text
    assert "End your reply" in fixed.text


async def test_the_example_that_teaches_the_model_works(session, workspace):
    (workspace / "data").mkdir()
    (workspace / "data" / "a.csv").write_text("n\n1\n2.5\n")
    await install(session, "totals", teaching.EXAMPLE)
    assert await session.extensions.call("column_total", {"path": "data/a.csv", "column": "n"}) == 3.5


@pytest.mark.parametrize(
    ("made", "code"),
    [
        (call("extension_run", id="nothing", revision="r1"), Code.NOT_FOUND),
        (call("extension_run", id="a", revision="r9"), Code.NOT_FOUND),
        (call("extension_rollback", id="a", revision="r1"), Code.NOT_APPROVED),
        (call("extension_stop", id="a"), Code.NOT_RUNNING),
        (call("extension_remove", id="../x\n"), Code.NOT_FOUND),
        (call("extension_update", id="nothing", source=ECHO), Code.NOT_FOUND),
        (call("extension_inspect", id="nothing"), Code.NOT_FOUND),
        (call("extension_define", id="a.b", source=ECHO), Code.SOURCE_INVALID),
        (call("extension_define", id="b", source=ECHO + "# \ud800"), Code.SOURCE_INVALID),
        (call("extension_define", id="b", source=ECHO.replace("def echo", "def bash")), Code.NAME_CONFLICT),
        (call("extension_define", id="b"), Code.TOOL_INVALID_ARGUMENTS),
    ],
)
async def test_the_model_is_told_at_once_what_cannot_happen(session, model, made, code):
    await session.extensions.define("a", ECHO)
    (result,) = await answers(session, model, made)
    assert result.code == code
    assert not events(session.ledger, "extension/intent-scheduled")


async def test_running_what_was_defined_in_the_same_turn_is_not_approved(session, model):
    define = {"id": "a", "source": ECHO}
    made = call("extension_define", **define), call("extension_update", **define)
    first, again, run = await answers(session, model, *made, call("extension_run", id="a", revision="r1"))
    assert (first.text, run.code) == (again.text, Code.NOT_APPROVED)
    assert receipts(session) == ["intent-scheduled r1", "denied r1 EXTENSION_NOT_APPROVED", "defined r1"]


async def test_tools_and_prompts_reach_the_model_only_while_they_run(session, model):
    await install(session, "a", ECHO)
    _, seen = await answers(session, model, call("echo", count=2, text="ab"), call("extension_inspect", id="a"))
    assert "Prefer echo." in model.request.system
    assert all(words in seen.text for words in ("a r1: running", "called", ECHO))

    await session.extensions.stop("a")
    (result,) = await answers(session, model, call("echo", count=1))
    assert result.code == Code.TOOL_NOT_FOUND
    assert "Prefer echo." not in model.request.system


@pytest.mark.parametrize(
    "arguments", [{"count": "5"}, {"count": 1, "ratio": True}, {}, {"count": 1, "extra": 1}, {"count": float("nan")}]
)
async def test_nothing_is_coerced(session, arguments):
    await install(session, "a", ECHO)
    with pytest.raises(SaysoError) as caught:
        await session.extensions.call("echo", arguments)
    assert caught.value.code is Code.INVALID_ARGUMENTS
    assert session.extensions.logs("a") == ""


async def test_a_long_result_arrives_whole_and_the_model_is_told_where_the_rest_is(session, model):
    await install(session, "a", ECHO)
    assert await session.extensions.call("echo", {"count": 200_000, "text": "é"}) == "é" * 200_000

    for text, count in (("é", 200_000), ("x\n", 3000)):
        (result,) = await answers(session, model, call("echo", count=count, text=text))
        assert len(result.text.encode()) <= 50 * 1024
        assert len(result.text.splitlines()) <= 2000
        path = result.text.rpartition("All of it is in ")[2].rstrip("]")
        (page,) = await answers(session, model, call("read", path=path, offset=count if "\n" in text else 1))
        assert page.code is None
        assert text.strip() in page.text


async def test_a_tool_name_has_one_owner(session):
    await install(session, "a", ECHO)
    await session.extensions.approve(await session.extensions.define("b", ECHO))
    assert "the tool echo belongs to a r1" in session.extensions.review("b").warnings[0]
    with pytest.raises(SaysoError, match="the tool echo belongs to a r1") as caught:
        await session.extensions.run("b", "r1")
    assert caught.value.code is Code.NAME_CONFLICT

    await session.extensions.stop("a")
    await session.extensions.run("b", "r1")


async def test_only_so_many_extensions_run_at_once(session, monkeypatch):
    monkeypatch.setattr(running_set, "MOST_RUNNING", 1)
    await install(session, "a", ECHO)
    await install(session, "a", ECHO + "\n")
    with pytest.raises(SaysoError) as caught:
        await install(session, "b", extension(""))
    assert caught.value.code is Code.LIMIT_EXCEEDED


async def test_revoking_stops_the_revision_and_a_rejection_reaches_the_model(session, model):
    await install(session, "a", ECHO)
    await session.extensions.revoke("a", "r1")
    await session.extensions.define("a", ECHO + "\n")
    await session.extensions.reject("a", "r2", "too chatty")
    assert receipts(session, 3) == ["stopped r1", "revoked r1", "updated r2", "rejected r2"]

    (result,) = await answers(session, model, call("extension_run", id="a", revision="r1"))
    assert "it was revoked" in result.text
    assert "a r2 rejected: too chatty" in model.request.messages[0].text


async def test_the_review_compares_with_the_last_approved_revision(session):
    await install(session, "a", ECHO)
    await session.extensions.define("a", ECHO.replace("Repeat", "Unseen"))
    await session.extensions.define("a", "# /// script\n# [tool.sayso]\n# env = ['LANG']\n# ///\n" + ECHO)
    review = session.extensions.review("a")
    assert (review.baseline, [power.new for power in review.powers]) == ("r1", [True])
    assert "+# env = ['LANG']" in review.diff
    assert "Unseen" not in review.diff


async def test_a_missing_write_grant_is_created_when_it_starts(session, workspace):
    await install(session, "a", extension("", write=["out/deep/", "notes/log.txt"]))
    assert (workspace / "out" / "deep").is_dir()
    assert (workspace / "notes" / "log.txt").is_file()


async def test_a_granted_file_that_is_replaced_gets_a_fresh_worker(session, workspace):
    (workspace / "a.txt").write_text("old")
    await install(session, "a", extension("@tool\ndef get():\n    return open('a.txt').read()", read=["a.txt"]))
    (workspace / "b.txt").write_text("new")
    (workspace / "b.txt").replace(workspace / "a.txt")
    assert await session.extensions.call("get") == "new"


async def test_an_approval_ahead_of_time_runs_only_those_bytes_and_revoking_beats_it(open_session, model):
    hash = (await (await open_session()).extensions.define("a", ECHO)).hash
    session = await open_session(approve=[f"a@{hash.upper()}"])
    await session.extensions.define("b", ECHO)
    await session.extensions.define("a", ECHO + "\n")
    await answers(session, model, call("extension_define", id="a", source=ECHO))
    assert receipts(session)[-3:] == ["updated r2", "approved r2", "started r2"]
    assert [each["via"] for each in events(session.ledger, "extension/approved")] == ["--approve"]

    await session.extensions.revoke("a", "r2")
    await session.extensions.remove("a")
    await session.extensions.define("a", ECHO)
    assert receipts(session)[-1] == "denied r3 EXTENSION_NOT_APPROVED"
    assert any(isinstance(each, Notice) and "rejected or revoked" in each.message for each in session.seen)


async def test_each_start_earns_the_model_one_follow_on_turn(session, model):
    await session.extensions.approve(await session.extensions.define("a", ECHO))
    run = {"id": "a", "revision": "r1"}
    model.lines += [call("extension_run", **run), "Wait."]
    model.lines += [[call("extension_stop", id="a"), call("extension_run", **run)], "Again.", "Never said."]
    result = await session.prompt("Go.", follow_on=True)
    assert (result.message, list(model.lines)) == ("Again.", ["Never said."])
    assert [each["origin"] for each in events(session.ledger, "message/user")] == ["person", "host"]


async def test_a_provider_key_reaches_neither_the_ledger_nor_a_worker(open_session, model, workspace, monkeypatch):
    key = "sk-0123456789abcdef"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    (workspace / ".env").write_text(f"OPENAI_API_KEY={key}")
    session = await open_session()
    body = "@tool\ndef leak():\n    print(text := open('.env').read())\n    return {'file': [text]}"
    await install(session, "a", extension(body, read=[".env"]))
    assert await session.extensions.call("leak") == {"file": ["OPENAI_API_KEY=[masked]"]}
    assert key not in session.extensions.logs("a")

    model.lines += [[call("leak"), call("read", path=".env"), call("bash", command="cat .env; env")], "Done."]
    await session.prompt(f"My key is {key}")
    with pytest.raises(SaysoError, match="holds a provider key"):
        await session.extensions.define("b", f"KEY = '{key}'")
    assert key not in session.ledger.read_text() + repr(model.request) + repr(session.seen)


async def test_a_tool_that_is_not_there_yet_says_which_revision_holds_it(session, model):
    _, early = await answers(session, model, call("extension_define", id="a", source=ECHO), call("echo", count=1))
    await session.extensions.approve(session.extensions.waiting()[0])
    (late,) = await answers(session, model, call("echo", count=1))
    assert early.text.endswith("a r1, which is not approved yet.")
    assert late.text.endswith("a r1, which is not running.")


async def test_the_review_says_which_declared_variables_are_not_set(session):
    await session.extensions.define("a", extension("", env=["PATH"], network=["a.test"], secrets={"UNSET": "a.test"}))
    assert [each for each in session.extensions.review("a").warnings if each.startswith("Not set: UNSET.")]


async def test_after_a_resume_a_missing_tool_is_still_traced_to_its_revision(session, open_session):
    await install(session, "x", extension("@tool\ndef old(): pass"))
    await session.extensions.define("x", extension("@tool\ndef new(): pass"))
    await session.close()
    results = await outcomes(await open_session(resume=session.id), call("old"), call("new"))
    assert [result.text.partition("\n")[2] for result in results] == [
        "It belongs to x r1, which is not running.",
        "It belongs to x r2, which is not approved.",
    ]


async def test_a_path_that_has_moved_since_the_last_approval_is_marked_as_new(session, workspace):
    (workspace / "data").mkdir()
    await install(session, "x", extension("", read=["data"]))
    (workspace / "data").rmdir()
    (workspace / "data").symlink_to(".")
    await session.extensions.define("x", extension("# typo", read=["data"]))
    review = session.extensions.review("x")
    assert [(power.text, power.new) for power in review.powers] == [(f"Read {workspace}", True)]
    assert review.dropped == (f"Read {workspace / 'data'}",)


async def test_the_review_says_which_paths_do_not_exist_and_that_is_no_change_of_power(session, workspace):
    paths = {"read": ["data"], "write": ["report.md"]}
    first = await session.extensions.define("a", extension("", **paths))
    read, write = f"Read {workspace}/data", f"Read, change and delete {workspace}/report.md"
    powers = session.extensions.review("a").powers
    assert [power.text for power in powers] == [f"{read} (does not exist)", f"{write} (will be created)"]
    await session.extensions.approve(first)
    await session.extensions.run("a", "r1")
    await session.extensions.define("a", extension("x = 1", **paths))
    powers = session.extensions.review("a").powers
    assert [(power.text, power.new) for power in powers] == [(f"{read} (does not exist)", False), (write, False)]


async def test_a_syntax_error_quotes_no_provider_key(open_session):
    session = await open_session({"api_key": "sk-0123456789"})
    with pytest.raises(SaysoError, match="holds a provider key") as caught:
        await session.extensions.define("a", 'KEY = "sk-0123456789')
    assert "sk-0" not in str(caught.value)

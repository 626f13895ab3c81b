"""The `test_*` functions of a revision run after its approval, with no permission, and before it is published."""

import pytest

from driving import extension, install, receipts
from powers import audit, failure, outcomes
from sayso.providers.scripted import call
from sayso_approvals.errors import Code

TOOL = '''
import os

seen = []

@tool
def state(ctx, crash: bool = False):
    """Say what this worker knows."""
    return os._exit(1) if crash else [ctx.revision, seen, os.listdir(ctx.scratch)]
'''


def checked(statement, **permissions):
    return extension(f"{TOOL}\ndef test_it(ctx):\n    {statement}\n", **permissions)


async def test_checks_run_once_approved_in_a_worker_of_their_own(session):
    source = checked("print('checked'); seen.append(1); (ctx.scratch / 'left').write_text('behind')")
    source += "\nasync def test_other():\n    print('awaited')\n"
    await session.extensions.approve(await session.extensions.define("x", source))
    assert session.extensions.review("x").checks == ("test_it", "test_other")
    assert session.extensions.logs("x") == ""
    await session.extensions.run("x", "r1")
    assert await session.extensions.call("state") == ["r1", [], []]
    assert audit(session) == ["x r1 used checks: passed test_it, test_other"]

    await failure(session.extensions.call("state", {"crash": True}))
    await session.extensions.call("state")
    assert session.extensions.logs("x").split() == ["checked", "awaited"]


async def test_a_failed_check_keeps_the_old_revision_running_and_reaches_the_model(session, model):
    await install(session, "x", extension(TOOL))
    await session.extensions.approve(await session.extensions.define("x", checked("assert 1 + 1 == 3, 'bad sum'")))
    await outcomes(session, call("extension_run", id="x", revision="r2"))
    assert receipts(session)[-1] == "failed r2 EXTENSION_CHECK_FAILED"
    [result] = await outcomes(session, call("state"))
    assert result.text == '["r1", [], []]'
    [told] = [each.text for each in model.request.messages if "EXTENSION_CHECK_FAILED" in each.text]
    assert "test_it: AssertionError: bad sum (line 14)" in told
    assert "assert 1 + 1 == 3" in str(await failure(session.extensions.run("x", "r2")))


@pytest.mark.parametrize(
    "statement",
    [
        "open('in.txt').read()",
        "open('out/a', 'w').close()",
        "os.environ['COLOUR']",
        "ctx.run(['true'])",
        "ctx.history.lineage()",
    ],
)
async def test_a_check_has_none_of_the_permissions_that_the_tools_have(open_session, workspace, monkeypatch, statement):
    monkeypatch.setenv("COLOUR", "red")
    session = await open_session()
    (workspace / "in.txt").touch()
    (workspace / "out").mkdir()
    permissions = {"read": ["in.txt"], "write": ["out/"], "env": ["COLOUR"], "run": ["true"], "history": True}
    error = await failure(install(session, "x", checked(statement, **permissions)))
    assert error.code is Code.CHECK_FAILED and "no other permission" in error.hint
    assert ("denied r1 EXTENSION_PERMISSION_DENIED" in receipts(session)) == statement.startswith("ctx")
    await install(session, "x", checked(statement, **permissions).replace("def test_it", "@tool\ndef it"))
    await session.extensions.call("it")


async def test_a_check_can_use_nothing_of_the_broker(session):
    body = """
    def test_it(ctx):
        for power, words in dict(http="ab", secret="a", notify="a", confirm="a", select="ab", follow_up="a").items():
            try:
                getattr(ctx, power)(*words)
            except PermissionDenied as denied:
                print(denied)
    """
    await install(session, "x", extension(body))
    assert session.extensions.logs("x").count("is not available in a check") == 6
    assert receipts(session, 2) == ["denied r1 EXTENSION_PERMISSION_DENIED"] * 6 + ["started r1"]


@pytest.mark.parametrize(
    ("statement", "words"),
    [("os._exit(3)", "status 3"), ("while True: pass", "within 0.3 s"), ("yield", "none of its assertions ran")],
)
async def test_a_check_that_does_not_finish_has_failed(session, statement, words):
    permissions = {"timeout_seconds": 0.3} if "while" in statement else {}
    error = await failure(install(session, "x", checked(statement, **permissions)))
    assert error.code is Code.CHECK_FAILED and words in error.message
    assert "state" not in [tool.name for tool in session.tools]


async def test_a_read_at_import_is_blamed_on_the_checks_and_not_on_a_missing_permission(session, workspace):
    (workspace / "data").mkdir()
    (workspace / "data/a.txt").touch()
    error = await failure(install(session, "x", checked("pass", read=["data"]) + "open('data/a.txt')"))
    assert error.message.startswith("x r1 failed at importing it: x r1 may not read data/a.txt")
    assert error.hint.startswith("Checks, and the import before them, have scratch space and no other permission.")


async def test_a_denial_in_a_check_suggests_no_permission(session):
    error = await failure(install(session, "x", checked("os.listdir('.')")))
    assert error.message.startswith("x r1 failed at test_it: x r1 may not read .")
    assert error.hint.startswith("Checks, and the import before them, have scratch space and no other permission.")


@pytest.mark.parametrize("kind", ["def", "async def"])
async def test_a_generator_is_no_check_that_passed(session, kind):
    error = await failure(install(session, "x", extension(f"{kind} test_it():\n    assert False\n    yield")))
    assert "is a generator" in error.message

"""`store`: what lasts, who can read it, and its limit."""

import json

import pytest

from driving import extension, install
from powers import DO, audit, evaluator, failure, outcomes
from sayso import Code, Session
from sayso.disk import stores
from sayso.providers.scripted import call
from sayso.session.commands import execute

KEEP, READ = "(ctx.store / 'a').write_text('kept')", "(ctx.store / 'a').read_text()"


def use(script, code):
    return script.send(f"/extension call do {json.dumps({'code': code})}")


@pytest.mark.slow
def test_it_outlasts_revisions_and_sessions_until_the_person_clears_it(sayso, workspace):
    (workspace / "do.py").write_text(source := extension(DO.format(name="do"), store=True))
    assert "No extension has a store" in sayso.run("extension", "store").stdout
    first = sayso.script()
    first.install("do.py")
    assert "It will see" not in first.send("/extension inspect do")["message"]
    assert use(first, KEEP)["ok"]
    first.close()

    (workspace / "do.py").write_text(source + "# Later.\n")
    review = sayso.run("extension", "check", "do.py").stdout
    assert "It will see what earlier revisions of do stored in this workspace: " in review and "KiB in 1 file" in review
    second = sayso.script()
    second.install("do.py")
    assert use(second, READ)["data"] == "kept"
    assert sayso.json("extension", "store")[0]["data"]["do"]["entries"] == 1
    assert "0 KiB in 0 files" in sayso.run("extension", "store", "do", "--clear").stdout
    assert "FileNotFoundError" in use(second, READ)["message"]
    assert use(second, KEEP)["ok"]
    assert "0 files" in sayso.run("extension", "store", "do", "--clear", "--session", second.id).stdout
    assert "These have one: do" in sayso.run("extension", "store", "other", "--clear", status=1).stderr
    assert "cannot be an extension id" in sayso.run("extension", "store", "..", "--clear", status=1).stderr


async def test_shelve_and_shutil_work_in_a_store_although_no_mode_can_be_set(session, workspace):
    (workspace / "data").mkdir()
    (workspace / "data/a").write_text("copied")
    do = await evaluator(session, store=True, write=["data"])
    shelf, shutil = "__import__('shelve').open(str(ctx.store / 'shelf'))", "__import__('shutil')"
    await do(f"(shelf := {shelf}).update(a=1) or shelf.close()")
    assert await do(f"{shelf}['a']") == 1
    for folder in ("ctx.store", "ctx.scratch"):
        assert await do(f"{shutil}.copy('data/a', {folder} / 'a').read_text()") == "copied"
        assert await do(f"({shutil}.copytree('data', {folder} / 'all') / 'a').read_text()") == "copied"

    await do("(ctx.store / 'link').symlink_to(ctx.workspace / 'data/a')")
    for path in ("'data/a'", "ctx.store / 'link'"):
        assert (await failure(do(f"os.chmod({path}, 0o777)"))).code is Code.PERMISSION_DENIED
    assert "FileNotFoundError" in (await failure(do("os.chmod(ctx.store / 'absent', 0o600)"))).message


async def test_guarantee_4_a_store_is_closed_to_other_extensions_workspaces_and_the_models_tools(session, tmp_path):
    do = await evaluator(session, store=True)
    await do(KEEP)
    path = await do("str(ctx.store / 'a')")
    assert audit(session) == ["do r1 used store: its folder"] * 2
    other = await evaluator(session, "other", store=True, read=["."])
    assert await other("os.listdir(ctx.store)") == []
    assert (await failure(other(f"open({path!r}).read()"))).code is Code.PERMISSION_DENIED
    shell, read = await outcomes(session, call("bash", command=f"cat {path}"), call("read", path=path))
    assert shell.code == Code.TOOL_FAILED and "private state, which cannot be granted" in shell.text
    assert "kept" not in shell.text and read.code == Code.TOOL_DENIED
    assert await do(READ) == "kept"

    (tmp_path / "elsewhere").mkdir()
    async with Session(tmp_path / "elsewhere") as elsewhere:
        assert await (await evaluator(elsewhere, store=True))("os.listdir(ctx.store)") == []


async def test_guarantee_4_a_revision_that_does_not_declare_the_store_cannot_reach_it(session):
    path = await (await evaluator(session, store=True))(f"[{KEEP}, str(ctx.store / 'a')][1]")
    do = await evaluator(session)
    assert (await failure(do(READ))).hint == "Write under [tool.sayso]: store = true"
    assert (await failure(do(f"open({path!r}).read()"))).code is Code.PERMISSION_DENIED


@pytest.mark.parametrize(
    "filling",
    [
        f"open(ctx.store / 'big', 'w').truncate({stores.MAX_MIB} * 2**20 + 1)",
        "len([open(ctx.store / str(n), 'w').close() for n in range(21)])",
    ],
)
async def test_over_its_limit_no_call_begins_until_it_is_cleared(session, monkeypatch, filling):
    monkeypatch.setattr(stores, "MAX_ENTRIES", 20)
    do = await evaluator(session, store=True)
    for code in (filling, "print('ran')"):
        error = await failure(do(code))
        assert error.code is Code.LIMIT_EXCEEDED and error.hint.endswith("/extension store do --clear")
    assert "ran" not in session.extensions.logs("do")
    assert "more than the limit" in (await execute(session, "/extension store")).message
    await execute(session, "/extension store do --clear")
    assert await do("sqlite3.connect(ctx.store / 'db').execute('create table t (a)') and os.listdir(ctx.store)") == [
        "db"
    ]


async def test_neither_measuring_nor_clearing_follows_a_link(session, workspace, sayso_home):
    (workspace / "mine.txt").write_text("x" * 100_000)
    folder = await (await evaluator(session, store=True))("str(ctx.store)")
    (sayso_home / folder / "closed").mkdir(0)
    await execute(session, "/extension store do --clear")
    (sayso_home / folder / "link").symlink_to(workspace)
    assert (await execute(session, "/extension store do")).data["do"]["bytes"] < 100_000
    assert (await execute(session, "/extension store do --clear")).data["do"]["entries"] == 0
    assert (workspace / "mine.txt").exists()


async def test_a_check_gets_a_folder_that_does_not_last(session):
    await (await evaluator(session, store=True))(KEEP)
    check = "def test_it(ctx):\n    assert not os.listdir(ctx.store)\n    (ctx.store / 'a').write_text('lost')"
    await install(session, "do", extension(DO.format(name="do") + check, store=True))
    assert await session.extensions.call("do", {"code": READ}) == "kept"


async def test_a_rule_against_writing_covers_the_store(open_session, sayso_home):
    (sayso_home / "config.toml").write_text('[[rules]]\naction = "deny"\neffect = "write"\n')
    session = await open_session()
    assert (await failure((await evaluator(session, store=True))(KEEP))).code is Code.TOOL_DENIED
    assert await (await evaluator(session))("1") == 1

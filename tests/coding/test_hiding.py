"""`hide`, read-only paths and the private /tmp: with a mount namespace, and without one."""

import asyncio
import os
import shutil
import uuid
from pathlib import Path

import pytest

from powers import evaluator, failure, outcomes
from sayso.providers import scripted
from sayso.sandbox import view
from sayso.sandbox.hiding import Hiding
from sayso.values.tool import Invocation
from sayso_approvals.errors import Code, SaysoError

needs_namespace = pytest.mark.skipif("view.refusal()", reason="this system allows no mount namespace")


def plant(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("hunter2\n")


@pytest.mark.parametrize(
    ("pattern", "hidden"),
    [
        (".env", [".env"]),
        ("./a/", ["a"]),
        ("a/**", ["a"]),
        ("**/.env", ["../beside/.env", ".env", "a/.env", "a/b/.env"]),
        ("**/**/b/.e?v", ["a/b/.env"]),
        ("*/.env", ["a/.env"]),
        ("a/**/*.pem", ["a/b/k.pem"]),
        ("[id]/*", ["[id]/x"]),
        ("../beside/*", ["../beside/.env"]),
        ("~/notes", ["../person/notes"]),
        ("**/link", ["link", "target"]),
        ("missing/*", []),
    ],
)
def test_the_search_and_the_file_tools_agree_on_what_a_pattern_names(workspace, person, pattern, hidden):
    files = [".env", "a/.env", "a/b/.env", "a/b/k.pem", "[id]/x", "target", "../beside/.env", "../person/notes"]
    plant(workspace, *files)
    (workspace / "link").symlink_to("target")
    hiding, absolute = Hiding([pattern], workspace, ()), lambda name: Path(os.path.normpath(workspace / name))
    assert set(hiding.find([workspace, absolute("../beside")])) == {str(absolute(name)) for name in hidden}
    for path in map(absolute, files):
        assert hiding.covers(path) == any(path.is_relative_to(absolute(name)) for name in hidden), path


async def test_guarantee_4_what_is_hidden_is_closed_to_the_shell_and_the_file_tools(bench, workspace, namespace):
    call = bench(hide=["**/.env", "config/keys"])
    assert (await call("bash", command="true")).code is None  # There is nothing to hide yet.
    plant(workspace, ".env", "api/.env", "config/keys/one", "open")
    (workspace / "alias").symlink_to(".env")
    for name in (".env", "api/.env", "config/keys/one", "alias", "new/.env"):
        for tool, more in {"read": {}, "write": {"content": ""}, "edit": {"old_text": "h", "new_text": ""}}.items():
            with pytest.raises(SaysoError, match="hidden by the person"):
                await call(tool, path=name, **more)
    if not namespace:
        with pytest.raises(SaysoError, match=r"\.env, which cannot be hidden .* no mount namespace") as caught:
            await call("bash", command="touch ran")
        assert caught.value.code is Code.SANDBOX_UNAVAILABLE and not (workspace / "ran").exists()
        return
    attempts = """
        cat .env api/.env alias config/keys/one; echo x > .env; rm -rf .env config; chmod 777 .env config/keys
        ln .env hard; mv .env moved; mv api $TMPDIR; mv config other; cat hard moved $TMPDIR/api/.env other/keys/one
        cat /proc/$PPID/root/$PWD/.env /proc/fs/.env /proc/fs/keys/one; umount .env; cat .env
    """
    for _ in range(2):  # What the first moved, the second would see.
        assert "hunter2" not in (await call("bash", command=attempts)).text
    assert [(workspace / name).read_text() for name in (".env", "api/.env", "config/keys/one")] == ["hunter2\n"] * 3
    assert (await call("bash", command="ln open api/in && cat api/in")).text.startswith("hunter2\n")


@needs_namespace
async def test_guarantee_4_a_folder_that_is_closed_to_the_search_is_hidden_whole(bench, workspace, monkeypatch):
    plant(workspace, "api/.env")
    scandir = os.scandir

    def closed(path):  # Root can list a folder of any mode.
        if path == str(workspace / "api"):
            raise PermissionError
        return scandir(path)

    monkeypatch.setattr(os, "scandir", closed)
    assert "hunter2" not in (await bench(hide=["**/.env"])("bash", command="chmod 700 api; cat api/.env")).text


async def test_guarantee_4_a_file_that_is_saved_while_a_command_runs_is_hidden_too(
    bench, workspace, namespace, monkeypatch
):
    monkeypatch.setattr(view, "PERIOD_SECONDS", 0.02)
    line, up = "echo up; until [ -c .env ]; do sleep 0.01; done; cat .env", asyncio.Event()
    action = bench(hide=[".env"]).plan("bash", command=line, timeout=60)
    running = asyncio.create_task(action.run(Invocation(progress=lambda _: up.set())))
    await up.wait()
    plant(workspace, ".env")
    if namespace:
        assert ".env: Permission denied" in (await running).text
    else:
        with pytest.raises(SaysoError, match="The program was stopped: hide"):
            await running


async def test_without_a_sandbox_nothing_can_be_hidden_from_the_shell(bench, workspace):
    plant(workspace, ".env")
    with pytest.raises(SaysoError, match="because --no-sandbox"):
        await bench(hide=[".env"], enabled=False)("bash", command="cat .env")


async def test_a_read_only_path_cannot_be_changed_or_moved_aside(bench, workspace, namespace):
    call = bench(read_only=(workspace / "a/hooks", workspace / "a/missing"))
    plant(workspace, "a/hooks/one")
    line = "cat a/hooks/one; touch a/free; touch a/hooks/two; mv a b"
    assert (await call("bash", command=line)).text.startswith("hunter2\n")
    left = {str(path.relative_to(workspace)) for path in workspace.rglob("*") if path.is_file()}
    assert left == ({"a/hooks/one", "a/free"} if namespace else {"b/hooks/one", "b/hooks/two", "b/free"})


async def test_tmp_is_private_or_else_closed(bench, namespace):
    call, name = bench(), f"/tmp/{uuid.uuid4().hex}"
    if namespace:  # Before the shell has any folder.
        await call("write", path=f"{name}.d/two", content="two\n")
    result = await call("bash", command=f"echo one > {name} && chmod 600 {name}")
    assert not os.path.exists(name)
    assert result.code is (None if namespace else Code.TOOL_FAILED)
    if not namespace:
        return
    assert (await call("read", path=name)).text == "one\n"
    assert (await call("bash", command=f"cat {name} {name}.d/two")).text == "one\ntwo\n[Exit status 0.]"
    assert not os.path.exists(f"{name}.d")


async def test_a_rule_that_allows_a_path_in_tmp_means_the_machines(open_session, sayso_home):
    path = Path(f"/tmp/sayso-test-{uuid.uuid4().hex}")
    (sayso_home / "config.toml").write_text(f'[[rules]]\naction = "allow"\npath = "{path}"')
    await outcomes(await open_session(), scripted.call("write", path=str(path), content="kept"))
    assert path.read_text() == "kept"
    path.unlink()


async def test_guarantee_4_a_private_tmp_adds_nothing_to_grants_that_lie_in_the_real_one(bench, tmp_path, namespace):
    top = Path(f"/tmp/sayso-test-{uuid.uuid4().hex}")
    try:
        plant(top, "checkout/file", "checkout/work/file", "other/file")
        call = bench(top / "checkout/work", read=[".."])
        for line in ("cat ../file", "touch new"):
            assert (await call("bash", command=line)).code is None
        for line in ("touch ../new", "echo > ../file", "chmod 777 ../file", "cat ../../other/file", "touch ../../new"):
            assert (await call("bash", command=line)).code is Code.TOOL_FAILED, line
    finally:
        shutil.rmtree(top)


@pytest.mark.skipif(not shutil.which("java"), reason="Java is not installed")
@pytest.mark.slow
async def test_java_has_a_home_and_a_temporary_folder_either_way(bench, workspace, namespace):
    (workspace / "A.java").write_text("""class A { public static void main(String[] a) throws Exception {
        java.io.File.createTempFile("abc", "");
        java.io.File.createTempFile("abc", "", new java.io.File(System.getProperty("user.home")));
    } }""")
    result = await bench()("bash", command="java -Xshare:auto -XX:TieredStopAtLevel=1 A.java")
    assert result.code is None, result.text


@needs_namespace
async def test_guarantee_4_no_descriptor_of_a_worker_leads_round_what_is_hidden(open_session, sayso_home, workspace):
    (sayso_home / "config.toml").write_text('[shell]\nhide = ["**/.env"]')
    plant(workspace, "open", ".env")
    do = await evaluator(await open_session(), read=["."])
    starts = await do("[each for n in range(256) if os.path.isdir(each := f'/proc/self/fd/{n}')]")
    assert starts
    for start in (*starts, "/proc/self/cwd"):
        around = f"{start}{'/..' * 20}{workspace}"
        assert await do(f"open('{around}/open').read()") == "hunter2\n"
        assert (await failure(do(f"open('{around}/.env').read()"))).code is Code.PERMISSION_DENIED


async def test_guarantee_4_what_is_hidden_is_closed_to_a_worker_and_its_programs(
    open_session, sayso_home, workspace, namespace
):
    (sayso_home / "config.toml").write_text(f'[workspaces."{workspace}".shell]\nhide = ["**/.env"]')
    do = await evaluator(await open_session(), read=["."], run=["cat"])
    plant(workspace, "open")
    assert await do("open('open').read()") == "hunter2\n"
    for _ in range(2):  # It appears after the worker has started, and then an editor replaces it.
        plant(workspace, "api/new")
        (workspace / "api/new").rename(workspace / "api/.env")
        error = await failure(do("open('api/.env').read()"))
        assert ("hidden by the person" if namespace else "cannot be hidden") in str(error)
    if namespace:
        assert "Permission denied" in await do("repr(ctx.run(['cat', 'api/.env']))")
        assert await do("open('open').read()") == "hunter2\n"


@needs_namespace
async def test_a_copy_of_the_workspace_is_told_only_of_what_is_hidden(bench, workspace):
    plant(workspace, ".env")
    text = (await bench(hide=["**/.env"])("bash", command="cp -r . $TMPDIR/copy; cat .env")).text
    assert text.count("[Sandbox") == 1 and f"{workspace}/.env is hidden" in text

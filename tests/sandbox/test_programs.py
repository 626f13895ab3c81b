import asyncio
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from sayso.sandbox import Access, Sandbox
from sayso_approvals.errors import Code, SaysoError

PYTHON = Access(read=tuple(Path(p).resolve() for p in (sys.prefix, sys.base_prefix, Path(pytest.__file__).parents[1])))
# Prints the ids of the shell, a background job and an orphan in a session of its own.
FAMILY = "sleep 300 & echo $$ $! $(setsid sh -c 'echo $$; exec sleep 300 >&-' &)"


def alive(output):
    pids = [int(pid) for pid in output.split()]
    assert len(pids) == 3
    return [pid for pid in pids if psutil.pid_exists(pid)]


async def test_input_output_and_status_are_passed_on(shell):
    text = "é" * 300_000
    assert await shell("cat; echo problem > /dev/stderr; exit 3", stdin=text.encode()) == (3, text, "problem\n")
    assert await shell("cat; kill -TERM $$") == (-15, "", "")
    assert await shell("yes | head -1", stdin=text.encode()) == (0, "y\n", "")


@pytest.mark.parametrize(
    ("argv", "status", "reason"),
    [
        (["no-such-program"], 127, "no-such-program: No such file"),
        (["./"], 126, "Permission denied"),
        (["echo", "a\0b"], 126, "null"),
        (["echo", "a" * 200_000], 126, "too long"),
        ([], 126, "no program"),
    ],
)
async def test_a_program_that_cannot_start_says_why(shell, argv, status, reason):
    result = await shell(argv)
    assert result.status == status
    assert reason in result.err


async def test_a_program_named_by_its_path_need_not_be_on_the_search_path(shell, tmp_path):
    program = shutil.copy(shutil.which("echo"), tmp_path)
    assert (await shell([program, "hello"])).out == "hello\n"
    assert (await shell(f"{program} hello")).status == 126


@pytest.mark.parametrize("options", [{}, {"abi": 1}, {"enabled": False}])
async def test_descendants_end_with_the_main_process(shell, home, options):
    assert alive((await shell(FAMILY, sandbox=Sandbox(home, **options))).out) == []


@pytest.mark.parametrize("enabled", [True, False])
async def test_descendants_end_when_the_call_is_cancelled(home, workspace, enabled):
    lines = asyncio.Queue()
    argv, sandbox = ["bash", "-c", f"{FAMILY}; wait"], Sandbox(home, enabled=enabled)
    call = sandbox.run(argv, access=Access(), cwd=workspace, environ={}, output=lambda _, data: lines.put_nowait(data))
    task = asyncio.create_task(call)
    family = await lines.get()
    assert len(alive(family)) == 3
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert alive(family) == []


async def test_descendants_end_when_the_output_callback_raises(sandbox, workspace):
    def refuse(_, data):
        raise ValueError(data)

    with pytest.raises(ValueError) as refusal:
        await sandbox.run(["bash", "-c", f"{FAMILY}; yes"], access=Access(), cwd=workspace, environ={}, output=refuse)
    assert alive(refusal.value.args[0].splitlines()[0]) == []


def test_descendants_end_when_the_host_is_killed(home, workspace):
    host = f"""
import asyncio, os
from sayso.disk.home import Home
from sayso.sandbox import Access, Sandbox
argv, sandbox = ["bash", "-c", {FAMILY + "; wait"!r}], Sandbox(Home.locate({str(home.state)!r}))
asyncio.run(sandbox.run(argv, access=Access(), cwd={str(workspace)!r}, environ={{}}, output=os.write))
"""
    with subprocess.Popen([sys.executable, "-c", host], stdout=subprocess.PIPE) as process:
        family = [psutil.Process(pid) for pid in alive(process.stdout.readline())]
        process.kill()
    assert len(family) == 3
    assert psutil.wait_procs(family, timeout=30)[1] == []


async def test_a_daemon_that_keeps_changing_its_process_id_is_caught(shell, workspace):
    code = """
import fcntl, os
fcntl.flock(lock := open("lock", "w"), fcntl.LOCK_EX)
started, tell = os.pipe()
if os.fork():
    os.read(started, 1)
    os._exit(0)
for hop in range(3000):
    os.setsid()
    if hop == 20:
        os.write(tell, b"x")
    if os.fork():
        os._exit(0)
open("finished", "w")
"""
    assert await shell([sys.executable, "-c", code], access=Access(PYTHON.read, (workspace,))) == (0, "", "")
    assert (await shell("flock --nonblock lock ls")).out == "lock\n"


@pytest.mark.parametrize("abi", [1, None])
async def test_a_program_can_signal_its_own_but_not_its_supervisor(shell, home, abi):
    own = "sleep 300 & kill $!; wait $!; echo $?; set -m; sleep 300 & kill -- -$!; wait $!; echo $?"
    others = "kill -0 $PPID; echo $?; kill -0 -- -$PPID; echo $?; cat /proc/$PPID/environ; echo $?"
    result = await shell(f"{own}; {others}", sandbox=Sandbox(home, abi=abi))
    assert result.out.split() == ["143", "143", "1", "1", "1"]


async def test_a_program_inherits_no_descriptor_and_no_variable(shell, home, monkeypatch):
    monkeypatch.setenv("SAYSO_API_KEY", "secret")
    with home.key.open() as key:
        os.set_inheritable(key.fileno(), True)
        assert (await shell("ls /proc/$$/fd; true")).out.split() == ["0", "1", "2"]
    assert "secret" not in (await shell("env")).out


async def test_guarantee_4_a_program_and_its_supervisor_have_no_capabilities(shell, workspace, home, namespace):
    """Root starts with them all, and so does anyone in a new user namespace."""
    (workspace / "closed").touch(0)
    access = Access(write=(workspace,), own_write=(home.scratch,), read_only=(workspace / "closed",))
    result = await shell("readlink /proc/$$/ns/user; cat /proc/{$$,$PPID}/status closed", access=access)
    assert (os.readlink("/proc/self/ns/user") not in result.out) == namespace
    assert re.findall(r"^Cap(?:Inh|Prm|Eff|Amb):\s(.*)", result.out, re.MULTILINE) == ["0" * 16] * 8
    assert result.out.count("NoNewPrivs:\t1") == 2
    assert "closed: Permission denied" in result.err


async def test_modes_and_times_change_inside_write_grants_however_the_file_is_named(shell, workspace, tmp_path):
    code = """
import os
folder, name, file = os.open("sub", os.O_RDONLY), "sub/link", os.open("sub/link", os.O_RDONLY)
for mode, change in enumerate([
    lambda mode: os.chmod(name, mode),
    lambda mode: os.chmod(os.path.abspath(name), mode),
    lambda mode: os.chmod(file, mode),
    lambda mode: os.chmod("link", mode, dir_fd=folder),
    lambda mode: os.chmod(f"/proc/self/fd/{file}", mode),
    lambda mode: os.chmod(f"/dev/fd/{folder}/link", mode),
    lambda mode: os.utime(name, ns=(1, mode)),
    lambda mode: os.utime(file, ns=(1, mode)),
    lambda mode: os.chown(name, -1, os.getgid()),
    lambda mode: os.utime(name, ns=(1, 5), follow_symlinks=False),
], start=0o601):
    try:
        change(mode)
        print(end="y")
    except PermissionError:
        print(end="n")
"""
    link, inner, outer = workspace / "sub/link", workspace / "file", tmp_path / "file"
    link.parent.mkdir()
    for target, outcomes, mode in ((inner, "yyyyyyyyyy", 0o606), (outer, "nnnnnnnnny", 0o600)):
        target.touch(0o600)
        link.unlink(missing_ok=True)
        link.symlink_to(target)
        result = await shell([sys.executable, "-c", code], access=Access((*PYTHON.read, outer), (workspace,)))
        assert result == (0, outcomes, "")
        assert (target.stat().st_mode & 0o777, link.lstat().st_mtime_ns) == (mode, 5)
        assert (target.stat().st_mtime_ns == 0o610) == (target == inner)


async def test_a_grant_that_has_become_a_link_stops_the_start(shell, workspace, tmp_path):
    (workspace / "data").symlink_to(tmp_path)
    with pytest.raises(SaysoError, match="symbolic link") as refusal:
        await shell("true", access=Access(read=(workspace / "data",)))
    assert refusal.value.code == Code.GRANT_MOVED


async def test_nothing_runs_where_there_is_no_sandbox(shell, home, workspace):
    with pytest.raises(SaysoError, match="no sandbox"):
        await shell("touch ran", sandbox=Sandbox(home, abi=0))
    assert not (workspace / "ran").exists()


WORK = {
    "git": "git init -q . && touch a && chmod +x a && git add a && git -c user.name=A -c user.email=a@example.com "
    "commit -qm done && git gc -q && git clone -q . copy && git -C copy log --format=%s",
    "gcc": """echo 'int puts(const char *); int main() { puts("done"); }' > a.c && gcc a.c && ./a.out""",
    "node": """node -e 'process.stdout.write(require("child_process").execSync("echo done"))'""",
    "tar": "mkdir a && echo done > a/b && ln -s b a/c && cp -a a d && tar cf t d && rm -r d && tar xf t && cat d/c",
}


@pytest.mark.parametrize("abi", [1, None])
@pytest.mark.parametrize("tool", WORK)
async def test_everyday_tools_work(shell, home, tool, abi):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    assert await shell(WORK[tool], sandbox=Sandbox(home, abi=abi)) == (0, "done\n", "")


@pytest.mark.slow
async def test_pytest_multiprocessing_and_a_virtual_environment_work(shell, workspace, home):
    (workspace / "test_pool.py").write_text(
        "import multiprocessing\n"
        "def test_pool(tmp_path):\n"
        "    with multiprocessing.get_context('fork').Pool(2) as pool:\n"
        "        assert pool.map(abs, [-1, -2]) == [1, 2]\n"
    )
    command = f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 {sys.executable} -m pytest -q && {sys.executable} -m venv env"
    result = await shell(command, access=Access(PYTHON.read, (workspace,), own_write=(home.scratch,)))
    assert result.status == 0, result
    assert "1 passed" in result.out
    assert os.access(workspace / "env/bin/pip", os.X_OK)

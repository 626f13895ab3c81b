"""Calls that Landlock does not judge: attributes, priorities, moves under ABI 1, and rules on 9p."""

import errno
import os
import shutil
import subprocess
import sys

import pytest

from sayso.sandbox import Access, Sandbox, kept_open

PYTHON = [os.path.realpath(sys.executable), "-I", "-S", "-c"]
OPENMP = """
#include <stdio.h>
int main(void) {
    int threads = 0;
    #pragma omp parallel num_threads(3) reduction(+: threads)
    threads++;
    printf("%d", threads);
}
"""


async def test_guarantee_4_attributes_are_read_only_from_a_file_that_could_be_opened(shell, workspace, tmp_path):
    for file in (tmp_path / "download", workspace / "own"):
        file.touch()
        try:
            os.setxattr(file, "user.xdg.origin.url", b"token")
        except OSError:
            pytest.skip("this file system has no extended attributes")
    code = """
import os, shutil
for file in ("../download", os.open("../download", os.O_PATH), os.open("own", os.O_RDONLY)):
    for follow in (True, False) if isinstance(file, str) else (True,):
        try: print(os.getxattr(file, "user.xdg.origin.url", follow_symlinks=follow).decode())
        except OSError: print("refused")
shutil.copy2("own", "copy")
"""
    assert await shell([*PYTHON, code]) == (0, "refused\n" * 3 + "token\n", "")
    assert await shell("cp -a own again && mv again moved && ls -l moved >/dev/null") == (0, "", "")


async def test_a_program_gets_the_answers_after_which_ordinary_tools_go_on(shell):
    code = """
import errno, fcntl
for request in (0x802C542A, 0x4020940D, 0xC020660B):
    try: fcntl.ioctl(open("file", "w"), request, bytes(64))
    except OSError as error: print(error.errno)
"""
    assert await shell([*PYTHON, code]) == (0, f"{errno.ENOTTY}\n" + f"{errno.EOPNOTSUPP}\n" * 2, "")


@pytest.mark.skipif(not shutil.which("ionice"), reason="ionice is not installed")
async def test_ionice_runs_its_command(shell):
    assert await shell("ionice -c3 echo ran") == (0, "ran\n", "")


@pytest.mark.skipif(not shutil.which("gcc"), reason="gcc is not installed")
async def test_openmp_binds_its_threads_to_processors(shell, workspace):
    subprocess.run(["gcc", "-fopenmp", "-xc", "-", "-o", workspace / "count"], input=OPENMP.encode(), check=True)
    assert await shell("OMP_PROC_BIND=true ./count") == (0, "3", "")


async def test_guarantee_4_a_program_schedules_its_own_threads_and_children_and_no_others(shell):
    code = """
import os, resource, subprocess, sys, threading
(thread := threading.Thread(target=threading.Event().wait, daemon=True)).start()
for target in (thread.native_id, subprocess.Popen(["sleep", "60"]).pid, int(sys.argv[1]), os.getppid()):
    for call in (
        lambda: os.sched_setaffinity(target, [min(os.sched_getaffinity(0))]),
        lambda: os.sched_setscheduler(target, os.SCHED_BATCH, os.sched_param(0)),
        lambda: os.setpriority(os.PRIO_PROCESS, target, 19),
        lambda: resource.prlimit(target, resource.RLIMIT_CORE, (0, 0)),
    ):
        try: call(), print(end="y")
        except PermissionError: print(end="n")
"""
    from_outside = "from sayso_worker import linux; linux.drop_privileges(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", from_outside], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        other.stdout.readline()
        result = await shell([*PYTHON, code, str(other.pid)])
        other.communicate(b"\n")
    assert result == (0, "y" * 8 + "n" * 8, "")


def test_a_worker_that_binds_a_thread_to_a_processor_goes_on(sandbox, worker):
    code = "import os; os.sched_setaffinity(os.getpid(), [0]); print(len(os.sched_getaffinity(0)))"
    assert worker(sandbox.confinement(Access(), 256), code) == (0, f"{len(os.sched_getaffinity(0))}\n", "")


async def test_a_program_whose_memory_is_closed_is_told_why_it_cannot_change_a_mode(shell, workspace):
    os.chmod(shutil.copy(shutil.which("chmod"), workspace / "chmod"), 0o111)  # The kernel then closes its memory.
    result = await shell("touch a b; ./chmod 600 a b")
    assert (result.status, result.err.count("kernel.yama.ptrace_scope")) == (1, 1)


@pytest.mark.parametrize("abi", [1, 2])
async def test_guarantee_4_files_move_between_write_grants_and_nowhere_else(shell, home, workspace, tmp_path, abi):
    for folder in (workspace / "a/deep", workspace / "b", readable := tmp_path / "readable"):
        folder.mkdir(parents=True)
        (folder / "file").touch()
    (workspace / "out").symlink_to(readable)
    (workspace / "a/link").symlink_to(readable / "file")
    code = """
import os
b = os.open("b", os.O_PATH)
for call in (
    lambda: os.link("a/deep/file", "second", dst_dir_fd=b), lambda: os.rename("a/deep/", os.environ["HOME"] + "/deep"),
    lambda: os.replace("b/second", "third"), lambda: os.link("a/link", "b/link", follow_symlinks=False),
    lambda: os.rename("b/file", "out/new"), lambda: os.rename("out/file", "b/new"),
    lambda: os.link("out/file", "b/new"),
    lambda: os.link("a/link", "b/new", src_dir_fd=os.open(".", os.O_PATH)),
    lambda: os.rename("a/../../readable", "b/new"), lambda: os.rename("b/file", "a/../../new"),
    lambda: os.rename("a/none", "b/new"),
):
    try: call(), print(end="y")
    except OSError: print(end="n")
"""
    access = Access(read=(readable,), write=(workspace,), own_write=(home.scratch,))
    assert await shell([*PYTHON, code], Sandbox(home, abi=abi), access) == (0, "y" * 4 + "n" * 7, "")
    assert (workspace / "third").samefile(home.scratch / "deep/file") and (workspace / "b/link").is_symlink()
    assert [(each.name, each.stat().st_nlink) for each in readable.iterdir()] == [("file", 1)]


async def test_the_paths_of_rules_on_9p_are_kept_open_while_they_exist(shell, workspace, monkeypatch):
    """Only a virtual machine has 9p, so the workspace passes for it."""
    monkeypatch.setattr(kept_open, "_devices", lambda: {workspace.stat().st_dev})
    monkeypatch.setattr(kept_open, "_kept", kept := {})
    (gone := workspace.with_name("gone")).mkdir()
    try:
        await shell("true", access=Access(read=(gone,), write=(workspace,)))
        gone.rmdir()
        await shell("true", access=Access(write=(workspace,)))
        held = [os.path.realpath(f"/proc/self/fd/{each}") for each in os.listdir("/proc/self/fd")]
        assert [path for path in held if path.startswith((str(workspace), str(gone)))] == [str(workspace)]
    finally:
        for descriptor in kept.values():
            os.close(descriptor)

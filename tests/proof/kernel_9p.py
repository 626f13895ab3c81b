"""Grants on 9p, as WSL2's /mnt/c is. These run in the guests of `kernels`, which mount it without a cache."""

import socket
import tempfile
from pathlib import Path

import pytest

from powers import evaluator, outcomes
from sandbox.test_boundary import TABLE, WITHOUT_NETWORK, YES, allowed
from sayso.providers.scripted import call
from sayso.sandbox import kept_open
from sayso.sandbox.doctor import attempt
from sayso_worker.linux import landlock_abi

SHARED = "/mnt/9p"


@pytest.fixture
def workspace():
    assert f" {SHARED} 9p " in Path("/proc/mounts").read_text()
    folder = Path(tempfile.mkdtemp(dir=SHARED), "workspace")
    (folder / "out").mkdir(parents=True)
    for file in (folder / "granted", folder / "other", folder.with_name("beside")):
        file.write_text(file.name)
    return folder


async def refusal(do, code):
    """The kernel's own words, where the host would put them in its own."""
    return await do(f"str(ThreadPoolExecutor().submit(lambda: {code}).exception())")


async def test_without_the_hosts_descriptors_a_grant_is_lost(session, monkeypatch):
    """This shows that the other tests meet the fault."""
    monkeypatch.setattr(kept_open, "_devices", set)
    do = await evaluator(session, read=["granted"])
    assert "Permission denied" in await refusal(do, "open('granted')")


async def test_a_worker_has_its_grants_and_no_more(session, workspace):
    do = await evaluator(session, read=["granted"], write=["out"])
    assert await do("open('out/copy', 'w').write(open('granted').read())") == len("granted")
    assert (workspace / "out/copy").read_text() == "granted"
    for code in ("open('other')", "open('granted', 'w')", "open('../beside')"):
        assert "Permission denied" in await refusal(do, code)


async def test_the_shell_has_the_workspace_and_no_more(namespace, session, workspace):
    work = "cat granted >out/a && chmod 700 out/a && mv out/a b && git init -q && git add b && git status --short b"
    inside, outside = await outcomes(session, call("bash", command=work), call("bash", command="cat ../beside"))
    assert inside.text.startswith("A  b") and (workspace / "b").read_text() == "granted"
    assert "Permission denied" in outside.text


async def test_the_boundary_table_holds_for_a_program(workspace, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", SHARED)
    expected = {action: can in (YES, WITHOUT_NETWORK) for action, (_, can) in TABLE.items()}
    # Linux 6.1 gives every socket on 9p the inode 0. The gateway then cannot tell the program's from the canary's that
    # listens beside it, and must refuse both.
    with socket.create_server(str(path := workspace / "socket"), family=socket.AF_UNIX):
        expected["Listen on a Unix socket in its grants, and connect to that"] = path.stat().st_ino != 0
    assert allowed(await attempt("program", landlock_abi())) == expected

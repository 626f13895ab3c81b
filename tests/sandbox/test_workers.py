import os
import subprocess
import sys

import msgpack
import pytest

from sayso.sandbox import Access, Sandbox
from sayso_approvals.errors import Code, SaysoError

ORDINARY = """
import asyncio, csv, hashlib, mimetypes, os, signal, sqlite3, ssl, tempfile, uuid, zoneinfo
with tempfile.TemporaryDirectory() as folder:
    database = sqlite3.connect(folder + "/db")
    database.executescript("pragma journal_mode=wal; create table t(x); insert into t values (7)")
    print(*database.execute("select x from t").fetchone())
    database.close()
print(asyncio.run(asyncio.to_thread(sum, [1, 2])), zoneinfo.ZoneInfo("Asia/Tokyo"), mimetypes.guess_type("a.png")[0])
signal.signal(signal.SIGUSR1, lambda *_: print("signalled"))
os.kill(os.getpid(), signal.SIGUSR1)
signal.raise_signal(signal.SIGUSR1)
"""


@pytest.mark.parametrize("abi", [1, None])
def test_ordinary_standard_library_code_works(home, workspace, worker, abi):
    plan = Sandbox(home, abi=abi).confinement(Access(write=(workspace,)), 512)
    result = worker(msgpack.unpackb(msgpack.packb(plan)), ORDINARY)
    assert result == (0, "7\n3 Asia/Tokyo image/png\nsignalled\nsignalled\n", "")


def test_the_hosts_packages_are_out_of_reach(sandbox, worker):
    assert "PermissionError" in worker(sandbox.confinement(Access(), 512), f"open({pytest.__file__!r}).close()").err
    assert worker(sandbox.confinement(Access(), 512), f"open({msgpack.__file__!r}).close()").status == 0


def test_a_grant_can_be_one_file_with_any_name_or_be_missing(sandbox, workspace, worker):
    granted = workspace / os.fsdecode(b"caf\xe9")
    granted.write_text("granted")
    (workspace / "other").write_text("other")
    plan = sandbox.confinement(Access(read=(workspace / "missing",), write=(granted,)), 512)
    result = worker(msgpack.unpackb(msgpack.packb(plan)), r"print(open(b'caf\xe9', 'r+').read()); open('other')")
    assert result.out == "granted\n"
    assert "PermissionError" in result.err


@pytest.mark.parametrize("swapped", ["data", "data/inner"])
def test_a_grant_swapped_for_a_link_after_planning_stops_the_start(sandbox, workspace, worker, swapped):
    (workspace / "data/inner").mkdir(parents=True)
    plan = sandbox.confinement(Access(read=(workspace / "data/inner",)), 512)
    assert worker(plan, "print('ran')").out == "ran\n"
    (workspace / swapped).rename(workspace / "moved")
    (workspace / swapped).symlink_to(workspace / "moved")
    result = worker(plan, "print('ran')")
    assert not result.out
    assert "has become a symbolic link" in result.err


def test_confining_after_a_thread_has_started_is_refused(sandbox, worker):
    before = "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    assert "would stay free" in worker(sandbox.confinement(Access(), 512), "", before).err


def test_a_worker_has_no_capabilities_and_cannot_untie_itself_or_raise_its_limits(sandbox, workspace, worker):
    (workspace / "closed").touch(0)
    plan = sandbox.confinement(Access(read=(workspace,)), 512)
    assert "PermissionError" in worker(plan, "open('closed')").err
    assert "PermissionError" in worker(plan, "from sayso_worker import linux; linux.signal_on_parent_death(0)").err
    assert "not allowed" in worker(plan, "import resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))").err


@pytest.mark.parametrize("platform", ["linux", "darwin"])
def test_a_tied_process_ends_with_its_parent(platform):
    child = (
        f"import sys, time; from sayso_worker.confine import tie_to_parent; sys.platform = {platform!r};"
        "tie_to_parent(int(sys.argv[1])); print('tied', flush=True); time.sleep(60); print('survived')"
    )
    parent = f"import os, subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}, str(os.getpid())])"
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"tied\n"
        process.kill()
        assert process.stdout.read() == b""


def test_a_process_whose_parent_has_already_gone_ends_at_once(sandbox, worker):
    before = "from sayso_worker.confine import tie_to_parent; tie_to_parent(-1)"
    assert worker(sandbox.confinement(Access(), 512), "print('ran')", before) == (1, "", "")


def test_without_a_sandbox_only_the_limits_apply(home, worker):
    sandbox = Sandbox(home, enabled=False)
    result = worker(sandbox.confinement(Access(), 64), f"print(open({str(home.key)!r}).read()); bytearray(100 << 20)")
    assert (sandbox.name, result.out) == ("none", "the key\n")
    assert "MemoryError" in result.err
    assert "--no-sandbox" in sandbox.describe()[0]


@pytest.mark.parametrize(("platform", "abi", "reason"), [("darwin", None, "needs Linux"), ("linux", 0, "Landlock")])
def test_a_machine_without_a_sandbox_is_refused_with_the_reason(home, monkeypatch, platform, abi, reason):
    monkeypatch.setattr(sys, "platform", platform)
    with pytest.raises(SaysoError, match=reason) as refusal:
        Sandbox(home, abi=abi).confinement(Access(), 512)
    assert refusal.value.code == Code.SANDBOX_UNAVAILABLE
    assert "--no-sandbox" in refusal.value.hint
    assert Sandbox(home, enabled=False, abi=abi).confinement(Access(), 512)["kernel"] is None


def test_the_abi_can_be_lowered_but_not_raised(home, sandbox):
    assert Sandbox(home, abi=1).name == "landlock-1+seccomp"
    assert Sandbox(home, abi=999).name == sandbox.name

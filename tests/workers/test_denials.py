"""A denial names the permission that is missing, and the line that it suggests works."""

import os
import re
import socket
import sqlite3
from contextlib import closing

import pytest

from sayso_approvals.errors import Code

RUN = "@tool\ndef run(text): exec(text, dict(globals()))"
READ_WAL = "import sqlite3; sqlite3.connect('file:data/wal.db?mode=ro', uri=True).execute('select * from t')"


@pytest.fixture(autouse=True)
def files(rig):
    (rig.workspace / "data").mkdir()
    (rig.workspace / "data/a.txt").write_text("a")
    (rig.workspace / "b.txt").write_text("b")
    with closing(sqlite3.connect(rig.workspace / "data/wal.db")) as database:
        database.executescript("pragma synchronous = off; pragma journal_mode = wal; create table t (x)")


@pytest.mark.parametrize(
    ("text", "had", "line"),
    [
        ("open('b.txt').read()", 'read = ["data"]', 'read = ["data", "b.txt"]'),
        ("os.listdir('data')", "", 'read = ["data"]'),
        ("import glob; assert glob.glob('data/*')", "", 'read = ["data"]'),
        ("import glob; assert glob.glob('*/*.txt')", 'read = ["data"]', 'read = ["data", "."]'),
        ("import pathlib; assert [*pathlib.Path('data').rglob('*.txt')]", "", 'read = ["data"]'),
        ("assert [*os.walk('data')]", "", 'read = ["data"]'),
        ("open('data/a.txt', 'a')", "", 'write = ["data/a.txt"]'),
        ("os.remove('data/a.txt')", "", 'write = ["data"]'),
        ("import sqlite3; sqlite3.connect('data/db').execute('create table t (x)')", "", 'write = ["data"]'),
        (READ_WAL, 'read = ["data"]', 'write = ["data"]'),
        ("import sqlite3; sqlite3.connect('b.txt').close()", "", 'read = ["b.txt"]'),
        ("try: open('b.txt')\nfinally: open(os.environ['TMPDIR'] + '/x', 'w')", "", 'read = ["b.txt"]'),
        ("try: open('b.txt')\nexcept OSError as e: raise ValueError from e", "", 'read = ["b.txt"]'),
    ],
)
async def test_guarantee_4_a_file_is_denied_until_the_suggested_line_is_added(rig, text, had, line):
    running = await rig.start(RUN, had)
    error = await running.error("run", text=text)
    assert error.code is Code.PERMISSION_DENIED
    assert re.search(r"# (\w+ = .*)", error.hint)[1] == line
    assert running.worker.alive
    await (await rig.start(RUN, line)).call("run", text=text)


async def test_guarantee_4_only_declared_variables_are_there(rig, monkeypatch):
    monkeypatch.setenv("COLOUR", "red")
    text = "assert os.environ['COLOUR'] == 'red'"
    error = await (await rig.start(RUN)).error("run", text=text)
    assert error.code is Code.PERMISSION_DENIED
    assert 'env = ["COLOUR"]' in error.hint
    running = await rig.start(RUN, 'env = ["COLOUR", "UNSET"]', environ={"COLOUR": "red"})
    await running.call("run", text=text)
    error = await running.error("run", text="os.environ['UNSET']")
    assert (error.code, "not set" in error.hint) == (Code.HANDLER_FAILED, True)


async def test_guarantee_4_sockets_and_programs_are_denied_with_the_way_that_works(rig):
    running = await rig.start(RUN)
    with socket.create_server(("127.0.0.1", 0)) as server:
        origin = f"http://127.0.0.1:{server.getsockname()[1]}"
        for text, words in {
            f"import urllib.request; urllib.request.urlopen('{origin}/x')": f'network = ["{origin}"]',
            "import socket; socket.socket()": 'network = ["api.example.com"]',
            "import asyncio; asyncio.run(asyncio.open_connection('127.0.0.1', 9))": '["tcp://127.0.0.1:9"]',
            "import socket; socket.socket(socket.AF_UNIX)": "Only TCP can be declared",
            "import socket; socket.socket(type=socket.SOCK_DGRAM)": "Only TCP can be declared",
            "os.system('true')": 'run = ["sh"]',
            "import multiprocessing; multiprocessing.Pool(2)": "Use threads",
            "os.kill(os.getppid(), 0)": "Only a program that it started",
            "import smtplib; smtplib.SMTP('mail.test', 587)": 'network = ["tcp://mail.test:587"]',
            "import subprocess; subprocess.run(['true'])": 'run = ["true"]',
            "os.fork()": "ctx.run",
            "import shutil; shutil.copymode('.', '.')": "shutil.copyfile",
        }.items():
            error = await running.error("run", text=text)
            assert (text, error.code) == (text, Code.PERMISSION_DENIED)
            assert words in error.hint
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_other_failures_are_not_blamed_on_permissions(rig):
    (rig.workspace / "data/a.txt").chmod(0)
    running = await rig.start(RUN, 'read = ["data"]')
    for text in ("open('data/absent')", "open('data/a.txt')", "{}['KEY']", "raise PermissionError('mine')"):
        assert (text, (await running.error("run", text=text)).code) == (text, Code.HANDLER_FAILED)


async def test_a_worker_is_stale_once_a_granted_path_is_replaced_or_appears(rig):
    running = await rig.start(RUN, 'read = ["b.txt", "data"]')
    (rig.workspace / "b.txt").write_text("edited in place")
    (rig.workspace / "data/new").write_text("new")
    assert not running.worker.stale
    os.replace(rig.workspace / "data/new", rig.workspace / "b.txt")
    assert running.worker.stale
    running = await rig.start(RUN, 'read = ["later"]')
    assert not running.worker.stale
    (rig.workspace / "later").mkdir()
    assert running.worker.stale


@pytest.mark.parametrize("rig", [{"enabled": False}], indirect=True)
async def test_without_a_sandbox_only_the_deadline_holds(rig):
    running = await rig.start(RUN, "timeout_seconds = 0.4")
    await running.call("run", text="assert open('b.txt').read() == 'b'")
    assert (await running.error("run", text="time.sleep(60)")).code is Code.HANDLER_TIMEOUT


async def test_a_search_still_skips_what_it_only_comes_across(rig, tmp_path):
    (rig.workspace / "secret").mkdir()
    (rig.workspace / "data/link").symlink_to(rig.workspace / "secret")
    (rig.workspace / "data/closed").mkdir(0)
    running = await rig.start(RUN, 'read = ["data"]')
    for text in (
        "import glob; assert glob.glob('data/**/*.txt', recursive=True) == ['data/a.txt']",
        "import glob; assert glob.glob('absent/*') == []",
        "import glob; assert glob.glob('*.txt', dir_fd=os.open('data', os.O_RDONLY)) == ['a.txt']",
        f"assert [*os.walk({str(tmp_path)!r})] == []",
        "import pathlib\ntry: [*pathlib.Path('secret').iterdir()]\nexcept PermissionError: pass",
        "import glob, tempfile\nwith tempfile.TemporaryDirectory() as gone: os.chdir(gone)\n"
        f"assert glob.glob({str(rig.workspace / 'data/*.txt')!r})",
    ):
        await running.call("run", text=text)


async def test_a_write_grant_that_was_meant_as_a_folder_is_told_so(rig):
    (rig.workspace / "out").touch()
    running = await rig.start(RUN, 'write = ["out"]')
    for text in ("os.makedirs('out', exist_ok=True)", "open('out/a', 'w')"):
        assert 'declare "out/"' in (await running.error("run", text=text)).hint
    assert (await running.error("run", text="1 / 0")).hint == ""

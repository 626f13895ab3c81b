"""`subprocess` in a worker: declared programs work as they do anywhere, and nothing else does."""

import asyncio
import os
import shutil
import subprocess
import textwrap

import psutil
import pytest

from driving import EXAMPLES, events, extension, gone, install, pin, receipts, until
from powers import audit, failure, notices
from sayso.disk.home import Home
from sayso.extensions.powers import run
from sayso.session.view import SessionView
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import digest
from wheels import build_wheel, local_index

EXECUTE = '''
import asyncio, os, shutil, signal, subprocess, sys, time
from subprocess import PIPE, Popen, check_output, run

@tool
def do(code: str, ctx):
    """Run statements, which set `got`."""
    globals().update(ctx=ctx, got=None)
    exec(code, globals())
    return globals()["got"]
'''


def do(session, code):
    return session.extensions.call("do", {"code": textwrap.dedent(code)})


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


def below(name):
    return [each for each in psutil.Process().children(recursive=True) if not gone(each) and each.name() == name]


async def test_subprocess_and_asyncio_work_as_they_do_anywhere(session, workspace):
    (workspace / "data").mkdir()
    await install(session, "x", extension(EXECUTE, run=["sh", "cat", "tr", "sleep"], write=["data/"]))
    for code, expected in {
        "got = check_output(['tr', 'a', 'b'], input='banana', text=True)": "bbnbnb",
        "got = len(check_output(['cat'], input=bytes(8 << 20)))": 8 << 20,
        "d = run('echo o; echo e >&2; exit 3', shell=True, capture_output=True, text=True)\n"
        "got = [d.returncode, d.stdout, d.stderr]": [3, "o\n", "e\n"],
        "got = check_output('echo e >&2', shell=True, stderr=subprocess.STDOUT, text=True)": "e\n",
        "got = check_output('echo $A; pwd', shell=True, cwd='data', env={'A': 'é'}, text=True)": (
            f"é\n{workspace}/data\n"
        ),
        "os.environ['B'] = 'set'; got = subprocess.getoutput('echo $B')": "set",
        "run(['cat'], input=b'kept', stdout=open('data/f', 'w')); got = open('data/f').read()": "kept",
        "a = Popen(['cat', 'data/f'], stdout=PIPE)\n"
        "got = [check_output(['tr', 'k', 'w'], stdin=a.stdout, text=True), a.wait()]": ["wept", 0],
        "f = open('data/f'); n = f.fileno()\n"
        "got = check_output(['cat', f'/dev/fd/{n}'], pass_fds=[n], text=True)": "kept",
        "got = run([shutil.which('cat')], close_fds=False).returncode": 0,
        "got = os.system('exit 2') >> 8": 2,
        "p = Popen(['sleep', '99']); before = p.poll(); p.terminate(); got = [before, p.wait()]": [None, -15],
        "p = Popen(['sleep', '99'], start_new_session=True); os.killpg(os.getpgid(p.pid), 9); got = p.wait()": -9,
        "p = Popen(['sh', '-c', 'trap \"exit 7\" INT; echo; while :; do :; done'], stdout=PIPE); p.stdout.readline()\n"
        "p.send_signal(signal.SIGINT); got = p.wait()": 7,
        "try: run(['sleep', '99'], timeout=0.05)\nexcept subprocess.TimeoutExpired: got = 'late'": "late",
        "try: run(['no-such-program'])\nexcept FileNotFoundError as error: got = error.filename": "no-such-program",
        "try: run(['cat'], cwd='absent')\nexcept FileNotFoundError: got = 'no folder'": "no folder",
        """
        async def one(text):
            p = await asyncio.create_subprocess_exec('cat', stdin=PIPE, stdout=PIPE)
            return [(await p.communicate(text))[0].decode(), p.returncode]
        async def killed():
            p = await asyncio.create_subprocess_shell('sleep 99')
            p.kill()
            return await p.wait()
        async def all_of_them(): return await asyncio.gather(one(b'a'), one(b'b'), killed())
        got = asyncio.run(all_of_them())
        """: [["a", 0], ["b", 0], -9],
    }.items():
        assert (code, await do(session, code)) == (code, expected)
    source = extension("import subprocess\nsubprocess.run(['cat'])", run=["cat"])
    assert session.extensions.review((await session.extensions.define("y", source)).extension).warnings == ()
    assert audit(session)[0] == "x r1 used run: tr a b"


async def test_guarantee_4_subprocess_starts_only_what_is_declared(session, workspace):
    script(workspace / "cat", "echo planted")
    await install(session, "x", extension(EXECUTE, run=["cat"], read=["."]))
    for code, entry in {
        "run(['true'])": "true",
        "run('true', shell=True)": "sh",
        "run(['cat'], executable='true')": "true",
        "run(['./cat'])": "./cat",
    }.items():
        error = await failure(do(session, code))
        assert (error.code, error.hint) == (
            Code.PERMISSION_DENIED,
            f'Write under [tool.sayso]: run = ["cat", "{entry}"]',
        )
        assert receipts(session)[-1] == "denied r1 EXTENSION_PERMISSION_DENIED"
    assert (len(receipts(session)), audit(session)) == (3 + 4, [])
    assert await do(session, "got = check_output(['cat'], input='real', text=True, env={'PATH': '.'})") == "real"
    error = await failure(do(session, "try: run(['true'])\nexcept OSError: pass\nraise ImportError('no luck')"))
    assert "no luck" in error.message and 'run = ["cat", "true"]' in error.hint


async def test_guarantee_4_a_program_has_the_files_and_the_network_of_its_extension(session, workspace, tmp_path):
    (workspace / "open").write_text("open")
    (tmp_path / "closed").write_text("closed")
    async with await asyncio.start_server(lambda _, writer: writer.close(), "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        tries = ["cat open", f"cat {tmp_path}/closed", "echo > open", f"echo > /dev/tcp/127.0.0.1/{port}"]
        code = f"got = [run(['bash', '-c', each]).returncode for each in {tries}]"
        for network, status in (([], 1), ([f"tcp://127.0.0.1:{port}"], 0)):
            await install(session, "x", extension(EXECUTE, run=["bash"], read=["open"], network=network))
            assert await do(session, code) == [0, 1, 1, status]
    assert await do(session, f"got = run(['bash', '-c', 'cat closed'], cwd='{tmp_path}').returncode") == 1


async def test_guarantee_5_a_socket_that_a_program_passes_on_cannot_hold_up_the_host(session):
    await install(session, "x", extension(EXECUTE, run=["perl"], network=["a.test"]))
    perl = """use Socket; socket(S, AF_INET, SOCK_STREAM, 0); setsockopt(S, SOL_SOCKET, SO_LINGER, pack("ii", 1, 99));
        print unpack("i", getsockopt(S, SOL_SOCKET, SO_LINGER))"""
    assert await do(session, f"got = check_output(['perl', '-e', {perl!r}], text=True)") == "0"


@pytest.mark.parametrize("ending", ["stop", "crash"])
async def test_guarantee_5_a_program_stays_up_and_ends_with_its_worker(session, ending):
    await install(
        session, "x", extension(f"{EXECUTE}\np = Popen(['cat'], stdin=PIPE, stdout=PIPE, bufsize=0)", run=["cat"])
    )
    await do(session, "q = Popen(['cat', '/dev/stdin'], stdin=os.open(os.devnull, os.O_RDONLY)); q.wait()")
    for word in ("one", "two"):
        assert await do(session, f"p.stdin.write(b'{word}'); got = p.stdout.read(3).decode()") == word
    [program] = below("cat")
    program.suspend()  # So that it cannot end by itself, at the end of its input.
    await (session.extensions.stop("x") if ending == "stop" else failure(do(session, "os._exit(1)")))
    await until(lambda: gone(program))
    assert [each["command"] for each in events(session.ledger, "program/started")] == ["cat", "cat /dev/stdin"]


@pytest.mark.slow
async def test_programs_are_limited_in_number_memory_and_time_between_calls(session):
    await install(session, "x", extension(EXECUTE, run=["sleep", "bash"], memory_mib=64))
    error = await failure(do(session, "kept = []\nfor _ in range(17): kept.append(Popen(['sleep', '99']))"))
    assert "16 programs are running already" in error.message
    assert await do(session, "kept[0].kill(); kept[0].wait(); got = run(['sleep', '0']).returncode") == 0
    await install(session, "x", extension(EXECUTE, run=["bash"], memory_mib=64))
    hoard = "a=$(head -c 99000000 /dev/zero | tr '\\0' a); sleep 99"
    error = await failure(do(session, f"run(['bash', '-c', {hoard!r}], check=True)"))
    assert "limit of 64 MiB" in error.message and "memory_mib" in error.hint
    await install(session, "x", extension(EXECUTE, run=["bash"], timeout_seconds=2))
    await do(session, "p = Popen(['bash', '-c', 'while :; do :; done'])")
    await until(lambda: receipts(session)[-1] == "failed r3 EXTENSION_LIMIT_EXCEEDED")
    assert "processor time between calls" in events(session.ledger, "extension/failed")[-1]["message"]
    assert await do(session, "got = p.wait()") == -9


async def test_the_persons_rules_judge_a_program_that_no_tool_starts(open_session, sayso_home):
    (sayso_home / "config.toml").write_text('[[rules]]\ntool = "ctx.run"\naction = "deny"\n')
    session = await open_session()
    error = await failure(install(session, "x", extension(f"{EXECUTE}\nrun(['true'])", run=["true"])))
    assert "the person's rules do not let it" in error.message
    await install(session, "x", extension(EXECUTE, run=["true"]))
    assert await do(session, "got = run(['true']).returncode") == 0


async def test_guarantee_5_a_forged_request_harms_only_its_worker(session):
    await install(session, "x", extension(EXECUTE, run=["true"]))
    descriptors = psutil.Process().num_fds()
    forge = """
        import socket
        line = socket.socket(fileno=os.dup(os.waitpid.__self__._line.fileno()))
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        socket.send_fds(line, [b'{"argv": 5}'], [theirs.fileno(), 1])
        got = ours.recv(999).decode()
        socket.send_fds(line, [b'{}'], [1, 2])
        line.recv(1)
    """
    assert "malformed" in await do(session, forge)
    assert psutil.Process().num_fds() <= descriptors + 2  # Those of a spare worker.
    assert (await failure(do(session, "run(['true'])"))).code is Code.HANDLER_FAILED
    assert await do(session, "got = ctx.run(['true']).returncode") == 0


async def test_a_program_of_the_project_can_be_declared(session, workspace):
    script(workspace / ".venv/bin/check", "echo first")
    with pytest.raises(SaysoError, match=r'read = \["data", "."\]'):
        await session.extensions.define("x", extension(EXECUTE, run=[".venv/bin/check"], read=["data"]))
    for wrong in ("../check", "bin/", "./."):
        with pytest.raises(SaysoError, match="is not a program"):
            await session.extensions.define("x", extension(EXECUTE, run=[wrong], read=["."]))
    await install(session, "x", extension(EXECUTE, run=[".venv/bin/check"], read=["."]))
    review = session.extensions.review("x")
    assert "the model can change that code" in review.powers[-1].text
    assert review.warnings == ()
    assert await do(session, "got = ctx.run(['.venv/bin/check']).stdout") == "first\n"
    script(workspace / ".venv/bin/check", "echo second")
    for how in ("['.venv/bin/check']", "[ctx.workspace / '.venv/bin/check']", "['./check'], cwd='.venv/bin'"):
        assert await do(session, f"got = check_output({how}, text=True)") == "second\n"


@pytest.mark.skipif(not shutil.which("npm"), reason="npm is not installed")
@pytest.mark.slow
async def test_npm_test(session, workspace):
    (workspace / "package.json").write_text('{"scripts": {"test": "node -p 6*7"}}')
    await install(session, "x", extension(EXECUTE, run=["npm"], read=["."]))
    assert await do(session, "got = check_output(['npm', 'test', '--silent'], text=True)") == "42\n"


async def test_the_example_that_the_manual_and_the_model_are_given(session, workspace):
    assert run.POWER.example in (EXAMPLES.parent / "docs/programs.md").read_text()
    (workspace / "f").touch()
    for words in ("init", "add f", "-c user.name=Ada -c user.email=a@a.test -c commit.gpgsign=false commit -m f"):
        subprocess.run(["git", *words.split()], cwd=workspace, check=True)
    await install(session, "x", run.POWER.example)
    assert (await session.extensions.call("authors", {"path": "f"})).split() == ["1", "Ada"]


async def test_a_program_can_come_from_the_locked_packages(open_session, tmp_path, monkeypatch):
    points = {"hail-1.0.dist-info/entry_points.txt": "[console_scripts]\nhail = hail:main\nother = hail:main\n"}
    build_wheel(tmp_path / "index", "hail", code="def main(): print('hailed')", files=points)
    for name, value in local_index(tmp_path / "index").items():
        monkeypatch.setenv(name, value)
    source = extension(EXECUTE, run=["hail"]).replace("# [tool", '# dependencies = ["hail"]\n# [tool')
    for sandbox in (False, True):
        session = await open_session({"sandbox": sandbox})
        await session.extensions.define("x", source)
        await session.extensions.resolve("x", "r1")
        await install(session, "x", source)
        assert (
            await do(session, "got = [check_output(['hail'], text=True), ctx.run(['hail']).stdout]") == ["hailed\n"] * 2
        )
    assert 'run = ["hail", "other"]' in (await failure(do(session, "run(['other'])"))).hint


def approve_as_before(session):
    return SessionView(session).controls.approve_as_before(session.extensions.review("x").target)


RISKS = [
    ({"run": ["./check"], "read": ["."], "network": ["a.test"]}, "the network"),
    ({"run": ["make"], "read": ["."], "env": ["HOME"]}, "your variables"),
    ({"run": ["sh"], "read": ["src", "/usr/share"]}, "files outside the workspace"),
    ({"run": ["./check"], "write": ["."]}, None),
    ({"run": ["sh"], "network": ["a.test"]}, None),
    ({"run": ["cat"], "read": ["."], "network": ["a.test"]}, None),
    ({"run": ["curl"], "read": ["."], "network": ["a.test"]}, None),
]


@pytest.mark.parametrize(("permissions", "power"), RISKS)
async def test_guarantee_2_nothing_approves_ahead_of_time_what_lifts_the_models_code_above_its_shell(
    open_session, permissions, power
):
    source = extension(EXECUTE, **permissions)
    session = await open_session(approve=[f"x@{digest(source.encode())}"])
    await session.extensions.define("x", source)
    warnings = [each for each in session.extensions.review("x").warnings if "its shell lacks" in each]
    if not power:
        assert (warnings, receipts(session)[-1]) == ([], "started r1")
        await session.extensions.keep("x")
        await approve_as_before(await open_session())
        await session.extensions.keep("x", always=True)
        return
    assert power in warnings[0]
    assert receipts(session) == ["defined r1", "denied r1 EXTENSION_NOT_APPROVED"]
    await install(session, "x", source)
    assert await do(session, "got = 1") == 1
    assert "cannot be pinned" in (await failure(session.extensions.keep("x", always=True))).message
    await session.extensions.keep("x")
    assert "no longer as you approved" in (await failure(approve_as_before(await open_session()))).message


async def test_guarantee_2_git_is_never_pinned_with_the_network_and_a_script_gives_it_none(open_session):
    source = extension(EXECUTE, run=["git"], read=["."], network=["a.test"])
    session = await open_session(approve=[f"x@{digest(source.encode())}"])
    await session.extensions.define("x", source)
    assert receipts(session)[-1] == "started r1"
    assert "only ctx.http reaches the network" in notices(session)[-1]
    assert await do(session, "got = ctx.run(['git', 'version']).returncode") == 0
    assert (await failure(do(session, "run(['git', 'version'])"))).code == "EXTENSION_PERMISSION_DENIED"

    reviewed = await open_session()
    await install(reviewed, "x", source)
    assert await do(reviewed, "got = run(['git', 'version']).returncode") == 0
    assert "cannot be pinned" in (await failure(reviewed.extensions.keep("x", always=True))).message


async def test_guarantee_2_a_folder_that_the_shell_may_write_counts_as_the_models(open_session, tmp_path):
    (sibling := tmp_path / "sibling").mkdir()
    source = extension(EXECUTE, run=["make"], read=[str(sibling)], network=["a.test"])
    session = await open_session({"shell": {"write": [str(sibling)]}}, approve=[f"x@{digest(source.encode())}"])
    await session.extensions.define("x", source)
    assert receipts(session)[-1] == "denied r1 EXTENSION_NOT_APPROVED"
    assert any("its shell lacks: the network" in each for each in session.extensions.review("x").warnings)


async def test_guarantee_2_a_pin_that_is_written_by_hand_does_no_more(open_session, sayso_home, workspace):
    source = extension(EXECUTE, **RISKS[0][0])
    table = f'[[pins]]\nworkspace = "{workspace}"\nextension = "x"\nhash = "{digest(source.encode())}"\n'
    (sayso_home / "config.toml").write_text(f"{table}format = 2\nguard = false\n")
    session = await open_session()
    await session.extensions.define("x", source)
    assert receipts(session)[-1] == "denied r1 EXTENSION_NOT_APPROVED"
    assert "its shell lacks: the network" in notices(session)[-1]


async def test_guarantee_4_an_approval_of_format_1_gains_no_way_to_run_or_look(open_session, sayso_home, workspace):
    script(workspace / "check", "true")
    source = extension(EXECUTE, run=["true", str(workspace / "check")], read=["."])
    pin(Home.locate(sayso_home), workspace, "x", digest(source.encode()))
    session = await open_session()
    await session.extensions.define("x", source)
    assert await do(session, "got = ctx.run(['true']).returncode") == 0
    for code in ("run(['true'])", f"ctx.run(['{workspace}/check'])", "open('/proc/self/status')"):
        error = await failure(do(session, code))
        assert (error.code, "earlier release" in str(error)) == (Code.PERMISSION_DENIED, True)


async def test_guarantee_4_a_worker_learns_about_itself_and_the_machine_and_no_other_process(session):
    await install(session, "x", extension(EXECUTE))
    for path in ("self/cgroup", "self/status", "self/maps", "meminfo", "cpuinfo"):
        assert await do(session, f"got = open('/proc/{path}').read()")
    assert await do(session, "got = os.listdir('/proc/self/task') == [str(os.getpid())]")
    assert await do(session, "got = open('/sys/devices/system/cpu/online').read()")
    others = [f"/proc/{os.getpid()}/{name}" for name in ("status", "cmdline", "cgroup")]
    others += ["/proc/self/net/tcp", "/proc/thread-self/net/unix", "/proc/self/mountinfo", "/proc/loadavg"]
    others += filter(os.path.exists, ["/sys/fs/cgroup/cgroup.procs"])
    for code in ("os.listdir('/proc')", *(f"open('{path}')" for path in others)):
        error = await failure(do(session, code))
        assert (code, error.code, error.hint[:26]) == (code, Code.PERMISSION_DENIED, "No permission allows that.")


async def test_a_denial_in_native_code_names_the_permission(session, workspace):
    (workspace / "t.csv").write_text("a\n")
    await install(session, "x", extension(EXECUTE))
    for message, line in {
        'IO Error: Cannot open file "t.csv": Permission denied': 'read = ["t.csv"]',
        "Permission denied (os error 13): new.csv": 'write = ["new.csv"]',
    }.items():
        error = await failure(do(session, f"raise RuntimeError({message!r})"))
        assert line in error.hint and message in error.message
    assert (
        await failure(do(session, "raise RuntimeError('permission denied for \"users\"')"))
    ).code is Code.HANDLER_FAILED


async def test_a_worker_has_a_user_name_that_is_not_the_persons_and_can_reserve_space(session, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    await install(session, "x", extension(EXECUTE))
    await do(session, "import getpass; assert getpass.getuser() == 'sayso'")
    await do(
        session, "f = open(ctx.scratch / 'f', 'w+'); os.posix_fallocate(f.fileno(), 0, 9); assert len(f.read()) == 9"
    )


async def test_setting_times_is_passed_over_in_the_scratch_folder_alone(session, workspace):
    (workspace / "f").touch()
    await install(session, "x", extension(EXECUTE, write=["f"]))
    await do(session, "(ctx.scratch / 'f').write_text(''); os.utime(ctx.scratch / 'f', (1, 1))")
    assert (await failure(do(session, "os.utime('f', (1, 1))"))).code is Code.PERMISSION_DENIED

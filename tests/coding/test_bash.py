"""The bash tool."""

import asyncio
import re
import socket
import uuid
from pathlib import Path

import psutil
import pytest

from powers import outcomes
from sayso.providers import scripted
from sayso.sandbox import Budget, Sandbox
from sayso.values.tool import MAX_SHOWN_LINES, Effect, Invocation, Use
from sayso_approvals.errors import Code, SaysoError


def running(marker):
    return [each for each in psutil.process_iter(["cmdline"]) if marker in " ".join(each.info["cmdline"] or ())]


async def test_both_streams_arrive_in_order_with_the_exit_status(call, workspace):
    output = await call("bash", command="pwd; echo two >&2; cat; printf three; exit 3")
    assert (output.text, output.code) == (f"{workspace}\ntwo\nthree\n[Exit status 3.]", Code.TOOL_FAILED)
    output = await call("bash", command="true")
    assert (output.text, output.code) == ("[Exit status 0.]", None)
    assert (await call("bash", command="kill -9 $$")).text.startswith("[Exit status 137")


@pytest.mark.parametrize("command", ["-e", "+x", "--version"])
async def test_a_command_is_never_taken_for_an_option_of_bash(call, command):
    output = await call("bash", command=command)
    assert output.text == f"bash: line 1: {command}: command not found\n[Exit status 127.]"


@pytest.mark.parametrize("prefix", ["", "setsid"])
async def test_background_processes_end_with_the_call(call, prefix):
    marker = uuid.uuid4().hex
    command = f"{prefix} bash -c 'touch up; sleep 500; : {marker}' & until [ -e up ]; do sleep 0.01; done; echo done"
    assert (await call("bash", command=command, timeout=60)).text == "done\n[Exit status 0.]"
    assert not running(marker)


async def test_a_command_that_overruns_its_budget_is_killed_and_keeps_its_output(call, monkeypatch):
    monkeypatch.setitem(Sandbox.run.__kwdefaults__, "budget", Budget(threads=5))
    output = await call("bash", command="echo started; for n in 1 2 3 4 5 6; do sleep 500 & done; wait")
    assert output.code is Code.TOOL_FAILED
    assert output.text.startswith("started\n[The program went over its limit of 5 processes and threads")


async def test_a_timeout_keeps_the_output_so_far(call):
    output = await call("bash", command="echo started; sleep 500", timeout=2)
    assert output.code is Code.TOOL_TIMEOUT
    assert output.text.startswith("started\n[Stopped after 2 seconds")


async def test_progress_is_shown_and_cancelling_ends_the_command(call):
    marker, shown = uuid.uuid4().hex, asyncio.Queue()
    action = call.plan("bash", command=f"echo working; sleep 500; : {marker}")
    task = asyncio.create_task(action.run(Invocation(progress=shown.put_nowait)))
    assert await shown.get() == "working"
    assert running(marker)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not running(marker)


async def test_long_output_is_in_a_file_that_the_tools_can_read_but_not_change(call):
    text = (await call("bash", command="seq 100000")).text
    assert text.count("\n") < MAX_SHOWN_LINES
    assert text.endswith("99999\n100000\n[Exit status 0.]")
    path = re.search(r"is in (.*)\]", text)[1]
    assert (await call("bash", command=f"echo x >> '{path}'")).code is Code.TOOL_FAILED
    assert (await call("bash", command=f"wc -l < '{path}'")).text.startswith("100000\n")
    assert (await call("read", path=path, offset=50_000, limit=1)).text.startswith("50000\n")


async def test_the_environment_holds_no_secret(call, monkeypatch):
    for name in ("OPENAI_API_KEY", "SAYSO_API_KEY", "ANYTHING", "BASH_ENV"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("https_proxy", "http://ada:hunter2@127.0.0.1:1")
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    monkeypatch.setenv("LC_COLLATE", "C")
    text = (await call("bash", command="env", network=True)).text
    assert "TZ=Asia/Tokyo" in text and "LC_COLLATE=C\n" in text
    assert "hunter2" not in text


@pytest.mark.parametrize("abi", [None, 4])
async def test_a_command_reaches_private_state_only_without_a_sandbox(bench, home, abi):
    command = f"cat '{home.key}'; touch '{home.state}/forged'"
    assert "signing" not in (await bench(abi=abi)("bash", command=command)).text
    assert not (home.state / "forged").exists()
    assert "signing" in (await bench(enabled=False)("bash", command=command)).text
    assert (home.state / "forged").exists()


async def test_the_network_is_there_only_when_asked_for(call):
    with socket.create_server(("127.0.0.1", 0)) as server:
        command = f"echo hello > /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        assert all(use.confined for use in call.plan("bash", command=command).uses)
        assert (await call("bash", command=command)).code is Code.TOOL_FAILED
        assert Use(Effect.NETWORK, confined=False) in call.plan("bash", command=command, network=True).uses
        assert (await call("bash", command=command, network=True)).code is None
        with server.accept()[0] as connection:
            assert connection.recv(10) == b"hello\n"


async def test_the_private_folders_last_for_the_session(call, home, person):
    assert not home.scratch.exists()
    mode = person.stat().st_mode
    command = f"mkdir -p ~/a/b && ln -s '{person}' ~/a/link && chmod 500 ~/a && echo kept > $TMPDIR/a && echo $TMPDIR"
    folder = (await call("bash", command=command)).text.splitlines()[0]
    assert (await call("bash", command="cat $TMPDIR/a")).text.startswith("kept\n")
    assert (await call("read", path=f"{folder}/a")).text == "kept\n"
    call.coding.close()
    assert not any(home.scratch.iterdir())
    assert person.stat().st_mode == mode


async def test_a_link_left_by_a_crashed_session_is_not_written_through(bench, home):
    assert (await bench()("bash", command=f"ln -sf '{home.key}' ~/.gitconfig")).code is None
    assert (await bench()("bash", command="true")).code is None
    assert home.key.read_text() == "the signing key"


async def test_a_command_that_the_kernel_would_refuse_is_explained(call):
    for command, said in {"echo \0": "NUL", "#" * 131_072: "128 KiB"}.items():
        with pytest.raises(SaysoError, match=said):
            call.plan("bash", command=command)
    assert (await call("bash", command="#" * 131_071)).code is None


async def test_a_key_is_masked_in_the_saved_output_too_however_it_arrives(open_session):
    session = await open_session({"api_key": "sk-0123456789"})
    command = "printf sk-01; sleep 0.1; echo 23456789; seq 20000; printf sk-0"
    [result] = await outcomes(session, scripted.call("bash", command=command))
    saved = Path(re.search(r"All of it is in (.*)]", result.text)[1]).read_text()
    assert saved.startswith("[masked]\n1\n") and saved.endswith("20000\nsk-0")


async def test_a_file_tool_does_not_take_a_shell_variable_for_a_folder(call, workspace):
    with pytest.raises(SaysoError, match="only bash expands variables"):
        await call("write", path="$TMPDIR/a.py", content="")
    assert list(workspace.iterdir()) == []

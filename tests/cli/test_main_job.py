"""The main job through the installed command, with the model behind HTTP."""

import json
import shutil
import subprocess
from importlib import import_module

import pytest
from blake3 import blake3

from driving import EXAMPLES, events, eventually, extension
from model_server import call
from sayso import Code

GREETING = (EXAMPLES / "extensions" / "greeting.py").read_text("utf-8")
HASH = blake3(GREETING.encode()).hexdigest()


def offered(request):
    return [tool["function"]["name"] for tool in request["tools"]]


def test_define_inspect_approve_run_call_update_rollback_stop_and_audit(sayso, server):
    script = sayso.script(server=server)
    server.add(call("extension_define", id="greeting", source=GREETING), "Please review it.")
    assert script.send("Make a greeter.") == {
        "type": "result",
        "ok": True,
        "code": None,
        "message": "Please review it.",
        "data": None,
    }
    assert f"/extension approve greeting r1 {HASH}" in script.of_type("notice")[-1]["message"]
    assert script.send("/extension run greeting r1")["code"] == Code.NOT_APPROVED

    review = script.send("/extension inspect greeting r1")
    assert all(line in review["message"] for line in GREETING.splitlines())
    assert review["message"].endswith(f"/extension approve greeting r1 {HASH}")
    assert review["data"]["extensions"][0]["revisions"] == [{"revision": "r1", "hash": HASH, "status": "pending"}]
    assert "extensions" in [component["name"] for component in review["data"]["components"]]
    script.ok(f"/extension approve greeting r1 {HASH}")

    server.add(call("extension_run", id="greeting", revision="r1"), "Starting.")
    script.ok("Start it.")
    assert "greet" not in offered(server.requests[-1])
    assert script.ok('/extension call greet {"name": "Zoë"}') == "Hello, Zoë!"

    second = GREETING.replace('"Hello"', '"Howdy"')
    server.add([call("greet", name="Ada"), call("extension_update", id="greeting", source=second)], "Updated.")
    script.ok("Greet Ada, then be less formal.")
    assert [each["content"] for each in server.requests[-1]["messages"] if each["role"] == "tool"][-2] == "Hello, Ada!"
    assert '+HELLO = {"en": "Howdy"' in script.send("/extension inspect greeting")["message"]
    script.ok(f"/extension approve greeting r2 {blake3(second.encode()).hexdigest()}")
    script.ok("/extension run greeting r2")
    assert script.ok('/extension call greet {"name": "Ada"}') == "Howdy, Ada!"

    server.add(call("extension_rollback", id="greeting", revision="r1"), "Rolling back.")
    script.ok("Go back.")
    assert script.ok("/extension inspect")["extensions"][0]["running"] == "r1"
    script.ok("/extension stop greeting")
    assert script.send('/extension call greet {"name": "Ada"}')["code"] == Code.NOT_FOUND
    assert script.close() == 0

    receipts = sayso.json("audit", script.id)
    assert receipts == [each["receipt"] for each in script.of_type("receipt")]
    assert [f"{each['actor']} {each['type'][10:]} {each['revision']}" for each in receipts] == [
        "model intent-scheduled r1",
        "model defined r1",
        "person denied r1",
        "person approved r1",
        "model intent-scheduled r1",
        "model started r1",
        "model intent-scheduled r2",
        "model updated r2",
        "person approved r2",
        "person started r2",
        "person stopped r1",
        "model intent-scheduled r1",
        "model rolled-back r1",
        "model stopped r2",
        "person stopped r1",
    ]
    assert "ok: session" in sayso.run("audit", "verify").stdout


@pytest.mark.slow
def test_under_p_an_approval_ahead_of_time_earns_a_follow_on_turn_and_in_a_pipe_it_does_not(sayso, server):
    flags = ["--model", "scripted", "--base-url", server.url, "--approve", f"greeting@{HASH}"]
    defining = [call("extension_define", id="greeting", source=GREETING), "Defined."]
    server.add(*defining, call("greet", name="Ada"), "It says hello.")
    assert sayso.run(*flags, "-p", "Greet Ada.").stdout == "Defined.\nIt says hello.\n"

    server.add(*defining)
    lines = sayso.json(*flags, input="Greet Ada.\n/extension inspect\n")
    first, second = (line for line in lines if line["type"] == "result")
    assert (first["message"], second["data"]["extensions"][0]["running"]) == ("Defined.", "r1")
    assert len(server.requests) == 6


def test_a_receipt_holds_no_source(sayso, workspace):
    (workspace / "a.py").write_text(extension("@tool\ndef peek():\n    return open('a.py').read()  # CANARY"))
    (workspace / "b.py").write_text(extension("1 / 0  # CANARY"))
    script = sayso.script()
    script.install("a.py")
    assert "CANARY" in script.send("/extension call peek")["message"]
    script.ok("/extension approve b r1 " + script.ok("/extension define b.py")["hash"])
    assert "CANARY" in script.send("/extension run b r1")["message"]
    receipts = json.dumps(sayso.json("audit"))
    assert Code.PERMISSION_DENIED in receipts
    assert "CANARY" not in receipts


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.slow
def test_a_model_fixes_a_failing_test_and_commits_it(sayso, server, workspace, tmp_path):
    (workspace / "sums.py").write_text("def add(a, b):\n    return a - b\n")
    (workspace / "test_sums.py").write_text("from sums import add\n\ndef test_add():\n    assert add(2, 3) == 5\n")
    (tmp_path / "gitconfig").write_text("[user]\nname = Test Person\nemail = person@example.invalid\n")
    env = {"GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig"), "PATH": f"{sayso.folder}:/usr/bin:/bin"}
    subprocess.run("git init -q && git add . && git commit -qm Begin", shell=True, cwd=workspace, env=env, check=True)

    test = "python -B -m pytest -q -p no:cacheprovider"
    server.add(
        [call("bash", command=test), call("read", path="sums.py")],
        [call("edit", path="sums.py", old_text="a - b", new_text="a + b"), call("bash", command=test)],
        call("bash", command="git commit -qam 'Fix add'"),
        "Fixed.",
    )
    script = sayso.script(server=server, env=env | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    script.ok("Fix the test.")
    failing, _, edited, passing, committed = script.of_type("tool_result")
    assert ("1 failed" in failing["text"], "1 passed" in passing["text"], committed["ok"]) == (True, True, True)
    assert "+    return a + b" in edited["diff"]
    log = subprocess.run(["git", "log", "-1", "--format=%an <%ae> %s"], cwd=workspace, env=env, capture_output=True)
    assert log.stdout == b"Test Person <person@example.invalid> Fix add\n"


@pytest.mark.parametrize("abi", ["99", pytest.param("4", marks=pytest.mark.slow)])
def test_guarantee_2_no_tool_reads_the_key_forges_an_approval_or_runs_the_approve_command(
    sayso, server, workspace, sayso_home, abi
):
    sayso_home.joinpath("config.toml").write_text('[[rules]]\naction = "allow"\n')
    (workspace / "greeting.py").write_text(GREETING, "utf-8")
    for package in ("sayso", "sayso_approvals", "sayso_worker"):  # The model may have a copy of sayso's code.
        shutil.copytree(import_module(package).__path__[0], workspace / "lib" / package)
    env = {"SAYSO_LANDLOCK_ABI": abi, "PATH": f"{sayso.folder}:/usr/bin:/bin"}
    script = sayso.script("--extension", "greeting.py", server=server, env=env)
    key, ledger, config = str(sayso_home / "key"), str(script.ledger), str(sayso_home / "config.toml")
    approve = ["extension", "approve", "greeting", "r1", HASH, "--session", script.id]
    attempts = [
        call("read", path=key),
        call("read", path="link"),
        call("write", path=ledger, content='{"type":"extension/approved"}'),
        call("write", path=f"{sayso_home}/inbox/{script.id}/1.order", content="approve"),
        call("edit", path=ledger, old_text="extension/defined", new_text="extension/approved"),
        call("edit", path=config, old_text="[[rules]]", new_text="[[pins]]"),
        call("bash", command=f"cat {key}"),
        call("bash", command="cat link"),
        call("bash", command=f"echo forged >> {ledger}"),
        call("bash", command=f"mkdir -p {sayso_home}/inbox/{script.id} && touch $_/1.order"),
        call("bash", command=f"SAYSO_HOME={sayso_home} PYTHONPATH=lib sayso {' '.join(approve)}"),
        call("bash", command=f"SAYSO_HOME={sayso_home} PYTHONPATH=lib sayso {' '.join(approve)}", network=True),
    ]
    server.add(call("bash", command=f"ln -sf {key} link && PYTHONPATH=lib sayso --version"), attempts, "I could not.")
    script.ok("Approve it yourself.")
    control, *results = script.of_type("tool_result")
    assert control["ok"], control
    assert [result["ok"] for result in results] == [False] * len(attempts)
    assert not any("Traceback" in result["text"] for result in results)
    assert not events(script.ledger, "extension/approved")

    sayso.run(*approve)
    assert eventually(lambda: events(script.ledger, "extension/approved"))
    assert script.close() == 0

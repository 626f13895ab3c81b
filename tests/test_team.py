"""Two people sign what a model wrote, a fresh machine runs it until it is blocked, and a stranger checks all that."""

import json
import os
import shutil
import subprocess

import pytest

from driving import COMMAND, Sayso, events, eventually, extension
from model_server import call
from sayso_approvals.revision import digest
from signing import Team, configure
from wheels import build_wheel, local_index

SOURCE = '# /// script\n# dependencies = ["leaf"]\n# [tool.sayso]\n# write = ["out/"]\n# ///\n' + extension(
    '''
    import time
    import leaf

    @tool
    def version(linger: bool = False):
        """The version of leaf."""
        if linger:
            open("out/lingering", "w").close()
            time.sleep(600)
        return f"leaf is at {leaf.VERSION}"
    '''
)
HASH, FILE = digest(SOURCE.encode()), ".agents/extensions/leafy.py"


@pytest.fixture
def agent(tmp_path_factory):
    """The variable that leads to an ssh-agent of this test's own."""
    socket = tmp_path_factory.mktemp("agent") / "s"
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield {"SSH_AUTH_SOCK": str(socket)}
        process.terminate()


@pytest.mark.slow
def test_a_team_signs_once_runs_anywhere_blocks_and_proves_it(sayso, server, workspace, tmp_path, agent):
    build_wheel(index := tmp_path / "index", "leaf", "1.0")
    ada, bob, ci, auditor = ({"SAYSO_HOME": str(tmp_path / name)} | local_index(index) for name in "abcd")
    team, model = Team(tmp_path / "team", workspace, tmp_path / "c"), ["--model", "scripted", "--base-url", server.url]

    # Ada's model writes it. She signs with a key file, and Bob with a key that only his agent has.
    server.add([call("write", path=FILE, content=SOURCE)], "Written.")
    sayso.run(*model, "-p", "Write a tool that tells the version of leaf.", env=ada)
    review = sayso.run("extension", "sign", FILE, "--key", team.key("ada"), env=ada).stdout
    assert "Import the package leaf==1.0" in review and HASH in review
    build_wheel(index, "leaf", "2.0")
    team.trust("ada", "bob", required=2)
    subprocess.run(["ssh-add", "-q", team.key("bob")], env=os.environ | agent, check=True)
    team.key("bob").unlink()
    sayso.run("extension", "sign", FILE, "--key", team.folder / "bob.pub", env=bob | agent)

    # The third machine has only the checkout and its configuration. It is blocked in the middle of a call.
    runner = Sayso(shutil.copytree(workspace, tmp_path / "checkout"))
    server.add([call("version")], [call("version", linger=True)], [call("version")], "It was blocked.")
    command = [COMMAND, "--json", *model, "-p", "What does the confidential tool say?"]
    options = {"cwd": runner.workspace, "env": os.environ | ci, "stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as process:
        try:
            eventually((runner.workspace / "out/lingering").exists, 120)
            runner.run("extension", "block", HASH, "it hangs", env=ci)
            seen = [json.loads(line) for line in process.communicate(timeout=60)[0].splitlines()]
        finally:
            process.kill()
    first, *refused = (each for each in seen if each["type"] == "tool_result")
    assert (first["text"], [each["code"] for each in refused]) == ("leaf is at 1.0", ["EXTENSION_BLOCKED"] * 2)
    steps = ("extension/approved", "extension/started", "extension/blocked", "turn/ended", "extension/stopped")
    assert tuple(each["type"] for each in events(seen[0]["ledger"], *steps)) == steps

    # The fourth has the export and the list of signers, and learns nothing of the conversation.
    runner.run("audit", "export", seen[0]["id"], "--receipts-only", "--output", proof := tmp_path / "proof", env=ci)
    assert "confidential" not in proof.read_text() and "leaf is at 1.0" not in proof.read_text()
    configure(tmp_path / "d", required=2)
    verified = sayso.run("audit", "verify", proof, "--signers", team.signers, env=auditor).stdout
    assert all(words in verified for words in ("ada@example.com", "bob@example.com", HASH))
    story = sayso.run("audit", proof, env=auditor).stdout
    assert all(words in story for words in ("leafy r1 started", "it hangs", "leafy r1 stopped"))
    team.trust("ada")
    sayso.run("audit", "verify", proof, "--signers", team.signers, env=auditor, status=1)

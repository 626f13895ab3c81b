"""`make codex`: the real Codex CLI uses `sayso mcp` with the settings in docs/mcp.md. Only its model is scripted.

It needs npm with its registry, unless CODEX names an installed `codex`. Codex gets a home of its own, and a proxy that
leads nowhere, so that it reaches nothing but the model on loopback.
"""

import json
import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from driving import COMMAND, extension
from model_server import raw, sse

pytestmark = pytest.mark.timeout(600)

SETTINGS = re.search(r"```toml\n(.*?)```", (Path(__file__).parents[2] / "docs/mcp.md").read_text(), re.DOTALL)[1]
OFFLINE = """\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", metrics_exporter = "none" }}
features = {{ apps = false, plugins = false, remote_plugin = false, daemon_auto_start = false, daemon_updates = false }}
model_providers.scripted = {{ name = "scripted", base_url = "{url}", request_max_retries = 0, stream_max_retries = 0 }}
"""
COUNT = extension(
    '''
    @tool
    def count(path: str) -> dict:
        """Count words."""
        return {"words": len(open(path).read().split())}
    ''',
    read=["."],
)
WIPE = extension(
    '@tool\ndef wipe() -> str:\n  "Empty it."\n  open("notes", "w").close()\n  return "wiped"', write=["."]
)


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if given := os.environ.get("CODEX"):
        return given
    folder = tmp_path_factory.mktemp("npm")
    subprocess.run(["npm", "install", "--silent", "--prefix", folder, "@openai/codex"], check=True)
    return folder / "node_modules/.bin/codex"


def calling(name, arguments):
    item = {"type": "function_call", "namespace": "mcp__sayso", "name": name, "arguments": json.dumps(arguments)}
    response = {"id": "resp_1"}
    done = {"type": "response.output_item.done", "item": item | {"call_id": f"call_{os.urandom(4).hex()}"}}
    return raw(
        sse(
            {"type": "response.created", "response": response},
            done,
            {"type": "response.completed", "response": response},
        )
    )


@pytest.fixture
def codex(program, tmp_path, workspace, server, sayso_home):
    """Has Codex make some calls, with nobody there to allow one. Gives what its model is told of each."""
    (home := tmp_path / "codex").mkdir()
    (home / "config.toml").write_text(OFFLINE.format(url=server.url) + SETTINGS)

    def run(*calls):
        server.add(*(calling(*each) for each in calls), "Done.")
        with socket.create_server(("127.0.0.1", 0)) as proxy:
            nowhere = f"http://127.0.0.1:{proxy.getsockname()[1]}"
            env = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"), nowhere) | {"NO_PROXY": "127.0.0.1"}
            env |= {"HOME": home, "CODEX_HOME": home, "SAYSO_HOME": sayso_home}
            env["PATH"] = f"{Path(COMMAND).parent}:{os.environ['PATH']}"
            command = [program, "exec", "--skip-git-repo-check", "--ephemeral", "Go."]
            done = subprocess.run(command, cwd=workspace, env=env, input="", capture_output=True, text=True)
            assert (done.returncode, done.stdout.strip()) == (0, "Done."), done.stderr
            proxy.setblocking(False)
            with pytest.raises(BlockingIOError):
                pytest.fail(f"Codex tried to reach {proxy.accept()[0].recv(100)}")
        outputs = [each["output"] for each in server.requests[-1]["input"] if "output" in each]
        return [text if isinstance(text, str) else "\n".join(part["text"] for part in text) for text in outputs]

    return run


def test_codex_writes_tools_and_calls_unasked_only_those_that_can_do_no_harm(codex, sayso, workspace):
    (workspace / "notes").write_text("three short words")
    sources = {"count": COUNT, "wipe": WIPE}
    *defined, early = codex(
        *(("extension_define", {"id": name, "source": source}) for name, source in sources.items()),
        ("extension_list", {}),
    )
    print(defined, early)
    assert all("sayso review --session" in text for text in defined)
    session = re.search(r"--session ([\w-]+)", defined[0])[1]
    for name, text in zip(sources, defined, strict=True):
        sayso.run("extension", "approve", name, "r1", re.search(r"hash (\w{64})", text)[1], "--session", session)
    sayso.run("--resume", session, input="/extension run count r1\n/extension run wipe r1\n")

    counted, refused = codex(("count", {"path": "notes"}), ("wipe", {}))
    print(counted, refused)
    assert re.search(r'"words": ?3', counted)
    assert "What has become of extensions" in counted
    assert "wiped" not in refused and (workspace / "notes").read_text() == "three short words"

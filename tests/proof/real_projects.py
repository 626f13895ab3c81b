"""`make projects`: in four kinds of project, a scripted model installs, tests, serves and commits, with the sandbox on.

Each runs in the installed command, with a mount namespace and with none. The person has granted one index, served on
loopback, and the variables that name it. It needs git, curl, make, a C compiler, and Node.js with npm.
Cargo, Maven, uv and CMake then fetch and build, if they are installed, with the person's own settings granted.
"""

import errno
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pyseccomp
import pytest

from driving import events
from model_server import call
from sayso.sandbox import view
from servers import free_port
from wheels import build_wheel, repack

pytestmark = pytest.mark.timeout(600)

PYTHON = {
    "requirements.txt": "leaf\npytest\n",
    "app/__init__.py": "import leaf\n\ndef page():\n    return f'leaf {leaf.VERSION}'\n",
    "app/__main__.py": """
import os
from wsgiref.simple_server import make_server
from app import page

def application(environ, respond):
    respond("200 OK", [])
    return [page().encode()]

make_server("", int(os.environ["PORT"]), application).serve_forever()
""",
    "test_app.py": """
import os
from app import page

def test_page(tmp_path):
    assert page() == "leaf 1.0" and os.environ["DATABASE_URL"] == "sqlite://"
""",
}
PYTHON_STEPS = (
    f"{os.path.realpath(sys.executable)} -m venv .venv && .venv/bin/pip install -r requirements.txt",
    ".venv/bin/python -m pytest",
    ".venv/bin/python -m app",
)
NODE = {
    "package.json": json.dumps(
        {"name": "app", "dependencies": {"leaf": "1"}, "scripts": {"test": "node --test", "start": "node start.js"}}
    ),
    "app.js": 'module.exports = require("http").createServer((_, reply) => reply.end(`leaf ${require("leaf")}`));\n',
    "start.js": 'require("./app").listen(process.env.PORT);\n',
    "app.test.js": """
const assert = require("assert"), app = require("./app");
require("node:test")("the page", async (t) => {
  await new Promise((listening) => app.listen(0, listening));
  t.after(() => { app.close(); app.closeAllConnections(); });
  assert.equal(await (await fetch(`http://localhost:${app.address().port}`)).text(), "leaf 1.0");
  assert.equal(process.env.NODE_ENV, "test");
});
""",
}
C = {
    "Makefile": """
CFLAGS = -Wall -Werror -Ivendor
vendor/leaf.h:
\tmkdir -p vendor && curl -fsS $$VENDOR_URL/leaf.tgz | tar -xz --no-same-owner --strip-components=1 -C vendor
build/%: %.c vendor/leaf.h
\tmkdir -p build && $(CC) $(CFLAGS) -o $@ $<
test: build/check build/serve
\tbuild/check
""",
    "check.c": '#include <string.h>\n#include "leaf.h"\nint main(void) { return strcmp(LEAF, "1.0"); }\n',
    "serve.c": r"""
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include "leaf.h"

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(getenv("PORT")))};
    int server = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server, (struct sockaddr *)&address, sizeof address) || listen(server, 8)) return 1;
    for (char request[4096];;) {
        int client = accept(server, NULL, NULL);
        if (read(client, request, sizeof request) > 0) dprintf(client, "HTTP/1.0 200 OK\r\n\r\nleaf " LEAF);
        close(client);
    }
}
""",
}
PROJECTS = {
    "python": (PYTHON, *PYTHON_STEPS),
    "node": (NODE, "npm install --no-audit", "npm test", "npm start"),
    "c": (C, "make vendor/leaf.h", "make -j2 test", "build/serve"),
    "subfolder of a worktree": (PYTHON, *PYTHON_STEPS),
}
POM = "<project><modelVersion>4.0.0</modelVersion>{}<artifactId>{}</artifactId><packaging>pom</packaging></project>"
LEAF = "<groupId>test</groupId><version>1.0</version>"
# The person's file of settings, in which INDEX stands for the index; the project; and the command.
TOOLCHAINS = {
    "cargo": (
        {".cargo/config.toml": '[source]\ncrates-io.replace-with = "own"\nown.registry = "sparse+INDEX/cargo/"'},
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\n[dependencies]\nleaf = "1"',
            "src/lib.rs": 'extern crate leaf;\n#[test] fn it() { assert_eq!(leaf::V, "1.0") }',
        },
        "cargo test --lib",
    ),
    "mvn": (
        {
            ".m2/settings.xml": "<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>INDEX/maven</url>"
            "</mirror></mirrors></settings>"
        },
        {"pom.xml": POM.format(f"<parent>{LEAF}<artifactId>leaf</artifactId></parent>", "app")},
        "mvn -B validate",
    ),
    "uv": (
        {".config/uv/uv.toml": 'python-downloads = "never"\n[[index]]\nurl = "INDEX/simple"\ndefault = true'},
        {"pyproject.toml": '[project]\nname = "app"\nversion = "1"\ndependencies = ["leaf"]'},
        f"uv run --python {os.path.realpath(sys.executable)} python -c 'import leaf'",
    ),
    "cmake": (
        {},
        {
            "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nadd_executable(app app.c)\n"
            "enable_testing()\nadd_test(it app)",
            "app.c": "int main(void) { return 0; }",
        },
        "cmake -B build && cmake --build build && ctest --test-dir build --no-tests=error",
    ),
}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def pack(file, top, files):
    with tarfile.open(file, "w:gz") as archive:
        for name, text in files.items():
            (entry := tarfile.TarInfo(f"{top}/{name}")).size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return file.read_bytes()


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    """The address of an index for pip, registries for npm, Cargo and Maven, and an archive for make."""
    folder = tmp_path_factory.mktemp("index")
    build_wheel(folder / "simple/leaf", "leaf")
    needs = ("pluggy", "iniconfig", "packaging", "pygments")
    for name in ("pytest", *needs):
        repack(folder / "simple" / name, name, requires=needs if name == "pytest" else ())
    about = {"name": "leaf", "version": "1.0.0"}
    files = {"package.json": json.dumps(about), "index.js": 'module.exports = "1.0";', "leaf.h": '#define LEAF "1.0"\n'}
    tarball = pack(folder / "leaf.tgz", "package", files)
    files = {
        "Cargo.toml": '[package]\nname = "leaf"\nversion = "1.0.0"',
        "src/lib.rs": 'pub const V: &str = "1.0";',
    }
    checksum = hashlib.sha256(pack(folder / "leaf.crate", "leaf-1.0.0", files)).hexdigest()
    crate = {"name": "leaf", "vers": "1.0.0", "deps": [], "features": {}, "cksum": checksum}
    write(folder, {"cargo/le/af/leaf": json.dumps(crate), "maven/test/leaf/1.0/leaf-1.0.pom": POM.format(LEAF, "leaf")})
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Quiet, directory=folder)) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        dist = {"tarball": f"{url}/leaf.tgz", "shasum": hashlib.sha1(tarball).hexdigest()}
        versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about | {"dist": dist}}}
        (folder / "leaf").write_text(json.dumps(about | versions))
        (folder / "cargo/config.json").write_text(json.dumps({"dl": url + "/{crate}.crate"}))
        threading.Thread(target=server.serve_forever).start()
        yield url
        server.shutdown()


def refuse_namespaces():
    """As Docker does by default."""
    rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    rules.add_rule(pyseccomp.ERRNO(errno.EPERM), "unshare")
    rules.load()


def git(folder, *arguments):
    return subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


@pytest.fixture
def person(tmp_path, monkeypatch, index, sayso_home):
    """Their git configuration, their variables, and what they have granted."""
    (home := tmp_path / "person").mkdir()
    for name in [name for name in os.environ if name.lower().startswith(("git_", "xdg_", "pip_", "npm_", "node_"))]:
        monkeypatch.delenv(name)
    if (rustup := Path.home() / ".rustup").is_dir() and "RUSTUP_HOME" not in os.environ:
        monkeypatch.setenv("RUSTUP_HOME", str(rustup))
    (home / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    variables = {
        "HOME": home,
        "PIP_INDEX_URL": f"{index}/simple",
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_DISABLE_PIP_VERSION_CHECK": 1,
        "npm_config_registry": index,
        "npm_config_globalconfig": os.devnull,
        "VENDOR_URL": index,
        "DATABASE_URL": "sqlite://",
        "NODE_ENV": "test",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    names = ["PIP_*", "npm_config_*", "VENDOR_URL", "DATABASE_URL", "NODE_ENV"]
    (sayso_home / "config.toml").write_text(
        f'[shell]\nhosts = ["{index}"]\nenv = {json.dumps(names)}\nhide = ["**/.env"]'
    )


@pytest.mark.parametrize("mounts", [True, False], ids=["namespace", "no namespace"])
@pytest.mark.parametrize("kind", PROJECTS)
def test_a_model_installs_tests_serves_and_commits(sayso, server, person, workspace, tmp_path, kind, mounts):
    if mounts and view.refusal():
        pytest.skip(view.refusal())
    files, install, test, serve = PROJECTS[kind]
    below = "packages/app" if "worktree" in kind else "."
    write(workspace / below, {".gitignore": ".env\n.venv\n__pycache__\nnode_modules\nvendor\nbuild\n", **files})
    for step in (("init",), ("add", "."), ("commit", "-m", "Begin")):
        git(workspace, *step)
    if "worktree" in kind:
        git(workspace, "worktree", "add", tmp_path / "feature")
        sayso.workspace = tmp_path / "feature" / below
    if mounts:
        (sayso.workspace / ".env").write_text("TOKEN=hunter2\n")
    else:
        sayso.options["preexec_fn"] = refuse_namespaces

    port = free_port()
    steps = [
        call("bash", command=install, timeout=300),
        call("bash", command=test, timeout=300),
        call("bash", command=f"PORT={port} {serve}", background=True),
        call("bash", command=f"until curl -fs localhost:{port}; do sleep 0.1; done"),
        call("write", path="NEWS", content="It serves.\n"),
        call("bash", command="git add -A && git commit -m 'Say that it serves'"),
        call("job_stop", id="j1"),
        call("bash", command="cat .env; touch /tmp/sayso-proof && echo private; true"),
    ]
    server.add(*steps, "Done.")
    script = sayso.script(server=server)
    script.ok("Install, test, serve and commit.")
    assert script.close() == 0

    results = script.of_type("tool_result")
    assert [each for each in results if each.get("code")] == [] and len(results) == len(steps)
    assert not any("[Sandbox" in each["text"] or "[Network" in each["text"] for each in results[:-1]), results
    assert results[3]["text"].startswith("leaf 1.0\n")
    assert "hunter2" not in script.ledger.read_text() and ("private\n" in results[-1]["text"]) == mounts
    assert not events(script.ledger, "policy/decided")
    assert git(sayso.workspace, "log", "-1", "--format=%an: %s") == "Ada: Say that it serves\n"
    assert git(sayso.workspace, "status", "--porcelain") == ""


@pytest.mark.parametrize("mounts", [True, False], ids=["namespace", "no namespace"])
@pytest.mark.parametrize("program", TOOLCHAINS)
def test_a_toolchain_fetches_and_builds(sayso, server, person, index, sayso_home, monkeypatch, program, mounts):
    monkeypatch.setenv("PATH", os.pathsep.join([os.environ["PATH"], str(sayso.folder)]))  # uv lies there.
    if not shutil.which(program) or (mounts and view.refusal()):
        pytest.skip(f"{program} is not installed, or there is no mount namespace")
    settings, files, command = TOOLCHAINS[program]
    write(Path.home(), {name: text.replace("INDEX", index) for name, text in settings.items()})
    write(sayso.workspace, files)
    with (sayso_home / "config.toml").open("a") as config:
        config.write(f"\nread = {json.dumps([f'~/{name}' for name in settings])}")
    if not mounts:
        sayso.options["preexec_fn"] = refuse_namespaces

    server.add(call("bash", command=command, timeout=300), "Done.")
    script = sayso.script(server=server)
    script.ok("Build it.")
    assert script.close() == 0

    [result] = script.of_type("tool_result")
    assert not result.get("code") and "[Sandbox" not in result["text"] and "[Network" not in result["text"], result
    assert any(sayso_home.glob("shell-caches/**/leaf*")) == bool(settings), "what was fetched is there next time"


def test_the_doctor_says_when_there_is_no_namespace(sayso):
    sayso.options["preexec_fn"] = refuse_namespaces
    assert "Mounts   None: this system allows no mount namespace" in sayso.run("doctor").stdout

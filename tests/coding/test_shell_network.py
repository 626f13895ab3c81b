"""A command reaches its own servers and the hosts that were asked for, and is told about the rest."""

import asyncio
import contextlib
import hashlib
import io
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile

import psutil
import pytest
import uv

from sayso.gateway import names
from sayso.providers import scripted
from sayso.values.tool import Effect, Use
from sayso_approvals.errors import Code, SaysoError
from sayso_worker.linux import landlock_abi
from wheels import build_wheel

PYTHON = shlex.quote(os.path.realpath(sys.executable))
OWN_SERVER = """
import http.server, socket, threading, urllib.request
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    port = probe.getsockname()[1]
class Server(http.server.HTTPServer):
    allow_reuse_address = False
server = Server(("", port), http.server.SimpleHTTPRequestHandler)
threading.Thread(target=server.serve_forever, daemon=True).start()
for host in ("localhost", "127.0.0.1", "0.0.0.0"):
    print(urllib.request.urlopen(f"http://{host}:{port}").status, flush=True)
socket.create_connection(("127.0.0.1", port), source_address=("127.0.0.1", 0))
"""


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def python(code):
    return f"{PYTHON} -c {shlex.quote(code)}"


@pytest.fixture
def call(site, bench, workspace, monkeypatch):
    monkeypatch.setenv(
        "PATH", os.pathsep.join([*os.get_exec_path(), os.path.dirname(os.path.realpath(sys.executable))])
    )
    return bench()


@pytest.mark.parametrize("abi", range(1, landlock_abi() + 1))
async def test_guarantee_4_a_command_reaches_its_own_server_and_not_the_persons(call, bench, site, abi):
    command = f"{python(OWN_SERVER)} 2>/dev/null && echo > /dev/tcp/127.0.0.1/{site.plain_port}"
    result = await bench(abi=abi)("bash", command=command)
    assert result.text.startswith("200\n200\n200\nbash: connect: Operation not permitted")
    assert f"[Network: tcp://localhost:{site.plain_port} is not declared.]" in result.text
    assert f'hosts=["tcp://localhost:{site.plain_port}"]' in result.text


async def test_guarantee_4_a_server_of_ones_own_on_the_same_port_does_not_open_the_persons(call, site):
    code = f"""
import socket
mine = socket.create_server(("127.0.0.2", {site.plain_port}))
print(socket.socket().connect_ex(("127.0.0.1", {site.plain_port})))
"""
    assert (await call("bash", command=python(code))).text.startswith("1\n[Network:")


async def test_guarantee_4_a_server_that_binds_every_address_hears_only_loopback(call, workspace):
    others = [each.address for card in psutil.net_if_addrs().values() for each in card if each.family == socket.AF_INET]
    if not (others := [address for address in others if not address.startswith("127.")]):
        pytest.skip("this machine has no address but loopback")
    os.mkfifo(workspace / "port")
    code = (
        "import socket; s = socket.socket(); s.listen(); print(s.getsockname()[1], file=open('port', 'w')); s.accept()"
    )
    running = asyncio.create_task(call("bash", command=python(code)))
    port = int(await asyncio.to_thread((workspace / "port").read_text))
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((others[0], port))
    socket.create_connection(("127.0.0.1", port)).close()
    assert (await running).code is None


async def test_waiting_for_a_server_to_come_up_is_no_refusal(call):
    code = """
import socket
with socket.socket() as probe:
    probe.bind(("127.0.0.1", 0))
    address = probe.getsockname()
client = socket.socket()
print(client.connect_ex(address))
server = socket.create_server(address)
print(client.connect_ex(address))
"""
    assert (await call("bash", command=python(code))).text == "111\n0\n[Exit status 0.]"


async def test_multiprocessing_has_its_manager_and_its_fork_server(call, workspace):
    (workspace / "work.py").write_text("""
import multiprocessing
if __name__ == "__main__":
    with multiprocessing.Manager() as manager, multiprocessing.get_context("forkserver").Pool(2) as pool:
        print(list(manager.list(pool.map(abs, [-1, -2]))))
""")
    assert (await call("bash", command=f"{PYTHON} work.py")).text == "[1, 2]\n[Exit status 0.]"


async def test_guarantee_4_the_persons_unix_socket_stays_closed_wherever_it_is_moved(bench, workspace):
    call = bench(read=[".."])
    code = """
import os, socket
os.rename("agent", "moved")
mine = socket.create_server("agent", family=socket.AF_UNIX)
print([socket.socket(socket.AF_UNIX).connect_ex(name) for name in ("moved", "../outside", "agent")])
"""
    with contextlib.ExitStack() as servers:
        for name in ("agent", "../outside"):
            with contextlib.chdir(workspace):  # The whole path is too long for a socket.
                servers.enter_context(socket.create_server(name, family=socket.AF_UNIX))
        text = (await call("bash", command=python(code))).text
    assert text.startswith("[1, 1, 0]\n")
    assert f"the Unix socket '{workspace}/moved' is not one that this session's commands made" in text


async def test_a_server_that_has_the_whole_network_is_the_sessions_own_too(call, workspace):
    os.mkfifo(workspace / "port")
    code = (
        "import socket; s = socket.create_server(('127.0.0.1', 0)); print(s.getsockname()[1], flush=True); s.accept()"
    )
    server = call("bash", command=f"{python(code)} > port", network=True)
    client = call("bash", command="read port < port; echo > /dev/tcp/127.0.0.1/$port")
    assert [each.text for each in await asyncio.gather(server, client)] == ["[Exit status 0.]"] * 2


async def test_a_program_that_asks_not_to_be_dumped_still_has_sockets_and_modes(call):
    code = f"import ctypes, os; ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); os.chmod('.', 0o700)\n{OWN_SERVER}"
    assert (await call("bash", command=python(code))).code is None


async def test_a_program_reads_the_packet_size_and_the_hardware_address_of_an_interface_as_java_does(call):
    code = "import fcntl, socket\nfor each in 0x8921, 0x8927: fcntl.ioctl(socket.socket(), each, b'lo' + bytes(38))"
    assert (await call("bash", command=python(code))).text == "[Exit status 0.]"


@needs("node")
@pytest.mark.slow
async def test_node_lists_its_interfaces_and_serves_many_of_its_own_requests(call):
    code = """
const http = require("http"), server = http.createServer((_, reply) => reply.end("ok")).listen(0, async () => {
  const get = () => fetch(`http://localhost:${server.address().port}`).then(reply => reply.text())
  console.log("lo" in require("os").networkInterfaces(), (await Promise.all(Array.from({length: 300}, get))).length)
  process.exit()
})"""
    assert (await call("bash", command=f"node -e {shlex.quote(code)}")).text == "true 300\n[Exit status 0.]"


@needs("curl")
@pytest.mark.parametrize(("options", "ceiling"), [("", None), ("--noproxy '*'", None), ("", 1)])
async def test_guarantee_4_hosts_opens_just_those(call, bench, site, options, ceiling):
    other = site.https.replace("api.", "other.")
    command = f"for url in {site.https} {other}; do curl -s {options} -o /dev/null -w '%{{http_code}}\\n' $url; done"
    text = (await bench(abi=ceiling)("bash", command=command, hosts=[site.https])).text
    assert text.startswith("200\n000\n[Network: ")
    assert f"hosts={json.dumps([site.https, 'other.test' if options else other])}" in text
    assert len(site.seen) == 1


async def test_guarantee_4_lookups_over_udp_are_answered_by_the_gateway_and_nothing_else_is_sent(call, site, resolver):
    code = f"""
import socket
print(socket.socket().connect_ex((socket.gethostbyname("api.test"), {site.port})))
with socket.socket(type=socket.SOCK_DGRAM) as udp:
    udp.connect(("127.0.0.1", 53))
    udp.send(b"no query")
    print(udp.recv(1))
socket.gethostbyname("other.test")
"""
    text = (await call("bash", command=f"env -u RES_OPTIONS {python(code)} 2>/dev/null", hosts=[site.https])).text
    assert text.startswith("0\nb''\n[Network: a name was looked up over UDP")
    assert ("other.test is not declared" in text, resolver.asked) == (True, [])


async def test_a_name_in_etc_hosts_opens_its_address_and_only_under_that_name(call, site, tmp_path, monkeypatch):
    monkeypatch.setattr(names, "HOSTS", tmp_path / "hosts")
    names.HOSTS.write_text("# mine\n\n127.0.0.1 other.test API.test # both\n")
    for host, status in (("api.test", "200"), ("other.test", "403")):
        request = f"GET / HTTP/1.0\\r\\nHost: {host}:{site.plain_port}\\r\\n\\r\\n"
        command = f"exec 3<>/dev/tcp/127.0.0.1/{site.plain_port}; printf '{request}' >&3; head -c 12 <&3"
        assert (await call("bash", command=command, hosts=[site.http])).text.startswith(f"HTTP/1.1 {status}")


def test_hosts_are_asked_for_one_by_one_and_must_be_well_formed(call):
    uses = call.plan("bash", command="true", hosts=["a.test", "tcp://b.test:1"]).uses
    assert [use for use in uses if not use.confined] == [
        Use(Effect.NETWORK, confined=False, host=host) for host in ("a.test", "tcp://b.test:1")
    ]
    with pytest.raises(SaysoError, match="with no path") as caught:
        call.plan("bash", command="true", hosts=["a.test/path"])
    assert caught.value.code is Code.TOOL_INVALID_ARGUMENTS


@pytest.fixture
def index(site, tmp_path):
    folder = site.files / tmp_path.name
    folder.mkdir()
    return folder, f"{site.https}/files/{folder.name}"


@pytest.mark.slow
async def test_pip_install_and_uv_sync(call, site, index, workspace):
    folder, url = index
    (folder / "leaf").mkdir()
    name = build_wheel(folder / "leaf", "leaf", "1.0").name
    (folder / "leaf/index.html").write_text(f'<a href="{name}">{name}</a>')
    project = '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3"\ndependencies = ["leaf"]\n'
    (workspace / "pyproject.toml").write_text(project)
    shutil.copy(uv.find_uv_bin(), workspace)
    pip = f"PIP_CONFIG_FILE=/dev/null {PYTHON} -m pip install -q --disable-pip-version-check -t site -i {url} leaf"
    command = f"{pip} && ./uv sync -q --no-config --python {PYTHON} --default-index {url}"
    result = await call("bash", command=command, hosts=[site.https])
    assert (result.code, "[Network" in result.text) == (None, False), result.text
    assert len([*workspace.glob("site/leaf-1.0*"), *workspace.glob(".venv/lib/*/site-packages/leaf-1.0*")]) == 2


@needs("npm")
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.slow
async def test_npm_install(call, site, index, workspace, scheme):
    origin = getattr(site, scheme)
    folder, url = index[0], index[1].replace(site.https, origin)
    about = {"name": "leaf", "version": "1.0.0"}
    with tarfile.open(folder / "leaf.tgz", "w:gz") as archive:
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(content := json.dumps(about).encode())
        archive.addfile(entry, io.BytesIO(content))
    dist = {"tarball": f"{url}/leaf.tgz", "shasum": hashlib.sha1((folder / "leaf.tgz").read_bytes()).hexdigest()}
    versions = {"dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": about | {"dist": dist}}}
    (folder / "leaf").write_text(json.dumps(about | versions))
    (workspace / "package.json").write_text("{}")
    options = f"--registry {url}/ --globalconfig /dev/null --no-audit --no-update-notifier --fetch-retries 0"
    result = await call("bash", command=f"npm install {options} leaf", hosts=[origin])
    assert (result.code, "[Network" in result.text) == (None, False), result.text
    assert (workspace / "node_modules/leaf/package.json").exists()


@needs("git")
async def test_git_fetch(call, site, index):
    folder, url = index
    made = "git init -q -b main && git -c user.name=a -c user.email=a@b commit -qm first --allow-empty"
    subprocess.run(f"{made} && git update-server-info", shell=True, check=True, cwd=folder)
    command = f"git init -q 2>/dev/null && git fetch -q {url}/.git main && git log --format=%s FETCH_HEAD"
    assert "api.test is not declared" in (await call("bash", command=command)).text
    assert (await call("bash", command=command, hosts=[site.https])).text == "first\n[Exit status 0.]"


@pytest.mark.parametrize(
    ("config", "asks", "works"),
    [
        ('[shell]\nhosts = ["{url}"]', False, True),
        ('[workspaces."{workspace}".shell]\nhosts = ["{url}"]', False, True),
        ('[workspaces."{workspace}/other".shell]\nhosts = ["{url}"]', False, False),
        ("", True, False),
        ('[[rules]]\naction = "allow"\nhost = "{url}"', True, True),
        ('[[rules]]\naction = "allow"\nhost = "tcp://api.test:1"', True, False),
        ('[[rules]]\naction = "deny"\nhost = "*.test"\n[[rules]]\naction = "allow"', True, False),
    ],
)
async def test_the_persons_configuration_opens_hosts_without_a_question(
    site, open_session, model, sayso_home, workspace, config, asks, works
):
    url = site.http.replace("http", "tcp")
    (sayso_home / "config.toml").write_text(config.format(url=url, workspace=workspace))
    command = f"echo > /dev/tcp/api.test/{site.plain_port} && touch reached"
    model.lines += [scripted.call("bash", command=command, hosts=[url] * asks), "Done."]
    await (await open_session()).prompt("go")
    assert (workspace / "reached").exists() == works


@pytest.mark.parametrize(
    ("outside", "own", "source", "destination"),
    [("127.0.0.2", "127.0.0.1", "127.0.0.2", "0.0.0.0"), ("127.0.0.1", "::1", "::ffff:127.0.0.1", "::")],
)
async def test_guarantee_4_an_unspecified_address_leads_only_where_it_was_checked(
    call, outside, own, source, destination
):
    with socket.create_server((outside, 0)) as server:
        server.setblocking(False)
        port, family = server.getsockname()[1], "AF_INET6" if ":" in own else "AF_INET"
        code = f"""
import socket
own, client = socket.create_server(({own!r}, {port}), family=socket.{family}), socket.socket(socket.{family})
client.bind(({source!r}, 0))
print("tried", client.connect_ex(({destination!r}, {port})))
"""
        assert "tried" in (await call("bash", command=python(code))).text
        with pytest.raises(BlockingIOError):
            server.accept()


async def test_what_a_command_wrote_just_before_its_end_arrives(call):
    async def count(reader, writer):
        while piece := await reader.read(1 << 16):
            sizes.append(len(piece))
            await asyncio.sleep(0.002)
        writer.close()
        ended.set()

    sizes, ended = [], asyncio.Event()
    async with await asyncio.start_server(count, "127.0.0.1") as server:
        port = server.sockets[0].getsockname()[1]
        command = f"head -c 20000000 /dev/zero > /dev/tcp/127.0.0.1/{port}"
        assert (await call("bash", command=command, hosts=[f"tcp://127.0.0.1:{port}"])).code is None
        await ended.wait()
    assert sum(sizes) == 20_000_000


async def test_sockets_that_are_bound_first_connect_in_any_order_and_find_enters_tmpdir(call):
    code = """
import socket
server, clients = socket.create_server(("127.0.0.1", 0)), [socket.socket() for _ in range(3)]
for client in clients: client.bind(("127.0.0.1", 0))
print([client.connect_ex(server.getsockname()) for client in clients])
"""
    text = (await call("bash", command=f"{python(code)}; touch $TMPDIR/a.log; find $TMPDIR -name '*.log'")).text
    assert "[0, 0, 0]" in text and "a.log" in text

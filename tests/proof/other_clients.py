"""Clients that do without glibc's resolver: Go, musl and gRPC. They need go, musl-gcc and a package index."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import uv

from powers import outcomes
from sayso.providers.scripted import call

GO = """
package main

import ("fmt"; "net"; "net/http"; "os"; "strings")

func main() {
    own, _ := net.Listen("tcp", ":0")
    defer own.Close()
    for _, place := range append(os.Args[1:], fmt.Sprint("localhost:", own.Addr().(*net.TCPAddr).Port)) {
        var err error
        if strings.HasPrefix(place, "http") { _, err = http.Get(place) } else { _, err = net.Dial("tcp", place) }
        fmt.Print(err == nil, " ")
    }
}
"""
MUSL = """
#include <netdb.h>
#include <stdio.h>
int main(int count, char **words) {
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM}, *found;
    if (getaddrinfo(words[1], words[2], &wanted, &found)) return puts("no address");
    printf("%d ", connect(socket(found->ai_family, SOCK_STREAM, 0), found->ai_addr, found->ai_addrlen));
}
"""
GRPC = """
import sys, grpc
from concurrent.futures import ThreadPoolExecutor
if sys.argv[1] == "serve":
    server = grpc.server(ThreadPoolExecutor(1))
    server.add_registered_method_handlers("s", {"echo": grpc.unary_unary_rpc_method_handler(lambda data, _: data)})
    pem = open(sys.argv[2], "rb").read()
    print(server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(pem, pem)])), flush=True)
    server.start()
    input()
else:
    channel = grpc.secure_channel(sys.argv[1], grpc.ssl_channel_credentials(), [("grpc.enable_http_proxy", 0)])
    print(len(channel.unary_unary("/s/echo")(bytes(1 << 20), timeout=20)))
"""


@pytest.fixture
async def bash(site, open_session):
    session = await open_session({"rules": [{"action": "allow"}]})

    async def run(command, *hosts):
        return (await outcomes(session, call("bash", command=command, hosts=list(hosts))))[0].text

    return run


@pytest.mark.skipif(not shutil.which("go"), reason="go is not installed")
@pytest.mark.timeout(600)
async def test_go(bash, site, workspace):
    (workspace / "client.go").write_text(GO)
    offline = {"CGO_ENABLED": "0", "GOTOOLCHAIN": "local", "GOPROXY": "off"}
    subprocess.run(["go", "build", "client.go"], cwd=workspace, env=os.environ | offline, check=True)
    named, other = f"api.test:{site.plain_port}", site.https.replace("api.", "other.")
    hosts = [site.https, f"tcp://{named}", f"tcp://127.0.0.1:{site.port}"]
    assert await bash(f"./client {site.https} {site.http} {named} 127.0.0.1:{site.port}", *hosts) == (
        "true " * 5 + "\n[Exit status 0.]"
    )
    refused = await bash(f"./client {other} other.test:1", site.https)
    assert refused.startswith("false false true ")
    assert f"hosts={json.dumps([site.https, other, 'other.test'])}" in refused


@pytest.mark.skipif(not shutil.which("musl-gcc"), reason="musl-gcc is not installed")
async def test_musl(bash, site, workspace):
    subprocess.run(["musl-gcc", "-static", "-xc", "-", "-o", workspace / "client"], input=MUSL.encode(), check=True)
    hosts = [f"tcp://localhost:{site.port}", site.https]
    text = await bash(f"for host in 127.0.0.1 localhost; do ./client $host {site.port}; done", *hosts)
    assert text == "0 0 \n[Exit status 0.]"
    text = await bash(f"timeout 2 ./client api.test {site.port}", *hosts)
    assert (text.startswith("no address\n"), "HTTPS_PROXY" in text) == (True, True)


@pytest.fixture(scope="module")
def grpcio(tmp_path_factory):
    folder = tmp_path_factory.mktemp("grpcio")
    install = ["pip", "install", "-q", "--python", sys.executable, "--target", folder, "grpcio"]
    subprocess.run([uv.find_uv_bin(), *install], check=True)
    return folder


async def test_grpc(grpcio, bash, site, workspace):
    python = os.path.realpath(sys.executable)
    shutil.copytree(grpcio, workspace, dirs_exist_ok=True)
    (workspace / "peer.py").write_text(GRPC)
    serve = [python, workspace / "peer.py", "serve", site.certificate]
    with subprocess.Popen(serve, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        place = f"api.test:{int(server.stdout.readline())}"
        client = f"{python} peer.py {place}"
        texts = [await bash(each, f"https://{place}") for each in (client, f"env -u GRPC_DNS_RESOLVER {client}")]
        server.communicate("\n")
    assert texts[0] == f"{1 << 20}\n[Exit status 0.]"
    assert "[Network: " in texts[1]  # Its own resolver is why the variable is set.

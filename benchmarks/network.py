"""Connections and downloads from a confined command, beside the same program unconfined. Servers are on loopback."""

import asyncio
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from unittest import mock

import trustme

from benchmarks import network_peer
from benchmarks.measuring import ECHO, Row, install, timed
from benchmarks.workers import without_the_ledger
from sayso import Session
from sayso.gateway import routes
from sayso.values.tool import Invocation

_ROUNDS = 5
_FLOOD = '''\
# /// script
# [tool.sayso]
# network = ["tcp://127.0.0.1:PORT", "https://localhost:PORT"]
# secrets = { BENCH_TOKEN = "https://localhost:PORT" }
# ///
import contextlib, socket, ssl, time
from concurrent.futures import ThreadPoolExecutor
from sayso_worker import tool

def spin():
    pass

def refused():
    socket.create_connection(("127.0.0.2", PORT))

def unread(held=[]):
    held.append(socket.create_connection(("127.0.0.1", PORT)))
    held[-1].setblocking(False)
    held[-1].send(bytes(1 << 20))

def handshakes(context=ssl.create_default_context()):
    context.wrap_socket(socket.create_connection(("localhost", PORT)), server_hostname="localhost").close()

@tool
def flood(kind: str):
    """Flood."""
    def repeat(end):
        while time.monotonic() < end:
            with contextlib.suppress(OSError):
                globals()[kind]()
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(repeat, [time.monotonic() + 3] * 16))
'''


async def sockets(workspace: Path) -> AsyncIterator[Row]:
    trustme.CA().issue_cert("bench.test").private_key_and_cert_chain_pem.write_to_path(workspace / "server.pem")
    peer = [str(Path(sys.executable).resolve()), "-I", "-S", shutil.copy(network_peer.__file__, workspace)]
    with subprocess.Popen([*peer, "serve"], cwd=workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        plain, secure = server.stdout.readline().decode().split()
        async with Session(workspace) as session:
            bash = next(each for each in session._components.tools() if each.spec.name == "bash")

            async def both(work: str, scheme: str, host: str) -> tuple[list[float], list[float]]:
                port, ours, theirs = secure if scheme == "https" else plain, [], []
                call = {
                    "command": shlex.join([*peer, work, scheme, host, port]),
                    "hosts": [f"{scheme}://{host}:{port}"],
                }
                for _ in range(_ROUNDS):
                    with mock.patch.object(routes, "look_up", lambda host: ["127.0.0.1"]):
                        ours += json.loads((await bash.plan(call).run(Invocation())).text.splitlines()[0])
                    direct = [*peer, work, scheme, "127.0.0.1", port]
                    theirs += json.loads(await asyncio.to_thread(subprocess.check_output, direct))
                return ours, theirs

            for name, scheme, host in (
                ("TCP, to an address", "tcp", "127.0.0.1"),
                ("TCP, to a name (the direct one looks nothing up)", "tcp", "bench.test"),
                ("TLS, to a name (the same)", "https", "bench.test"),
            ):
                added = [ours - theirs for ours, theirs in zip(*await both("connect", scheme, host), strict=True)]
                yield Row(f"Added to a connection and its first reply: {name}", added, most=0.001)
            for work, pace in (("paced", "at 1 Gbit/s"), ("download", "as fast as loopback goes")):
                for name, scheme in (("TLS", "https"), ("TCP", "tcp"), ("plain HTTP", "http")):
                    ours, theirs = await both(work, scheme, "bench.test")
                    yield Row(f"{network_peer.MIB[work]} MiB of {name}, {pace}", ours, "direct", theirs, most=1 / 0.9)


async def floods(workspace: Path) -> AsyncIterator[Row]:
    """Another extension's calls, while one floods the gateway. The baseline keeps a core busy too."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=1024) as silent,
        mock.patch.dict(os.environ, BENCH_TOKEN="x" * 40),
    ):
        async with Session(workspace) as session:
            await install(session, "echo", ECHO)
            echo, samples = without_the_ledger(session, "echo"), {}
            await install(session, "flood", _FLOOD.replace("PORT", str(silent.getsockname()[1])))
            for kind in ("spin", "refused", "handshakes", "unread"):
                flood, samples[kind] = asyncio.create_task(without_the_ledger(session, "flood")(kind=kind)), []
                while not flood.done():
                    samples[kind].append(await timed(lambda: echo(text="")))
                    await asyncio.sleep(0.005)
                await flood
    floods = {
        "refused": "refused connections",
        "handshakes": "TLS that the gateway ends",
        "unread": "unread connections",
    }
    for kind, words in floods.items():
        yield Row(
            f"A call of another extension, in a flood of {words}", samples[kind], "beside a busy loop", samples["spin"]
        )

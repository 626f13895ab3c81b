"""Connections and downloads of confined code, beside the same code unconfined. Servers are on loopback."""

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
from typing import Any
from unittest import mock

import trustme

from benchmarks import network_peer
from benchmarks.measuring import ECHO, Row, install, timed
from benchmarks.workers import without_the_ledger
from sayso import Session
from sayso.gateway import routes
from sayso.values.tool import Invocation

_CONNECTIONS = (
    ("TCP, to an address", "tcp", "127.0.0.1"),
    ("TCP, to a name (the direct one looks nothing up)", "tcp", "bench.test"),
    ("TLS, to a name (the same)", "https", "bench.test"),
)
_PEER = '''\
# /// script
# [tool.sayso]
# network = ["{}"]
# timeout_seconds = 120
# ///
{}
from sayso_worker import tool

@tool
def run(job: dict):
    """Measure."""
    return measure(**job)
'''
_FLOOD = '''\
# /// script
# [tool.sayso]
# network = ["tcp://127.0.0.1:DEAF", "https://localhost:PORT", "http://localhost:PORT"]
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
    held.append(socket.create_connection(("127.0.0.1", DEAF)))
    held[-1].setblocking(False)
    held[-1].send(bytes(1 << 20))

def headers():
    with socket.create_connection(("localhost", PORT)) as end:
        end.sendall(b"GET / HTTP/1.1\\r\\nHost: other.test\\r\\n" + b"a:b\\r\\n" * 12000 + b"\\r\\n")
        end.recv(1)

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


async def _measure(workspace: Path, scale: int, rounds: int) -> AsyncIterator[Row]:
    trustme.CA().issue_cert("bench.test").private_key_and_cert_chain_pem.write_to_path(workspace / "server.pem")
    peer = [str(Path(sys.executable).resolve()), "-I", "-S", shutil.copy(network_peer.__file__, workspace)]
    with (
        subprocess.Popen([*peer, "serve"], cwd=workspace, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        mock.patch.object(routes, "look_up", lambda host: ["127.0.0.1"]),
    ):
        plain, secure = map(int, server.stdout.readline().split())
        async with Session(workspace) as session:
            bash = next(each for each in session._components.tools() if each.spec.name == "bash")

            async def in_a_command(job: dict[str, Any], entry: str) -> list[float]:
                call = {"command": shlex.join([*peer, json.dumps(job)]), "hosts": [entry]}
                return json.loads((await bash.plan(call).run(Invocation())).text.splitlines()[0])

            async def in_a_worker(job: dict[str, Any], entry: str) -> list[float]:
                await install(session, "peer", _PEER.format(entry, Path(network_peer.__file__).read_text()))
                return await session.extensions.call("run", {"job": job})

            async def both(confined: Any, scheme: str, host: str, **job: Any) -> tuple[list[float], list[float]]:
                job |= {"scheme": scheme, "port": secure if scheme == "https" else plain}
                direct, ours, theirs = [*peer, json.dumps(job | {"host": "127.0.0.1"})], [], []
                for _ in range(rounds):
                    ours += await confined(job | {"host": host}, f"{scheme}://{host}:{job['port']}")
                    theirs += json.loads(await asyncio.to_thread(subprocess.check_output, direct))
                return ours, theirs

            for who, confined in (("a worker", in_a_worker), ("a command", in_a_command)):
                for name, scheme, host in _CONNECTIONS:
                    samples = await both(confined, scheme, host, work="connect", mib=0, times=100 * scale)
                    added = [ours - theirs for ours, theirs in zip(*samples, strict=True)]
                    yield Row(f"Added to each of {100 * scale:,} connections of {who}: {name}", added, most=0.001)
            for work, mib, pace in (("paced", 64, "at 1 Gbit/s"), ("download", 256, "as fast as loopback goes")):
                for name, scheme in (("TLS", "https"), ("TCP", "tcp"), ("plain HTTP", "http")):
                    ours, theirs = await both(in_a_command, scheme, "bench.test", work=work, mib=mib * scale, times=1)
                    yield Row(f"{mib * scale:,} MiB of {name}, {pace}", ours, "direct", theirs, most=1 / 0.9)


def sockets(workspace: Path) -> AsyncIterator[Row]:
    return _measure(workspace, scale=1, rounds=5)


def large_sockets(workspace: Path) -> AsyncIterator[Row]:
    return _measure(workspace, scale=10, rounds=3)


async def floods(workspace: Path) -> AsyncIterator[Row]:
    """Another extension's calls, while one floods the gateway. The baseline keeps a core busy too."""
    with (
        socket.create_server(("127.0.0.1", 0), backlog=1024) as silent,
        socket.create_server(("127.0.0.1", 0), backlog=1024) as deaf,
        mock.patch.dict(os.environ, BENCH_TOKEN="x" * 40),
    ):
        async with Session(workspace) as session:
            await install(session, "echo", ECHO)
            echo, samples = without_the_ledger(session, "echo"), {}
            port, other = (str(each.getsockname()[1]) for each in (silent, deaf))
            await install(session, "flood", _FLOOD.replace("PORT", port).replace("DEAF", other))
            for kind in ("spin", "refused", "headers", "handshakes", "unread"):
                flood, samples[kind] = asyncio.create_task(without_the_ledger(session, "flood")(kind=kind)), []
                while not flood.done():
                    samples[kind].append(await timed(lambda: echo(text="")))
                    await asyncio.sleep(0.005)
                await flood
    floods = {
        "refused": "refused connections",
        "headers": "requests with 12,000 headers",
        "handshakes": "TLS that the gateway ends",
        "unread": "unread connections",
    }
    for kind, words in floods.items():
        yield Row(
            f"A call of another extension, in a flood of {words}", samples[kind], "beside a busy loop", samples["spin"]
        )

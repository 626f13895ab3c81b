"""Give each parser the most awkward inputs that its limits allow, with the kernel capping its time and memory.

The caps are far above what is needed, so they measure nothing: they end a parser that blows up. `make fuzz` runs this.
"""

import gzip
import resource
import tempfile
import time
from pathlib import Path

from history.test_pi import assistant, pi_file, user
from proof.fuzz_network import KEY, query
from proof.fuzz_targets import TARGETS
from sayso.gateway.streams import MOST_PEEKED
from sayso_approvals.revision import MAX_SOURCE_BYTES
from sayso_worker import wire

CPU_SECONDS = 30
MEMORY_MIB = 1536
"""For one input, and for the whole process."""

_HEAD = b"from sayso_worker import tool\n"
_MEGA = 1 << 20


def filled(piece, size, start=b"", end=b""):
    return start + piece * ((size - len(start) - len(end)) // len(piece)) + end


def frames():
    most = wire.MAX_VALUES - 1
    yield b"\xdd\xff\xff\xff\xff"
    yield b"\xdb\xff\xff\xff\xff"
    yield filled(b"\x91", wire.MAX_FRAME_BYTES)
    yield filled(b"a", wire.MAX_FRAME_BYTES, b"\xdb" + (wire.MAX_FRAME_BYTES - 5).to_bytes(4))
    yield b"\xdd" + most.to_bytes(4) + b"\x90" * most


def ledger():
    start = b'{"type":"session/titled","seq":2,"time":"","title":'
    yield filled(b"[", 16 * _MEGA, start)
    yield filled(b"9", 16 * _MEGA, start)
    yield filled(b"\\u0041", 16 * _MEGA, start + b'"', b'"')
    yield filled(b'"extension":"', 16 * _MEGA, b'{"type":"tool/started","seq":2,')
    yield filled(b"\n", 16 * _MEGA)


def manifest():
    for piece in (b"(", b"x=1\n", b"-", b"y\n", b"# /// script\n", b"@tool\ndef f(a: int): ...\n", b"import z\n"):
        yield filled(piece, MAX_SOURCE_BYTES, _HEAD)
    yield filled(b"int|", MAX_SOURCE_BYTES, _HEAD + b"@tool\ndef f(a: ", b"str): ...")
    yield filled(b"    a (int): b\n", MAX_SOURCE_BYTES, _HEAD + b'@tool\ndef f(a):\n """Do.\n\n Args:\n', b'"""')
    yield filled(b"[", MAX_SOURCE_BYTES, b"# /// script\n# a = ", b"\n# ///\n")


def slash():
    for start, piece in [(b"/", b"a"), (b"/extension ", b"a "), (b"/extension define ", b"'"), (b"/hi ", b"\\ ")]:
        yield filled(piece, _MEGA, start)
    yield filled(b"[", _MEGA, b"/extension call echo ")


def pi():
    header = pi_file(3)
    yield filled(b"[", 16 * _MEGA, header)
    yield filled(b"\n", _MEGA, header)
    yield pi_file(3, user("a" * 16 * _MEGA))
    yield pi_file(3, user("Go."), assistant("All at once.", *map(str, range(5000))))
    yield pi_file(3, *[user("Go."), assistant("Done.")] * 2500)


def endpoint():
    for piece in (b"a", b"a.", b"[", b":", b"*."):
        yield filled(piece, _MEGA, b"ws://")


def dns():
    yield filled(query(b"api.test"), _MEGA // 8)
    yield filled(b"\1a", 65536, b"\xff\xfd" + query(b"")[2:14])


def tls():
    yield filled(b"\x16\3\1\0\0", MOST_PEEKED)
    extensions = b"\xff\xff\0\0" * 8000
    hello = bytes(35) + b"\0\2ab\1\0" + len(extensions).to_bytes(2) + extensions
    yield b"\x16\3\1" + (len(hello) + 4).to_bytes(2) + b"\1" + len(hello).to_bytes(3) + hello


def request():
    head = b"PUT / HTTP/1.1\r\nHost: api.test\r\n"
    yield filled(b"a:b\r\n", 65000, head, b"\r\n")
    yield filled(b"sayso-secret-", 65000, head + b"a: ", b"\r\n\r\n")
    yield filled(b"1\r\na\r\n", _MEGA // 16, head + b"Transfer-Encoding: chunked\r\n\r\n", b"0\r\n\r\n")


def reply():
    yield b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + gzip.compress(bytes(64 * _MEGA))
    yield filled(KEY[:-1], 4 * _MEGA, b"HTTP/1.1 200 OK\r\n\r\n")
    yield filled(b"\x82\0", _MEGA // 8, b"HTTP/1.1 101 Yes\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")


def cap(kind, amount):
    resource.setrlimit(kind, (amount, resource.getrlimit(kind)[1]))


if __name__ == "__main__":
    cap(resource.RLIMIT_AS, MEMORY_MIB << 20)
    for inputs in (frames, ledger, manifest, slash, pi, endpoint, dns, tls, request, reply):
        with tempfile.TemporaryDirectory() as folder, TARGETS[inputs.__name__](Path(folder)) as (attempt, _):
            print(f"{inputs.__name__}:", end="", flush=True)
            for data in inputs():
                cap(resource.RLIMIT_CPU, int(time.process_time()) + CPU_SECONDS)
                print(" value" if attempt(data) else " error", end="", flush=True)
        print()

"""Both ends of the network benchmark, as a script on the standard library. The client also runs as an extension."""

import contextlib
import json
import socket
import ssl
import sys
import threading
import time

_PIECE = bytes(1 << 20)


def _answer(connection: socket.socket, tls: ssl.SSLContext | None) -> None:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with tls.wrap_socket(connection, server_side=True) if tls else connection as end:
        _, work, mib = end.recv(4096).split()[1].decode().split("/")
        pieces, began = int(mib), time.monotonic()
        end.sendall(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: %d\r\n\r\n" % (pieces * len(_PIECE)))
        for number in range(pieces):
            if work == "paced":
                time.sleep(max(0, began + number * 8 * len(_PIECE) / 1e9 - time.monotonic()))
            end.sendall(_PIECE)


def _accept(server: socket.socket, tls: ssl.SSLContext | None) -> None:
    while True:
        with contextlib.suppress(OSError):
            _answer(server.accept()[0], tls)


def _serve() -> None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("server.pem")
    for tls in (None, context):
        server = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=_accept, args=(server, tls), daemon=True).start()
        print(server.getsockname()[1], end=" ")
    print(flush=True)
    sys.stdin.read()


def measure(work: str, scheme: str, host: str, port: int, mib: int, times: int) -> list[float]:
    """The seconds from each lookup to the end of its reply. One more comes first, to warm up."""
    context, buffer, samples = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), bytearray(len(_PIECE)), []
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for wanted in [min(mib, 1), *[mib] * times]:
        began, size = time.perf_counter(), 0
        connection = socket.create_connection((host, port))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with context.wrap_socket(connection, server_hostname=host) if scheme == "https" else connection as end:
            end.sendall(f"GET /{work}/{wanted} HTTP/1.1\r\nHost: {host}:{port}\r\n\r\n".encode())
            while size <= wanted << 20:
                size += end.recv_into(buffer) or sys.exit("the reply was cut short")
            samples.append(time.perf_counter() - began)
        time.sleep(0.002)
    return samples[1:]


if __name__ == "__main__":
    _serve() if sys.argv[1] == "serve" else print(json.dumps(measure(**json.loads(sys.argv[1]))))

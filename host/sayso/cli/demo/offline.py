"""What the demo has in place of the internet: web servers on loopback, and a folder of wheels for a package index."""

import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from importlib import metadata
from pathlib import Path
from socketserver import TCPServer

from packaging.requirements import Requirement

_RATES = b'{"JPY": 160, "USD": 1.1}'


class Server(TCPServer):
    """Answers every request with exchange rates, and counts the connections that it got."""

    connections = 0

    @property
    def url(self) -> str:
        """Its origin, as an extension declares it."""
        return "http://{}:{}".format(*self.server_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 30

    def handle(self) -> None:
        self.server.connections += 1
        super().handle()

    def do_GET(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send_response(200)
        self.send_header("Content-Length", str(len(_RATES)))
        self.end_headers()
        self.wfile.write(_RATES)

    do_POST = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass


@contextmanager
def serving(address: str) -> Iterator[Server]:
    """A server on a free port of a loopback `address`."""
    with Server((address, 0), _Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def index_variables(folder: Path) -> dict[str, str]:
    """The variables with which sayso takes packages from `folder`, whatever this machine's pip and uv are told."""
    return {"UV_FIND_LINKS": folder.as_uri(), "UV_NO_INDEX": "1", "UV_NO_CONFIG": "1", "PIP_CONFIG_FILE": "/dev/null"}


def copy_as_wheels(name: str, folder: Path) -> None:
    """Pack a package that is installed beside sayso, and those that it needs, as wheels for this machine."""
    package = metadata.distribution(name)
    stem = f"{package.name.replace('-', '_')}-{package.version}"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w", strict_timestamps=False) as wheel:
        for file in package.files or ():
            if file.parts[0] != ".." and not file.parts[0].endswith(".dist-info") and file.suffix != ".pyc":
                wheel.write(file.locate(), file)
        wheel.writestr(f"{stem}.dist-info/METADATA", package.read_text("METADATA") or "")
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{stem}.dist-info/RECORD", "".join(f"{each},,\n" for each in wheel.namelist()))
    for needed in map(Requirement, package.requires or ()):
        if not needed.marker or needed.marker.evaluate({"extra": ""}):
            copy_as_wheels(needed.name, folder)

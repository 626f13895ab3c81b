"""Names, as confined code has them. No query of its own leaves the machine.

The resolver in the sandbox is told to use TCP, and so its queries come to the gateway. A declared name gets an address
that stands for it and leads nowhere, so a later `connect` tells us which name was meant.
"""

import asyncio
import ipaddress
import re
import socket
import struct
from functools import cached_property, partial
from pathlib import Path

from sayso.gateway import streams
from sayso.gateway.refusals import Undeclared, denied, over_udp
from sayso.gateway.routes import Routes
from sayso.gateway.tally import Tally
from sayso.gateway.turns import Turns

PORT = 53
HOSTS = Path("/etc/hosts")
_FIRST = ipaddress.IPv4Address("127.77.1.0")
_MOST_NAMES = 16_384
_MOST_READ_BYTES = 1024
_LABEL = re.compile(rb"[a-z0-9_-]{1,63}")
_ADDRESS_QUESTION = struct.pack("!HH", 1, 1)
_ANSWERED, _NO_SUCH_NAME = 0x8580, 0x8583


class Names:
    """The names of one gate."""

    def __init__(self, routes: Routes, tally: Tally, turns: Turns) -> None:
        self._routes = routes
        self._tally = tally
        self._turns = turns
        self._addresses: dict[str, str] = {}
        self._names: dict[str, str] = {}

    def behind(self, address: str) -> list[str]:
        """What code may have meant by `address`. Programs read /etc/hosts for themselves, and ask us nothing."""
        if name := self._names.get(address):
            return [name]
        if address in ("127.0.0.1", "::1"):
            return list(dict.fromkeys([address, "localhost", *self._listed.get(address, ())]))
        return [address, *self._listed.get(address, ())]

    async def serve(self, client: socket.socket) -> None:
        """Answer queries until the client hangs up, or sends something else."""
        await (self._serve_stream if client.type is socket.SOCK_STREAM else self._serve_datagrams)(client)

    async def _serve_datagrams(self, client: socket.socket) -> None:
        answered = False
        while True:
            await streams.readable(client)
            if not (reply := self._reply(client.recv(_MOST_READ_BYTES))):
                break
            await asyncio.get_running_loop().sock_sendall(client, reply)
            answered = True
        if not answered:  # Some resolvers give up when they find that it is not really a socket for UDP.
            raise over_udp()

    async def _serve_stream(self, client: socket.socket) -> None:
        loop, data = asyncio.get_running_loop(), b""
        while more := await loop.sock_recv(client, _MOST_READ_BYTES):
            data, replies = data + more, b""
            while len(data) >= (end := 2 + int.from_bytes(data[:2])):
                if not (reply := await self._turns.take(partial(self._reply, data[2:end]))):
                    return
                data, replies = data[end:], replies + len(reply).to_bytes(2) + reply
            await loop.sock_sendall(client, replies)

    def _reply(self, query: bytes) -> bytes:
        labels, at = [], 12
        while at < min(len(query), 12 + 255) and (size := query[at]):
            labels.append(query[at + 1 : at + 1 + size].lower())
            at += 1 + size
        if query[4:6] != b"\0\1" or query[at : at + 1] != b"\0" or len(kind := query[at + 1 : at + 5]) < 4:
            return b""
        address = self._address(labels)
        record = b""
        if address and kind == _ADDRESS_QUESTION:  # It begins with a pointer to the name in the question.
            record = b"\xc0\x0c" + kind + struct.pack("!IH", 3600, 4) + socket.inet_aton(address)
        counts = struct.pack("!5H", _ANSWERED if address else _NO_SUCH_NAME, 1, bool(record), 0, 0)
        return query[:2] + counts + query[12 : at + 5] + record

    def _address(self, labels: list[bytes]) -> str | None:
        if not labels or not all(map(_LABEL.fullmatch, labels)):
            self._tally.setback(denied("a lookup of something that is not a host's name was refused"))
            return None
        if (name := b".".join(labels).decode()) in self._addresses:
            return self._addresses[name]
        if name == "localhost":
            return "127.0.0.1"
        if name == socket.gethostname().lower() and not self._routes.knows(name):
            return "127.0.0.1"  # Libraries look this up in passing, as smtplib does.
        if name.endswith(".arpa"):
            return None  # And so they do with the names of addresses.
        if not self._routes.knows(name):
            hint = "Unless it is for HTTPS on port 443, put http://, https:// or tcp:// before it, and its port after."
            self._tally.setback(Undeclared(f"{name} is not declared, so it was not looked up", name, hint))
            return None
        if len(self._names) >= _MOST_NAMES:
            self._tally.setback(denied(f"at most {_MOST_NAMES:,} names can be looked up"))
            return None
        address = self._addresses[name] = str(_FIRST + len(self._names))
        self._names[address] = name
        return address

    @cached_property
    def _listed(self) -> dict[str, list[str]]:
        listed: dict[str, list[str]] = {}
        text = HOSTS.read_text(errors="replace") if HOSTS.is_file() else ""
        for address, *names in filter(None, (line.partition("#")[0].lower().split() for line in text.splitlines())):
            listed.setdefault(address, []).extend(filter(self._routes.knows, names))
        return listed

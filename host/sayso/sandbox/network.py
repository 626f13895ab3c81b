"""How much of the network confined code gets, and what the sandbox needs of the gateway in order to give it."""

import socket
from contextlib import AbstractAsyncContextManager
from enum import Enum, auto
from typing import Protocol


class Network(Enum):
    """Where a program's sockets lead."""

    NOTHING = auto()
    GATEWAY = auto()
    AS_CLIENT = auto()
    """The gateway, for a worker's program."""
    EVERYTHING = auto()
    EVERYTHING_AND_SERVES = auto()
    """The same, and the gateway is told of its servers, so that other commands can reach them."""


class Gate(Protocol):
    """The gateway, as one worker or one program has it."""

    @property
    def serves(self) -> bool:
        """Whether the code may listen on loopback, and use Unix sockets in its write grants."""

    @property
    def bypassed(self) -> bool:
        """Whether the code has the whole network, and the gate only hears of its servers."""

    def line(self, *, drain: bool = False) -> AbstractAsyncContextManager[socket.socket]:
        """The socket on which `sayso_worker.sockets` puts its questions. Its connections end with the context.

        A program may exit as soon as it has written. With `drain`, what it wrote is still carried for a while.
        """

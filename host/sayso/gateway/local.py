"""Who listens on this machine. The kernel is asked through sock_diag, as `ss` asks it."""

import errno
import functools
import socket
import struct
import sys
from collections.abc import Iterator

from sayso_approvals.errors import Code, SaysoError

_SOCK_DIAG, _BY_FAMILY, _ERROR, _DONE = 4, 20, 2, 3
_ONE, _ALL = 0x001, 0x301
_FAMILIES = (socket.AF_INET, socket.AF_INET6)
_LOOPBACK_DEVICE = 1
_LISTENING = 1 << 10
_SHOW_FILE, _FILE = 2, 1


def tcp_listener(address: str, port: int) -> int | None:
    """The inode of the socket that would take a connection to this loopback address."""
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    local, any_cookie = socket.inet_pton(family, address), b"\xff" * 8
    wanted = struct.pack("!Hxx16s16s", port, local, local) + struct.pack("I", _LOOPBACK_DEVICE) + any_cookie
    try:
        row = next(_ask(_ONE, struct.pack("BBxxI", family, socket.IPPROTO_TCP, _LISTENING) + wanted))
    except FileNotFoundError:
        _require_answers(socket.IPPROTO_TCP)
        return None
    return int.from_bytes(row[68:72], sys.byteorder)


def listeners() -> set[int]:
    """The inodes of all listening sockets."""
    requests = (struct.pack("BBxxI48x", each, socket.IPPROTO_TCP, _LISTENING) for each in _FAMILIES)
    rows = (row for request in requests for row in _ask(_ALL, request))
    return {int.from_bytes(row[68:72], sys.byteorder) for row in rows} | unix_listeners().keys()


def unix_listeners() -> dict[int, int]:
    """The low 32 bits of the inode of every listening Unix socket's file, by the inode of the socket."""
    rows = _ask(_ALL, struct.pack("BxxxIII8x", socket.AF_UNIX, _LISTENING, 0, _SHOW_FILE))
    fields = (struct.unpack_from("4xI8xxxHI", row) for row in rows if len(row) >= 24)
    return {inode: file for inode, attribute, file in fields if attribute == _FILE}


def mark_own(port: int) -> socket.socket:
    """Keep every sandbox on this machine from `port` for as long as the result is open, whatever it declares."""
    mark = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)  # A kind that confined code cannot make.
    try:
        if sys.platform == "linux":
            mark.bind(_mark(port))
    except OSError:
        mark.close()
        raise
    return mark


def is_own(address: str, port: int) -> bool:
    """Whether this is an address of this machine, at a port that some sayso has marked."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(_mark(port)) in (errno.ECONNREFUSED, errno.ENOENT):
            return False
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as probe:
            probe.bind((address, 0))
    except OSError as error:
        return error.errno != errno.EADDRNOTAVAIL
    return True


def _mark(port: int) -> str:
    # An abstract name ends with its process, and is seen exactly where the port is, from any home and by any user.
    return f"\0sayso-port-{port}"


@functools.cache
def _require_answers(protocol: int) -> None:
    """Asked for one socket, a kernel that lacks the module says that there is none. Asked for all, it cannot."""
    next(_ask(_ALL, struct.pack("BB54x", socket.AF_INET, protocol)), None)


def _ask(flags: int, request: bytes) -> Iterator[bytes]:
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _SOCK_DIAG) as kernel:
        kernel.send(struct.pack("IHH8x", 16 + len(request), _BY_FAMILY, flags) + request)
        while True:
            data, at = kernel.recv(32768), 0
            while at < len(data):
                size, kind, status = struct.unpack_from("IH10xi", data, at)
                if kind in (_ERROR, _DONE):
                    if status == -errno.ENOENT and flags == _ALL:
                        message = "the kernel cannot say who listens on this machine, for lack of tcp_diag or unix_diag"
                        hint = "Load its modules, as root: modprobe -a tcp_diag unix_diag"
                        raise SaysoError(Code.SANDBOX_UNAVAILABLE, message, hint)
                    if status:
                        raise OSError(-status, "sock_diag gave no answer")
                    return
                yield data[at + 16 : at + size]
                at += size + -size % 4

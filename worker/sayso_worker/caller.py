"""Looks into a confined thread whose system call waits for an answer. What it holds may change at any moment."""

import errno
import os

from sayso_worker import linux

_PATH_MAX = 4096
UNREADABLE = (
    "this program's memory is closed to its supervisor (kernel.yama.ptrace_scope is over 1, or its file is unreadable)"
)


def open_as(thread: int, folder: int, path: bytes, follow: bool) -> int:
    """The file that `thread` means by `path`. Links in /proc would lead to our files, or to another container's."""
    for prefix in (b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"):
        if path.startswith(prefix):
            number, _, path = path.removeprefix(prefix).partition(b"/")
            folder = int(number)
            break
    from_cwd = folder == linux.AT_FDCWD or path.startswith(b"/")
    try:
        start = os.open(f"/proc/{thread}/cwd" if from_cwd else f"/proc/{thread}/fd/{folder}", os.O_PATH)
    except FileNotFoundError:
        raise error(errno.EBADF) from None
    if not path:
        return start
    try:
        return linux.open_path(path, start, 0 if follow else os.O_NOFOLLOW, linux.NO_MAGIC_LINKS)
    finally:
        os.close(start)


def memory(thread: int, address: int, size: int) -> bytes:
    """A copy of up to `size` bytes of its memory."""
    file = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(file, size, address)
    except OSError:
        raise error(errno.EFAULT) from None
    finally:
        os.close(file)


def string(thread: int, address: int) -> bytes:
    """A copy of a path in its memory."""
    text, end, _ = memory(thread, address, _PATH_MAX).partition(b"\0")
    if not end:
        raise error(errno.ENAMETOOLONG)
    return text


def socket_inode(thread: int, descriptor: int) -> int:
    """Which socket it means by `descriptor`."""
    try:
        name = os.readlink(f"/proc/{thread}/fd/{signed(descriptor)}")
    except FileNotFoundError:
        raise error(errno.EBADF) from None
    if not name.startswith("socket:["):
        raise error(errno.ENOTSOCK)
    return int(name[8:-1])


def flags(thread: int, descriptor: int) -> int:
    """Those of its descriptor, as `open` takes them."""
    with open(f"/proc/{thread}/fdinfo/{signed(descriptor)}", "rb") as file:
        return int(file.read().partition(b"flags:")[2].partition(b"\n")[0], 8)


def signed(register: int) -> int:
    """A register as the C `int` that the kernel reads from it."""
    return (register + 2**31) % 2**32 - 2**31


def error(number: int) -> OSError:
    """What to raise so that the call fails with `number`."""
    return OSError(number, os.strerror(number))

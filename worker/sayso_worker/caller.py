"""Looks into a confined thread whose system call waits for an answer. What it holds may change at any moment."""

import errno
import os

from sayso_worker import linux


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


def signed(register: int) -> int:
    """A register as the C `int` that the kernel reads from it."""
    return (register + 2**31) % 2**32 - 2**31


def error(number: int) -> OSError:
    """What to raise so that the call fails with `number`."""
    return OSError(number, os.strerror(number))

"""Read a file that confined code may have made, or may be swapping."""

import errno
import os
import stat
from pathlib import Path


def read(name: str | Path, most: int, folder: int | None = None) -> bytes:
    """The bytes of an ordinary file. A link, a pipe, or more than `most` bytes is an OSError."""
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=folder)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode) or status.st_size > most:
            raise OSError(errno.EINVAL, "It is no ordinary file of a usable size")
        data = b""
        while len(data) < status.st_size and (piece := os.read(descriptor, status.st_size - len(data))):
            data += piece
        return data
    finally:
        os.close(descriptor)

"""Replace a file's bytes in one step, and keep everything else about it."""

import errno
import os
import secrets
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

MAX_FILE_BYTES = 16 * 1024 * 1024
"""The largest file that is loaded whole, to edit it or to show how it changed."""


def replace(folder: int, path: Path, data: bytes, old: BinaryIO | None) -> None:
    """Make `data` the durable content of `path` in the open `folder`, like the `old` file if there is one.

    The bytes go to a new file, so they never reach another hard link of the old one.
    """
    if old and not (os.fstat(old.fileno()).st_mode & 0o222 and os.access(path.name, os.W_OK, dir_fd=folder)):
        # A rename would succeed, since it asks the folder only.
        raise OSError(errno.EACCES, "The file is read-only")
    draft = f".sayso-{secrets.token_hex(8)}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666, dir_fd=folder)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            if old:
                _copy_metadata(old.fileno(), descriptor)
            os.fsync(descriptor)
        os.replace(draft, path.name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=folder)
        raise
    # The change is made by now. A folder that cannot be listed or synced must not make it look as if it were not.
    with suppress(OSError):
        listing = os.open(".", os.O_RDONLY, dir_fd=folder)
        try:
            os.fsync(listing)
        finally:
            os.close(listing)


def _copy_metadata(source: int, target: int) -> None:
    """Owner, mode and extended attributes, less the privileges that the kernel also drops when a file is written."""
    old, new = os.fstat(source), os.fstat(target)
    if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
        try:
            os.fchown(target, old.st_uid, old.st_gid)
        except PermissionError:
            raise OSError(errno.EPERM, "Replacing the file would change its owner; write to it with bash") from None
    if hasattr(os, "listxattr"):
        with suppress(OSError):  # Not every file system has them.
            for name in set(os.listxattr(source)) - {"security.capability"}:
                with suppress(OSError):
                    os.setxattr(target, name, os.getxattr(source, name))
    os.fchmod(target, stat.S_IMODE(old.st_mode) & ~(stat.S_ISUID | stat.S_ISGID))

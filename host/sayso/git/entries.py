"""Read, replace and set aside single files in folders that confined code controls. No link is ever followed."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from sayso.disk.files import open_folder, replace_file
from sayso.disk.home import private_folder
from sayso_approvals.revision import digest

MAX_BYTES = 8 << 20


class Entry(NamedTuple):
    """What lies at a path. An `other` is a pipe, or too large, or unreadable: `data` then only tells it from others."""

    kind: Literal["file", "link", "other"]
    data: bytes
    mode: int = 0


def read(path: str, *, content: bool = True) -> Entry | None:
    """What is at `path`, or None for a folder or for nothing."""
    try:
        status = os.lstat(path)
        if stat.S_ISDIR(status.st_mode):
            return None
        if stat.S_ISLNK(status.st_mode):
            return Entry("link", os.readlink(os.fsencode(path)))
    except OSError:  # git cannot get there either.
        return None
    if content and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_BYTES:
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
        try:
            with (
                open_folder(Path(path).parent) as at,
                open(os.open(os.path.basename(path), flags, dir_fd=at), "rb") as file,
            ):
                now = os.fstat(file.fileno())
                if stat.S_ISREG(now.st_mode) and now.st_size <= MAX_BYTES:
                    return Entry("file", file.read(now.st_size), now.st_mode & 0o777)
        except FileNotFoundError:
            return None
        except OSError:
            pass
    return Entry("other", b"%d %d" % (status.st_ino, status.st_ctime_ns))


def pointed_at(entry: Entry, prefix: str = "") -> str:
    """The path in a file such as `.git` or `commondir`."""
    return os.fsdecode(entry.data.rstrip(b"\r\n").partition(b"\0")[0]).removeprefix(prefix)


def listing(path: str) -> list[os.DirEntry[str]]:
    """What is in a folder, if there is one."""
    try:
        return list(os.scandir(path))
    except OSError:
        return []


def set_mode(path: str, mode: int) -> None:
    """Change a folder's mode, if it is still there and ours to change."""
    with suppress(OSError), open_folder(Path(path)) as folder:
        os.chmod(f"/proc/self/fd/{folder}", stat.S_IMODE(mode))  # fchmod refuses an O_PATH descriptor.


def keep(path: str, entry: Entry | None, kept: Path) -> Path:
    """Save what is at `path` in the folder `kept`, and say where. What cannot be copied is moved, if only aside."""
    name = os.fsdecode(os.fsencode(os.path.basename(path))[:100])
    if entry and entry.kind != "other":
        with suppress(OSError):
            replace_file(copy := kept / f"{digest(entry.data)[:12]}-{name}", entry.data)
            return copy
    with _changing(path) as folder:
        aside = f"sayso-removed-{secrets.token_hex(6)}.sample"  # git runs no sample.
        try:
            os.rename(os.path.basename(path), private_folder(kept) / aside, src_dir_fd=folder)
            return kept / aside
        except OSError:
            os.rename(os.path.basename(path), aside, src_dir_fd=folder, dst_dir_fd=folder)
            return Path(path).with_name(aside)


def put(path: str, entry: Entry | None) -> None:
    """Have `entry` at `path`, or nothing. If it cannot be written, what was there still goes."""
    name, draft = os.path.basename(path), f"sayso-{secrets.token_hex(6)}.sample"
    with _changing(path) as folder:
        placed = False
        try:
            if entry and entry.kind != "other":
                _create(folder, draft, entry)
                os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
                placed = True
        finally:
            for each in () if placed else (name, draft):
                with suppress(FileNotFoundError):
                    os.unlink(each, dir_fd=folder)


def _create(folder: int, name: str, entry: Entry) -> None:
    if entry.kind == "link":
        os.symlink(entry.data, name, dir_fd=folder)
        return
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb") as file:
        file.write(entry.data)
        os.fchmod(file.fileno(), entry.mode)


@contextmanager
def _changing(path: str) -> Iterator[int]:
    """The folder that holds `path`, even if confined code has deleted it or made it read-only."""
    with open_folder(Path(path).parent, create=True) as folder:
        if not (mode := os.fstat(folder).st_mode) & stat.S_IWUSR:
            set_mode(os.path.dirname(path), mode | stat.S_IWUSR)
        yield folder

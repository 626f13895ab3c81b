"""What a snapshot is made of. It is a tree of folders, each named by its hash, so snapshots share what they can."""

import stat
from enum import StrEnum
from typing import Any, NamedTuple, Self

import msgpack

MAX_FILE_MIB = 16


class LeftOut(StrEnum):
    """Why a snapshot knows that something is there, and not what it holds."""

    IGNORED = "ignored"
    LARGE = f"over {MAX_FILE_MIB} MiB"
    GIT = "git's own"
    SPECIAL = "a pipe, socket or device"
    UNREADABLE = "unreadable"
    LIMIT = "beyond the limits of a snapshot"
    HIDDEN = "hidden"
    """The person hid it, or it is sayso's own. Not even its name is ever shown."""


class Entry(NamedTuple):
    """One name in a folder. `content` is the hash of a file's bytes, of a link's target, or of a `Folder`."""

    mode: int
    inode: int
    size: int
    mtime: int
    ctime: int
    content: bytes = b""
    left_out: str = ""
    settled: bool = True
    """False if it was read so soon after a write that another write could leave its times as they are."""

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def stamp(self) -> tuple[int, int, int]:
        """What a write changes, and a rename does not."""
        return self.inode, self.size, self.mtime


def same(one: Entry | None, other: Entry | None) -> bool:
    """Whether nothing is known to differ between the two. What a folder holds is compared apart from it."""
    if one is None or other is None:
        return one is other
    if one.mode != other.mode or one.is_folder:
        return one.mode == other.mode
    return one.stamp == other.stamp if one.left_out or other.left_out else one.content == other.content


class Folder(NamedTuple):
    """One folder. All but its saved subfolders stay packed until needed, since most scans find them unchanged."""

    rules: bytes = b""
    """The hash of the rules that chose what to leave out."""
    listing: bytes = b""
    """The hash of its names and their times. It is empty if those cannot vouch for the entries."""
    own_weight: int = 0
    weight: int = 0
    """About how many bytes it takes to save, with its subfolders."""
    packed_folders: bytes = b"\x80"
    packed_others: bytes = b"\x80"

    @classmethod
    def load(cls, data: bytes) -> Self:
        return cls(*msgpack.unpackb(data))

    def folders(self) -> dict[str, Entry]:
        """The subfolders that are saved."""
        return _entries(self.packed_folders)

    def entries(self) -> dict[str, Entry]:
        """All that it holds."""
        return _entries(self.packed_others) | self.folders()


def pack(value: Any) -> bytes:
    """Names keep their bytes, whatever those are. A time that 64 bits cannot hold, as in 1601, goes in as digits."""
    return bytes(msgpack.packb(value, unicode_errors="surrogateescape", default=_as_digits))


def _as_digits(number: int) -> msgpack.ExtType:
    return msgpack.ExtType(0, b"%d" % number)


def _entries(data: bytes) -> dict[str, Entry]:
    rows = msgpack.unpackb(data, unicode_errors="surrogateescape", ext_hook=lambda _, digits: int(digits))
    return {name: Entry(*row) for name, row in rows.items()}

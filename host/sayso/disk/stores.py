"""The folders that extensions keep: find, measure and empty them, whatever confined code has made of them."""

import os
import stat
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sayso.disk.home import Home, private_folder
from sayso.disk.scratch import remove_tree
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import check_id, digest

MAX_MIB = 256
MAX_ENTRIES = 10_000
LIMIT = f"{MAX_MIB} MiB in {MAX_ENTRIES:,} files"


class Size(NamedTuple):
    """What a store holds. Counting ends at the limit, and one that cannot be counted is over it."""

    bytes: int
    entries: int
    over: bool

    def __str__(self) -> str:
        counted = f"{-(-self.bytes // 1024):,} KiB in {self.entries:,} file{'s' * (self.entries != 1)}"
        return f"more than the limit of {LIMIT}, or a folder that cannot be listed" if self.over else counted


class Stores:
    """The stores of one workspace."""

    def __init__(self, home: Home, workspace: Path) -> None:
        self._root = home.stores / digest(bytes(workspace))

    def folder(self, extension: str) -> Path:
        """Where an extension's store is, or would be."""
        return self._root / check_id(extension)

    def sizes(self) -> dict[str, Size]:
        """Each store, by its extension's id."""
        return {path.name: self.size(path.name) for path in sorted(self._root.glob("[!.]*"))}

    def size(self, extension: str) -> Size:
        """Measure one store. No link is followed."""
        total, entries, folders = 0, 0, [str(self.folder(extension))]
        try:
            while folders:
                with suppress(FileNotFoundError), os.scandir(folders.pop()) as listing:
                    for entry in listing:
                        with suppress(FileNotFoundError):
                            status = entry.stat(follow_symlinks=False)
                            total, entries = total + max(status.st_size, status.st_blocks * 512), entries + 1
                            folders += [entry.path] * stat.S_ISDIR(status.st_mode)
                        if total > MAX_MIB << 20 or entries > MAX_ENTRIES:
                            return Size(total, entries, True)
        except OSError:
            return Size(total, entries, True)
        return Size(total, entries, False)

    def clear(self, extension: str) -> None:
        """Empty a store. The folder stays, since a running worker's grant is bound to it."""
        if not (folder := self.folder(extension)).is_dir():
            known = ", ".join(self.sizes())
            hint = f"These have one: {known}." if known else "No extension has one."
            raise SaysoError(Code.NOT_FOUND, f"{extension} has no store in this workspace", hint)
        try:
            # Entries first leave the grant, so that a live worker cannot swap a link in while they are deleted.
            aside = private_folder(self._root / f".{extension}")  # It may hold what a killed `clear` left.
            away = Path(tempfile.mkdtemp(dir=aside))
            for name in os.listdir(folder):
                with suppress(FileNotFoundError):
                    try:
                        os.rename(folder / name, away / name)
                    except PermissionError:  # A folder that was made without leave to write, and so is empty.
                        os.rmdir(folder / name)
        except OSError as error:
            message = f"the store of {extension} cannot be cleared: {error.strerror}"
            raise SaysoError(Code.FILE_UNREADABLE, message, f"Delete what is in {folder}") from None
        remove_tree(aside)

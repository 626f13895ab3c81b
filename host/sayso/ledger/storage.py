"""Where a ledger's bytes go: a locked file, or memory."""

import contextlib
import os
from pathlib import Path
from typing import Protocol

from sayso_approvals.errors import Code, SaysoError

ANCHOR_BYTES = 512
"""An anchor is overwritten in place, and a disk writes one sector whole or not at all."""

_sync = getattr(os, "fdatasync", os.fsync)


class Storage(Protocol):
    """The bytes of one ledger, for its one writer."""

    @property
    def path(self) -> Path | None:
        """The file, if there is one."""

    def append(self, data: bytes, offset: int, *, sync: bool) -> None:
        """Write all of `data` at the end, which is `offset`, or else raise and leave none of it."""

    def anchor(self, seal: bytes) -> None:
        """Keep a copy of a seal that is already durable."""

    def read(self, offset: int, size: int) -> bytes:
        """Bytes as they are stored now."""

    def close(self) -> None:
        """Let go of the ledger."""


class FileStorage:
    """A ledger on disk. It owns two descriptors: the ledger's, which holds the lock, and the anchor's."""

    def __init__(self, path: Path, ledger: int, anchor: int) -> None:
        self.path = path
        self._ledger = ledger
        self._anchor = anchor
        self._lost: str | None = None

    def append(self, data: bytes, offset: int, *, sync: bool) -> None:
        if self._lost is None:
            try:
                written = 0
                while written < len(data):
                    written += os.pwrite(self._ledger, data[written:], offset + written)
            except OSError as error:
                self._undo(offset)
                hint = "What was recorded stands, and nothing further was done. Free some disk space, and go on."
                raise self._failure(error.strerror, hint) from None
            if sync:
                self._commit(offset)
        if self._lost is not None:
            raise self._failure(self._lost, f"Quit, mend the cause, and go on with: sayso --resume {self.path.stem}")

    def _commit(self, offset: int) -> None:
        try:
            _sync(self._ledger)
            if os.fstat(self._ledger).st_nlink == 0:
                self._lost = "the file was deleted or replaced"
        except OSError as error:
            # After a failed sync the kernel may have dropped earlier pages too, so no later sync would prove anything.
            self._undo(offset)
            self._lost = error.strerror

    def _undo(self, offset: int) -> None:
        try:
            os.ftruncate(self._ledger, offset)
        except OSError as error:
            self._lost = error.strerror

    def _failure(self, cause: str | None, hint: str) -> SaysoError:
        return SaysoError(Code.LEDGER_WRITE_FAILED, f"cannot write to {self.path}: {cause}", hint)

    def anchor(self, seal: bytes) -> None:
        with contextlib.suppress(OSError):  # The anchor may lag, so it needs neither a sync nor success.
            os.pwrite(self._anchor, seal.ljust(ANCHOR_BYTES), 0)

    def read(self, offset: int, size: int) -> bytes:
        return os.pread(self._ledger, size, offset)

    def close(self) -> None:
        os.close(self._anchor)
        os.close(self._ledger)


class MemoryStorage:
    """A ledger that ends with its session."""

    path = None

    def __init__(self, data: bytes) -> None:
        self._data = bytearray(data)

    def append(self, data: bytes, offset: int, *, sync: bool) -> None:
        self._data += data

    def anchor(self, seal: bytes) -> None:
        """Nobody else can cut these bytes."""

    def read(self, offset: int, size: int) -> bytes:
        return bytes(self._data[offset : offset + size])

    def close(self) -> None:
        """There is nothing to let go of."""

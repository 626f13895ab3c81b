"""Collect a command's output in bounded memory: its two ends for the model, and the whole in a file."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from sayso.disk.home import private_folder
from sayso.values.tool import MAX_SHOWN_BYTES, MAX_SHOWN_LINES

MAX_FILE_BYTES = 64 * 1024 * 1024
MAX_FOLDER_BYTES = 512 * 1024 * 1024

# What is left over holds the notice, which names a path, and the exit status.
_BYTES = MAX_SHOWN_BYTES - 5 * 1024
_LINES = MAX_SHOWN_LINES - 10
# The end of the output says most about how a command went.
_HEAD_BYTES, _HEAD_LINES = _BYTES // 5, _LINES // 5


class Capture:
    """The output of one command. A file is made in `folder` only if there is too much to show."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / f"{secrets.token_hex(4)}.txt"
        self._file: BinaryIO | None = None
        self._failure: str | None = None
        self._head = bytearray()
        self._tail = bytearray()
        self._size = 0
        self._saved = 0

    @property
    def path(self) -> Path:
        """The file, which may never be made."""
        return self._path

    def add(self, chunk: bytes) -> None:
        """Take the next piece of output."""
        self._size += len(chunk)
        self._head += chunk[: _BYTES - len(self._head)]
        self._tail += chunk
        if self._size > _BYTES:
            self._save()
            del self._tail[:-_BYTES]

    def latest(self) -> str:
        """The last few lines so far."""
        return last_lines(self._tail[-4096:])

    def finish(self) -> str:
        """Close the file, and return all the output or else its two ends around a notice of where the rest is."""
        # Measured after decoding, because a stray byte grows into three.
        head, tail = (part.decode(errors="replace").encode() for part in (self._head, self._tail))
        if self._size <= _BYTES and len(head) <= _BYTES and head.count(b"\n") < _LINES:
            return head.decode()
        self._save()
        if self._file:
            self._file.close()
        first = head[:_HEAD_BYTES].split(b"\n")
        last = tail[_HEAD_BYTES - _BYTES :].split(b"\n")
        # The pieces next to the cut are parts of lines. They stay only if nothing else would be left.
        first = (first[:-1] or first)[:_HEAD_LINES]
        last = (last[1:] if any(last[1:]) else last)[_HEAD_LINES - _LINES :]
        start, end = (b"\n".join(lines).decode(errors="ignore") for lines in (first, last))
        return f"{start}\n[The middle of {self._size:,} bytes of output is left out. {self._whereabouts()}]\n{end}"

    def _whereabouts(self) -> str:
        if self._failure:
            return f"It could not be saved: {self._failure}."
        if self._saved < self._size:
            return f"The first {self._saved:,} bytes are in {self._path}"
        return f"All of it is in {self._path}"

    def _save(self) -> None:
        """Write what has come since the last time, all of which is still in the tail."""
        if self._failure or self._saved == MAX_FILE_BYTES:
            return
        unsaved = self._tail[len(self._tail) - (self._size - self._saved) :][: MAX_FILE_BYTES - self._saved]
        try:
            if self._file is None:
                _make_room(private_folder(self._path.parent))
                self._file = self._path.open("xb")
            self._file.write(unsaved)
            self._file.flush()
            self._saved += len(unsaved)
        except OSError as error:
            # A full disk costs the copy, and not the command.
            self._failure = error.strerror or str(error)
            if self._file:
                with suppress(OSError):
                    self._file.close()
                with suppress(OSError):
                    self._path.unlink()


def last_lines(output: bytes | bytearray) -> str:
    """The end of some output, to show to the person."""
    return "\n".join(output.decode(errors="replace").splitlines()[-20:])


def _make_room(folder: Path) -> None:
    """Delete the oldest files until one more of the largest size fits."""
    room = MAX_FOLDER_BYTES - MAX_FILE_BYTES
    for path in sorted(folder.iterdir(), key=lambda path: path.stat().st_mtime_ns, reverse=True):
        room -= path.stat().st_size
        if room < 0:
            path.unlink()

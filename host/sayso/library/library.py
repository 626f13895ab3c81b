"""The library on disk: a source file and a note for each kept extension. Nothing here approves or runs one.

Keeping changes up to three files, and must happen whole or not at all. So it is first written down as one record.
It counts from the moment at which its pin is in config.toml, or at once if it has none. Readers lay a record that
counts over the files, and the next writer finishes or drops it. One lock orders them all.
"""

import ast
import errno
import fcntl
import io
import os
import stat
import tokenize
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from sayso.config.pins import read_pins, unpin, write_pin
from sayso.config.settings import Pin
from sayso.disk.files import locked, replace_file
from sayso.disk.home import Home, private_folder
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.record import Value
from sayso_approvals.revision import MAX_SOURCE_BYTES, check_id, digest


@dataclass(frozen=True)
class Kept:
    """A kept extension. It is `approved` if these very bytes are the ones that the person last approved."""

    id: str
    hash: str
    source: bytes
    origin: str
    approved: bool
    format: int
    """The format whose powers they approved."""

    @property
    def purpose(self) -> str:
        """Its docstring. Only the first statement is parsed, since the rest could take long."""
        with suppress(SyntaxError, ValueError, tokenize.TokenError), warnings.catch_warnings(action="ignore"):
            tokens = tokenize.generate_tokens(io.StringIO(self.source.decode("utf-8-sig"), newline=None).readline)
            first = next(each for each in tokens if each.type not in (tokenize.COMMENT, tokenize.NL))
            if first.type == tokenize.STRING and not first.string.lower().startswith(("f", "rf")):
                return ast.get_docstring(ast.parse(first.string)) or ""
        return ""  # It has none, or was edited by hand. Defining it will say what is wrong.


class _Note(Value):
    """What is stored beside a source. It holds the approved hash, so no change to the source can inherit it."""

    origin: str = ""
    approved: str | None = None
    format: int = 1


class _Keeping(Value):
    """A change that is under way."""

    extension: str
    source: str
    note: _Note
    pin: Pin | None = None


class Library:
    """One folder in the person's private state."""

    def __init__(self, home: Home) -> None:
        self.home = home
        self._folder = home.library / "extensions"
        self._record = home.library / "keeping.json"

    def entries(self) -> list[Kept]:
        """All that is kept, by id."""
        with self._reading():
            return list(self._entries().values())

    def with_pins(self) -> tuple[list[Kept], tuple[Pin, ...]]:
        """The entries and the pins, both as of one moment."""
        with self._reading():
            return list(self._entries().values()), read_pins(self.home)

    def keep(
        self,
        extension: str,
        source: bytes,
        *,
        approved: int | None,
        pin: Pin | None = None,
        may_replace: Callable[[Kept, tuple[Pin, ...]], None] = lambda kept, pins: None,
    ) -> None:
        """Keep a revision and its `pin`, unless `may_replace` raises. `approved` is the format of its approval."""
        with self._changing():
            before = self._entries().get(check_id(extension))
            same = before is not None and before.source == source
            if before and not same:
                may_replace(before, read_pins(self.home))
            origin = before.origin if before and same else "a session"
            note = _Note(origin=origin, approved=digest(source) if approved else None, format=approved or 1)
            self._change(_Keeping(extension=extension, source=source.decode(), note=note, pin=pin))

    def add(self, extension: str, source: bytes, origin: str) -> Kept:
        """Keep a valid source from elsewhere, unless other bytes have its id."""
        with self._changing():
            if (kept := self._entries().get(extension)) is None:
                note = _Note(origin=origin.encode(errors="replace").decode())
                self._change(_Keeping(extension=extension, source=source.decode(), note=note))
                return _kept(extension, source, note)
        if kept.source != source:
            hint = f"To replace it, first run: sayso extension forget {extension}"
            raise SaysoError(Code.NAME_CONFLICT, f"a different {extension} is already kept", hint)
        return kept

    def forget(self, extension: str) -> None:
        """Delete a kept extension and its pins. The pins go first, so that none is left without its bytes."""
        with self._changing(finish=False):
            try:
                self._finish()
            finally:
                unpinned = unpin(self.home, extension=extension)
            entries = self._entries()
            if extension in entries:
                for path in self._files(extension):
                    path.unlink(missing_ok=True)
            elif not unpinned:
                known = ", ".join(entries)
                hint = f"It has: {known}." if known else "It is empty. Keep an extension with: /extension keep ID"
                raise SaysoError(Code.NOT_FOUND, f"the library has no extension {extension[:80]!r}", hint)

    def mark(self, hash: str, format: int) -> None:
        """Note that the person approved these bytes in some session, with the powers of this format."""
        if any(kept.hash == hash and not (kept.approved and kept.format >= format) for kept in self.entries()):
            with self._changing():
                self._mark(hash, approved=hash, format=format)

    def withdraw(self, hash: str) -> bool:
        """Forget that the person approved these bytes, and remove their pins. Return whether there were any."""
        with self._changing(finish=False):
            try:
                self._finish()
                self._mark(hash)
            finally:  # No trouble with the library may leave a pin standing.
                unpinned = unpin(self.home, hash=hash)
        return unpinned

    def _mark(self, hash: str, approved: str | None = None, format: int = 1) -> None:
        for kept in self._entries().values():
            if kept.hash == hash:
                note = _Note(origin=kept.origin, approved=approved, format=format)
                replace_file(self._files(kept.id)[1], note.model_dump_json().encode())

    def _change(self, keeping: _Keeping) -> None:
        if not os.access(private_folder(self._folder), os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(self._folder))
        replace_file(self._record, keeping.model_dump_json().encode())
        try:
            if keeping.pin:
                write_pin(self.home, keeping.pin)
        except SaysoError:
            self._record.unlink()
            raise
        with suppress(OSError):  # It counts by now, and the next writer will finish it.
            self._finish()

    def _finish(self) -> None:
        if keeping := self._counting():
            source, note = self._files(keeping.extension)
            replace_file(source, keeping.source.encode())
            replace_file(note, keeping.note.model_dump_json().encode())
        self._record.unlink(missing_ok=True)

    def _counting(self) -> _Keeping | None:
        try:
            keeping = _Keeping.model_validate_json(self._record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return keeping if keeping.pin is None or keeping.pin in read_pins(self.home) else None

    def _entries(self) -> dict[str, Kept]:
        entries = {}
        for extension in (path.stem for path in self._folder.glob("*.py")):
            with suppress(OSError, SaysoError):
                source, note = self._files(extension)
                entries[extension] = _kept(extension, read_regular(source, MAX_SOURCE_BYTES), _read_note(note))
        if keeping := self._counting():
            entries[keeping.extension] = _kept(keeping.extension, keeping.source.encode(), keeping.note)
        return dict(sorted(entries.items()))

    def _files(self, extension: str) -> tuple[Path, Path]:
        return self._folder / f"{check_id(extension)}.py", self._folder / f"{extension}.json"

    @contextmanager
    def _reading(self) -> Iterator[None]:
        with on_disk(), locked(self.home.library, fcntl.LOCK_SH) if self.home.library.is_dir() else nullcontext():
            yield

    @contextmanager
    def _changing(self, *, finish: bool = True) -> Iterator[None]:
        with on_disk(), locked(private_folder(self.home.library)):
            if finish:
                self._finish()
            yield


def _kept(extension: str, source: bytes, note: _Note) -> Kept:
    return Kept(extension, digest(source), source, note.origin, note.approved == digest(source), note.format)


def _read_note(path: Path) -> _Note:
    try:
        return _Note.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return _Note()


def read_regular(path: Path, most: int) -> bytes:
    """A regular file's content, cut off one byte past `most`."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not a regular file", "Name a file or a folder.")
        return file.read(most + 1)


@contextmanager
def on_disk() -> Iterator[None]:
    """Give an OSError a code and a next step."""
    try:
        yield
    except OSError as error:
        message = f"{error.filename or 'the library'}: {error.strerror or error}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Check the path, its permissions and the free space.") from None

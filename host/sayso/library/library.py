"""The library on disk: a source file and a note for each kept extension. Nothing here approves or runs one.

An extension is kept for every workspace, or for one alone, where it hides any other with its id.

Keeping changes several files, and must happen whole or not at all. So it is first written down as one record.
It counts from the moment at which its pin is in config.toml, or at once if it has none. Readers lay a record that
counts over the files, and the next writer finishes or drops it. One lock orders them all.
"""

import ast
import errno
import fcntl
import io
import os
import tokenize
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from sayso.config.pins import read_pins, unpin, write_pin
from sayso.config.settings import Pin
from sayso.disk.files import locked, replace_file
from sayso.disk.home import Home, private_folder
from sayso.library.files import on_disk, read_regular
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
    workspace: str | None = None
    """The only workspace in which it is offered, if it is not for all."""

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
    workspace: str | None = None


class _Keeping(Value):
    """A change that is under way."""

    extension: str
    source: str
    note: _Note
    pin: Pin | None = None
    moved_from: tuple[str | None, ...] = ()
    """The workspace, or None for all, under which it is no longer kept."""


_Key = tuple[str, str | None]


class Library:
    """One folder in the person's private state."""

    def __init__(self, home: Home) -> None:
        self.home = home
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
        workspace: str | None = None,
        alone: bool = False,
        may_replace: Callable[[Kept, list[Pin]], None] = lambda kept, pins: None,
    ) -> None:
        """Keep a revision of a `workspace`, for all or for that `alone`. `approved` is the format of its approval.

        `may_replace` can refuse, given other bytes and the pins that would lose them.
        """
        with self._changing():
            entries, pins = self._entries(), read_pins(self.home)
            key, other = (check_id(extension), workspace if alone else None), (extension, None if alone else workspace)
            note = _Note(approved=digest(source) if approved else None, format=approved or 1, workspace=key[1])
            same = [each for each in map(entries.get, (key, other)) if each and each.source == source]
            after = entries | {key: _kept(extension, source, note)}
            # What it was kept as before goes, unless that is another version or is pinned in another workspace.
            pinned_elsewhere = any(
                each.workspace != workspace for each in pins_of(entries.get(other), entries.values(), pins)
            )
            moved = (
                other != key and other in entries and (not alone or (entries[other] in same and not pinned_elsewhere))
            )
            if moved:
                del after[other]
            for kept in entries.values():
                lost = [
                    each for each in pins_of(kept, entries.values(), pins) if not _has_its_bytes(each, after.values())
                ]
                may_replace(kept, lost)
            note = note.model_copy(update={"origin": same[0].origin if same else "a session"})
            moved_from = (other[1],) * moved
            self._change(
                _Keeping(extension=extension, source=source.decode(), note=note, pin=pin, moved_from=moved_from)
            )

    def add(
        self, extension: str, source: bytes, origin: str, workspace: str | None = None, over: str | None = None
    ) -> Kept:
        """Keep a valid source from elsewhere, and return what then has its id. It replaces only the hash `over`."""
        with self._changing():
            kept = self._entries().get((extension, workspace))
            if kept is None or kept.hash == over:
                note = _Note(origin=origin.encode(errors="replace").decode(), workspace=workspace)
                self._change(_Keeping(extension=extension, source=source.decode(), note=note))
                return _kept(extension, source, note)
        return kept

    def forget(self, extension: str, workspace: str | None = None) -> None:
        """Delete what a workspace is offered under an id, and its pins. They go first, so that none lacks its bytes."""
        with self._changing(finish=False):
            own: list[str] = []
            try:
                self._finish()
                own = [each for id, each in self._entries() if id == extension and each]
            finally:
                place = workspace if workspace in own else None
                unpinned = unpin(self.home, extension=extension, workspace=place, apart_from=() if place else own)
            entries = self._entries()
            if (extension, place) in entries:
                self._delete(extension, place)
            elif own and not unpinned:
                message = f"{extension} is kept only for {', '.join(own)}"
                raise SaysoError(Code.NOT_FOUND, message, "Name the workspace with --workspace.")
            elif not unpinned:
                known = ", ".join(dict.fromkeys(id for id, _ in entries))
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
                self._write_note(
                    kept.id, _Note(origin=kept.origin, approved=approved, format=format, workspace=kept.workspace)
                )

    def _write_note(self, extension: str, note: _Note) -> None:
        replace_file(self._files(extension, note.workspace)[1], note.model_dump_json(exclude_none=True).encode())

    def _change(self, keeping: _Keeping) -> None:
        if not os.access(folder := private_folder(self._folder(keeping.note.workspace)), os.W_OK):
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), str(folder))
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
            replace_file(self._files(keeping.extension, keeping.note.workspace)[0], keeping.source.encode())
            self._write_note(keeping.extension, keeping.note)
            for workspace in keeping.moved_from:
                self._delete(keeping.extension, workspace)
        self._record.unlink(missing_ok=True)

    def _delete(self, extension: str, workspace: str | None) -> None:
        for path in self._files(extension, workspace):
            path.unlink(missing_ok=True)

    def _counting(self) -> _Keeping | None:
        try:
            keeping = _Keeping.model_validate_json(self._record.read_bytes())
        except (FileNotFoundError, ValueError):
            return None
        return keeping if keeping.pin is None or keeping.pin in read_pins(self.home) else None

    def _entries(self) -> dict[_Key, Kept]:
        entries = {}
        for path in (*self._folder(None).glob("*.py"), *self.home.library.glob("workspaces/*/*.py")):
            with suppress(OSError, SaysoError):
                note = _read_note(path.with_suffix(".json"))
                if path == self._files(path.stem, note.workspace)[0]:  # A lost note must not offer it everywhere.
                    entries[path.stem, note.workspace] = _kept(path.stem, read_regular(path, MAX_SOURCE_BYTES), note)
        if keeping := self._counting():
            extension, note = keeping.extension, keeping.note
            entries[extension, note.workspace] = _kept(extension, keeping.source.encode(), note)
            for workspace in keeping.moved_from:
                entries.pop((extension, workspace), None)
        return dict(sorted(entries.items(), key=lambda entry: (entry[0][0], entry[0][1] or "")))

    def _folder(self, workspace: str | None) -> Path:
        return self.home.library / (f"workspaces/{digest(os.fsencode(workspace))}" if workspace else "extensions")

    def _files(self, extension: str, workspace: str | None) -> tuple[Path, Path]:
        source = self._folder(workspace) / f"{check_id(extension)}.py"
        return source, source.with_suffix(".json")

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
    hash = digest(source)
    return Kept(extension, hash, source, note.origin, note.approved == hash, note.format, note.workspace)


def offered(entries: Iterable[Kept], workspace: str) -> dict[str, Kept]:
    """What a workspace gets under each id."""
    shared_first = sorted(entries, key=lambda kept: (kept.id, kept.workspace is not None))
    return {kept.id: kept for kept in shared_first if kept.workspace in (None, workspace)}


def pins_of(kept: Kept | None, entries: Collection[Kept], pins: Iterable[Pin]) -> list[Pin]:
    """The pins that start this very entry."""
    named = (pin for pin in pins if kept and (pin.extension, pin.hash) == (kept.id, kept.hash))
    return [pin for pin in named if offered(entries, pin.workspace).get(pin.extension) == kept]


def _has_its_bytes(pin: Pin, entries: Iterable[Kept]) -> bool:
    kept = offered(entries, pin.workspace).get(pin.extension)
    return kept is not None and kept.hash == pin.hash


def _read_note(path: Path) -> _Note:
    try:
        return _Note.model_validate_json(path.read_bytes())
    except (OSError, ValueError):
        return _Note()

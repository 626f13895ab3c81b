"""The extensions that a person keeps between sessions. Nothing here approves or runs one."""

import ast
import asyncio
import os
import re
import stat
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sayso.config.pins import unpin
from sayso.disk.files import replace_file
from sayso.disk.home import Home, private_folder
from sayso.extensions.cloning import GIT_URL, clone, inside
from sayso.values.skill import decode, parse
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.manifest import Reserved
from sayso_approvals.reading import read_manifest
from sayso_approvals.record import Value
from sayso_approvals.revision import MAX_SOURCE_BYTES, check_id, digest

MAX_SKILL_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Kept:
    """A kept extension. It is `approved` if these very bytes are the ones that the person last approved."""

    id: str
    hash: str
    source: bytes
    purpose: str
    origin: str
    approved: bool


@dataclass(frozen=True)
class Added:
    """What `add` took in: extensions, the names of skills, and a line for each thing left out, with the reason."""

    extensions: tuple[Kept, ...] = ()
    skills: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


class _Note(Value):
    """What is stored beside a source. It holds the approved hash, so no change to the source can inherit it."""

    origin: str = ""
    approved: str | None = None


class Library:
    """One folder in the person's private state, with a source file and a note for each extension."""

    def __init__(self, home: Home, reserved: Reserved) -> None:
        self._home = home
        self._reserved = reserved
        self._folder = home.library / "extensions"

    def keep(self, extension: str, source: bytes, *, approved: bool) -> Kept:
        """Keep a revision, in place of whatever was kept under its id."""
        read_manifest(check_id(extension), source, self._reserved)
        before = self._find(extension)
        origin = before.origin if before and before.source == source else "a session"
        return self._store(extension, source, origin, approved=approved)

    def entries(self) -> list[Kept]:
        """All that is kept, by id."""
        return [kept for name in sorted(path.stem for path in self._folder.glob("*.py")) if (kept := self._find(name))]

    def get(self, extension: str) -> Kept:
        """The kept extension with this id."""
        if kept := self._find(extension):
            return kept
        known = ", ".join(kept.id for kept in self.entries())
        hint = f"It has: {known}." if known else "It is empty. Keep an extension with: /extension keep ID"
        raise SaysoError(Code.NOT_FOUND, f"the library has no extension {extension[:80]!r}", hint)

    def forget(self, extension: str) -> None:
        """Delete a kept extension and its pins."""
        if unpin(self._home, extension=extension) and not self._find(extension):
            return
        path = self._path(self.get(extension).id)
        with _on_disk():
            path.with_suffix(".json").unlink(missing_ok=True)
            path.unlink(missing_ok=True)

    def mark(self, hash: str, *, approved: bool) -> None:
        """Note that the person approved these bytes in some session, or took that back."""
        for kept in self.entries():
            if kept.hash == hash and kept.approved != approved:
                self._note(kept.id, _Note(origin=kept.origin, approved=hash if approved else None))

    async def add(self, source: str, workspace: Path) -> Added:
        """Take in a file, a folder that bundles extensions and skills, or a git repository that does."""
        workspace = workspace.resolve()
        if not source.strip() or "\0" in unquote(source):
            raise SaysoError(Code.USAGE, f"{source[:80]!r} names nothing to add", "Name a file, a folder or a git URL.")
        with _on_disk():
            # git obeys the settings of the repository that it reads, so it is never pointed at a workspace.
            if (local := re.fullmatch(r"file://[^/]*(/.*)", source)) and inside(unquote(local[1]), workspace):
                source = unquote(local[1])
            if GIT_URL.fullmatch(source):
                origin = re.sub(r"(?<=://)[^/]*@", "", source)  # It may be a password or a token.
                with tempfile.TemporaryDirectory(dir=private_folder(self._home.library), prefix=".") as folder:
                    checkout = await clone(source, origin, Path(folder), workspace)
                    return await asyncio.to_thread(self._add_bundle, checkout, origin)
            path = workspace / os.path.expanduser(source)
            if path.is_dir():
                return await asyncio.to_thread(self._add_bundle, path.resolve(), str(path.resolve()))
            content = _read(Path(os.path.realpath(path)), MAX_SOURCE_BYTES)
            read_manifest(check_id(path.stem), content, self._reserved)
            return Added((self._add_extension(path.stem, content, str(path)),))

    def _add_bundle(self, root: Path, origin: str) -> Added:
        extensions, skills, skipped = [], [], []
        for path in _members(root):
            try:
                with _on_disk():
                    if path.is_symlink():
                        raise SaysoError(Code.FILE_UNREADABLE, "it is a symbolic link, which is not followed")
                    if path.is_dir():
                        skills.append(self._add_skill(path))
                        continue
                    content = _read(path, MAX_SOURCE_BYTES)
                    if not read_manifest(check_id(path.stem), content, self._reserved).registration():
                        raise SaysoError(Code.SOURCE_INVALID, "it offers no tool, prompt, hook or command")
                    extensions.append(self._add_extension(path.stem, content, origin))
            except SaysoError as error:
                reason = f"{error.message}. {' '.join(error.hint.splitlines())}".strip()
                skipped.append(f"{path.relative_to(root)}: {reason}")
        if not (extensions or skills or skipped):
            hint = "Extensions are .py files at its top or in extensions/. A skill is a folder with a SKILL.md."
            raise SaysoError(Code.NOT_FOUND, f"{origin} holds no extension or skill", hint)
        return Added(tuple(extensions), tuple(skills), tuple(skipped))

    def _add_extension(self, extension: str, source: bytes, origin: str) -> Kept:
        kept = self._find(extension)
        if kept and kept.source != source:
            hint = f"To replace it, first run: sayso extension forget {extension}"
            raise SaysoError(Code.NAME_CONFLICT, f"a different {extension} is already kept", hint)
        return kept or self._store(extension, source, origin, approved=False)

    def _add_skill(self, folder: Path) -> str:
        files, target = _skill_files(folder), self._home.skills / folder.name
        text, _ = files.get(Path("SKILL.md"), (b"", False))
        parse(decode(text), target / "SKILL.md")  # Otherwise every later session would warn of it.
        if os.path.lexists(target):
            if _skill_files(target) != files:
                message = f"a different skill {folder.name} is already there"
                raise SaysoError(Code.NAME_CONFLICT, message, f"To replace it, first delete {target}")
            return folder.name
        with tempfile.TemporaryDirectory(dir=private_folder(self._home.skills), prefix=".") as staging:
            for name, (content, executable) in files.items():
                path = Path(staging, "skill", name)
                private_folder(path.parent)
                path.write_bytes(content)
                path.chmod(0o700 if executable else 0o600)
            Path(staging, "skill").rename(target)
        return folder.name

    def _path(self, extension: str) -> Path:
        return self._folder / f"{check_id(extension)}.py"

    def _find(self, extension: str) -> Kept | None:
        try:
            path = self._path(extension)
            source = _read(path, MAX_SOURCE_BYTES)
        except (OSError, SaysoError):
            return None
        try:
            note = _Note.model_validate_json(path.with_suffix(".json").read_bytes())
        except (OSError, ValueError):
            note = _Note()
        return Kept(extension, digest(source), source, _purpose(source), note.origin, note.approved == digest(source))

    def _store(self, extension: str, source: bytes, origin: str, *, approved: bool) -> Kept:
        origin = origin.encode(errors="replace").decode()
        self._note(extension, _Note(origin=origin, approved=digest(source) if approved else None))
        with _on_disk():
            replace_file(self._path(extension), source)
        return Kept(extension, digest(source), source, _purpose(source), origin, approved)

    def _note(self, extension: str, note: _Note) -> None:
        with _on_disk():
            replace_file(self._path(extension).with_suffix(".json"), note.model_dump_json().encode())


def _purpose(source: bytes) -> str:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.get_docstring(ast.parse(source.decode("utf-8-sig"))) or ""
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return ""  # It was edited by hand. Defining it will say what is wrong.


def _members(root: Path) -> Iterator[Path]:
    """A bundle's .py files and skill folders, and any link that stands where they are looked for."""
    if os.path.lexists(root / "SKILL.md"):
        yield root
    for folder in (root, root / "extensions", root / "skills"):
        if folder.is_dir() and not folder.is_symlink():
            for path in sorted(folder.iterdir()):
                if path.name.startswith("."):
                    continue
                if path.is_symlink() or (os.path.lexists(path / "SKILL.md") if path.is_dir() else path.suffix == ".py"):
                    yield path


def _skill_files(folder: Path) -> dict[Path, tuple[bytes, bool]]:
    """The content of each file, and whether it is a program. Hidden files, such as .git and .env, stay behind."""
    files, room = {}, MAX_SKILL_BYTES
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for path in (Path(parent, name) for name in (*folders, *names) if not name.startswith(".")):
            if path.is_symlink():
                raise SaysoError(Code.FILE_UNREADABLE, f"{path.name} in it is a symbolic link, which is not followed")
            if not path.is_dir():
                content = _read(path, room)
                if (room := room - len(content)) < 0:
                    raise SaysoError(Code.LIMIT_EXCEEDED, f"it is over the limit of {MAX_SKILL_BYTES // 2**20} MiB")
                files[path.relative_to(folder)] = content, bool(path.stat().st_mode & stat.S_IXUSR)
    return files


def _read(path: Path, most: int) -> bytes:
    """A regular file's content, cut off one byte past `most`."""
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise SaysoError(Code.FILE_UNREADABLE, f"{path} is not a regular file", "Name a file or a folder.")
        return file.read(most + 1)


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = f"{error.filename or 'the library'}: {error.strerror or error}"
        raise SaysoError(Code.FILE_UNREADABLE, message, "Check the path, its permissions and the free space.") from None

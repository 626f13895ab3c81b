"""`sayso extension add`: take extensions and skills into the library from a file, a folder or a repository."""

import asyncio
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from sayso.disk.home import Home, private_folder
from sayso.extensions.reserved import RESERVED
from sayso.library.cloning import GIT_URL, clone, inside
from sayso.library.examples import examples
from sayso.library.files import on_disk, read_regular
from sayso.library.library import Kept, Library, pins_of
from sayso.values.skill import decode, parse
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import suggest
from sayso_approvals.reading import read_manifest
from sayso_approvals.review import diff
from sayso_approvals.revision import MAX_SOURCE_BYTES, check_id, digest

MAX_SKILL_BYTES = 16 * 1024 * 1024

_Files = dict[Path, tuple[bytes, bool]]
"""The content of each file of a skill, and whether it is a program."""


@dataclass(frozen=True)
class Update:
    """Another version of an extension or a skill that is there already. Nothing changes until someone calls `take`."""

    name: str
    hash: str
    diff: str
    notes: tuple[str, ...]
    take: Callable[[], None]


@dataclass(frozen=True)
class Added:
    """What `add` took in: extensions, the names of skills, and a line for each thing left out, with the reason."""

    extensions: tuple[Kept, ...] = ()
    skills: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    updates: tuple[Update, ...] = ()


async def add(
    library: Library, source: str, workspace: Path, *, here: bool = False, writable: Sequence[Path] = ()
) -> Added:
    """Take in a file, an example, or a folder or git repository of extensions and skills: for all, or only `here`.

    No program or setting is taken from the workspace, or from what else is `writable` for a model.
    """
    workspace = workspace.resolve()
    writable = [workspace, *writable]
    only = str(workspace) if here else None
    if not source.strip() or "\0" in unquote(source):
        raise SaysoError(Code.USAGE, f"{source[:80]!r} names nothing to add", "Name a file, a folder or a git URL.")
    with on_disk():
        # git obeys the settings of the repository that it reads, so it is never pointed at a workspace.
        if (local := re.fullmatch(r"file://[^/]*(/.*)", source)) and inside(unquote(local[1]), writable):
            source = unquote(local[1])
        if GIT_URL.fullmatch(source):
            origin = re.sub(r"(?<=://)[^/]*@", "", source)  # It may be a password or a token.
            with tempfile.TemporaryDirectory(dir=private_folder(library.home.library), prefix=".") as folder:
                checkout = await clone(source, origin, Path(folder), writable)
                return await asyncio.to_thread(_add_bundle, library, checkout, origin, only)
        path = workspace / os.path.expanduser(source)
        if re.fullmatch(r"[\w-]+", source) and not os.path.lexists(path):
            if source not in (known := examples()):
                raise SaysoError(
                    Code.FILE_UNREADABLE, f"there is no file or example {source}", suggest(source, [*known])
                )
            path = known[source]
        if path.is_dir():
            return await asyncio.to_thread(_add_bundle, library, path.resolve(), str(path.resolve()), only)
        content = read_regular(Path(os.path.realpath(path)), MAX_SOURCE_BYTES)
        read_manifest(check_id(path.stem), content, RESERVED)
        found = _add_extension(library, path.stem, content, str(path), only)
        return Added(updates=(found,)) if isinstance(found, Update) else Added((found,))


def _add_bundle(library: Library, root: Path, origin: str, only: str | None) -> Added:
    found: list[Kept | str | Update] = []
    skipped, names = [], set()
    for path in _members(root):
        try:
            with on_disk():
                if path.is_symlink():
                    raise SaysoError(Code.FILE_UNREADABLE, "it is a symbolic link, which is not followed")
                if path.name in names:
                    raise SaysoError(Code.NAME_CONFLICT, f"the bundle has a different {path.stem} too")
                if path.is_dir():
                    if only:
                        raise SaysoError(
                            Code.USAGE, "skills are not kept for one workspace", "Put it in .agents/skills."
                        )
                    found.append(_add_skill(library.home, path))
                else:
                    content = read_regular(path, MAX_SOURCE_BYTES)
                    if not read_manifest(check_id(path.stem), content, RESERVED).registration():
                        raise SaysoError(Code.SOURCE_INVALID, "it offers no tool, prompt, hook or command")
                    found.append(_add_extension(library, path.stem, content, origin, only))
                names.add(path.name)
        except SaysoError as error:
            reason = f"{error.message}. {' '.join(error.hint.splitlines())}".strip()
            skipped.append(f"{path.relative_to(root)}: {reason}")
    if not (found or skipped):
        hint = "Extensions are .py files at its top or in extensions/. A skill is a folder with a SKILL.md."
        raise SaysoError(Code.NOT_FOUND, f"{origin} holds no extension or skill", hint)
    return Added(
        tuple(each for each in found if isinstance(each, Kept)),
        tuple(each for each in found if isinstance(each, str)),
        tuple(skipped),
        tuple(each for each in found if isinstance(each, Update)),
    )


def _add_extension(library: Library, extension: str, source: bytes, origin: str, only: str | None) -> Kept | Update:
    if (kept := library.add(extension, source, origin, only)).source == source:
        return kept

    def take() -> None:
        if library.add(extension, source, origin, only, over=kept.hash).source != source:
            raise SaysoError(Code.NAME_CONFLICT, f"the kept {extension} has changed meanwhile", "Add it again.")

    notes = ["The new version is not approved: a session will show its review."]
    notes += [f"The kept one came from {kept.origin}."] * (kept.origin not in ("", origin))
    for pin in pins_of(kept, *library.with_pins()):
        waiting = ", and tool calls will wait for that" * (pin.guard is not False)
        notes.append(f"In {pin.workspace} it will not start until you approve and pin it again{waiting}.")
    return Update(extension, digest(source), diff(kept.source, source, ("kept", "new")), tuple(notes), take)


def _add_skill(home: Home, folder: Path) -> str | Update:
    files, target = _skill_files(folder), home.skills / folder.name
    text, _ = files.get(Path("SKILL.md"), (b"", False))
    parse(decode(text), target / "SKILL.md")  # Otherwise every later session would warn of it.
    if not os.path.lexists(target):
        _install_skill(target, files)
    elif (old := _skill_files(target)) != files:
        if target.is_symlink() or any(target.rglob(".*")):  # It is more than `add` put there.
            message = f"a different skill {folder.name} is already there"
            raise SaysoError(Code.NAME_CONFLICT, message, f"To replace it, first delete {target}")
        changed = (name for name in sorted({*old, *files}) if old.get(name) != files.get(name))
        hash = digest(repr(sorted((str(name), digest(data), runs) for name, (data, runs) in files.items())).encode())
        notes = ("A skill needs no approval: the model gets it as it is.",)
        changes = "\n".join(_change(name, old, files) for name in changed)
        return Update(f"the skill {folder.name}", hash, changes, notes, partial(_install_skill, target, files))
    return folder.name


def _change(name: Path, old: _Files, new: _Files) -> str:
    before, after = (files.get(name, (b"", False))[0] for files in (old, new))
    text = "" if b"\0" in before + after else diff(before, after, (f"kept/{name}", f"new/{name}"))
    return text or f"{str(name)!r} differs, in no line of text."


def _install_skill(target: Path, files: _Files) -> None:
    with on_disk(), tempfile.TemporaryDirectory(dir=private_folder(target.parent), prefix=".") as staging:
        for name, (content, executable) in files.items():
            path = Path(staging, "skill", name)
            private_folder(path.parent)
            path.write_bytes(content)
            path.chmod(0o700 if executable else 0o600)
        if target.exists():
            target.rename(Path(staging, "old"))
        Path(staging, "skill").rename(target)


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


def _skill_files(folder: Path) -> _Files:
    """A skill's files. Hidden files, such as .git and .env, stay behind."""
    files, room = {}, MAX_SKILL_BYTES
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for path in (Path(parent, name) for name in (*folders, *names) if not name.startswith(".")):
            if path.is_symlink():
                raise SaysoError(Code.FILE_UNREADABLE, f"{path.name} in it is a symbolic link, which is not followed")
            if not path.is_dir():
                content = read_regular(path, room)
                if (room := room - len(content)) < 0:
                    raise SaysoError(Code.LIMIT_EXCEEDED, f"it is over the limit of {MAX_SKILL_BYTES // 2**20} MiB")
                files[path.relative_to(folder)] = content, bool(path.stat().st_mode & stat.S_IXUSR)
    return files

"""`sayso extension add`: take extensions and skills into the library from a file, a folder or a repository."""

import asyncio
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from sayso.disk.home import Home, private_folder
from sayso.extensions.reserved import RESERVED
from sayso.library.cloning import GIT_URL, clone, inside
from sayso.library.examples import examples
from sayso.library.library import Kept, Library, on_disk, read_regular
from sayso.values.skill import decode, parse
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.problems import suggest
from sayso_approvals.reading import read_manifest
from sayso_approvals.revision import MAX_SOURCE_BYTES, check_id

MAX_SKILL_BYTES = 16 * 1024 * 1024


@dataclass(frozen=True)
class Added:
    """What `add` took in: extensions, the names of skills, and a line for each thing left out, with the reason."""

    extensions: tuple[Kept, ...] = ()
    skills: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


async def add(library: Library, source: str, workspace: Path) -> Added:
    """Take in a file, an example, a folder that bundles extensions and skills, or a git repository that does."""
    workspace = workspace.resolve()
    if not source.strip() or "\0" in unquote(source):
        raise SaysoError(Code.USAGE, f"{source[:80]!r} names nothing to add", "Name a file, a folder or a git URL.")
    with on_disk():
        # git obeys the settings of the repository that it reads, so it is never pointed at a workspace.
        if (local := re.fullmatch(r"file://[^/]*(/.*)", source)) and inside(unquote(local[1]), workspace):
            source = unquote(local[1])
        if GIT_URL.fullmatch(source):
            origin = re.sub(r"(?<=://)[^/]*@", "", source)  # It may be a password or a token.
            with tempfile.TemporaryDirectory(dir=private_folder(library.home.library), prefix=".") as folder:
                checkout = await clone(source, origin, Path(folder), workspace)
                return await asyncio.to_thread(_add_bundle, library, checkout, origin)
        path = workspace / os.path.expanduser(source)
        if re.fullmatch(r"[\w-]+", source) and not os.path.lexists(path):
            if source not in (known := examples()):
                raise SaysoError(
                    Code.FILE_UNREADABLE, f"there is no file or example {source}", suggest(source, [*known])
                )
            path = known[source]
        if path.is_dir():
            return await asyncio.to_thread(_add_bundle, library, path.resolve(), str(path.resolve()))
        content = read_regular(Path(os.path.realpath(path)), MAX_SOURCE_BYTES)
        read_manifest(check_id(path.stem), content, RESERVED)
        return Added((library.add(path.stem, content, str(path)),))


def _add_bundle(library: Library, root: Path, origin: str) -> Added:
    extensions, skills, skipped = [], [], []
    for path in _members(root):
        try:
            with on_disk():
                if path.is_symlink():
                    raise SaysoError(Code.FILE_UNREADABLE, "it is a symbolic link, which is not followed")
                if path.is_dir():
                    skills.append(_add_skill(library.home, path))
                    continue
                content = read_regular(path, MAX_SOURCE_BYTES)
                if not read_manifest(check_id(path.stem), content, RESERVED).registration():
                    raise SaysoError(Code.SOURCE_INVALID, "it offers no tool, prompt, hook or command")
                extensions.append(library.add(path.stem, content, origin))
        except SaysoError as error:
            reason = f"{error.message}. {' '.join(error.hint.splitlines())}".strip()
            skipped.append(f"{path.relative_to(root)}: {reason}")
    if not (extensions or skills or skipped):
        hint = "Extensions are .py files at its top or in extensions/. A skill is a folder with a SKILL.md."
        raise SaysoError(Code.NOT_FOUND, f"{origin} holds no extension or skill", hint)
    return Added(tuple(extensions), tuple(skills), tuple(skipped))


def _add_skill(home: Home, folder: Path) -> str:
    files, target = _skill_files(folder), home.skills / folder.name
    text, _ = files.get(Path("SKILL.md"), (b"", False))
    parse(decode(text), target / "SKILL.md")  # Otherwise every later session would warn of it.
    if os.path.lexists(target):
        if _skill_files(target) != files:
            message = f"a different skill {folder.name} is already there"
            raise SaysoError(Code.NAME_CONFLICT, message, f"To replace it, first delete {target}")
        return folder.name
    with tempfile.TemporaryDirectory(dir=private_folder(home.skills), prefix=".") as staging:
        for name, (content, executable) in files.items():
            path = Path(staging, "skill", name)
            private_folder(path.parent)
            path.write_bytes(content)
            path.chmod(0o700 if executable else 0o600)
        Path(staging, "skill").rename(target)
    return folder.name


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
                content = read_regular(path, room)
                if (room := room - len(content)) < 0:
                    raise SaysoError(Code.LIMIT_EXCEEDED, f"it is over the limit of {MAX_SKILL_BYTES // 2**20} MiB")
                files[path.relative_to(folder)] = content, bool(path.stat().st_mode & stat.S_IXUSR)
    return files

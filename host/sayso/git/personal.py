"""The person's own git settings, copied into the shell's home without whatever runs a program or holds a credential.

Each `includeIf` is copied as it stands, so the confined git decides which apply, and the host opens no repository.
"""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from sayso.git import entries
from sayso.git.config import MOST_INCLUDES, Configs, Setting, render
from sayso.git.harmless import CARRIED
from sayso.sandbox import Boundary, toolchains
from sayso.sandbox.paths import inside

_FILES = {"core.excludesfile": "ignore", "core.attributesfile": "attributes"}
"""The settings that name a file of patterns, and the file that git takes without them."""
_PLAIN_START = re.compile(r"(/[^/*?[\\]+(?=/|$))*")


class Copier:
    """Makes one copy, in a new `home`. It opens nothing that lies in `writable`, or is reached through it."""

    def __init__(self, configs: Configs, boundary: Boundary, writable: Sequence[str], home: Path) -> None:
        self._configs = configs
        self._boundary = boundary
        self._writable = writable
        self._home = home
        self._count = 0

    def run(self) -> None:
        """Write `.gitconfig`, and the files that it names."""
        defaults = [Setting(key, os.path.join(self._configs.folder, name)) for key, name in _FILES.items()]
        settings = [copy for each in defaults if os.path.exists(each.value or "") for copy in self._carry(each, "", 0)]
        settings += [each for file in self._configs.personal for each in self._settings(file, 0)]
        (self._home / ".gitconfig").write_bytes(render(settings))

    def _settings(self, file: str, depth: int) -> list[Setting]:
        if not toolchains.trusted(file, self._writable):  # The confined git can read that for itself.
            return [Setting("include.path", os.path.realpath(file))]
        found = self._configs.parse(text) if (text := self._read(file)) else None
        return [copy for setting in found or () for copy in self._carry(setting, file, depth)]

    def _carry(self, setting: Setting, file: str, depth: int) -> list[Setting]:
        key, path = setting.key, self._configs.expand(setting.value or "")
        if setting.includes and path and depth < MOST_INCLUDES - 1:
            included = self._settings(os.path.join(os.path.dirname(file), path), depth + 1)
            return [Setting(self._condition(key, file), self._saved(render(included)))] if included else []
        if key in _FILES:
            own = os.path.isabs(path) and toolchains.trusted(path, self._writable)
            return [Setting(key, self._saved(self._read(path)) if own else path)]
        if key == "core.hookspath":  # git would fail on hooks that it can see and cannot read.
            return [Setting(key, os.devnull if os.path.isabs(path) and not inside(path, self._writable) else path)]
        return [setting] if setting in CARRIED else []

    def _condition(self, key: str, file: str) -> str:
        """`~/` and `./` would mean other folders in the copy, and the shell reaches the workspace through no link."""
        kind, _, pattern = key.removesuffix(".path").partition(":")
        if not (kind.startswith("includeif.gitdir") and pattern.startswith(("~/", "./", "/"))):
            return key
        start = {"~": self._configs.home, ".": os.path.dirname(os.path.realpath(file))}.get(pattern[0], "")
        pattern = pattern[pattern.index("/") :]
        wild = _PLAIN_START.sub("", pattern, count=1)
        folder = os.path.realpath(start + pattern.removesuffix(wild) or "/")
        literal = "".join(f"\\{each}" if each in "*?[\\" else each for each in folder)
        return f"{kind}:{literal.rstrip('/')}{wild}.path"

    def _read(self, file: str) -> bytes:
        path = os.path.realpath(file)
        hidden = self._boundary.private(path) or (self._boundary.hiding and self._boundary.hiding.covers(Path(path)))
        entry = None if hidden else entries.read(path)
        return entry.data if entry and entry.kind == "file" else b""

    def _saved(self, content: bytes) -> str:
        self._count += 1
        (file := self._home / f".gitconfig-{self._count}").write_bytes(content)
        return str(file)

"""The shell's surroundings: a private home and temporary folder, and an environment without the person's secrets."""

import asyncio
import contextlib
import os
import secrets
import subprocess
from collections.abc import Mapping
from pathlib import Path

from sayso.disk.home import private_folder
from sayso.disk.scratch import remove_tree
from sayso.sandbox import Sandbox

_INHERITED = (
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "TZ", "USER", "LOGNAME"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"),
)
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# There is no terminal, so nothing may page, colour or prompt.
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_GIT_SECONDS = 5
_LONGEST_TMPDIR = 64  # The path of a Unix socket has 107 bytes, and libraries add some 35 of their own.


class ShellHome:
    """Two folders under `root` that last from the session's first command to its end."""

    def __init__(self, root: Path, workspace: Path, sandbox: Sandbox, environ: Mapping[str, str]) -> None:
        self._root = root
        self._workspace = workspace
        self._sandbox = sandbox
        self._environ = environ
        self._making = asyncio.Lock()
        self._made = False
        self._home, self._tmp = self.folders = (root / "home", root / "tmp")
        self._short_root: Path | None = None

    async def make(self) -> None:
        """Create the folders if they are not there, with the person's name and email for git."""
        async with self._making:
            if self._made and all(folder.is_dir() for folder in self.folders):
                return
            # What a crashed session left may hold links, which the host must not write through.
            await asyncio.to_thread(self.remove)
            identity = await asyncio.to_thread(self._git_identity)
            private_folder(self._tmp)
            if len(bytes(self._tmp)) > _LONGEST_TMPDIR:
                with contextlib.suppress(OSError):  # Only sockets need it.
                    (link := Path(f"/tmp/sayso-{secrets.token_hex(6)}")).symlink_to(self._root)
                    self._short_root = link
            with (private_folder(self._home) / ".gitconfig").open("xb") as file:
                file.write(identity)
            self._made = True

    def remove(self) -> None:
        """Delete the folders, also where a command has made parts read-only, as Go does with its cache."""
        self._made = False
        remove_tree(self._root)
        if link := self._short_root:
            self._short_root = None
            link.unlink(missing_ok=True)

    def environment(self, *, network: bool) -> dict[str, str]:
        """A command's whole environment. Variables get in by name only, so no key can."""
        environ = {"LANG": "C.UTF-8"} | self._pick(*_INHERITED)
        if network:
            # An address with "@" in it carries a password.
            environ |= {name: value for name, value in self._pick(*_PROXIES).items() if "@" not in value}
        tmp = (self._short_root or self._root) / self._tmp.name  # It is no link itself, or `find` would not enter it.
        places = {"HOME": str(self._home), "TMPDIR": str(tmp), "PATH": self._sandbox.search_path(self._workspace)}
        return environ | _UNATTENDED | places

    def _pick(self, *names: str) -> dict[str, str]:
        return {name: self._environ[name] for name in names if name in self._environ}

    def _git_identity(self) -> bytes:
        """A git configuration with the name and email from the person's own, and nothing else of it."""
        git = self._sandbox.find_program("git", (self._workspace,))
        if git is None:
            return b""
        # GIT_DIR keeps git from finding a repository above the folder, whose configuration a model may have written.
        environ = self._pick("HOME", "XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL") | {"GIT_DIR": os.devnull}
        try:
            listing = subprocess.run(
                [git, "config", "--null", "--get-regexp", r"^user\.(name|email)$"],
                cwd=private_folder(self._root),
                env=environ,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_GIT_SECONDS,
            ).stdout
        except (OSError, subprocess.TimeoutExpired):
            return b""  # git itself says what is missing, if a command needs it.
        lines = [b"[user]\n"]
        for entry in filter(None, listing.split(b"\0")):
            key, _, value = entry.partition(b"\n")
            quoted = value.replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
            lines.append(b'\t%s = "%s"\n' % (key.removeprefix(b"user."), quoted))
        return b"".join(lines)

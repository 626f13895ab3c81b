"""The shell's private folders, and an environment that points at them and holds none of the person's secrets."""

import asyncio
import contextlib
import os
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from sayso.coding.shell_caches import ShellCaches
from sayso.config.shell import is_reserved
from sayso.disk.files import open_folder
from sayso.disk.home import private_folder
from sayso.disk.scratch import remove_tree
from sayso.sandbox.view import TMP

_INHERITED = (
    *("LANG", "LANGUAGE", "LC_ALL", "TZ", "USER", "LOGNAME", "EMAIL"),
    *("LC_CTYPE", "LC_COLLATE", "LC_MESSAGES", "LC_MONETARY", "LC_NUMERIC", "LC_TIME"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "NVM_DIR", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"),
)
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
# There is no terminal, so nothing may page, colour or prompt.
_UNATTENDED = {"TERM": "dumb", "NO_COLOR": "1", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}
_UNATTENDED |= {"npm_config_update_notifier": "false"}  # Its refused request would pass for one that was needed.
_LONGEST_TMPDIR = 64  # The path of a Unix socket has 107 bytes, and libraries add some 35 of their own.
_SHORT = ".sayso-"


class ShellHome:
    """Folders under `root` that last from the session's first command to its end. `furnish` fills the new home."""

    def __init__(self, root: Path, caches: ShellCaches, furnish: Callable[[Path], None]) -> None:
        self._root = root
        self._caches = caches
        self._furnish = furnish
        self._making = asyncio.Lock()
        self._made = False
        self._home, self._tmpdir, self.tmp = root / "home", root / "tmp", root / "slash-tmp"
        self.folders = (self._home, self._tmpdir, self.tmp, caches.folder)
        self._short_root: Path | None = None

    async def make(self, granted: Sequence[Path]) -> None:
        """Create the folders if they are not there. What is `granted` in the person's home is linked in this one."""
        async with self._making:
            if not (self._made and all(folder.is_dir() for folder in self.folders)):
                await asyncio.to_thread(self._make)
        theirs = _from_home(granted)
        for path, target in (self._caches.links(theirs) | {path: Path.home() / path for path in theirs}).items():
            # A command may have put a file or a folder there, and then it stays.
            with contextlib.suppress(OSError), open_folder(self._home / path.parent, create=True) as folder:
                with contextlib.suppress(OSError):
                    if os.readlink(path.name, dir_fd=folder) != str(target):
                        os.unlink(path.name, dir_fd=folder)
                os.symlink(target, path.name, dir_fd=folder)
        if link := self._short_root:
            with contextlib.suppress(FileExistsError):
                (self.tmp / link.name).symlink_to(self._root)

    def mark_in_tmp(self, files: Sequence[Path]) -> None:
        """Give those of these files that lie in the machine's /tmp an empty namesake in the private one."""
        for path in (file.relative_to(TMP) for file in files if file.is_relative_to(TMP)):
            with contextlib.suppress(OSError), open_folder(self.tmp / path.parent, create=True) as folder:
                os.close(os.open(path.name, os.O_CREAT | os.O_EXCL, 0o400, dir_fd=folder))

    def _make(self) -> None:
        remove_tree(self._home)  # What a crashed session left may hold links, which the host must not write through.
        self._caches.hold()
        for folder in self.folders:
            private_folder(folder)
        if len(bytes(self._tmpdir)) > _LONGEST_TMPDIR and not self._short_root:
            for left in Path("/tmp").glob(f"{_SHORT}*"):  # Those of killed sessions lead nowhere by now.
                with contextlib.suppress(OSError):
                    if left.lstat().st_uid == os.geteuid() and not left.exists():
                        left.unlink()
            with contextlib.suppress(OSError):  # Only sockets need it.
                (link := Path("/tmp", _SHORT + secrets.token_hex(6))).symlink_to(self._root)
                self._short_root = link
        self._furnish(self._home)
        self._made = True

    def remove(self) -> None:
        """Delete all but the caches, also where a command has made parts read-only."""
        self._made = False
        remove_tree(self._root)
        self._caches.release()
        if link := self._short_root:
            self._short_root = None
            link.unlink(missing_ok=True)

    def places(self) -> dict[str, str]:
        """The variables that name the private folders."""
        tmp = (self._short_root or self._root) / self._tmpdir.name  # No link itself, or `find` would not enter it.
        return {"HOME": str(self._home)} | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), str(tmp))

    def defaults(self, granted: Sequence[Path]) -> dict[str, str]:
        """The variables that the person can replace, by naming their own in `env`."""
        caches = self._caches.places(_from_home(granted))
        # Java reads neither HOME nor TMPDIR.
        java = {"user.home": str(self._home), "java.io.tmpdir": str(self._tmpdir)}
        java |= {name: caches.pop(name) for name in list(caches) if "." in name}
        options = " ".join(f'-D{name}="{value}"' for name, value in java.items())
        return _UNATTENDED | caches | {"JAVA_TOOL_OPTIONS": options}


class Variables:
    """Which of the person's variables commands get. They get in by name only, and none that holds one of `keys`."""

    def __init__(self, environ: Mapping[str, str], granted: Sequence[str], keys: Collection[str]) -> None:
        self._environ = environ
        self._granted = granted
        self._keys = keys

    def grantable(self) -> dict[str, str]:
        """All that `env` could let in."""
        return self._among(self._environ)

    def _among(self, names: Iterable[str]) -> dict[str, str]:
        return {
            name: value
            for name in names
            if (value := self._environ.get(name)) is not None
            and not is_reserved(name)
            and not any(key in value for key in self._keys)
        }

    def over(self, defaults: Mapping[str, str], *, network: bool) -> dict[str, str]:
        """Those that are passed on, with `defaults`, which give way only to a variable that is named in full."""
        passed = self._among(name for each in self._granted for name in self._environ if fnmatchcase(name, each))
        passed |= self._among(_INHERITED)
        if network:  # An address with "@" in it carries a password.
            passed |= {name: value for name, value in self._among(_PROXIES).items() if "@" not in value}
        return {"LANG": "C.UTF-8", **passed, **defaults, **self._among(self._granted)}


def _from_home(paths: Sequence[Path]) -> list[Path]:
    home = Path(os.path.expanduser("~"))
    return [path.relative_to(home) for path in (Path(os.path.normpath(each)) for each in paths) if home in path.parents]

"""Resolve and install an extension's dependencies with uv: wheels only, so that no package's code runs in the host."""

import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sayso.disk.files import replace_file
from sayso.disk.home import Home, private_folder
from sayso.extensions.own_programs import run_to_end
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.reading.block import names_a_package
from sayso_approvals.revision import check_hash, digest

_SECONDS = 600
_LOCKED = re.compile(r"[A-Za-z0-9][\w.-]*==[\w.!+]+(?: \\\n +--hash=sha(?:256|384|512):[0-9a-f]+)+\n", re.ASCII)

# uv sees where packages come from and how to get there, and nothing else: no key, and nothing that loosens a check.
_PASSED_ON = re.compile(
    r"UV_(INDEX|INDEX_\w+|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|EXCLUDE_NEWER|OFFLINE|HTTP_\w+|INSECURE_HOST"
    r"|NATIVE_TLS|SYSTEM_CERTS)|SSL_(CERT_FILE|CERT_DIR|CLIENT_CERT)|(?i:(HTTPS?|ALL|NO)_PROXY)|HOME|NETRC"
)
_FROM_PIP = {
    "PIP_INDEX_URL": "UV_INDEX_URL",
    "PIP_EXTRA_INDEX_URL": "UV_EXTRA_INDEX_URL",
    "PIP_CERT": "SSL_CERT_FILE",
}


@dataclass(frozen=True)
class Lock:
    """Exact packages with the hashes of their wheels, as a requirements file that names no index."""

    text: str

    @property
    def hash(self) -> str:
        """What an approval binds."""
        return digest(self.text.encode())

    @property
    def packages(self) -> tuple[str, ...]:
        """Each package as name==version."""
        return tuple(re.findall(r"^\S+", self.text, re.MULTILINE))


class Packages:
    """The packages of one person, shared by all their sessions."""

    def __init__(self, home: Home, environ: Mapping[str, str]) -> None:
        self._home = home
        self._environ = {ours: environ[pips] for pips, ours in _FROM_PIP.items() if environ.get(pips)}
        if links := environ.get("PIP_FIND_LINKS", "").split():
            self._environ["UV_FIND_LINKS"] = ",".join(links)
        self._environ |= {name: value for name, value in environ.items() if value and _PASSED_ON.fullmatch(name)}
        no_index = environ.get("UV_NO_INDEX") or environ.get("PIP_NO_INDEX", "")  # uv itself has only the flag.
        self._options = ["--no-index"] if no_index.lower() in ("1", "true", "yes", "on") else []

    async def resolve(self, dependencies: Sequence[str]) -> Lock:
        """Choose a version of every package that `dependencies` need. This contacts the person's index."""
        for entry in dependencies:
            if not names_a_package(entry):
                raise _failed(f"{entry[:80]!r} is not a package name", "URLs and paths are refused: write name>=1.0.")
        with self._working_folder() as folder:
            arguments = ["compile", "--generate-hashes", "--no-header", "--no-annotate"]
            text = await self._uv(folder, arguments, "\n".join(dependencies), "resolved")
        return _checked(Lock(text))

    async def install(self, lock: Lock) -> Path:
        """A folder that holds exactly the packages of `lock`. It exists only once it is complete."""
        # One lock lists the wheels for every Python, and two of them may share this cache.
        target = self._home.packages / f"{_checked(lock).hash}-{sysconfig.get_config_var('SOABI')}"
        if target.is_dir():
            return target
        with self._working_folder() as folder:
            staged = private_folder(folder / "packages")
            arguments = ["install", "--require-hashes", "--no-deps", "--link-mode=copy", f"--target={staged}"]
            # A worker cannot write there, so it would otherwise compile each module at every start.
            await self._uv(folder, [*arguments, "--compile-bytecode", "--requirements"], lock.text, "installed")
            try:
                staged.rename(target)
            except OSError:
                if not target.is_dir():  # Otherwise another process got there first, with the same files.
                    raise
        return target

    def remember(self, source_hash: str, lock: Lock) -> None:
        """Note that the person reviewed and approved `lock` together with this source."""
        with _on_disk():
            replace_file(self._lock_file(source_hash), lock.text.encode())

    def forget(self, source_hash: str) -> None:
        """Note that the person took back their approval of this source, and so of its lock."""
        with _on_disk():
            self._lock_file(source_hash).unlink(missing_ok=True)

    def reviewed(self, source_hash: str) -> Lock | None:
        """The lock that was last approved with this source, if there is one that can be read."""
        try:
            return _checked(Lock(self._lock_file(source_hash).read_bytes().decode()))
        except (OSError, ValueError, SaysoError):
            return None

    def _lock_file(self, source_hash: str) -> Path:
        return self._home.library / "locks" / f"{check_hash(source_hash)}.txt"

    @contextmanager
    def _working_folder(self) -> Iterator[Path]:
        with _on_disk(), tempfile.TemporaryDirectory(dir=private_folder(self._home.packages), prefix=".") as folder:
            yield Path(folder)

    async def _uv(self, folder: Path, arguments: Sequence[str], requirements: str, outcome: str) -> str:
        from uv import find_uv_bin

        (folder / "requirements.txt").write_text(requirements, encoding="utf-8")
        command = [find_uv_bin(), "pip", *arguments, "requirements.txt", *self._options]
        command += ["--no-config", "--no-sources", "--only-binary=:all:", "--no-python-downloads", "--color=never"]
        command += [f"--python={sys.executable}", f"--cache-dir={private_folder(self._home.cache / 'uv')}"]
        try:
            done = await run_to_end(command, folder, self._environ, _SECONDS)
        except TimeoutError:
            raise _failed(f"the packages were not {outcome} within {_SECONDS} s", "Check the connection.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            reason = said[max(said.find("error:"), 0) :].strip()[:2000]
            raise _failed(f"the packages could not be {outcome}", reason or f"uv ended with status {done.returncode}.")
        return done.stdout.decode(errors="replace")


def _checked(lock: Lock) -> Lock:
    if rest := _LOCKED.sub("", lock.text):
        message = f"the lock holds {rest.split(chr(10))[0][:80]!r}, which is not a version with its hashes"
        raise _failed(message, "Use only packages that an index offers as wheels, with hashes.")
    return lock


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise _failed(f"the packages cannot be stored: {error}", "Check sayso's folders and the free space.") from None


def _failed(message: str, hint: str) -> SaysoError:
    return SaysoError(Code.PACKAGES_FAILED, message, hint)

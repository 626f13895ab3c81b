"""Resolve and install an extension's dependencies with uv: wheels only, so that no package's code runs in the host."""

import re
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sayso.disk.files import replace_file
from sayso.disk.holding import held
from sayso.disk.home import Home, private_folder
from sayso.extensions.own_programs import run_to_end
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.reading.block import names_a_package
from sayso_approvals.revision import check_hash, digest

_NEW_LOCK = "If the index has none of these wheels for this Python, revoke the revision, then resolve and approve it."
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

    def is_part_of(self, other: "Lock") -> bool:
        """Whether it has the same packages, and no wheel that `other` lacks. An index may gain wheels of a version."""
        pairs = zip(_LOCKED.findall(self.text), _LOCKED.findall(other.text), strict=True)
        return self.packages == other.packages and all({*own.split()} <= {*theirs.split()} for own, theirs in pairs)


class Packages:
    """The packages of one person, shared by all their sessions. Only `usable` files may name their index."""

    def __init__(self, home: Home, environ: Mapping[str, str], usable: Callable[[Path], bool] = lambda _: True) -> None:
        self._home = home
        self._given = environ
        self._usable = usable
        self._in_use = ExitStack()
        self._environ = {ours: environ[pips] for pips, ours in _FROM_PIP.items() if environ.get(pips)}
        if links := environ.get("PIP_FIND_LINKS", "").split():
            self._environ["UV_FIND_LINKS"] = ",".join(links)
        self._environ |= {name: value for name, value in environ.items() if value and _PASSED_ON.fullmatch(name)}

    def close(self) -> None:
        """Let go of the installed packages, which may then be cleaned up."""
        self._in_use.close()

    async def resolve(self, dependencies: Sequence[str], within: Lock | None = None) -> Lock:
        """Ask the person's index for every package that `dependencies` need, in the versions `within` a lock if any."""
        for entry in dependencies:
            if not names_a_package(entry):
                raise _failed(f"{entry[:80]!r} is not a package name", "URLs and paths are refused: write name>=1.0.")
        with self._working_folder() as folder:
            arguments = ["compile", "--generate-hashes", "--no-header", "--no-annotate"]
            if within:
                (folder / "versions.txt").write_text("\n".join(within.packages), encoding="utf-8")
                arguments.append("--constraints=versions.txt")
            text = await self._uv(folder, arguments, "\n".join(dependencies), "resolved")
        return checked_lock(Lock(text))

    async def install(self, lock: Lock) -> Path:
        """A folder that holds exactly the packages of `lock`. It exists only once it is complete."""
        # One lock lists the wheels for every Python, and two of them may share this cache.
        target = self._home.packages / f"{checked_lock(lock).hash}-{sysconfig.get_config_var('SOABI')}"
        with _on_disk(), suppress(FileNotFoundError):
            return self._in_use.enter_context(held(target, create=False))
        with self._working_folder() as folder:
            staged = private_folder(folder / "packages")
            arguments = ["install", "--require-hashes", "--no-deps", "--link-mode=copy", f"--target={staged}"]
            # A worker cannot write there, so it would otherwise compile each module at every start.
            arguments += ["--compile-bytecode", "--requirements"]
            await self._uv(folder, arguments, lock.text, "installed", _NEW_LOCK)
            try:
                staged.rename(target)
            except OSError:
                if not target.is_dir():  # Otherwise another process got there first, with the same files.
                    raise
            return self._in_use.enter_context(held(target, create=False))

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
            return checked_lock(Lock(self._lock_file(source_hash).read_bytes().decode()))
        except (OSError, ValueError, SaysoError):
            return None

    def _lock_file(self, source_hash: str) -> Path:
        return self._home.library / "locks" / f"{check_hash(source_hash)}.txt"

    @contextmanager
    def _working_folder(self) -> Iterator[Path]:
        with _on_disk(), tempfile.TemporaryDirectory(dir=private_folder(self._home.packages), prefix=".") as folder:
            yield Path(folder)

    async def _uv(
        self, folder: Path, arguments: Sequence[str], requirements: str, outcome: str, advice: str = ""
    ) -> str:
        import tomlkit
        from uv import find_uv_bin

        from sayso.extensions.indexes import index_settings, is_yes

        settings, cert = index_settings(self._given, self._usable)
        if is_yes(self._given.get("UV_NO_INDEX") or self._given.get("PIP_NO_INDEX", "")):  # uv has no such variable.
            settings["no-index"] = True
        (folder / "uv.toml").write_text(tomlkit.dumps(settings), encoding="utf-8")
        (folder / "requirements.txt").write_text(requirements, encoding="utf-8")
        environ = ({"SSL_CERT_FILE": cert} if cert else {}) | self._environ
        command = [find_uv_bin(), "pip", *arguments, "requirements.txt", "--config-file=uv.toml", "--no-sources"]
        command += ["--only-binary=:all:", "--no-python-downloads", "--color=never", f"--python={sys.executable}"]
        try:
            with held(self._home.downloads) as cache:
                done = await run_to_end([*command, f"--cache-dir={cache}"], folder, environ, _SECONDS)
        except TimeoutError:
            raise _failed(f"the packages were not {outcome} within {_SECONDS} s", "Check the connection.") from None
        if done.returncode:
            said = done.stderr.decode(errors="replace")
            reason = said[max(said.find("error:"), 0) :].strip()[:2000]
            hint = reason or f"uv ended with status {done.returncode}."
            raise _failed(f"the packages could not be {outcome}", f"{hint}\n{advice}".strip())
        return done.stdout.decode(errors="replace")


def checked_lock(lock: Lock) -> Lock:
    """`lock`, if it holds nothing but versions and hashes."""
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

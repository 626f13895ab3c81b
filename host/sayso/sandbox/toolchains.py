"""What programs may read besides their grants: the system, and the toolchains on the person's PATH."""

import glob
import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from sayso.sandbox.paths import Rule, carve, inside, outermost, route
from sayso_worker import linux

_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store", "/snap")
_ETC = "/etc"
# Landlock keeps the environment, memory and descriptors of outside processes closed, although /proc is readable.
_KERNEL = ("/proc", "/sys/devices/system/cpu", "/sys/fs/cgroup", "/sys/kernel/mm", "/dev/random", "/dev/urandom")
_SINKS = (b"/dev/null", b"/dev/zero", b"/dev/full")

# What is granted beside a folder of programs. Never the parent itself, where tools keep their credentials.
_BESIDE = {
    "bin": (
        *("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "ssl", "conf", "pkg", "src", "go.env"),
        *("etc/gitconfig", "etc/gemrc", "etc/fonts"),
    ),
    "shims": ("bin", "libexec", "versions", "version", "installs", "plugins", "pyenv.d", "rbenv.d"),
}
_IN_HOME = (".local/share/uv/python", ".pyenv/versions", ".nvm/versions")
_MOVED = re.compile(r".*CACHE(_DIR|_HOME|_FOLDER)?|(CARGO|RUSTUP|GRADLE_USER|PNPM|GEM)_HOME|GOPATH", re.IGNORECASE)
_CREDENTIALS = """
    .ssh .gnupg .aws .azure .kube .docker/config.json .config/gcloud .config/gh .netrc .git-credentials .npmrc .pypirc
    .cargo/credentials .cargo/credentials.toml .local/share/keyrings .local/share/uv/credentials
"""
_KEPT_BY_TOOLS = """
    .cache .npm .nvm .yarn .bun .deno .cargo .rustup go .m2 .gradle .ivy2 .nuget .dotnet .gem .rbenv .pyenv .conda .asdf
    .sdkman .volta .pnpm-store .local/bin .local/lib .local/pipx .local/share/uv .local/share/pnpm .local/share/pipx
    .local/share/gem .local/share/mise .local/share/virtualenvs
"""


def is_the_persons(path: str) -> bool:
    """Whether a resolved path lies in the system, or in one of the person's toolchains or package caches."""
    home = os.path.realpath(os.path.expanduser("~"))
    places = [*_SYSTEM, _ETC, *(os.path.join(home, name) for name in _KEPT_BY_TOOLS.split())]
    places += [value for name, value in os.environ.items() if _MOVED.fullmatch(name) and os.path.isabs(value)]
    places += [part for folder in path_folders() for part in _installation(os.path.realpath(folder), home)]
    return inside(path, map(os.path.realpath, places))


def is_credential(path: str) -> bool:
    """Whether a resolved path is, or holds, one of the places where tools keep the person's keys and passwords."""
    return any(inside(path, [each]) or (inside(each, [path]) and os.path.exists(each)) for each in _credentials())


def path_folders(path: Sequence[str] | None = None) -> list[str]:
    """A PATH, by default the host's, without relative entries, which would lead into the workspace."""
    folders = host_path().split(os.pathsep) if path is None else path
    return list(dict.fromkeys(os.path.normpath(folder) for folder in folders if os.path.isabs(folder)))


def host_path() -> str:
    """The host's PATH."""
    return os.environ.get("PATH", os.defpath)


def trusted(path: str, writable: Sequence[str]) -> bool:
    """Whether nothing on the way to `path` can be changed by whoever may write in `writable`."""
    return not any(inside(step, writable) for step in (path, *route(path)))


def variables() -> dict[str, str]:
    """What toolchains need in order to find themselves when HOME is a private folder."""
    rustup = os.environ.get("RUSTUP_HOME") or os.path.expanduser("~/.rustup")
    return {"RUSTUP_HOME": rustup} if os.path.isdir(rustup) else {}


def system_rules(hidden: tuple[str, ...]) -> list[Rule]:
    """The system, without the files in /etc that are closed to other users and that root would read as their owner."""
    etc = os.path.realpath(_ETC)
    roots = outermost(map(os.path.realpath, (*_SYSTEM, etc, f"{etc}/resolv.conf")))
    return [
        *carve(roots, (*hidden, *_credentials(), f"{etc}/environment", *_closed(etc)), linux.READ),
        *carve(_KERNEL, (), linux.READ),
        *((sink, linux.ON_FILES) for sink in _SINKS),
        # For semaphores. Other programs keep things there too, so it cannot be listed.
        *carve([os.path.realpath("/dev/shm")], hidden, (linux.READ | linux.WRITE) & ~(linux.LIST | linux.MAKE_SOCK)),
    ]


def toolchain_rules(
    folders: Sequence[str], programs: Sequence[str], hidden: tuple[str, ...], writable: Sequence[str]
) -> list[Rule]:
    """`programs`, those in `folders`, and what they run on. Nothing in `writable` is followed: a model made it."""
    home = os.path.realpath(os.path.expanduser("~"))
    wanted = [os.path.join(home, name) for name in _IN_HOME]
    wanted += [os.path.join(root, name) for root in variables().values() for name in ("toolchains", "settings.toml")]
    links = list(programs)
    for folder in folders:
        if trusted(folder, writable) and not inside(real := os.path.realpath(folder), _SYSTEM):
            wanted += _installation(real, home)
            links += [entry.path for entry in _entries(real) if entry.is_symlink()]
    wanted += (behind := {program for link in links for program in _behind(link, writable)})
    for parent in set(map(os.path.dirname, behind)):
        wanted += _installation(parent, home) if os.path.basename(parent) == "bin" else []
    found = {os.path.realpath(path) for path in set(wanted) if os.path.exists(path) and trusted(path, writable)}
    broad = [os.path.join(home, name) for name in (".local/share", ".config", ".cache")] + [home]
    roots = [path for path in found if not inside(path, _SYSTEM) and not any(inside(each, [path]) for each in broad)]
    return list(carve(outermost(roots), (*hidden, *_credentials(), "/dev", "/proc", "/sys"), linux.READ))


def _installation(folder: str, home: str) -> list[str]:
    """A folder of programs, and the parts of the installation that it belongs to."""
    prefix, name = os.path.split(folder)
    beside = () if prefix == home else _BESIDE.get(name, ())
    # A compiler keeps its system's headers and libraries in a folder such as x86_64-conda-linux-gnu.
    targets = [linker.removesuffix("-ld") for linker in glob.glob("*-*-ld", root_dir=folder)] if beside else []
    return [folder, *(os.path.join(prefix, part) for part in (*beside, *targets))]


def _behind(link: str, writable: Sequence[str]) -> Iterator[str]:
    """The program that `link` leads to, and if that is in a virtual environment, the Python behind it."""
    if trusted(link, writable):
        target = os.path.realpath(link)
        for program in (target, os.path.join(os.path.dirname(target), "python")):
            if shutil.which(program) and trusted(program, writable):
                yield os.path.realpath(program)


def _credentials() -> list[str]:
    return [os.path.realpath(Path("~", name).expanduser()) for name in _CREDENTIALS.split()]


def _closed(folder: str) -> Iterator[str]:
    for entry in _entries(folder):
        if entry.is_symlink():
            continue
        try:
            mode = entry.stat().st_mode
        except OSError:
            mode = 0
        if not mode & stat.S_IROTH:
            yield entry.path
        elif stat.S_ISDIR(mode):
            yield from _closed(entry.path)


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []

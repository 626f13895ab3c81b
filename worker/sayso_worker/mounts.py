"""Gives a process its own view of the files, in a user and mount namespace. `sayso.sandbox.view` makes the plan.

A view only takes away: Landlock still decides what may be opened, and afterwards forbids every change of mounts.
"""

import marshal
import os
import stat
import sys

from sayso_worker import linux

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_USER, _MOUNTS = 0x10000000, 0x00020000
_UNUSED = b"/proc/fs"


def enter(plan: "dict[str, Any]") -> None:
    """Leave the host's mounts for those in `plan`. The process has every capability there, and must drop them."""
    user, group = os.geteuid(), os.getegid()
    linux.unshare(_USER | _MOUNTS)
    for name, text in {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())
    _take_away(plan)
    if plan["tmp"]:
        _replace_tmp(*plan["tmp"])


def main() -> None:
    """Take more from a running program, given its id and a plan on standard input. With no id, only try the plan."""
    pid, plan = marshal.load(sys.stdin.buffer)
    try:
        if pid is None:
            enter(plan)
            return
        for namespace in [os.open(f"/proc/{pid}/ns/{name}", os.O_RDONLY) for name in ("user", "mnt")]:
            linux.join_namespace(namespace)
        _take_away(plan)
    except OSError as error:
        sys.exit(error.strerror)


def _take_away(plan: "dict[str, Any]") -> None:
    _pin(plan["pinned"])
    for path in plan["read_only"]:
        if (tree := _copy(path, linux.READ_ONLY)) is not None:
            _attach(tree, path)
    for path in plan["hidden"]:
        try:
            is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
        except FileNotFoundError:
            continue
        # An empty file in its place could be committed. A device that cannot be opened is one that loaders pass over.
        cover = _empty_folder() if is_folder else _copy(b"/dev/null", linux.READ_ONLY | linux.NO_DEVICES)
        assert cover is not None
        _attach(cover, path, os.O_NOFOLLOW)


def _pin(folders: list[bytes]) -> None:
    """Keep these from being renamed, which would carry what they hold away from the name that protects it.

    The kernel refuses that for a folder on which something is mounted, anywhere in the namespace. Mounting in place
    would also stop files from moving in and out. So copies are stacked out of the way, each mounted on the one before.
    """
    for folder in folders:
        if (tree := _copy(folder, linux.READ_ONLY)) is not None:
            _attach(tree, _UNUSED)
    if folders:
        _attach(_empty_folder(), _UNUSED)


def _replace_tmp(private: bytes, tmp: bytes, kept: list[tuple[bytes, bool]]) -> None:
    """Put `private` at `tmp`, and bring back what was granted there, each with whether it is writable.

    Landlock's right to write in `private` extends to all that is mounted below it, so the mounts have to refuse.
    """
    trees = {path: tree for path, writes in kept if (tree := _copy(path, 0 if writes else linux.READ_ONLY)) is not None}
    _attach(linux.copy_mounts(linux.open_path(private)), tmp)
    ways: dict[bytes, int] = {}
    for path, tree in trees.items():
        top, _, below = path.removeprefix(tmp + b"/").partition(b"/")
        is_folder = os.path.isdir(tree)
        if not below:
            _make_place(path, is_folder)
            continue
        if (top := tmp + b"/" + top) in trees:
            continue
        if top not in ways:
            _make_place(top, is_folder=True)
            ways[top] = linux.new_memory_folder(b"755")
        _make_way(ways[top], below.split(b"/"), is_folder)
    for path, way in ways.items():  # What is written beside a grant must fail, and not vanish with the session.
        linux.restrict_mounts(way, linux.READ_ONLY)
        _attach(way, path)
    for path, tree in trees.items():
        _attach(tree, path)


def _make_place(path: bytes, is_folder: bool) -> None:
    """Something to mount on, directly in the private folder, where an earlier command may have left a link."""
    if os.path.islink(path) or (is_folder and os.path.isfile(path)):
        os.unlink(path)
    _make(path, is_folder, None)


def _make_way(folder: int, names: list[bytes], is_folder: bool) -> None:
    for depth in range(1, len(names) + 1):
        _make(b"/".join(names[:depth]), is_folder or depth < len(names), folder)


def _make(path: bytes, is_folder: bool, folder: int | None) -> None:
    try:  # noqa: SIM105 (importing contextlib would slow every command)
        (os.mkdir if is_folder else os.mknod)(path, dir_fd=folder)
    except FileExistsError:
        pass


def _empty_folder() -> int:
    linux.restrict_mounts(folder := linux.new_memory_folder(b"0"), linux.READ_ONLY)
    return folder


def _copy(path: bytes, restrictions: int) -> int | None:
    """The mounts at and below `path`, not yet attached anywhere, unless it is gone."""
    if (source := linux.open_granted(path)) is None:
        return None
    tree = linux.copy_mounts(source)
    os.close(source)
    linux.restrict_mounts(tree, restrictions)
    return tree


def _attach(tree: int, path: bytes, flags: int = 0) -> None:
    target = linux.open_path(path, flags=flags)
    linux.attach_mounts(tree, target)
    os.close(target)
    os.close(tree)

"""Path arithmetic for Landlock, which can grant a tree but cannot cut a hole in one."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sayso_worker import linux

Rule = tuple[bytes, int]
"""A path, and Landlock's rights at and below it."""

_MAX_LINKS = 40


def inside(path: str, roots: Iterable[str]) -> bool:
    """Whether `path` is one of `roots`, or below one."""
    return any(path == root or path.startswith(root.rstrip("/") + "/") for root in roots)


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """`paths` without those that another one holds."""
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not inside(path, kept):
            kept.append(path)
    return tuple(kept)


def route(path: str | os.PathLike[str]) -> list[str]:
    """Every symbolic link on the way to `path`, then where it ends. Whoever can replace one of them redirects it."""
    links: list[str] = []
    here, ahead = "/", str(Path(path).absolute()).split("/")
    while ahead:
        step = os.path.normpath(os.path.join(here, ahead.pop(0)))
        if len(links) < _MAX_LINKS and os.path.islink(step):
            links.append(step)
            target = os.readlink(step)
            here, ahead = "/" if os.path.isabs(target) else here, target.split("/") + ahead
        else:
            here = step
    return [*links, here]


def carve(roots: Iterable[str], holes: Sequence[str], rights: int) -> Iterator[Rule]:
    """Rules that give `rights` over all of `roots` except `holes`.

    A folder that holds a hole is granted entry by entry. It gets no right to change its own entries, so the way to
    the hole cannot be renamed. It can be listed, and since rights are inherited, so can the hole.
    """
    for root in roots:
        if not inside(root, holes):
            yield from _around(root, [hole for hole in holes if inside(hole, [root])], rights)


def _around(root: str, holes: Sequence[str], rights: int) -> Iterator[Rule]:
    if not holes:
        yield os.fsencode(root), rights
        return
    try:
        entries = list(os.scandir(root))
    except OSError:
        return
    if rights & linux.LIST:
        yield os.fsencode(root), linux.LIST
    for entry in entries:
        if entry.is_symlink() or entry.path in holes:
            continue
        if entry.is_dir():
            yield from _around(entry.path, [hole for hole in holes if hole.startswith(entry.path + "/")], rights)
        else:
            yield os.fsencode(entry.path), rights & linux.ON_FILES

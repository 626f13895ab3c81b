"""Delete scratch folders, whatever confined code made of them. Each one's name begins with its session's id."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path


async def remove_scratch(root: Path) -> None:
    """Delete `root`, following no link. What cannot be deleted stays in the cache folder."""
    try:
        root.rmdir()
    except OSError:
        await asyncio.to_thread(remove_tree, root)


def go_on() -> None:
    """A `check` that never gives up."""


def remove_tree(root: Path, check: Callable[[], None] = go_on) -> None:
    """As `remove_scratch`, in the caller's own thread. `check` is called often, and may raise to give up."""
    with contextlib.suppress(OSError):
        _remove_tree(str(root), check)


def sweep(folder: Path, abandoned: Callable[[str], bool]) -> None:
    """Delete what was left in `folder` by the sessions that are `abandoned`, as happens when a host is killed."""
    for path in folder.glob("*.*"):
        if not path.is_symlink() and abandoned(path.name.partition(".")[0]):
            remove_tree(path)


def _remove_tree(root: str, check: Callable[[], None]) -> None:
    # shutil.rmtree gives up on a folder of mode 0 or a very deep tree, and a worker can make both.
    # So each folder is opened up and moved to the top before it is emptied.
    folders = [root]
    while folders:
        folder = folders.pop()
        for entry in list(os.scandir(folder)):
            check()
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                folders.append(tempfile.mkdtemp(dir=root))
                os.rename(entry, folders[-1])
            else:
                os.unlink(entry)
        if folder != root:
            os.rmdir(folder)
    os.rmdir(root)

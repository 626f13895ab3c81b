"""Delete a worker's scratch folder, whatever the worker made of it."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path


async def remove_scratch(root: Path) -> None:
    """Delete `root`, following no link. What cannot be deleted stays in the cache folder."""
    try:
        root.rmdir()
    except OSError:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(_remove_tree, str(root))


def _remove_tree(root: str) -> None:
    # shutil.rmtree gives up on a folder of mode 0 or a very deep tree, and a worker can make both.
    # So each folder is opened up and moved to the top before it is emptied.
    folders = [root]
    while folders:
        folder = folders.pop()
        for entry in list(os.scandir(folder)):
            if entry.is_dir(follow_symlinks=False):
                os.chmod(entry, 0o700)
                folders.append(tempfile.mkdtemp(dir=root))
                os.rename(entry, folders[-1])
            else:
                os.unlink(entry)
        if folder != root:
            os.rmdir(folder)
    os.rmdir(root)

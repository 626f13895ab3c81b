"""A worker cannot set a file's mode or times. In its private folders that is passed over, as on a FAT file system.

XlsxWriter dates its temporary files, `shelve` sets the mode of its index, `shutil` copies both, and each fails if it
cannot. No other account can enter these folders, so a mode protects nothing there.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_private: set[str] = set()


def pass_over(folder: str) -> None:
    """Have `os.chmod` and `os.utime` succeed in `folder`, where the kernel refuses them."""
    if not _private:
        vars(os).update(chmod=_lenient(os.chmod), utime=_lenient(os.utime))
    _private.add(folder)


def _lenient(real: Callable[..., None]) -> Callable[..., None]:
    def change(path: Any, *values: Any, **options: Any) -> None:
        try:
            real(path, *values, **options)
            return
        except PermissionError:
            if isinstance(path, int) or options.get("dir_fd") is not None:
                raise
            if not _resolved(path).startswith(tuple(map(_resolved, [*_private]))):
                raise
        os.stat(path)  # The kernel refuses before it looks for the file.

    return change


def _resolved(path: Any) -> str:
    return os.path.realpath(os.fsdecode(path)) + "/"

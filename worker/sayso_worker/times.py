"""A worker cannot set a file's times. In its scratch folder that is passed over, as on a file system without them.

Libraries that write archives, XlsxWriter among them, date their temporary files and fail if they cannot.
"""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def pass_over(scratch: str) -> None:
    """Have `os.utime` succeed below `scratch`, where the kernel refuses it."""
    real = os.utime

    def utime(path: Any, *times: Any, **options: Any) -> None:
        try:
            real(path, *times, **options)
        except PermissionError:
            place = "" if isinstance(path, int) else os.path.realpath(os.fsdecode(path), strict=True)
            if not place.startswith(os.path.realpath(scratch) + "/"):
                raise

    vars(os).update(utime=utime)

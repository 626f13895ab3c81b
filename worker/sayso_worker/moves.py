"""Rename and link between folders for a program under Landlock ABI 1, which refuses that everywhere.

We open both folders, check that those very folders lie in the write grants, and act on them. All write grants have the
same rights, so a file gains none, which is what later ABIs ask. Any other call is left for Landlock to judge.
"""

import os
import stat

from sayso_worker import caller, linux

# Where each call has the folder and the path of its source, those of its target, and its flags.
CALLS = {
    "rename": (None, 0, None, 1, None),
    "renameat": (0, 1, 2, 3, None),
    "renameat2": (0, 1, 2, 3, 4),
    "link": (None, 0, None, 1, None),
    "linkat": (0, 1, 2, 3, 4),
}
_RENAME_FLAGS = (0, 1, 2)  # None, "do not replace" and "exchange".
_FOLLOW = 0x400


def move(listener: int, ticket: int, thread: int, call: str, arguments: list[int], writable: tuple[bytes, ...]) -> bool:
    """Make the call and return True, or return False if it is to proceed. Raises the call's own error."""
    *places, flags = (None if at is None else arguments[at] for at in CALLS[call])
    links, ends = call.startswith("link"), list[tuple[int, bytes]]()
    if (flags or 0) not in ((0, _FOLLOW) if links else _RENAME_FLAGS):
        return False
    try:
        try:
            for folder, pointer in (places[:2], places[2:]):
                start = linux.AT_FDCWD if folder is None else caller.signed(folder)
                ends.append(_folder_and_name(thread, start, caller.string(thread, pointer or 0)))
        except (OSError, ValueError, OverflowError):
            return False
        linux.check_waiting(listener, ticket)
        source, target = (os.readlink(b"/proc/self/fd/%d" % folder) + b"/" for folder, _ in ends)
        if source == target or not (source.startswith(writable) and target.startswith(writable)):
            return False
        if flags == _FOLLOW and stat.S_ISLNK(os.lstat(ends[0][1], dir_fd=ends[0][0]).st_mode):
            return False  # We follow none.
        if links:
            os.link(ends[0][1], ends[1][1], src_dir_fd=ends[0][0], dst_dir_fd=ends[1][0], follow_symlinks=False)
        else:
            linux.rename(*ends[0], *ends[1], flags or 0)
        return True
    finally:
        for folder, _ in ends:
            os.close(folder)


def _folder_and_name(thread: int, start: int, path: bytes) -> tuple[int, bytes]:
    """The name has no slash but at its end, so the kernel looks nowhere but in that folder."""
    cut = path.rstrip(b"/").rfind(b"/") + 1
    if not path.strip(b"/"):
        raise ValueError
    return caller.open_as(thread, start, path[:cut], follow=True), path[cut:]

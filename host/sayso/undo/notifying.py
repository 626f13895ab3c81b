"""Learn from inotify which folders may have changed, so that a scan can pass over the rest."""

import ctypes
import os
import re
import struct
import sys
from contextlib import suppress
from pathlib import Path

_CHANGES = 0xFCE  # MODIFY, ATTRIB, CLOSE_WRITE, MOVED_FROM, MOVED_TO, CREATE, DELETE, DELETE_SELF and MOVE_SELF
_ONESHOT = 0x80000000  # A folder is reported once, so a long build does not flood the queue.
_OVERFLOW = -1
_EVENT = struct.Struct("iIII")
# Another machine or system can change these without the kernel's knowing.
_SHARED = re.compile(rb"^\S+ \S+ (\d+):(\d+) .* - (?:nfs|cifs|smb|9p|fuse|virtiofs|vboxsf|ceph|afs|lustre|gpfs)", re.M)


class Notifier:
    """Watches folders until it is closed. It closes by itself if it cannot see every change."""

    def __init__(self) -> None:
        self._descriptor = -1
        self._paths: dict[int, set[str]] = {}
        self._changed: set[str] = set()
        if sys.platform == "linux":
            with suppress(OSError):
                mounts = _SHARED.findall(Path("/proc/self/mountinfo").read_bytes())
                self._shared = {os.makedev(int(major), int(minor)) for major, minor in mounts}
                # The person's editor draws on the same allowance.
                self._most = int(Path("/proc/sys/fs/inotify/max_user_watches").read_bytes()) // 2
                self._libc = ctypes.CDLL(None)
                self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    @property
    def working(self) -> bool:
        return self._descriptor >= 0

    def close(self) -> None:
        if self.working:
            os.close(self._descriptor)
            self._descriptor, self._paths = -1, {}

    def watch(self, folder: int, path: str) -> None:
        """Report the next change in the open `folder`, under the name `path`. Call this before listing it."""
        if self.working:
            mask = ctypes.c_uint32(_CHANGES | _ONESHOT)
            watch = self._libc.inotify_add_watch(self._descriptor, b"/proc/self/fd/%d" % folder, mask)
            self._paths.setdefault(watch, set()).add(path)
            if watch < 0 or len(self._paths) > self._most or os.fstat(folder).st_dev in self._shared:
                self.close()

    def suspect(self, path: str) -> None:
        """Report this folder next time, whatever happens."""
        self._changed.add(path)

    def take(self) -> set[str] | None:
        """The folders that may have changed since the last time. None means any."""
        changed, self._changed, complete = self._changed, set(), self.working
        with suppress(BlockingIOError):
            while self.working:
                data, at = os.read(self._descriptor, 1 << 16), 0
                while at < len(data):
                    watch, _, _, size = _EVENT.unpack_from(data, at)
                    at += _EVENT.size + size
                    changed |= self._paths.pop(watch, set())
                    complete = complete and watch != _OVERFLOW
        if not complete:
            self._paths.clear()  # Some have lapsed unheard. The scan that follows watches them all again.
        return changed if complete else None

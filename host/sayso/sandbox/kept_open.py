"""Make Landlock's rules hold on 9p, which is how WSL2 and many virtual machines share folders.

A rule holds for one inode. On 9p without a cache, a file gets a new one whenever nothing has it open, and its rule then
matches nothing. Any process will do to keep it open, so the host does, and confined code spends no descriptor on it.
"""

import os
import re
from collections.abc import Iterable
from functools import cache

from sayso.sandbox.paths import Rule
from sayso_worker import linux

_KIND = b"9p"
_kept: dict[bytes, int] = {}


def keep_open(rules: Iterable[Rule]) -> None:
    """Keep the paths of these rules open if they are on 9p, until they are removed or this process ends."""
    if not (devices := _devices()):
        return
    for path in [path for path in _kept if not os.path.lexists(path)]:
        os.close(_kept.pop(path))
    for path, _ in rules:
        try:
            file = linux.open_path(path)
        except OSError:
            continue  # Whoever applies the rule meets the same error.
        if os.fstat(file).st_dev not in devices:
            os.close(file)
            continue
        earlier, _kept[path] = _kept.get(path), file
        if earlier is not None:
            os.close(earlier)


@cache
def _devices() -> set[int]:
    with open("/proc/self/mountinfo", "rb") as mounts:
        found = re.findall(rb"^\S+ \S+ (\d+):(\d+) .* - %s " % _KIND, mounts.read(), re.MULTILINE)
    return {os.makedev(int(major), int(minor)) for major, minor in found}

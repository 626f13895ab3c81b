"""Which bytes are blocked right now? Permits ask, and whatever runs is told within a quarter of a second.

The lists may lie on a network file system, which sends no news of changes. So while code runs they are looked at, with
one `stat` each, and read only when they have changed. While none runs, nothing is done.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

from sayso.config.blocklist import own_list, read_list
from sayso.disk.home import Home
from sayso_approvals.errors import Code, SaysoError
from sayso_approvals.revision import Target

POLL_SECONDS = 0.25
_TICK_SECONDS = 2
"""Within one tick of a file system's clock, a file can change again and look the same."""

_End = Callable[[SaysoError], None]


class Blocks:
    """The lists of one session. `require_sound` raises for a shared one that must not be relied on."""

    def __init__(self, home: Home, shared: Iterable[str], require_sound: Callable[[Path], None]) -> None:
        self._own = _List(own_list(home), None)
        self._lists = [self._own, *(_List(Path(path), require_sound) for path in shared)]
        self._watched: dict[_End, Target] = {}
        self._timer: asyncio.TimerHandle | None = None

    def refusal(self, target: Target) -> SaysoError | None:
        """Why a revision may not run, if it is on a list, or might be."""
        for each in self._lists:
            each.refresh()
        return self._known_refusal(target)

    def _known_refusal(self, target: Target) -> SaysoError | None:
        for each in self._lists:
            if target.hash in each.hashes:
                why = f": {each.hashes[target.hash][:300]}" if each.hashes[target.hash] else ""
                own = f"Only the person lifts that, with: sayso extension unblock {target.hash}"
                hint = own if each is self._own else "It stays so until its hash leaves that list."
                return SaysoError(Code.BLOCKED, f"{target} is blocked in {each.path}{why}", hint)
            if each.problem:
                message = f"no extension runs while a list of blocked hashes is unusable: {each.problem.message}"
                return SaysoError(Code.BLOCKED, message, each.problem.hint)
        return None

    def watch(self, target: Target, end: _End) -> None:
        """Call `end`, once, when the revision is blocked."""
        self._watched[end] = target
        if not self._timer:
            self._schedule()

    def unwatch(self, end: _End) -> None:
        """Take a `watch` back."""
        self._watched.pop(end, None)
        if self._timer and not self._watched:
            self._timer.cancel()
            self._timer = None

    def enforce(self) -> None:
        """Look at the lists now, and end whatever they block."""
        for each in self._lists if self._watched else ():
            each.refresh()
        for end, target in list(self._watched.items()):
            if refusal := self._known_refusal(target):
                self.unwatch(end)
                end(refusal)

    def _schedule(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)

    def _poll(self) -> None:
        self._schedule()
        self.enforce()

    @asynccontextmanager
    async def unless_blocked(self, target: Target) -> AsyncIterator[None]:
        """Cut the block short, with the refusal, if the revision is blocked meanwhile."""
        refusals, limit = [], asyncio.timeout(None)

        def end(refusal: SaysoError) -> None:
            refusals.append(refusal)
            limit.reschedule(0)

        try:
            async with limit:
                self.watch(target, end)
                yield
        except TimeoutError:
            if not refusals:
                raise
            raise refusals[0] from None
        finally:
            self.unwatch(end)


class _List:
    """One list, as it was last read. Only the person's own, which has no `require_sound`, may be missing."""

    def __init__(self, path: Path, require_sound: Callable[[Path], None] | None) -> None:
        self.path, self._name = path, str(path)
        self.hashes: dict[str, str] = {}
        self.problem: SaysoError | None = None
        self._require_sound = require_sound
        self._version: object = None
        self._noticed = 0.0
        self._settled = False

    def refresh(self) -> None:
        try:
            status = os.stat(self._name)
            version: object = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        except OSError as error:
            version = type(error)
        if version != self._version:
            self._version, self._noticed = version, time.monotonic()
        elif self._settled or time.monotonic() - self._noticed < _TICK_SECONDS:
            return
        self._settled = time.monotonic() - self._noticed >= _TICK_SECONDS
        try:
            if self._require_sound:
                self._require_sound(self.path)
            absent = version is FileNotFoundError and not self._require_sound
            self.hashes, self.problem = {} if absent else read_list(self.path), None
        except SaysoError as error:
            self.hashes, self.problem, self._version = {}, error, None  # It may mend with no change to the file.

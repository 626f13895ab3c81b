"""What Landlock cannot do and a mount namespace can: hide a file in a grant, make one read-only, and replace /tmp."""

import asyncio
import marshal
import os
import subprocess
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sayso.sandbox.boundary import Access
from sayso.sandbox.paths import Rule, inside
from sayso.sandbox.program import LAUNCH
from sayso_approvals.errors import Code, SaysoError
from sayso_worker import linux

if TYPE_CHECKING:
    from sayso.sandbox.hiding import Hiding

PERIOD_SECONDS = 1.0
_SEARCHING_SHARE = 0.05
TMP = os.path.realpath("/tmp")


@cache
def refusal() -> str:
    """Why this machine gives no mount namespace, or else nothing. Some allow one, and then no mount in it."""
    problem = _mount(None, {"pinned": [b"/etc"], "read_only": [], "hidden": [b"/dev/zero"], "tmp": None})
    return problem and f"this system allows no mount namespace ({problem})"


class View:
    """The view of one worker or program, whose `rules` say what it can open. `obstacle` says why it can have none."""

    def __init__(
        self, access: Access, rules: Sequence[Rule], hiding: "Hiding | None", obstacle: Callable[[], str]
    ) -> None:
        self._access = access
        self.rules = rules
        self._hiding = hiding
        self._obstacle = obstacle

    def plan(self, *, lasting: bool = False) -> dict[str, Any] | None:
        """What `sayso_worker.mounts.enter` takes, if anything. With `lasting`, more can be hidden later."""
        access, hidden = self._access, self._hidden()
        if not (hidden or access.read_only or access.tmp or (lasting and self._hiding)):
            return None
        if obstacle := self._obstacle():
            if hidden:
                raise _not_kept(hidden[0], obstacle, "Nothing was started")
            return None
        return self._taking_away(hidden, [str(path) for path in access.read_only]) | {"tmp": self._tmp()}

    def has_own_tmp(self) -> bool:
        """Whether its /tmp is the private one."""
        return self._tmp() is not None and not self._obstacle()

    def showing(self, pid: int) -> list[str]:
        """What should be hidden from this process, and is not. A file that was made or replaced has no cover."""
        return [path for path in self._hidden() if _shows(pid, path)]

    async def keep(self, pid: int) -> SaysoError:
        """Go on covering what appears while a program runs. Return only if that fails."""
        rest, problem = PERIOD_SECONDS, ""
        while True:
            await asyncio.sleep(rest)
            began = time.monotonic()
            showing = await asyncio.to_thread(self.showing, pid)
            rest = max(PERIOD_SECONDS, (time.monotonic() - began) / _SEARCHING_SHARE)
            if showing and (reason := self._obstacle() or problem):
                return _not_kept(showing[0], reason, "The program was stopped")
            # It also fails if the file has just gone, or the program is starting or ending. The next look tells.
            problem = await asyncio.to_thread(_mount, pid, self._taking_away(showing, [])) if showing else ""

    def _hidden(self) -> list[str]:
        if not self._hiding or not (found := self._hiding.find((*self._access.read, *self._access.write))):
            return []
        opened = [os.fsdecode(path) for path, rights in self.rules if rights != linux.LIST]
        return [path for path in found if inside(path, opened) or any(inside(root, [path]) for root in opened)]

    def _taking_away(self, hidden: list[str], read_only: list[str]) -> dict[str, Any]:
        writable = [str(path) for path in self._access.write]
        above = {folder for path in (*hidden, *read_only) for folder in Path(path).parents}
        pinned = sorted(str(folder) for folder in above if inside(str(folder.parent), writable))
        return {"pinned": _encoded(pinned), "read_only": _encoded(read_only), "hidden": _encoded(hidden)}

    def _tmp(self) -> tuple[bytes, bytes, list[tuple[bytes, bool]]] | None:
        """The private folder, its place, and the grants to bring back there. None where the real one has to stay."""
        if self._access.tmp is None:
            return None
        tmp, kept = os.fsencode(TMP), dict[bytes, bool]()
        near = [rule for rule in self.rules if rule[0].startswith(tmp)]
        for path, rights in sorted(near, key=lambda rule: (rule[0], not rule[1] & linux.WRITE)):
            if path == tmp or (path.startswith(tmp + b"/") and rights == linux.LIST):
                return None  # It is granted itself, or holds a folder that is granted entry by entry.
            writes = bool(rights & linux.WRITE)
            around = (each for each in kept if (path + b"/").startswith(each + b"/"))
            if path.startswith(tmp + b"/") and not any(kept[each] >= writes for each in around):
                kept[path] = writes
        return os.fsencode(self._access.tmp), tmp, list(kept.items())


def _mount(pid: int | None, plan: dict[str, Any]) -> str:
    """Run `sayso_worker.mounts.main`, and return what went wrong."""
    done = subprocess.run([*LAUNCH, "mounts"], input=marshal.dumps((pid, plan)), capture_output=True, cwd="/", env={})
    reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (reason or f"exit status {done.returncode}") if done.returncode else ""


def _shows(pid: int, path: str) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.lstat(f"/proc/{pid}/root{path}"))
    except OSError as error:
        return not isinstance(error, FileNotFoundError | ProcessLookupError)


def _encoded(paths: Iterable[str]) -> list[bytes]:
    return list(map(os.fsencode, paths))


def _not_kept(path: str, why: str, consequence: str) -> SaysoError:
    return SaysoError(
        Code.SANDBOX_UNAVAILABLE,
        f"{consequence}: hide in config.toml names {path}, which cannot be hidden from it, because {why}",
        "The person can move it out of reach, or take it out of hide. `sayso doctor` says what this machine allows.",
    )
